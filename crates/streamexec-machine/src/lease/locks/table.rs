//! The folder, and the locks on it.
//!
//! Each claim is one read lock on a byte range of the folder itself, owned by an open file
//! description (`F_OFD_SETLK`). So the kernel frees it with its process, no file has to be trusted,
//! and whoever can read the folder can see it. Read locks never conflict: requests only inspect
//! each other's.
//!
//! The offsets are divided into 65,536 slots, with at most one claim in each. The start and length
//! of a lock carry the claim's data:
//!
//! | Bits | Meaning |
//! |---|---|
//! | The start, from bit 46 | The slot |
//! | The start, low 45 bits | The [hash](super::overlap) of its devices |
//! | The length less 1, from bit 1 | A waiter's ticket, or 0 for a holder |
//! | The length less 1, bit 0 | 1 if it is exclusive |
//!
//! # The table lock
//!
//! Slot 0 is for the table lock, a mutex under which each request decides. To take it, a request
//! puts a lock there with a random number as its hash. If it then sees another lock in the slot, it
//! removes its own and tries again later.
//!
//! A table lock that stays taken for two seconds belongs to a stopped process. That makes a
//! `try_take` fail, and also a `take_timeout` whose time is up.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use streamexec_core::{Error, ErrorKind, Result};

use super::folder::{self, CloseOnFork};
use super::overlap::DeviceHash;

const SLOT_BITS: u32 = DeviceHash::BITS + 1;
pub(super) const SLOTS: u64 = 1 << 16;

/// The table lock is held for microseconds, so one that stays taken for this long is a stopped
/// process's.
const TABLE_LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// One claim, as its lock encodes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry {
    pub slot: u64,
    pub device_hash: DeviceHash,
    pub exclusive: bool,
    /// A waiter's position in the queue, from 1. A holder has 0.
    pub ticket: u64,
}

impl Entry {
    /// The claim that a lock stands for, which was found among the slots from `first` on.
    fn of(first: u64, start: u64, len: u64) -> Self {
        let (slot, data) = ((start >> SLOT_BITS).max(first), len.saturating_sub(1));
        let device_hash = DeviceHash(start & ((1 << SLOT_BITS) - 1));
        Self { slot, device_hash, exclusive: data & 1 == 1, ticket: data >> 1 }
    }
}

/// The folder, opened for one request.
pub(super) struct Table {
    pub folder: CloseOnFork<File>,
    path: Box<Path>,
}

impl Table {
    /// `None` means that there is no such folder.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        match folder::open(path) {
            Ok(folder) => Ok(Some(Self { folder, path: path.into() })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(_) if path.is_symlink() => Err(folder_error(path, "open", "it is a symbolic link")),
            Err(error) => Err(folder_error(path, "open", error)),
        }
    }

    /// Makes the folder for all users if there is none.
    pub fn create(path: &Path) -> Result<Self> {
        if let Some(table) = Self::open(path)? {
            return Ok(table);
        }
        let made = folder::make_shared(path);
        match (Self::open(path)?, made) {
            (Some(table), _) => Ok(table),
            (None, Err(error)) => Err(folder_error(path, "create", error)),
            (None, Ok(())) => Err(folder_error(path, "create", "it was removed at once")),
        }
    }

    pub fn folder_error(&self, action: &str, why: impl fmt::Display) -> Error {
        folder_error(&self.path, action, why)
    }

    fn fcntl_lock(
        &self,
        command: libc::c_int,
        kind: libc::c_int,
        start: u64,
        len: u64,
    ) -> Result<libc::flock> {
        // SAFETY: the struct has only integers.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_start, lock.l_len) = (kind as _, start as _, len as _);
        // SAFETY: both commands take a pointer to this struct, and keep none.
        match unsafe { libc::fcntl(self.folder.as_raw_fd(), command, &raw mut lock) } {
            0 => Ok(lock),
            _ => Err(self.folder_error("lock", io::Error::last_os_error())),
        }
    }

    /// The start and length of some lock of another request in these slots.
    fn find(&self, first: u64, end: u64) -> Result<Option<(u64, u64)>> {
        let (start, len) = (first << SLOT_BITS, (end - first) << SLOT_BITS);
        let lock = self.fcntl_lock(libc::F_OFD_GETLK, libc::F_WRLCK, start, len)?;
        Ok((lock.l_type != libc::F_UNLCK as libc::c_short)
            .then_some((lock.l_start as u64, lock.l_len as u64)))
    }

    pub fn publish(&self, Entry { slot, device_hash, exclusive, ticket }: Entry) -> Result<()> {
        let len = 1 + (ticket << 1 | u64::from(exclusive));
        self.fcntl_lock(libc::F_OFD_SETLK, libc::F_RDLCK, slot << SLOT_BITS | device_hash.0, len)
            .map(drop)
    }

    pub fn withdraw(&self, slot: u64) -> Result<()> {
        self.fcntl_lock(libc::F_OFD_SETLK, libc::F_UNLCK, slot << SLOT_BITS, 1 << SLOT_BITS)
            .map(drop)
    }

    /// Whether the claim, or one just like it, is still in its slot.
    pub fn has(&self, claim: &Entry) -> Result<bool> {
        let found = self.find(claim.slot, claim.slot + 1)?;
        Ok(found.is_some_and(|(start, len)| Entry::of(claim.slot, start, len) == *claim))
    }

    /// The claims of all other requests, by slot.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let (mut entries, mut unseen) = (Vec::new(), vec![(1, SLOTS)]);
        while let Some((first, end)) = unseen.pop() {
            let Some((start, len)) = self.find(first, end)? else { continue };
            let slot = entries.push_mut(Entry::of(first, start, len)).slot;
            unseen.extend([(first, slot), (slot + 1, end)].into_iter().filter(|(a, b)| a < b));
        }
        entries.sort_unstable_by_key(|entry| entry.slot);
        Ok(entries)
    }

    /// Runs `step` while no other request runs one, or gives `None` if the table lock times out.
    pub fn with_table_lock<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let (mut seen, mut longest) = (None::<(u64, Instant)>, 50);
        loop {
            // Of two that come together, at least one sees the other and backs off. The random hash
            // tells a lock that stays from one that is taken again and again.
            let device_hash = DeviceHash(fastrand::u64(..1 << DeviceHash::BITS));
            self.publish(Entry { slot: 0, device_hash, exclusive: true, ticket: 0 })?;
            let Some((other, _)) = self.find(0, 1)? else {
                let outcome = step()?;
                return self.withdraw(0).map(|()| Some(outcome));
            };
            self.withdraw(0)?;
            seen.take_if(|(known, _)| *known != other);
            if seen.get_or_insert((other, Instant::now())).1.elapsed() > TABLE_LOCK_TIMEOUT {
                return Ok(None);
            }
            thread::sleep(Duration::from_micros(fastrand::u64(..longest)));
            longest = (2 * longest).min(100_000);
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // Closing is not enough while a spawned child has the descriptor too, until its `exec`.
        if self.folder.is_own() {
            _ = self.fcntl_lock(libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0);
        }
    }
}

fn folder_error(path: &Path, action: &str, why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Driver, why)
        .during(format_args!("{action} the lease folder {}", path.display()))
        .with_fix(
            "set STREAMEXEC_LEASE_DIR to a local folder that all of the devices' users can write",
        )
}
