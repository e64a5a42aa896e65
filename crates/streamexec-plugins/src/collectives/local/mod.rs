//! The provider for the devices of one process, on any platforms.

mod reduce;

mod copies;

mod rendezvous;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use streamexec_core::backend::check_not_forked;
use streamexec_core::{DeviceDescription, Provider, Result, Stream};

use self::reduce::Worker;
use self::rendezvous::World;
use super::call::{Call, Operation};
use super::kind::{Batch, Collectives, RankState, Seat};
use super::sequencer::{Sequencer, failure_of};
use crate::support::invalid;

/// What this process's ids start with.
static PREFIX: LazyLock<String> =
    LazyLock::new(|| format!("local {:016x} ", RandomState::new().hash_one(std::process::id())));
static WORLDS: Mutex<BTreeMap<Vec<u8>, Weak<World>>> = Mutex::new(BTreeMap::new());

pub(super) struct Local;

impl Provider for Local {
    type Kind = dyn Collectives;
    const NAME: &str = "local";
    const RANK: i32 = 0;

    fn check(_: &str, _: &DeviceDescription) -> Result<()> {
        Ok(())
    }

    fn create(_: &Stream) -> Result<Arc<dyn Collectives>> {
        Ok(Arc::new(Self))
    }
}

impl Collectives for Local {
    fn new_id(&self) -> Result<Vec<u8>> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Ok(format!("{}{}", *PREFIX, MADE.fetch_add(1, Ordering::Relaxed)).into())
    }

    fn join(&self, id: &[u8], seats: &[Seat]) -> Result<Vec<RankState>> {
        if !id.starts_with(PREFIX.as_bytes()) {
            return Err(invalid("the id was not made by the provider `local` of this process")
                .with_fix("across processes, use the provider `mpi` or `nccl`"));
        }
        seats.iter().map(|seat| Ok(RankState::new(Arc::new(Rank::join(id, seat)?)))).collect()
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
struct Rank {
    world: Arc<World>,
    seat: Seat,
    sequencer: Sequencer,
    worker: Arc<Worker>,
}

impl Rank {
    fn join(id: &[u8], seat: &Seat) -> Result<Self> {
        let sequencer = Sequencer::new(seat)?;
        let worker = Arc::new(Worker::new(&sequencer.side));
        worker.reserve_scratch(1, seat.size)?;
        let mut worlds = WORLDS.lock();
        let world = worlds.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let world = Arc::new(World::new(seat.size));
            worlds.retain(|_, world| world.strong_count() > 0);
            worlds.insert(id.into(), Arc::downgrade(&world));
            world
        });
        drop(worlds);
        for other in
            world.add_rank(seat)?.iter().filter(|other| !other.shares_context(&seat.executor))
        {
            // Devices that are no peers copy through the host.
            _ = (seat.executor.enable_peer_access(other), other.enable_peer_access(&seat.executor));
        }
        Ok(Self { worker, world, seat: seat.clone(), sequencer })
    }

    fn submit(self: &Arc<Self>, batch: &Batch) -> Result<()> {
        let reduces = |call: &&Call| {
            matches!(call.operation, Operation::AllReduce(_) | Operation::ReduceScatter(_))
        };
        let longest = batch.calls.iter().filter(reduces).map(Call::part_len).max();
        // If this fails, the existing scratch will do, in more steps.
        _ = self.worker.reserve_scratch(longest.unwrap_or(0), self.seat.size);
        let own = self.clone();
        let run = move |calls: Result<_>| {
            own.world.rendezvous(
                &own.seat,
                &own.worker,
                calls.inspect_err(|cause| own.give_up(cause))?,
            )
        };
        // SAFETY: a rendezvous writes only outputs, and ends for each rank only once its calls have
        // been withdrawn or all their work has been queued.
        let submitted = unsafe { self.sequencer.submit(batch, run) };
        self.seat.executor.check().inspect_err(|lost| self.give_up(lost)).and(submitted)
    }

    fn give_up(&self, cause: &streamexec_core::Error) {
        self.world.fail(failure_of(self.seat.rank, cause));
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        if check_not_forked().is_ok() {
            self.world.leave(self.seat.rank);
        }
    }
}
