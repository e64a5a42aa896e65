//! How a waiter sleeps until a claim ends.
//!
//! Nothing can wait for a read lock on a folder. So a claim's owner also listens on the abstract
//! Unix socket `streamexec-lease/DEVICE/INODE/SLOT`, with the folder's device and inode numbers in
//! decimal. It accepts nothing, and closes the socket when the claim ends. A waiter connects, and
//! the kernel hangs up on it when the socket is closed or the owner's process dies.
//!
//! That only saves time: the locks alone decide. An owner need not listen, and a waiter that cannot
//! connect polls. That happens if the holder found no other claim in the folder, is in another
//! network namespace, or runs the first release of streamexec.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use streamexec_core::Result;

use super::folder::CloseOnFork;
use super::table::{Entry, Table};

/// The most sockets of one request, as an owner and as a waiter.
pub(super) const MAX_SOCKETS: usize = 16;
const BACKLOG: i32 = 4096;

const FIRST_PAUSE: Duration = Duration::from_micros(50);
/// The longest pause of the first waiter when it polls. Later ones pause longer, so that all of them
/// together poll not much more often.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A waiter checks the locks at least this often, in case the socket was not the owner's.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

fn socket_of(table: &Table, slot: u64) -> Option<(CloseOnFork<OwnedFd>, SocketAddrUnix)> {
    let folder = table.folder.metadata().ok()?;
    let name = format!("streamexec-lease/{}/{}/{slot}", folder.dev(), folder.ino());
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = CloseOnFork::new(|| {
        Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
    });
    socket.ok().zip(SocketAddrUnix::new_abstract_name(name.as_bytes()).ok())
}

/// Dropping it wakes those who wait for the slot's claim.
pub(super) fn listen(table: &Table, slot: u64) -> Option<CloseOnFork<OwnedFd>> {
    let (socket, name) = socket_of(table, slot)?;
    net::bind(&*socket, &name).and_then(|()| net::listen(&*socket, BACKLOG)).ok().map(|()| socket)
}

/// Sleeps until one of the claims has ended, or for `limit`. `ahead` waiters come before this one.
pub(super) fn until_one_ends(
    table: &Table,
    claims: &[Entry],
    ahead: usize,
    limit: Duration,
) -> Result<()> {
    let mut follows_waiter = false;
    let connect = |claim: &Entry| {
        let (socket, name) = socket_of(table, claim.slot)?;
        net::connect(&*socket, &name).ok()?;
        follows_waiter |= claim.ticket > 0;
        Some(socket)
    };
    let mut sockets = Vec::from_iter(claims.iter().take(MAX_SOCKETS).filter_map(connect));
    // A waiter that the one ahead of it will wake can poll rarely.
    let ahead = ahead.min(u16::MAX.into()) as u32;
    let longest =
        POLL_INTERVAL + POLL_INTERVAL * if follows_waiter { 4 * ahead } else { ahead / 4 };
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        let looked = Instant::now();
        for claim in claims {
            if !table.has(claim)? {
                return Ok(());
            }
        }
        let Some(left) = limit.checked_sub(start.elapsed()) else { return Ok(()) };
        let sleep = match sockets.len() == claims.len() {
            true => LONGEST_PAUSE,
            false => pause.max(20 * looked.elapsed()).min(LONGEST_PAUSE),
        };
        let mut watched = Vec::from_iter(
            sockets.iter().map(|it| PollFd::from_borrowed_fd(it.as_fd(), PollFlags::IN)),
        );
        // A process that dies may hang up before its locks are gone, so then this polls.
        if poll(&mut watched, Timespec::try_from(sleep.min(left)).ok().as_ref())
            .is_ok_and(|ready| ready > 0)
        {
            let mut has_hung_up =
                Vec::from_iter(watched.iter().map(|it| !it.revents().is_empty())).into_iter();
            sockets.retain(|_| has_hung_up.next() == Some(false));
        }
        pause = (2 * pause).min(longest);
    }
}
