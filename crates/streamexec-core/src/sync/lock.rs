//! Locks that are taken in one order, which this repository's debug builds check.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::time::Instant;

/// A thread takes a lock only while all that it holds come earlier in this list.
pub(crate) mod rank {
    /// A platform's state. That of its sub-devices' platforms is locked under it.
    pub const PLATFORM: u8 = 0;
    /// A transfer in chunks, for as long as it uses its caller's slice.
    pub const TRANSFER: u8 = 1;
    /// A graph, or a recording.
    pub const GRAPH: u8 = 2;
    /// What a module or a stream makes on first use.
    pub const HANDLE: u8 = 3;
    /// Collecting a device's traced commands.
    pub const COLLECTOR: u8 = 4;
    pub const QUEUE: u8 = 5;
    /// A command holds several. It waits for them only in the order of their addresses.
    pub const TRACKER: u8 = 6;
    pub const POOL: u8 = 7;
    pub const LISTENERS: u8 = 8;
    pub const TRACER: u8 = 9;
    pub const TIMELINE: u8 = 10;
    /// Any lock under which a thread does no more than give the helper threads a job.
    pub const LEAF: u8 = 11;
    pub const HELPERS: u8 = 12;
}

/// `.cargo/config.toml` sets the variable. In users' builds the check is off, since a backend may be
/// built on other streams of this library, and so take their locks under ours.
const IS_CHECKED: bool = cfg!(debug_assertions) && option_env!("STREAMEXEC_CHECK_LOCKS").is_some();

thread_local! {
    /// How many locks of each rank this thread holds.
    static HELD: Cell<[u32; rank::HELPERS as usize + 1]> = const { Cell::new([0; _]) };
}

/// Counts as a lock of this rank on the thread that made it.
struct RankToken<const RANK: u8>;

impl<const RANK: u8> RankToken<RANK> {
    #[inline]
    fn check_order() {
        if IS_CHECKED {
            let may_repeat = matches!(RANK, rank::PLATFORM | rank::TRACKER);
            let held = HELD.get();
            let later = &held[usize::from(RANK) + usize::from(may_repeat)..];
            assert!(later.iter().all(|count| *count == 0), "rank {RANK} is locked under {held:?}");
        }
    }

    #[inline]
    fn count(change: i32) {
        if IS_CHECKED {
            let mut held = HELD.get();
            held[usize::from(RANK)] = held[usize::from(RANK)].wrapping_add_signed(change);
            HELD.set(held);
        }
    }

    #[inline]
    fn new() -> Self {
        Self::count(1);
        Self
    }
}

impl<const RANK: u8> Drop for RankToken<RANK> {
    #[inline]
    fn drop(&mut self) {
        Self::count(-1);
    }
}

#[derive(Default)]
pub(crate) struct Mutex<T, const RANK: u8 = { rank::LEAF }>(parking_lot::Mutex<T>);

pub(crate) struct MutexGuard<'a, T, const RANK: u8>(
    parking_lot::MutexGuard<'a, T>,
    RankToken<RANK>,
);

impl<T, const RANK: u8> Mutex<T, RANK> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T, RANK> {
        RankToken::<RANK>::check_order();
        MutexGuard(self.0.lock(), RankToken::new())
    }

    /// This never waits, so it needs no order.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T, RANK>> {
        self.0.try_lock().map(|guard| MutexGuard(guard, RankToken::new()))
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

impl<T, const RANK: u8> MutexGuard<'_, T, RANK> {
    /// Lets go of the lock while `work` runs.
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        RankToken::<RANK>::count(-1);
        let result = parking_lot::MutexGuard::unlocked(&mut self.0, work);
        RankToken::<RANK>::count(1);
        result
    }
}

impl<T, const RANK: u8> Deref for MutexGuard<'_, T, RANK> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T, const RANK: u8> DerefMut for MutexGuard<'_, T, RANK> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

#[derive(Default)]
pub(crate) struct Condvar(parking_lot::Condvar);

impl Condvar {
    pub const fn new() -> Self {
        Self(parking_lot::Condvar::new())
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    /// Returns `false` if the deadline came first.
    pub fn wait<T, const RANK: u8>(
        &self,
        guard: &mut MutexGuard<'_, T, RANK>,
        deadline: Option<Instant>,
    ) -> bool {
        let Some(deadline) = deadline else {
            self.0.wait(&mut guard.0);
            return true;
        };
        !self.0.wait_until(&mut guard.0, deadline).timed_out()
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "is locked under"]
    fn a_second_queue_under_the_first_is_caught() {
        let [first, second] = <[Mutex<(), { rank::QUEUE }>; 2]>::default();
        let _both = (first.lock(), second.lock());
    }

    #[test]
    #[should_panic = "is locked under"]
    fn a_queue_under_a_tracker_is_caught() {
        let (tracker, queue) =
            <(Mutex<(), { rank::TRACKER }>, Mutex<(), { rank::QUEUE }>)>::default();
        let _both = (tracker.lock(), queue.lock());
    }
}
