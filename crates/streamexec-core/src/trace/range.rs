//! Ranges of commands that the user names.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use super::command::NamedRange;
use crate::sync::Mutex;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::Relaxed;

thread_local! {
    /// This thread's open ranges, each with the address of its stream's timeline or recorder.
    static OPEN: RefCell<Vec<(usize, NamedRange)>> = const { RefCell::new(Vec::new()) };
}

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// Gives a graph's ranges the ids of one replay.
#[derive(Default)]
pub(crate) struct Replayed(HashMap<u64, u64>);

impl Replayed {
    pub fn of(&mut self, NamedRange { id, name }: &NamedRange) -> NamedRange {
        NamedRange { id: *self.0.entry(*id).or_insert_with(new_id), name: name.clone() }
    }
}

/// Keeps a [range](crate::Stream::range) open until it is dropped. It stays on its thread.
#[derive(Debug)]
#[must_use = "a range ends when this is dropped"]
pub struct RangeGuard {
    /// With its owner, whose address nothing else may get meanwhile.
    open: Option<(u64, Weak<dyn Any>)>,
}

impl RangeGuard {
    /// With no name, it does nothing.
    pub(crate) fn open<T: Any>(owner: &Arc<T>, name: Option<Arc<str>>) -> Self {
        let open = name.map(|name| {
            let id = new_id();
            _ = OPEN.try_with(|open| {
                open.borrow_mut().push((Arc::as_ptr(owner).addr(), NamedRange { id, name }))
            });
            (id, Arc::downgrade(owner) as _)
        });
        Self { open }
    }
}

impl Drop for RangeGuard {
    fn drop(&mut self) {
        if let Some((id, _)) = self.open {
            _ = OPEN.try_with(|open| open.borrow_mut().retain(|(_, range)| range.id != id));
        }
    }
}

/// The ranges that this thread has open on a timeline or a recorder, from the outermost.
pub(crate) fn open_on<T>(owner: &T) -> Vec<NamedRange> {
    let is_own = |(other, _): &&(usize, NamedRange)| *other == std::ptr::from_ref(owner).addr();
    let own = |open: &RefCell<Vec<_>>| {
        open.borrow().iter().filter(is_own).map(|(_, it)| it.clone()).collect()
    };
    OPEN.try_with(own).unwrap_or_default()
}

/// The ranges of a stream's commands, by count, from when each is accepted to when it is traced.
/// That is on another thread if the command is held back.
#[derive(Default)]
pub(crate) struct PendingRanges(Mutex<VecDeque<(u64, Vec<NamedRange>)>>);

impl PendingRanges {
    /// The count of a refused command is reused, so this may replace an entry. Commands up to
    /// `submitted` no longer need theirs.
    pub fn note(&self, count: u64, ranges: Vec<NamedRange>, submitted: u64) {
        let mut all = self.0.lock();
        all.pop_back_if(|(other, _)| *other == count);
        while all.pop_front_if(|(other, _)| *other <= submitted).is_some() {}
        all.extend((!ranges.is_empty()).then_some((count, ranges)));
    }

    pub fn of(&self, count: u64) -> Vec<NamedRange> {
        let all = self.0.lock();
        all.binary_search_by_key(&count, |(other, _)| *other)
            .map_or(Vec::new(), |at| all[at].1.clone())
    }
}
