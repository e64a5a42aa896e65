//! What to do next for a request, as a pure function of a snapshot of the pool.
//!
//! A live block keeps its whole allocation from going back to the driver, so two rules bound the
//! waste. An allocation that is not cut holds a block of at least four fifths of its size. And those
//! that are cut take at most an eighth of the limit. So a request always fits while five quarters of
//! the live bytes and the request together are within seven eighths of the limit.
//!
//! While the peak rises, as when a model's inputs grow, each new size would leave an allocation
//! behind that is just too small. So the pool then stays *lean*: a request replaces that allocation,
//! with some room to grow. Once the peak has settled this stops, and a steady program calls no driver.

use super::block::Address;
use crate::tuning::{
    CLOSE_FIT_DIVISOR, HEADROOM_DIVISOR, LEAN_MARGIN_DIVISOR, LEAN_POOL_BYTES, MAX_SPLIT_RATIO,
    SPLIT_BUDGET_DIVISOR,
};

/// A span that is large enough, and is idle or is pending on the request's own stream.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub address: Address,
    pub size: usize,
    pub allocation_size: usize,
    /// Commands that may block use it, and the buffer's first use may be on another stream.
    pub may_block: bool,
}

/// All sizes are in bytes.
#[derive(Clone, Debug, Default)]
pub(super) struct Snapshot<'a> {
    pub size: usize,
    pub candidates: &'a [Candidate],
    /// There is an idle allocation that is just too small.
    pub has_outgrown: bool,
    pub has_pending: bool,
    pub can_split: bool,
    pub is_rising: bool,
    pub max_allocation: usize,
    pub limit: usize,
    pub live: usize,
    pub peak: usize,
    pub reserved: usize,
    /// What is on its way back to the driver. It is no longer reserved, but still takes room.
    pub releasing: usize,
    /// The idle allocations.
    pub releasable: usize,
    /// The allocations that are cut.
    pub split: usize,
    pub attempt: Attempt,
}

/// What has been done for the request so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Attempt {
    pub polled: Polled,
    pub driver: DriverStatus,
    /// Waiting for pending spans is of no more use.
    pub has_given_up: bool,
}

/// Which streams have been asked how far they are, since the last wait.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Polled {
    #[default]
    None,
    Some,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum DriverStatus {
    #[default]
    NotAsked,
    /// It has just said that the device is full.
    Full,
    /// It said so before the last poll or wait.
    WasFull,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Take {
        address: Address,
        split: bool,
    },
    Poll(Polled),
    /// Give back outgrown allocations up to `outgrown` bytes, then any idle ones until `total` bytes
    /// have gone in all, and ask the driver for `size`.
    Grow {
        size: usize,
        outgrown: usize,
        total: usize,
    },
    Wait {
        /// It gives up unless some pending span is sure to become idle.
        only_if_sure: bool,
    },
    Refuse,
}

pub(super) fn decide(pool: &Snapshot<'_>) -> Step {
    let Attempt { polled, driver, has_given_up } = pool.attempt;
    if let Some(step) = pool.best(|it| !it.may_block && pool.suits(it)) {
        return step;
    }
    if pool.has_pending && polled == Polled::None {
        return Step::Poll(Polled::Some);
    }
    let shortage =
        (pool.reserved + pool.releasing).saturating_add(pool.size).saturating_sub(pool.limit);
    if driver == DriverStatus::NotAsked && shortage == 0 {
        return pool.grow();
    }

    // The pool is full. Using a free part of a split allocation costs nothing, since that
    // allocation stays anyway.
    if let Some(step) = pool.best(|it| !it.may_block && it.size < it.allocation_size) {
        return step;
    }
    let grow = |total| Step::Grow { size: pool.size, outgrown: 0, total };
    let can_make_room = shortage <= pool.releasable;
    if driver == DriverStatus::NotAsked && can_make_room {
        return grow(shortage);
    }
    if polled != Polled::All {
        return Step::Poll(Polled::All);
    }
    if can_make_room && (driver == DriverStatus::WasFull || pool.releasable > 0) {
        return grow(usize::MAX);
    }
    if let Some(step) = pool.best(|_| has_given_up) {
        return step;
    }
    if pool.candidates.iter().any(|it| it.may_block) {
        return Step::Wait { only_if_sure: true };
    }
    let could_fit = pool.live.saturating_add(pool.size) <= pool.limit.max(pool.reserved);
    if could_fit && (pool.has_pending && !has_given_up || pool.releasing > 0) {
        Step::Wait { only_if_sure: false }
    } else {
        Step::Refuse
    }
}

impl Snapshot<'_> {
    fn best(&self, allows: impl Fn(&Candidate) -> bool) -> Option<Step> {
        let best = self.candidates.iter().filter(|it| allows(it)).min_by_key(|it| it.size)?;
        Some(Step::Take {
            address: best.address,
            split: self.can_split && !self.fits_closely(best),
        })
    }

    fn fits_closely(&self, span: &Candidate) -> bool {
        span.size == span.allocation_size && span.size - self.size <= self.size / CLOSE_FIT_DIVISOR
    }

    fn suits(&self, span: &Candidate) -> bool {
        let may_cut = self.can_split
            && span.size / MAX_SPLIT_RATIO <= self.size
            && self.split + span.size <= self.limit / SPLIT_BUDGET_DIVISOR;
        // A small buffer that lives long must not keep an allocation that is soon to be replaced.
        let is_small = self.size < self.next_peak() / MAX_SPLIT_RATIO;
        let pins_too_much = self.is_lean()
            && (self.has_outgrown || is_small)
            && span.allocation_size / 2 > self.size;
        !pins_too_much && (span.size < span.allocation_size || self.fits_closely(span) || may_cut)
    }

    fn next_peak(&self) -> usize {
        self.peak.max(self.live.saturating_add(self.size))
    }

    fn is_lean(&self) -> bool {
        self.is_rising && self.reserved >= LEAN_POOL_BYTES
    }

    fn grow(&self) -> Step {
        // Varying sizes could otherwise leave more and more idle allocations that no request fits.
        let unused = self.releasable.saturating_sub(self.peak.max(self.size).saturating_mul(2));
        if !self.is_lean() {
            return Step::Grow { size: self.size, outgrown: 0, total: unused };
        }
        let peak = self.next_peak();
        let excess = (self.reserved + self.size)
            .saturating_sub(peak.saturating_add(peak / LEAN_MARGIN_DIVISOR));
        let roomy = self.size.saturating_add(self.size / HEADROOM_DIVISOR);
        let has_room =
            roomy <= self.max_allocation.min(self.limit - self.reserved - self.releasing);
        Step::Grow {
            size: if self.has_outgrown && has_room { roomy } else { self.size },
            outgrown: excess,
            total: if peak > self.peak { excess.max(unused) } else { unused },
        }
    }
}

#[cfg(test)]
mod tests;
