//! A rank's commands, on the threads that MPI allows, and what finalising does to them.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, RandomState};
use std::ptr::null_mut;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use mpi::ffi;
use parking_lot::Mutex;
use streamexec_core::backend::check_not_forked;
use streamexec_core::{Error, Executor, Result};

use super::channel::{Channel, HAS_TIMED_OUT, give_up};
use super::freeing::{self, Retired};
use super::header;
use super::library::{self, Entered, call};
use super::link::Link;
use super::request::Backoff;
use crate::collectives::call::{Call, Operation};
use crate::collectives::kind::{Batch, Collectives, RankState, Seat};
use crate::collectives::sequencer::Sequencer;
use crate::support::invalid;

/// What an id starts with. Eight random bytes follow.
const ID: &[u8] = b"mpi ";

/// The links that some rank has yet to leave. It is `Some` once finalising has been told to end
/// them.
static LINKS: Mutex<Option<Vec<Entry>>> = Mutex::new(None);

/// The channels that this rank could free, oldest first.
static RETIRED: Mutex<Vec<Retired>> = Mutex::new(Vec::new());

type Entry = (Weak<Rank>, Arc<Mutex<Link>>);

pub(in crate::collectives) struct OverMpi;

impl Collectives for OverMpi {
    fn new_id(&self) -> Result<Vec<u8>> {
        Ok([ID, &RandomState::new().hash_one(std::process::id()).to_le_bytes()].concat())
    }

    fn join(&self, id: &[u8], seats: &[Seat]) -> Result<Vec<RankState>> {
        let entered = library::enter()?;
        // SAFETY: the world is valid while MPI runs.
        let world = unsafe { Channel::of(ffi::RSMPI_COMM_WORLD, &entered)? };
        let name =
            id.strip_prefix(ID).and_then(|name| name.try_into().ok()).map(u64::from_le_bytes);
        let name = name.ok_or_else(|| invalid("the id was not made by the provider `mpi`"))?;
        match seats {
            [own] if (own.rank, own.size) == (world.rank as usize, world.size as usize) => {
                Ok(vec![RankState::new(Rank::join(
                    world,
                    name,
                    &own.executor,
                    own.timeout,
                    &entered,
                )?)])
            }
            _ => Err(invalid(format_args!(
                "under MPI this process is only rank {} of {}",
                world.rank, world.size
            ))
            .with_fix("for other ranks, give Mpi::duplicate a communicator of your own")),
        }
    }

    fn submit(&self, batches: &[Batch]) -> Result<()> {
        check_not_forked()?;
        batches
            .iter()
            .map(|batch| batch.state.downcast::<Rank>()?.submit(batch))
            .fold(Ok(()), Result::and)
    }
}

/// Its queued commands keep it alive, so it leaves only after them.
pub(super) struct Rank {
    pub seat: Seat,
    sequencer: Sequencer,
    link: Arc<Mutex<Link>>,
}

impl Rank {
    pub fn join(
        parent: Channel,
        name: u64,
        executor: &Executor,
        timeout: Duration,
        entered: &Entered,
    ) -> Result<Arc<Self>> {
        let (rank, size) = (parent.rank as usize, parent.size as usize);
        let seat = Seat { executor: executor.clone(), rank, size, timeout };
        let sequencer = Sequencer::new(&seat)?;
        let channel = duplicate(parent, name, &seat, entered)?;
        if let Some(links) = &mut *LINKS.lock() {
            links.retain(|(rank, link)| rank.strong_count() > 0 || !leave(link, entered));
        }
        // No lock is held while this waits, since other threads may be joining other ranks.
        let mut retired = std::mem::take(&mut *RETIRED.lock());
        let id = freeing::free_retired_by_all(channel, &mut retired, &seat, entered);
        RETIRED.lock().splice(..0, retired);
        let link = Arc::new(Mutex::new(Link::new(channel, id?, timeout)));
        let mut links = LINKS.lock();
        if links.is_none() {
            watch_finalising(entered)?;
        }
        let (links, own) =
            (links.get_or_insert_default(), Arc::new(Self { seat, sequencer, link }));
        links.push((Arc::downgrade(&own), own.link.clone()));
        Ok(own)
    }

    fn run(&self, calls: Result<Vec<Call>>) -> Result<()> {
        let entered = library::enter()?;
        self.link.lock().run(calls, &self.seat, &self.sequencer.side, &entered)
    }

