//! The graphs that a subgraph keeps for shapes that repeat.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use streamexec::{Buffer, Event, Graph};

use super::program::Queued;

/// Each holds the memory of a whole run.
const MAX_RECORDINGS: usize = 8;
const MAX_SEEN: usize = 32;

/// Each input's shape, and its bytes if it gives sizes.
pub type Key = Vec<(Vec<usize>, Option<Vec<u8>>)>;

pub struct Recording {
    pub graph: Graph,
    /// Where it reads each input that is not in its key.
    pub inputs: Vec<Option<Buffer<u8>>>,
    pub queued: Queued,
}

/// What a run is to do.
pub enum RunMode {
    RunNodes,
    Record,
    Replay(Box<Recording>),
}

/// Both have the oldest first.
#[derive(Default)]
struct State {
    /// A run takes its recording out, so concurrent runs never share one. The event follows its last replay.
    idle: VecDeque<(Key, Recording, Event)>,
    /// The keys of recent runs that a graph could repeat.
    seen: VecDeque<Key>,
}

pub struct Recordings(Arc<Mutex<State>>);

/// Those of all sessions.
static ALL: Mutex<Vec<Weak<Mutex<State>>>> = Mutex::new(Vec::new());

impl Default for Recordings {
    fn default() -> Self {
        let (state, mut all) = (Arc::default(), ALL.lock());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&state));
        Self(state)
    }
}

impl Recordings {
    pub fn take(&self, key: &Key) -> RunMode {
        let (found, was_seen) = {
            let mut state = self.0.lock();
            let at = state.idle.iter().rposition(|(own, ..)| own == key);
            (at.and_then(|at| state.idle.remove(at)), state.seen.contains(key))
        };
        match found {
            // A replay that failed has poisoned the graph's buffers for good.
            Some((_, recorded, last)) if last.query().is_ok() => {
                RunMode::Replay(Box::new(recorded))
            }
            _ if was_seen => RunMode::Record,
            _ => RunMode::RunNodes,
        }
    }

    pub fn put_back(&self, key: Key, recorded: Recording, replayed: Event) {
        let mut state = self.0.lock();
        state.idle.push_back((key, recorded, replayed));
        if state.idle.len() > MAX_RECORDINGS
            && let Some((oldest, ..)) = state.idle.pop_front()
        {
            state.seen.retain(|other| *other != oldest);
        }
    }

    pub fn mark_seen(&self, key: Key) {
        let seen = &mut self.0.lock().seen;
        seen.retain(|other| *other != key);
        seen.push_back(key);
        seen.drain(..seen.len().saturating_sub(MAX_SEEN));
    }
}

/// Frees the recordings that no run is using, and tells whether there were any.
pub fn drop_all() -> bool {
    let all = Vec::from_iter(ALL.lock().iter().filter_map(Weak::upgrade));
    let dropped = all.iter().map(|state| std::mem::take(&mut *state.lock()).idle.len());
    dropped.sum::<usize>() > 0
}
