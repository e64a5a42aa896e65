//! One non-blocking communicator of NCCL's, from its start to its end. One thread makes its calls.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use streamexec_core::{Error, Result, Stream};

use super::api::{Api, NON_BLOCKING, ncclComm_t, ncclSuccess, ncclUniqueId};
use super::clique::Clique;
use super::launch::Launch;
use super::watchdog::Watchdog;
use crate::collectives::call::Call;
use crate::collectives::kind::Seat;
use crate::collectives::sequencer::timed_out;
use crate::library::exit::{self, unless_exiting};

/// Sleeping and being woken takes about this long, so a wait only yields at first.
const SPIN_TIME: Duration = Duration::from_micros(200);
/// After that it sleeps for an eighth of the time waited so far, up to this.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How long a broken communicator gets to deliver what it has sent, which may tell the others why.
pub(super) const LINGER_TIME: Duration = Duration::from_secs(1);

/// What one step of a call waits for.
pub(super) struct Wait<'a> {
    start: Instant,
    whom: &'a str,
    /// What else ends the wait.
    check: &'a dyn Fn(&Clique) -> Result<()>,
}

impl<'a> Wait<'a> {
    pub fn new(start: Instant, whom: &'a str, check: &'a dyn Fn(&Clique) -> Result<()>) -> Self {
        Self { start, whom, check }
    }
}

pub(super) struct Comm {
    api: &'static Api,
    pub watchdog: Watchdog,
    /// The communicator has no error, no call in progress and no kernel, so it can end without an
    /// abort.
    is_idle: bool,
    pub seat: Seat,
    pub clique: Arc<Clique>,
    pub side: Stream,
}

impl Comm {
    pub fn new(api: &'static Api, seat: Seat, clique: Arc<Clique>, side: Stream) -> Result<Self> {
        let watchdog = Watchdog::start(api, &seat, &clique)?;
        Ok(Self { api, watchdog, is_idle: false, seat, clique, side })
    }

    /// Makes a call with the handle, unless the watchdog has aborted it.
    fn call<R>(&self, call: impl FnOnce(ncclComm_t) -> Result<R>) -> Result<R> {
        self.watchdog.with_handle(|raw| match raw.is_null() {
            true => Err(self.clique.fail(timed_out(&self.seat, "the others"))),
            false => unless_exiting(|| call(*raw)),
        })
    }

    /// Waits for the other ranks to do the same.
    pub fn start(&mut self, id: ncclUniqueId) -> Result<()> {
        static WATCHING: Once = Once::new();
        let wait = Wait::new(Instant::now(), "the others to join", &Clique::check);
        let (api, Seat { executor, rank, size, .. }) = (self.api, &self.seat);
        let mut config = NON_BLOCKING;
        let mut begin = |raw: &mut ncclComm_t| {
            // SAFETY: the device's context is current, and the place for the handle outlives it.
            let code = unsafe {
                (api.ncclCommInitRankConfig)(raw, *size as c_int, id, *rank as c_int, &mut config)
            };
            WATCHING.call_once(exit::watch);
            api.status("ncclCommInitRankConfig", code)
        };
        executor.with_native_context(|| {
            self.watchdog.with_handle(|raw| unless_exiting(|| begin(raw)))
        })?;
        self.poll(&wait, || self.is_ready())?;
        self.is_idle = true;
        Ok(())
    }

    /// Whether NCCL has done its part of the last call on the host.
    fn is_ready(&self) -> Result<bool> {
        self.call(|raw| {
            let mut state = ncclSuccess;
            // SAFETY: the communicator is alive, and this is the one call that is always allowed.
            let code = unsafe { (self.api.ncclCommGetAsyncError)(raw, &mut state) };
            self.api.status("ncclCommGetAsyncError", code)?;
            self.api.status(&format!("NCCL's work for rank {}", self.seat.rank), state)
        })
    }

    pub fn poll(&self, wait: &Wait<'_>, mut is_over: impl FnMut() -> Result<bool>) -> Result<()> {
        let begun = Instant::now();
        while !is_over()? {
            (wait.check)(&self.clique).and_then(|()| self.seat.executor.check())?;
            if wait.start.elapsed() >= self.seat.timeout {
                return Err(timed_out(&self.seat, wait.whom));
            }
            match begun.elapsed() {
                waited if waited < SPIN_TIME => std::thread::yield_now(),
                waited => std::thread::sleep((waited / 8).min(LONGEST_POLL_INTERVAL)),
            }
        }
        Ok(())
    }

