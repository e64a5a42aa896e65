//! How a rank tells the others that it has left or failed. It sends each of them one such message,
//! ever.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::Duration;

use mpi::ffi;
use streamexec_core::bytemuck::{bytes_of, pod_read_unaligned};
use streamexec_core::{Error, ErrorKind, Result};

use super::channel::{Channel, DEPARTURE};
use super::library::{Entered, call};
use super::request::Request;

/// Short enough for MPI to send it without waiting for the receiver.
const MAX_BYTES: usize = 1000;
/// How long a sender drives MPI to deliver its departure, which may need a new connection.
const FLUSH: Duration = Duration::from_secs(1);
/// After a timeout the message may be stuck behind data for a rank that cannot be reached, and the
/// caller's error is already due.
const FLUSH_AFTER_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) enum Departure {
    /// It has left, after this many collectives, sends to the reader, and receives from it.
    Left([u64; 3]),
    Failed(Error),
}

impl Departure {
    fn is_of_timeout(&self) -> bool {
        matches!(self, Self::Failed(cause) if cause.kind() == ErrorKind::TimedOut)
    }

    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Left(counts) => [b"L", bytes_of(counts)].concat(),
            Self::Failed(cause) => {
                let kind = if self.is_of_timeout() { 'T' } else { 'F' };
                let text = format!("{kind}{cause}");
                text[..text.floor_char_boundary(MAX_BYTES)].into()
            }
        }
    }

    fn decode(bytes: &[u8; MAX_BYTES]) -> Self {
        let kind = match bytes[0] {
            b'L' => return Self::Left(pod_read_unaligned(&bytes[1..][..size_of::<[u64; 3]>()])),
            b'T' => ErrorKind::TimedOut,
            _ => ErrorKind::Failed,
        };
        Self::Failed(Error::new(kind, String::from_utf8_lossy(&bytes[1..]).trim_end_matches('\0')))
    }
}

/// Sends each other rank what `departure` gives for it, as far as that still works.
pub(super) fn announce(
    channel: Channel,
    departure: impl Fn(usize) -> Departure,
    entered: &Entered,
) {
    let all = Vec::from_iter(channel.others().map(|other| (other, departure(other as usize))));
    let has_timed_out = all.iter().any(|(_, departure)| departure.is_of_timeout());
    let all = Vec::from_iter(all.iter().map(|(other, departure)| (*other, departure.encode())));
    let sends = Request::begin(all, |all, requests| {
        // SAFETY: each message is on the heap, and has so many bytes.
        all.iter().try_for_each(|(other, bytes)| unsafe {
            let (from, len, byte) =
                (bytes.as_ptr().cast(), bytes.len() as c_int, ffi::RSMPI_UINT8_T);
            call!(MPI_Isend(from, len, byte, *other, DEPARTURE, channel.raw, requests.next()))
        })
    });
    let flush = if has_timed_out { FLUSH_AFTER_TIMEOUT } else { FLUSH };
    _ = sends.and_then(|sends| sends.wait(flush, entered));
}

/// A departure that has arrived, with its sender. Only one thread at a time may ask for a
/// channel's.
pub(super) fn try_receive(channel: Channel, _: &Entered) -> Result<Option<(usize, Departure)>> {
    let (mut is_there, mut status) = (0, MaybeUninit::<ffi::MPI_Status>::zeroed());
    let mut bytes = [0u8; MAX_BYTES];
    // SAFETY: a status is plain numbers, and no message is longer than the room for it.
    unsafe {
        let (any, byte, status) = (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_UINT8_T, status.as_mut_ptr());
        call!(MPI_Iprobe(any, DEPARTURE, channel.raw, &mut is_there, status))?;
        if is_there == 0 {
            return Ok(None);
        }
        let (from, room) = ((*status).MPI_SOURCE, bytes.as_mut_ptr().cast());
        call!(MPI_Recv(room, MAX_BYTES as c_int, byte, from, DEPARTURE, channel.raw, status))?;
        Ok(Some((from as usize, Departure::decode(&bytes))))
    }
}
