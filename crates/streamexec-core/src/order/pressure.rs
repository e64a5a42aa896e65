//! Back-pressure: when a stream is full, so that its next submitter has to wait.
//!
//! 1. A stream is full when it has [`MAX_DEPTH`] unfinished commands. A command that becomes many
//!    calls of the backend counts as that many.
//! 2. It is also full when its unfinished work has kept [`MAX_PENDING_BYTES`] of freed blocks
//!    from a request to a pool, until the oldest of those is free.
//! 3. If the work that is in the way may block, it may be waiting for the submitter. Nothing tells
//!    that from slow work, so the submitter is neither refused nor held for ever: after each pause
//!    that times out, the limits rise a little, until the stream moves again.

use std::collections::VecDeque;
use std::time::Duration;

use super::counts::Counts;
use crate::sync::Mutex;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::Relaxed;
use crate::tuning::{DEPTH_STEP, FULL_STREAM_PAUSE, MAX_DEPTH, MAX_PENDING_BYTES};

#[derive(Default)]
pub(crate) struct Pressure {
    /// The stream has room until it has accepted this many commands. It changes only under the
    /// lock.
    check_at: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each command that is several backend calls: its count, and its calls beyond the first.
    /// `extra_calls` is the sum of the latter.
    multi_call_commands: VecDeque<(u64, u64)>,
    extra_calls: u64,
    /// The command that keeps the oldest freed block from a pool, and the bytes of all such blocks.
    charge: Option<(u64, usize)>,
    /// How far the limits have risen, which holds while `stalled_at` is the completed count.
    extra_depth: u64,
    extra_bytes: usize,
    stalled_at: u64,
    timed_out_pauses: u32,
}

/// What a submitter has to wait for.
#[derive(Debug, PartialEq)]
pub(crate) struct Full {
    pub count: u64,
    /// How long to wait, if that command may block.
    pub pause: Duration,
    pub is_byte_limit: bool,
}

impl Pressure {
    #[inline]
    pub fn needs_check(&self, counts: &Counts) -> bool {
        counts.accepted() >= self.check_at.load(Relaxed)
    }

    pub(super) fn add_calls(&self, count: u64, extra: u64) {
        let mut state = self.state.lock();
        state.multi_call_commands.push_back((count, extra));
        state.extra_calls += extra;
        self.check_at.store(self.check_at.load(Relaxed).saturating_sub(extra), Relaxed);
    }

    pub fn charge(&self, oldest: u64, bytes: usize) {
        let mut state = self.state.lock();
        state.charge = Some((oldest, bytes));
        self.check_at.store(0, Relaxed);
    }

    /// `None` means that there is room for the commands up to the next check.
    pub fn check(&self, counts: &Counts) -> Option<Full> {
        let state = &mut *self.state.lock();
        let (completed, accepted) = (counts.completed(), counts.accepted());
        while let Some((_, extra)) =
            state.multi_call_commands.pop_front_if(|(count, _)| *count <= completed)
        {
            state.extra_calls -= extra;
        }
        state.charge.take_if(|(count, _)| *count <= completed);
        if completed > state.stalled_at {
            (state.extra_depth, state.extra_bytes) = (0, 0);
        }
        let pause = FULL_STREAM_PAUSE * (state.timed_out_pauses + 1);
        let limit = MAX_PENDING_BYTES + state.extra_bytes;
        if let Some((count, _)) = state.charge.filter(|(_, bytes)| *bytes >= limit) {
            return Some(Full { count, pause, is_byte_limit: true });
        }
        let commands = accepted.saturating_sub(completed);
        let depth = commands + state.extra_calls;
        let excess = (depth + DEPTH_STEP).saturating_sub(MAX_DEPTH + state.extra_depth);
        if excess > 0 && commands > 0 {
            let count = completed + (commands * excess).div_ceil(depth).min(commands);
            return Some(Full { count, pause, is_byte_limit: false });
        }
        if depth < DEPTH_STEP && state.charge.is_none() {
            state.timed_out_pauses = 0;
        }
        self.check_at.store(accepted + DEPTH_STEP - depth % DEPTH_STEP, Relaxed);
        None
    }

    /// Raises the limits after a pause that timed out.
    pub fn raise_limits(&self, counts: &Counts, full: &Full) {
        let state = &mut *self.state.lock();
        // Threads that paused side by side count as one.
        if full.pause == FULL_STREAM_PAUSE * (state.timed_out_pauses + 1) {
            (state.stalled_at, state.timed_out_pauses) =
                (counts.completed(), state.timed_out_pauses + 1);
            let depth = counts.accepted().saturating_sub(state.stalled_at) + state.extra_calls;
            state.extra_depth = (depth + DEPTH_STEP).saturating_sub(MAX_DEPTH);
            let bytes = state.charge.map_or(0, |(_, bytes)| bytes);
            state.extra_bytes = (bytes + MAX_PENDING_BYTES / 8).saturating_sub(MAX_PENDING_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Accepts commands of so many calls each until the stream is full.
    fn fill(pressure: &Pressure, counts: &Counts, calls: u64) -> Full {
        loop {
            if let Some(full) =
                pressure.needs_check(counts).then(|| pressure.check(counts)).flatten()
            {
                return full;
            }
            counts.accept(counts.accepted() + 1);
            (calls > 1).then(|| pressure.add_calls(counts.accepted(), calls - 1));
        }
    }

    #[test]
    fn the_depth_counts_calls_and_a_wait_makes_room() {
        for calls in [1, 200, 10 * MAX_DEPTH] {
            let (pressure, counts) = Default::default();
            for _ in 0..20 {
                let full = fill(&pressure, &counts, calls);
                let depth = (counts.accepted() - counts.completed()) * calls;
                assert!((MAX_DEPTH - DEPTH_STEP..=MAX_DEPTH + calls).contains(&depth), "{depth}");
                counts.complete(full.count);
                assert_eq!(pressure.check(&counts), None);
            }
        }
    }

    #[test]
    fn each_timed_out_pause_is_longer_and_admits_one_step_until_the_stream_moves() {
        let (pressure, counts) = Default::default();
        for pauses in 0..5 {
            let full = fill(&pressure, &counts, 1);
            assert_eq!(counts.accepted(), MAX_DEPTH + u64::from(pauses) * DEPTH_STEP);
            assert_eq!(full.pause, FULL_STREAM_PAUSE * (pauses + 1));
            (0..2).for_each(|_| pressure.raise_limits(&counts, &full));
        }
        counts.complete(1);
        assert_eq!(pressure.check(&counts).map(|full| full.count), Some(5 * DEPTH_STEP));
    }

    #[test]
    fn a_charge_lasts_until_its_oldest_block_is_free() {
        let (pressure, counts) = <(Pressure, Counts)>::default();
        counts.accept(9);
        pressure.charge(3, MAX_PENDING_BYTES);
        assert_eq!(fill(&pressure, &counts, 1).count, 3);
        counts.complete(3);
        assert_eq!(pressure.check(&counts), None);
    }
}
