//! A program's use of MPI, from its start to its end.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use mpi::environment::Universe;
use mpi::{Threading, ffi};
use streamexec_core::backend::check_not_forked;
use streamexec_core::{Executor, Result};

use super::channel::{Channel, HAS_TIMED_OUT};
use super::library::{self, Entered, call};
use super::rank::{OverMpi, Rank, shut_down};
use crate::collectives::communicator::Communicator;
use crate::collectives::kind::RankState;
use crate::support::invalid;

/// A running MPI library, whose communicators it gives to devices. It needs the feature `mpi`.
///
/// With `MPI_THREAD_MULTIPLE`, calls return at once and run in the background. With
/// `MPI_THREAD_SERIALIZED` or `MPI_THREAD_FUNNELED`, each waits for its stream and does its work
/// before it returns, so MPI is called only when and where you call.
///
/// ```no_run
/// # use std::time::Duration;
/// use streamexec::machine::RankDevice;
/// use streamexec::plugins::collectives::Mpi;
///
/// let (device, mpi) = (RankDevice::open("auto")?, Mpi::start()?);
/// let world = mpi.world(device.executor(), Duration::from_secs(600))?;
/// world.barrier(&device.executor().stream()?)?;
/// # Ok::<(), streamexec::Error>(())
/// ```
pub struct Mpi {
    /// `None` if the application initialised MPI.
    universe: Option<Universe>,
    /// MPI has to be finalised by the thread that initialised it.
    _thread: PhantomData<*const ()>,
}

impl Mpi {
    /// Initialises MPI and asks for `MPI_THREAD_MULTIPLE`, unless the application has initialised it.
    ///
    /// Whoever initialised it finalises it: this value does so when it is dropped. Either way,
    /// queued calls finish first, and the other ranks get one timeout to drop their communicators.
    /// After a timeout or in a panic, dropping it does not finalise, which would wait for ranks
    /// that may never come; the launcher then ends the job when this process exits.
    ///
    /// # Errors
    /// MPI has been finalised, or grants only `MPI_THREAD_SINGLE`. If it cannot start at all, MPI
    /// itself ends the process.
    pub fn start() -> Result<Self> {
        check_not_forked()?;
        let universe = mpi::initialize_with_threading(Threading::Multiple).map(|(own, _)| own);
        let started = Self { universe, _thread: PhantomData };
        library::enter().map(|_| started).map_err(|error| error.during("start MPI"))
    }

    /// A communicator of all of the job's ranks, each of which has to call this.
    ///
    /// # Errors
    /// The others do not arrive within the timeout, or MPI has been finalised.
    pub fn world(&self, executor: &Executor, timeout: Duration) -> Result<Communicator> {
        // SAFETY: the world is valid while MPI runs.
        unsafe { join(|_| Ok(ffi::RSMPI_COMM_WORLD), executor, timeout) }
    }

    /// A communicator of the same ranks as one of the application's, each of which has to call this.
    /// `handle` is what `MPI_Comm_c2f` gives, which has the same type in every MPI library. The
    /// application's communicator stays its own, and sees none of the new one's messages.
    ///
    /// # Errors
    /// As for [`world`](Self::world), or it is null or an inter-communicator.
    ///
    /// # Safety
    /// The handle must be that of `MPI_COMM_NULL`, or name a communicator for the length of this
    /// call.
    pub unsafe fn duplicate(
        &self,
        handle: i32,
        executor: &Executor,
        timeout: Duration,
    ) -> Result<Communicator> {
        // SAFETY: the caller's promise.
        unsafe {
            let find = |_: &Entered| {
                let (raw, mut is_inter) = (ffi::RSMPI_Comm_f2c(handle), 0);
                if raw == ffi::RSMPI_COMM_NULL {
                    return Err(invalid("it is MPI_COMM_NULL"));
                }
                call!(MPI_Comm_test_inter(raw, &mut is_inter))?;
                (is_inter == 0).then_some(raw).ok_or_else(|| invalid("it is an inter-communicator"))
            };
            join(find, executor, timeout)
        }
    }
}

/// # Safety
/// What `find` gives must be valid for the length of this call.
unsafe fn join(
    find: impl FnOnce(&Entered) -> Result<ffi::MPI_Comm>,
    executor: &Executor,
    timeout: Duration,
) -> Result<Communicator> {
    let joined = library::enter().and_then(|entered| {
        // SAFETY: the caller's promise.
        Rank::join(
            unsafe { Channel::of(find(&entered)?, &entered)? },
            0,
            executor,
            timeout,
            &entered,
        )
    });
    let rank = joined.map_err(|error| error.during("join a communicator"))?;
    Ok(Communicator::of(Arc::new(OverMpi), RankState::new(rank.clone()), rank.seat.clone()))
}

impl Drop for Mpi {
    fn drop(&mut self) {
        let Some(universe) = self.universe.take() else { return };
        if check_not_forked().is_ok() && !std::thread::panicking() {
            shut_down();
            if !HAS_TIMED_OUT.load(Ordering::Relaxed) && !mpi::environment::is_finalized() {
                return drop(universe);
            }
        }
        std::mem::forget(universe);
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Mpi")
    }
}