    /// Returns once the calls' kernel is in the side stream.
    ///
    /// # Safety
    /// The other ranks' calls must match. Nothing else may use the buffers meanwhile, nor after an
    /// error until [`end`](Self::end) has returned.
    pub unsafe fn launch(&mut self, calls: &[Call], wait: &Wait<'_>) -> Result<()> {
        let side = self.side.clone();
        // SAFETY: the caller's promise.
        Launch::new(&side, calls).and_then(|launch| unsafe { self.queue(&launch, wait) })
    }

    /// Moves the calls' data. After an error, the side stream and the clique know of the kernel.
    ///
    /// # Safety
    /// The other ranks' calls must match, and nothing else may use the buffers meanwhile.
    pub unsafe fn transfer(&mut self, calls: &[Call], whom: &str) -> Result<()> {
        let (side, clique, rank) = (self.side.clone(), self.clique.clone(), self.seat.rank);
        let (launch, start) = (Launch::new(&side, calls)?, Instant::now());
        // A launch that ends by itself spares this command the wait for an abort.
        let check_after_linger =
            |it: &Clique| if start.elapsed() < LINGER_TIME { Ok(()) } else { it.check() };
        clique.begin_transfer(rank)?;
        // SAFETY: the caller's promise, and after an error the abort follows at once.
        let queued = Error::catch_panic(|| unsafe {
            self.queue(&launch, &Wait::new(start, whom, &check_after_linger))
        });
        if let Err(cause) = queued.flatten() {
            // An abort can wait for those of this process's other ranks, so they hear of it first.
            clique.fail(cause);
            // Nothing else makes sure that no kernel is still to come.
            self.abort();
            _ = launch.record_use();
        }
        clique.note_transfer(rank, side.record().ok());
        clique.check().and_then(|()| self.finish(&Wait::new(start, whom, &Clique::check)))?;
        clique.note_transfer(rank, None);
        Ok(())
    }

    /// # Safety
    /// As for `launch`.
    unsafe fn queue(&mut self, launch: &Launch<'_>, wait: &Wait<'_>) -> Result<()> {
        self.is_idle = false;
        self.watchdog.note_running(Some(wait.start));
        // SAFETY: the caller's promise. The last call has finished, or there would be no other.
        let begin = |raw| unsafe { launch.begin(self.api, raw) };
        self.seat.executor.with_native_context(|| self.call(begin))?;
        self.poll(wait, || self.is_ready()).and_then(|()| launch.record_use())
    }

    /// Waits for all work on the side stream.
    pub fn finish(&mut self, wait: &Wait<'_>) -> Result<()> {
        let end = self.side.record()?;
        // In this order, so that an error from the kernel's last moment is seen.
        self.poll(wait, || Ok(end.query()? & self.is_ready()?))?;
        self.watchdog.note_running(None);
        self.is_idle = true;
        Ok(())
    }

    /// Frees the communicator, and waits for its kernels. This can also wait for the machine's other
    /// ranks, and for all of the device's work.
    pub fn end(&mut self) {
        if self.is_idle && self.finalize().is_ok() {
            self.free("ncclCommDestroy", self.api.ncclCommDestroy);
        }
        self.abort();
        _ = self.side.synchronize();
    }

    /// Our kernel can finish while its last bytes have yet to reach the others. This delivers them.
    fn finalize(&mut self) -> Result<()> {
        if self.clique.check().is_err() {
            self.seat.timeout = self.seat.timeout.min(LINGER_TIME);
        }
        // SAFETY: the communicator is alive, and idle.
        let code = |raw| Ok(unsafe { (self.api.ncclCommFinalize)(raw) });
        let code = self.seat.executor.with_native_context(|| self.call(code))?;
        unless_exiting(|| self.api.status("ncclCommFinalize", code))?;
        self.poll(&Wait::new(Instant::now(), "the others", &|_| Ok(())), || self.is_ready())
    }

    fn abort(&mut self) {
        self.free("ncclCommAbort", self.api.ncclCommAbort);
    }

    fn free(&mut self, name: &str, call: unsafe extern "C" fn(ncclComm_t) -> c_int) {
        let free = || {
            self.watchdog.with_handle(|own| match std::mem::replace(own, null_mut()) {
                raw if raw.is_null() => Ok(true),
                // SAFETY: the communicator is alive, no other thread has it, and it is not used again.
                raw => unless_exiting(|| self.api.status(name, unsafe { call(raw) })),
            })
        };
        // A lost device's context cannot be entered. NCCL chooses the device itself then, and still
        // has threads to stop and connections to close.
        _ = self.seat.executor.with_native_context(free).or_else(|_| free());
        self.is_idle = false;
    }
}
