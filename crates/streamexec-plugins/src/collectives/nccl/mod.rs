//! The provider on NCCL, for CUDA.
//!
//! NCCL checks nothing between ranks, and has no timeout. These rules add what it lacks:
//!
//! 1. Each rank has a thread that makes all of its calls, on a non-blocking communicator. It polls
//!    for their end, for NCCL's asynchronous errors and for the timeout, and aborts after any fault.
//!    NCCL keeps a group's state in its thread, even while the group goes on in the background.
//! 2. Ranks exchange headers of a fixed length before data moves. With lengths that differ, NCCL
//!    can write past a buffer.
//! 3. They exchange headers again afterwards. An aborted kernel stops waiting but goes on sending,
//!    so another rank's kernel can end with wrong data and no error. An aborted rank sends no
//!    further header, and each has a stamp (a sequence number), so that stale bytes cannot pass for
//!    one.
//! 4. A batch's buffers are lent, and its command ends only once the kernels that can reach them
//!    have, aborted or not.
//! 5. A GPU runs one batch at a time, whatever their communicators.
//! 6. The ranks of one process rendezvous on the host before any of them launches.
//! 7. A watchdog aborts for a rank whose thread is held up in the driver past the timeout.

// From the bottom up: each module uses only earlier ones.
mod api;
mod header;
mod order;
mod rounds;

mod clique;

mod launch;
mod watchdog;

mod comm;

mod exchange;

mod steps;

mod rank;

use std::ffi::c_int;
use std::sync::Arc;

use streamexec_core::backend::{check_not_forked, env_var};
use streamexec_core::{DeviceDescription, Error, ErrorKind, Provider, Result, Stream, dlpack};

use self::api::{Api, ncclUniqueId};
use self::clique::Clique;
use self::rank::Rank;
use super::kind::{Batch, Collectives, RankState, Seat};
use crate::library::check_driver;
use crate::library::exit::unless_exiting;
use crate::support::invalid;

/// What an id starts with. NCCL's own follows.
const ID: &[u8] = b"nccl ";

pub(super) struct Nccl(&'static Api);

impl Provider for Nccl {
    type Kind = dyn Collectives;
    const NAME: &str = "nccl";
    /// It has not run on a GPU, and refuses devices that `local` takes.
    const RANK: i32 = -20;
    const __GIVES_WAY: bool = true;

    fn check(_: &str, device: &DeviceDescription) -> Result<()> {
        check_driver(device, dlpack::CUDA, "cuda")?;
        if !cfg!(target_os = "linux") {
            return Err(Error::new(ErrorKind::Unsupported, "it is only for Linux"));
        }
        Api::get().map(drop)
    }

    fn create(_: &Stream) -> Result<Arc<dyn Collectives>> {
        Ok(Arc::new(Self(Api::get()?)))
    }
}

impl Collectives for Nccl {
    fn new_id(&self) -> Result<Vec<u8>> {
        let mut id = ncclUniqueId { internal: [0; _] };
        // SAFETY: the id is written to a live value.
        let make =
            || self.0.status("ncclGetUniqueId", unsafe { (self.0.ncclGetUniqueId)(&mut id) });
        unless_exiting(make).map(|_| [ID, &id.internal].concat())
    }

    fn join(&self, id: &[u8], seats: &[Seat]) -> Result<Vec<RankState>> {
        check_not_forked()?;
        let internal = id.strip_prefix(ID).and_then(|own| own.try_into().ok());
        let internal =
            internal.ok_or_else(|| invalid("the id was not made by the provider `nccl`"))?;
        if env_var("NCCL_COMM_BLOCKING").is_some_and(|value| value != "0") {
            let cause = "NCCL_COMM_BLOCKING would let NCCL wait past the timeout";
            return Err(Error::new(ErrorKind::Conflict, cause).with_fix("unset it"));
        }
        for Seat { executor, rank, size, .. } in seats {
            if Self::check("", executor.description()).is_err() {
                return Err(invalid(format_args!(
                    "rank {rank} is on {executor}, and NCCL needs CUDA"
                )));
            }
            c_int::try_from(*size)
                .map_err(|_| invalid(format_args!("{size} ranks are too many")))?;
        }
        let clique = Clique::of(id, seats.first().map_or(0, |seat| seat.size));
        seats.iter().try_for_each(|seat| clique.add_rank(seat))?;
        let start = |seat| Rank::start(self.0, ncclUniqueId { internal }, seat, &clique);
        let ranks = seats.iter().map(start).collect::<Result<Vec<_>>>();
        let ranks = ranks.map_err(|cause| clique.fail(cause))?;
        ranks.iter().try_for_each(Rank::wait_until_joined)?;
        Ok(ranks.into_iter().map(|rank| RankState::new(Arc::new(rank))).collect())
    }

    fn submit(&self, batches: &[Batch]) -> Result<()> {
        check_not_forked()?;
        batches
            .iter()
            .map(|batch| batch.state.downcast::<Rank>()?.submit(batch))
            .fold(Ok(()), Result::and)
    }
}
