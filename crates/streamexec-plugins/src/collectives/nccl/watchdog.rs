//! A thread that aborts a communicator when the rank's own thread cannot.
//!
//! The rank's thread calls the driver while NCCL's kernel runs. Such a call can block behind
//! another thread's that waits for the whole device, such as `cuMemFree`, and so for a kernel that
//! only an abort ends. This thread makes no call but the abort.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use streamexec_core::{Error, ErrorKind, Result};

use super::api::{Api, ncclComm_t};
use super::clique::Clique;
use super::order::Ticket;
use crate::collectives::kind::Seat;
use crate::collectives::sequencer::timed_out;
use crate::library::exit::unless_exiting;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How far past a timeout it waits for the rank's thread to abort, and how long it keeps a failed
/// batch's ticket.
const GRACE_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Handle(ncclComm_t);

// SAFETY: any thread may use a communicator, as long as only one does at a time.
unsafe impl Send for Handle {}

#[derive(Default)]
struct Watched {
    /// It is locked through each call of NCCL.
    handle: Mutex<Handle>,
    /// When the wait began for a kernel that may be running.
    running_since: Mutex<Option<Instant>>,
    ticket: Mutex<Option<(Ticket, Instant)>>,
}

/// It keeps the communicator's handle. Its thread ends when it is dropped.
pub(super) struct Watchdog {
    watched: Arc<Watched>,
    _alive: Sender<()>,
}

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(|error| {
        Error::new(ErrorKind::Driver, format_args!("no thread could be started: {error}"))
    })
}

impl Watchdog {
    pub fn start(api: &'static Api, seat: &Seat, clique: &Arc<Clique>) -> Result<Self> {
        let (watched, (alive, ended)) = (Arc::<Watched>::default(), mpsc::channel());
        let (own, clique, cause) = (watched.clone(), clique.clone(), timed_out(seat, "the others"));
        let longest = seat.timeout.saturating_add(GRACE_TIME);
        spawn("sx-nccl-watch", move || {
            while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                own.ticket.lock().take_if(|(_, since)| since.elapsed() > GRACE_TIME);
                if own.running_since.lock().take_if(|since| since.elapsed() > longest).is_some() {
                    clique.fail(cause.clone());
                    own.abort(api);
                }
            }
        })?;
        Ok(Self { watched, _alive: alive })
    }

    /// The handle is null before its start and after its end, which `call` has to note.
    pub fn with_handle<R>(&self, call: impl FnOnce(&mut ncclComm_t) -> R) -> R {
        call(&mut self.watched.handle.lock().0)
    }

    pub fn note_running(&self, since: Option<Instant>) {
        *self.watched.running_since.lock() = since;
    }

    /// Keeps other communicators off the GPU while a failed batch's kernel is aborted. That has a
    /// bound, since an abort can wait for other ranks.
    pub fn keep(&self, ticket: Ticket) {
        *self.watched.ticket.lock() = Some((ticket, Instant::now()));
    }
}

impl Watched {
    fn abort(&self, api: &Api) {
        // The rank's thread waits for this lock, and so knows that no kernel is still to come.
        let mut handle = self.handle.lock();
        let raw = std::mem::replace(&mut handle.0, null_mut());
        // SAFETY: the communicator is alive, no other call has it, and it is not used again.
        _ = unless_exiting(|| Ok((!raw.is_null()).then(|| unsafe { (api.ncclCommAbort)(raw) })));
    }
}
