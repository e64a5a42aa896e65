//! An event is a position in a queue.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;
use streamexec_core::Result;
use streamexec_core::backend::{Event, wait_by_polling};

use crate::device::Device;
use crate::error::invalid;
use crate::world::{Position, World};

pub(crate) struct SimEvent {
    world: Arc<World>,
    device: Arc<Device>,
    pub position: Position,
    time: Arc<OnceLock<u64>>,
    /// How many more queries only check it, before one runs its work.
    polls_to_skip: AtomicU8,
}

impl SimEvent {
    pub fn new(
        world: &Arc<World>,
        device: &Arc<Device>,
        position: Position,
        time: Arc<OnceLock<u64>>,
    ) -> Self {
        // Not from the world's random generator, since any thread may record at any time.
        let seed =
            world.layout.seed ^ position.queue.rotate_left(40) ^ position.count.rotate_left(20);
        let polls_to_skip = Rng::with_seed(seed).u8(..4).into();
        Self { world: world.clone(), device: device.clone(), position, time, polls_to_skip }
    }
}

// SAFETY: work runs and is counted under the world's lock. A lost device's is never run.
unsafe impl Event for SimEvent {
    fn query(&self) -> Result<bool> {
        let reached =
            match self.polls_to_skip.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
                Ok(_) => self.world.has_reached(self.position),
                Err(_) => self.world.reach(self.position, None),
            };
        self.device.check().map(|()| reached)
    }

    fn wait(&self) -> Result<()> {
        self.polls_to_skip.store(0, Relaxed);
        wait_by_polling(self)
    }

    fn notify(&self, waker: &Waker) -> bool {
        self.world.reach(self.position, Some(waker));
        true
    }

    fn elapsed_since(&self, earlier: &dyn Event) -> Result<Duration> {
        let times = self.time.get().zip(earlier.downcast::<Self>()?.time.get());
        let (end, start) = times.ok_or_else(|| invalid("an event has no time"))?;
        Ok(Duration::from_nanos(end.saturating_sub(*start)))
    }
}
