//! Our own duplicate of a communicator.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use mpi::ffi;
use streamexec_core::{Error, ErrorKind, Result};

use super::library::{Entered, call};
use super::request::Request;
use crate::collectives::kind::Seat;
use crate::collectives::sequencer::timed_out;

/// The tags: of sends and receives, of the headers of collectives, of departures, and of swapped
/// chunks.
pub(super) const MESSAGE: c_int = 0;
pub(super) const HEADER: c_int = 1;
pub(super) const DEPARTURE: c_int = 2;
pub(super) const SWAP: c_int = 3;

/// Some rank may be stuck, and finalising would wait for it.
pub(super) static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);

/// An `MPI_Comm`, with this process's rank in it and its size.
#[derive(Clone, Copy)]
pub(super) struct Channel {
    pub raw: ffi::MPI_Comm,
    pub rank: c_int,
    pub size: c_int,
}

// SAFETY: a handle is only a name, and using it takes an `Entered`.
unsafe impl Send for Channel {}

impl Channel {
    /// # Safety
    /// The communicator must be valid while this is used.
    pub unsafe fn of(raw: ffi::MPI_Comm, _: &Entered) -> Result<Self> {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the caller's promise.
        unsafe { call!(MPI_Comm_rank(raw, &mut rank)).and(call!(MPI_Comm_size(raw, &mut size)))? };
        Ok(Self { raw, rank, size })
    }

    pub fn others(self) -> impl Iterator<Item = c_int> {
        (0..self.size).filter(move |other| *other != self.rank)
    }

    /// A duplicate, whose messages match no other communicator's, and whose errors are returned
    /// rather than fatal.
    pub fn duplicate(self, seat: &Seat, entered: &Entered) -> Result<Self> {
        // SAFETY: the communicator is valid, and the new one's place is on the heap.
        let request = Request::begin(vec![self], |copy, requests| unsafe {
            call!(MPI_Comm_idup(self.raw, &mut copy[0].raw, requests.next()))
        })?;
        let copy =
            request.wait(seat.timeout, entered)?.ok_or_else(|| give_up(seat, "the others"))?[0];
        // SAFETY: the duplicate is ready.
        unsafe { call!(MPI_Comm_set_errhandler(copy.raw, ffi::RSMPI_ERRORS_RETURN)) }.map(|()| copy)
    }

    /// No message or request may be left on it, and all of its ranks have to call this.
    pub fn free(mut self, _: &Entered) {
        // SAFETY: the duplicate is our own, and is not used again.
        unsafe { ffi::MPI_Comm_free(&mut self.raw) };
    }
}

pub(super) fn note_timeout(cause: &Error) {
    HAS_TIMED_OUT.fetch_or(cause.kind() == ErrorKind::TimedOut, Ordering::Relaxed);
}

pub(super) fn give_up(seat: &Seat, whom: &str) -> Error {
    HAS_TIMED_OUT.store(true, Ordering::Relaxed);
    timed_out(seat, whom)
}
