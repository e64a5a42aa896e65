//! The streams that have used something whose uses are not tracked one by one: a frozen buffer, a
//! module, or a whole device. It is released once those streams have finished what they have.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::point::{Point, Points};
use super::timeline::Timeline;
use crate::sync::Mutex;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::Relaxed;
use crate::tuning::{ENTRIES_BEFORE_PRUNING, LOCK_FREE_STREAMS};

#[derive(Default)]
pub(crate) struct StreamSet {
    /// One more than the ids of some streams, each in the slot for its remainder. They are written
    /// under the lock, so whoever sees one and then takes the lock finds that stream.
    known: [AtomicU64; LOCK_FREE_STREAMS],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    streams: BTreeMap<u64, Weak<Timeline>>,
    prune_at: usize,
}

impl StreamSet {
    #[inline]
    pub fn insert(&self, timeline: &Arc<Timeline>) {
        let slot = &self.known[timeline.id as usize % LOCK_FREE_STREAMS];
        if slot.load(Relaxed) != timeline.id + 1 {
            self.insert_locked(timeline, slot);
        }
    }

    #[cold]
    fn insert_locked(&self, timeline: &Arc<Timeline>, slot: &AtomicU64) {
        // Another thread may have held the lock at the fork. The command is refused later.
        if crate::fork::in_child() {
            return;
        }
        let mut state = self.state.lock();
        if state.streams.len() > state.prune_at {
            state.streams.retain(|_, stream| stream.strong_count() > 0);
            state.prune_at = ENTRIES_BEFORE_PRUNING.max(2 * state.streams.len());
        }
        state.streams.entry(timeline.id).or_insert_with(|| Arc::downgrade(timeline));
        slot.store(timeline.id + 1, Relaxed);
    }

    /// The latest command of each stream that has unfinished work.
    pub fn tails(&self) -> Points {
        let streams = Vec::from_iter(self.state.lock().streams.values().filter_map(Weak::upgrade));
        streams.iter().map(Point::tail).filter(|tail| !tail.has_completed()).collect()
    }
}
