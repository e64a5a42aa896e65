//! Frees the channels that every rank has left.
//!
//! `MPI_Comm_free` is collective, so it may block until all ranks call it. They drop a communicator
//! whenever they like, and are synchronised again only when they join another or finalise.

use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};

use mpi::ffi;
use streamexec_core::Result;

use super::channel::{Channel, give_up};
use super::library::{Entered, call};
use super::request::Request;
use crate::collectives::kind::Seat;

/// How many channels one join can free.
const OFFERS: usize = 15;

/// A channel with no message or request left on it.
pub(super) struct Retired {
    /// The same on all of its ranks, and never 0.
    pub id: u64,
    pub channel: Channel,
}

/// Every rank of the new `channel` calls this. It frees the channels that all of them have retired,
/// and returns the new channel's id.
pub(super) fn free_retired_by_all(
    channel: Channel,
    retired: &mut Vec<Retired>,
    seat: &Seat,
    entered: &Entered,
) -> Result<u64> {
    // If all ranks know a channel of the same size, they are exactly its ranks.
    let offers = retired.iter().filter(|it| it.channel.size == channel.size).map(|it| it.id);
    let mut own = vec![RandomState::new().hash_one(std::process::id()) | 1];
    own.extend(offers.chain(std::iter::repeat(0)).take(OFFERS));
    let (all, len) = (vec![0u64; own.len() * channel.size as usize], own.len() as c_int);
    // SAFETY: both lists are on the heap, and `all` has room for each rank's.
    let request = Request::begin((own, all), |(own, all), requests| unsafe {
        let (from, to, word) = (own.as_ptr().cast(), all.as_mut_ptr().cast(), ffi::RSMPI_UINT64_T);
        call!(MPI_Iallgather(from, len, word, to, len, word, channel.raw, requests.next()))
    })?;
    let (own, all) =
        request.wait(seat.timeout, entered)?.ok_or_else(|| give_up(seat, "the others"))?;
    let is_agreed =
        |it: &mut Retired| all.chunks(own.len()).all(|offers| offers[1..].contains(&it.id));
    free(retired.extract_if(.., is_agreed).collect(), entered);
    Ok(all[0])
}

/// Every rank frees in the same order, so none waits for another that waits for it.
pub(super) fn free(mut retired: Vec<Retired>, entered: &Entered) {
    retired.sort_by_key(|it| it.id);
    retired.into_iter().for_each(|it| it.channel.free(entered));
}