    fn submit(self: &Arc<Self>, batch: &Batch) -> Result<()> {
        let own = self.clone();
        let submitted = match library::is_free_threaded() {
            // SAFETY: `run` writes only outputs, and MPI is given none of the buffers.
            true => unsafe { self.sequencer.submit(batch, move |calls| own.run(calls)) },
            false => self.run_here(batch),
        };
        self.seat
            .executor
            .check()
            .inspect_err(|lost| _ = self.run(Err(lost.clone())))
            .and(submitted)
    }

    /// Makes a batch's MPI calls on this thread, so that the application knows when they happen.
    fn run_here(&self, batch: &Batch) -> Result<()> {
        drop(library::enter()?);
        // A stream that has failed still has to tell the others, but its own callback cannot wait.
        if let (Err(refused), Ok(false)) = (batch.stream.synchronize(), batch.stream.query()) {
            return Err(refused);
        }
        let ((lend, lent), (finish, finished)) = (mpsc::channel(), mpsc::channel());
        let lend_to_caller = move |calls| {
            _ = lend.send(calls);
            finished.recv().unwrap_or_else(|_| Err(invalid("the calling thread is gone")))
        };
        // SAFETY: as in `submit`, and the command lasts until this thread is done with the calls.
        let submitted = unsafe { self.sequencer.submit(batch, lend_to_caller) };
        // This starts the command at once. One that was refused has been dropped.
        _ = batch.stream.query();
        let ran =
            lent.recv().map_or(Ok(()), |calls| Error::catch_panic(|| self.run(calls)).flatten());
        _ = finish.send(ran.clone());
        submitted.and(ran)
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        // On a thread that MPI does not allow, the next join or the end of MPI does this.
        if let Ok(entered) = library::enter() {
            self.link.lock().leave(&entered);
        }
    }
}

/// Returns whether all other ranks have left too.
fn leave(link: &Mutex<Link>, entered: &Entered) -> bool {
    let mut link = link.lock();
    let is_over = link.leave(entered);
    RETIRED.lock().extend(link.take_retired());
    is_over
}

/// MPI pairs duplicates by their order alone, so the ranks then compare what they meant to join.
fn duplicate(parent: Channel, name: u64, seat: &Seat, entered: &Entered) -> Result<Channel> {
    static ON_THE_WORLD: Mutex<()> = Mutex::new(());
    // SAFETY: it is a constant.
    let _alone = (parent.raw == unsafe { ffi::RSMPI_COMM_WORLD }).then(|| ON_THE_WORLD.lock());
    let channel = parent.duplicate(seat, entered)?;
    let names = header::exchange(channel, Operation::Barrier, [0, name], &[], entered)?;
    let names = names.wait(seat.timeout, entered)?.ok_or_else(|| give_up(seat, "the others"))?;
    names.first_mismatch([0, name]).map_or(Ok(channel), |(rank, _)| {
        Err(invalid(format_args!("rank {rank} is joining another"))
            .with_fix("join communicators in the same order on every rank"))
    })
}

/// `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, while all of MPI still works.
fn watch_finalising(_: &Entered) -> Result<()> {
    unsafe extern "C" fn deleted(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
    ) -> c_int {
        _ = Error::catch_panic(shut_down);
        0
    }
    unsafe extern "C" fn not_copied(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        is_copied: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI gives a place for the answer.
        unsafe { *is_copied = 0 };
        0
    }
    let mut key = 0;
    // SAFETY: MPI may be called, and the functions need no state.
    unsafe {
        call!(MPI_Comm_create_keyval(Some(not_copied), Some(deleted), &mut key, null_mut()))?;
        call!(MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, null_mut()))
    }
}

/// Finishes the queued calls, leaves every communicator, and keeps all threads out of MPI.
pub(super) fn shut_down() {
    let mut links = LINKS.lock().as_mut().map(std::mem::take).unwrap_or_default();
    for rank in links.iter().filter_map(|(rank, _)| rank.upgrade()) {
        _ = rank.sequencer.token.map();
    }
    if let Ok(entered) = library::enter() {
        let longest = links.iter().map(|(_, link)| link.lock().timeout).max();
        let backoff = Backoff::new(longest.unwrap_or_default());
        loop {
            links.retain(|(_, link)| !leave(link, &entered));
            if links.is_empty() || HAS_TIMED_OUT.load(Ordering::Relaxed) {
                break;
            }
            HAS_TIMED_OUT.fetch_or(backoff.pause().is_none(), Ordering::Relaxed);
        }
        let retired = std::mem::take(&mut *RETIRED.lock());
        if !HAS_TIMED_OUT.load(Ordering::Relaxed) {
            freeing::free(retired, &entered);
        }
    }
    library::close();
}
