//! A pool's state, and the steps that its policy asks for. The lock is never held across a call to
//! the backend.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::block::{Address, Block, Location, Origin, Span};
use super::free_list::{Free, FreeList, Kind, RELEASABLE};
use super::policy::{Attempt, Candidate, DriverStatus, Polled, Snapshot, Step, decide};
use super::stats::MemoryStats;
use super::waiters::Waiters;
use crate::contract::memory::Memory;
use crate::error::{Error, ErrorKind, Result};
use crate::order::command::Allocation;
use crate::order::point::{Point, Points};
use crate::order::timeline::{Outlook, Timeline};
use crate::order::tracker::Tracker;
use crate::order::wait::{release_after, with_watchers};
use crate::sync::{Clock, Mutex, MutexGuard, Signal, rank};
use crate::text::ByteSize;
use crate::tuning::{
    FULL_POOL_TIMEOUT, OUTGROWN_DIVISOR, RECENT_BLOCKS, RISING_REQUESTS, SPANS_PER_SEARCH,
    STREAMS_PER_POLL,
};
use crate::{fork, helpers};

/// What the device allows.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub alignment: usize,
    pub max_allocation: usize,
    pub splits: bool,
    pub reuses: bool,
    /// The device cannot have a part of an allocation written while another is in use.
    pub indivisible: bool,
    /// The driver may wait for all of the device's work before it frees an allocation.
    pub free_may_block: bool,
    pub location: Location,
}

/// Which stream a new buffer is for.
#[derive(Clone, Copy)]
pub(crate) enum User<'a> {
    Unknown,
    /// It allocates the buffer, though another may use that first.
    Stream(&'a Timeline),
    /// It writes all of the buffer at once, so every other user follows it anyway.
    Writer(&'a Timeline),
}

impl User<'_> {
    #[inline]
    fn may_inherit(self, point: &Point) -> bool {
        match self {
            Self::Unknown => false,
            Self::Stream(own) => point.is_on(own) && !point.may_block(),
            Self::Writer(own) => point.is_on(own),
        }
    }
}

pub(crate) struct Request<'a> {
    pub bytes: usize,
    pub user: User<'a>,
    pub clock: &'a Clock,
    /// Asks the driver for memory. It takes the size, and whether the driver has refused this
    /// request before.
    pub obtain: &'a dyn Fn(usize, bool) -> Result<Box<dyn Memory>>,
}

pub(crate) struct Pool {
    pub rules: Rules,
    state: Arc<Mutex<State, { rank::POOL }>>,
}

type Locked<'a> = MutexGuard<'a, State, { rank::POOL }>;

#[derive(Default)]
struct State {
    /// Freed blocks that are not yet in the free list. Each is retired, and has no other reference.
    recent: VecDeque<Arc<Block>>,
    free: FreeList,
    waiters: Waiters,
    live: usize,
    reserved: usize,
    /// The bytes that the driver is being given back.
    releasing: usize,
    peak: usize,
    peak_reserved: usize,
    limit: usize,
    is_uncached: bool,
    /// For how many more requests the peak counts as rising.
    rising_for: usize,
}

impl Pool {
    pub fn new(rules: Rules, limit: usize) -> Self {
        Self { rules, state: Arc::new(Mutex::new(State { limit, ..State::default() })) }
    }

    #[inline]
    fn rounded(&self, bytes: usize) -> usize {
        bytes.saturating_add(self.rules.alignment - 1) & !(self.rules.alignment - 1)
    }

    /// A recently freed block of just this size that `user` may have.
    #[inline]
    pub fn take_recent(&self, bytes: usize, user: User<'_>) -> Option<Arc<Block>> {
        let (size, mut state) = (self.rounded(bytes), self.state.lock());
        if !self.rules.reuses || state.is_uncached || !state.waiters.is_empty() {
            return None;
        }
        let is_free = |block: &mut Block| {
            block
                .tracker
                .get_mut()
                .fence()
                .iter()
                .all(|it| it.is_finished() || user.may_inherit(it))
        };
        let at = state
            .recent
            .iter_mut()
            .rposition(|it| it.size == size && Arc::get_mut(it).is_some_and(is_free))?;
        state.live += size;
        state.peak = state.peak.max(state.live);
        state.recent.remove(at)
    }

    /// A block of at least `request.bytes`.
    pub fn take(&self, request: &Request<'_>) -> Result<Arc<Block>> {
        let mut state = self.state.lock();
        let most = self.rules.max_allocation.min(state.limit);
        if request.bytes > most {
            let what = if most == state.limit { "the limit" } else { "the largest allocation" };
            let cause = format!("it can never fit, since {what} is {}", ByteSize(most as u64));
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        // Only rounding can pass the bound here, and the last block of an allocation needs none.
        let (size, mut signal) = (self.rounded(request.bytes).min(most), None);
        let origin = if state.is_uncached { Origin::Uncached } else { Origin::Cached };
        let found =
            (size > 0).then(|| self.find(&mut state, size, request, &mut signal)).transpose();
        state.waiters.leave(signal.as_ref(), if found.is_ok() { size } else { 0 });
        let (span, pending) = found?.map(|free| (free.span, free.pending)).unzip();
        state.peak = state.peak.max(state.live);
        drop(state);
        let tracker = Tracker::new(self.rules.indivisible, pending.unwrap_or_default());
        Ok(Block::new(span, size, tracker, self.rules.location, origin))
    }

    fn find(
        &self,
        state: &mut Locked<'_>,
        size: usize,
        request: &Request<'_>,
        signal: &mut Option<Arc<Signal>>,
    ) -> Result<Free> {
        let is_new_peak = state.live.saturating_add(size) > state.peak;
        state.rising_for =
            if is_new_peak { RISING_REQUESTS } else { state.rising_for.saturating_sub(1) };
        let (mut attempt, mut time_left, mut driver_code) =
            (Attempt::default(), FULL_POOL_TIMEOUT, None);
        loop {
            state.move_recent_to_free_list(0);
            let is_its_turn = state.waiters.admits(signal.as_ref(), size);
            match if is_its_turn {
                self.next_step(state, size, request.user, attempt)
            } else {
                Step::Wait { only_if_sure: false }
            } {
                Step::Take { address, split } => {
                    if let Some(free) =
                        state.free.cut(address, if split { self.rounded(size) } else { usize::MAX })
                    {
                        state.live += size;
                        // Back-pressure only on growth would let the pool grow each time that it
                        // ran out.
                        state.free.charge_streams(|point| request.user.may_inherit(point));
                        return Ok(free);
                    }
                }
                Step::Poll(streams) => {
                    poll(state, if streams == Polled::All { usize::MAX } else { STREAMS_PER_POLL });
                    attempt.polled = streams;
                }
                Step::Grow { size: bytes, outgrown, total } => {
                    let bytes = size.max(bytes & !(self.rules.alignment - 1));
                    let has_room = attempt.driver == DriverStatus::NotAsked
                        && (state.reserved + state.releasing).saturating_add(bytes) <= state.limit;
                    let mut idle = state.take_idle(outgrown_by(size), outgrown, total);
                    if has_room
                        && self.rules.free_may_block
                        && !idle.is_empty()
                        && helpers::start().is_ok()
                    {
                        self.release_on_helper(std::mem::take(&mut idle));
                    }
                    let obtain =
                        || (request.obtain)(bytes, attempt.driver != DriverStatus::NotAsked);
                    match grow(state, idle, size, bytes, obtain) {
                        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                            driver_code = error.code()
                        }
                        other => return other,
                    }
                    attempt.driver = DriverStatus::Full;
                    continue;
                }
                Step::Wait { only_if_sure } => {
                    let (signal, mut no_time) = (signal.get_or_insert_default(), Duration::ZERO);
                    let time = if only_if_sure { &mut no_time } else { &mut time_left };
                    attempt.has_given_up =
                        !wait(state, size, signal, is_its_turn.then_some(time), request.clock);
                    attempt.polled = Polled::None;
                }
                Step::Refuse => {
                    let full = state.full(size, attempt.has_given_up);
                    return Err(driver_code.into_iter().fold(full, Error::with_code));
                }
            }
            if attempt.driver == DriverStatus::Full {
                attempt.driver = DriverStatus::WasFull;
            }
        }
    }

    fn next_step(&self, state: &State, size: usize, user: User<'_>, attempt: Attempt) -> Step {
        let own = match user {
            User::Unknown => None,
            User::Stream(own) | User::Writer(own) => Some(Some(own.id)),
        };
        let streams =
            [None].into_iter().chain(own).filter(|_| self.rules.reuses && !state.is_uncached);
        let kinds =
            streams.flat_map(|stream| [false, true].map(|is_whole| Kind { stream, is_whole }));
        let spans = kinds
            .flat_map(|kind| state.free.of_sizes(kind, size..usize::MAX).take(SPANS_PER_SEARCH));
        let candidates =
            SmallVec::<[_; 4 * SPANS_PER_SEARCH]>::from_iter(spans.map(|free| Candidate {
                address: free.span.address(),
                size: free.span.size,
                allocation_size: free.span.allocation.size,
                may_block: !free.pending.iter().all(|point| user.may_inherit(point)),
            }));
        decide(&Snapshot {
            size,
            candidates: &candidates,
            has_outgrown: state.free.of_sizes(RELEASABLE, outgrown_by(size)).next().is_some(),
            has_pending: state.free.has_pending(),
            can_split: self.rules.splits,
            is_rising: state.rising_for > 0 && self.rules.location == Location::Device,
            max_allocation: self.rules.max_allocation,
            limit: state.limit,
            live: state.live,
            peak: state.peak,
            reserved: state.reserved,
            releasing: state.releasing,
            releasable: state.free.releasable_bytes,
            split: state.free.split_bytes,
            attempt,
        })
    }

    /// Takes back a block that is cached and not frozen. It must be retired, and have no other reference.
    #[inline]
    pub fn give(&self, block: Arc<Block>) {
        let mut state = self.state.lock();
        state.live -= block.size;
        state.recent.push_back(block);
        if state.recent.len() > RECENT_BLOCKS
            || state.reserved > state.limit
            || !state.waiters.is_empty()
        {
            self.after_free(state);
        }
    }

    /// Takes back the span of any block, of which `size` bytes counted as live.
    pub fn give_span(&self, size: usize, span: Span, pending: Points) {
        let mut state = self.state.lock();
        state.live -= size;
        state.free.insert(Free { span, pending });
        self.after_free(state);
    }

    fn after_free(&self, mut state: Locked<'_>) {
        let excess = state.reserved.saturating_sub(state.limit);
        state.move_recent_to_free_list(if excess > 0 { 0 } else { RECENT_BLOCKS });
        state.waiters.wake_all();
        // A drop never blocks, and a driver may wait for all of the device's work before it frees.
        if excess > 0 && state.free.releasable_bytes > 0 && helpers::start().is_ok() {
            self.release_on_helper(state.take_idle(0..0, 0, excess));
        }
    }

    fn release_on_helper(&self, idle: Vec<Span>) {
        let shared = self.state.clone();
        helpers::run(Box::new(move || _ = release(&mut shared.lock(), idle)));
    }

    /// Gives one allocation back to the driver, if it is still free and its work has finished.
    pub fn evict(&self, address: Address) {
        let mut state = self.state.lock();
        match state.free.remove(address) {
            Some(free) if free.span.is_whole() && free.pending.iter().all(Point::is_finished) => {
                (state.reserved, state.releasing) =
                    (state.reserved - free.span.size, state.releasing + free.span.size);
                release(&mut state, vec![free.span]);
            }
            other => other.into_iter().for_each(|free| state.free.insert(free)),
        }
    }

    /// Gives back all that no buffer and no unfinished work uses, and returns the bytes.
    pub fn trim(&self) -> usize {
        let mut state = self.state.lock();
        state.move_recent_to_free_list(0);
        poll(&mut state, usize::MAX);
        let idle = state.take_idle(0..0, 0, usize::MAX);
        release(&mut state, idle)
    }

    pub fn set_caching(&self, caching: bool) {
        self.state.lock().is_uncached = !caching;
    }

    pub fn set_limit(&self, limit: usize) {
        let mut state = self.state.lock();
        state.limit = limit;
        state.waiters.wake_all();
        if state.reserved > limit {
            drop(state);
            self.trim();
        }
    }

    pub fn stats(&self) -> MemoryStats {
        let state = self.state.lock();
        MemoryStats {
            live_bytes: state.live as u64,
            cached_bytes: (state.reserved - state.live) as u64,
            peak_bytes: state.peak as u64,
            peak_reserved_bytes: state.peak_reserved as u64,
            limit_bytes: state.limit as u64,
            ..MemoryStats::default()
        }
    }
}

impl State {
    /// Moves all but the latest `kept` of the recent blocks to the free list.
    fn move_recent_to_free_list(&mut self, kept: usize) {
        while self.recent.len() > kept {
            let parts =
                self.recent.pop_front().and_then(Arc::into_inner).and_then(Block::into_parts);
            parts.into_iter().for_each(|(span, pending)| self.free.insert(Free { span, pending }));
        }
    }

    /// Takes idle allocations out of the free list: of these sizes until `first` bytes are reached,
    /// the largest first, and then the smallest until `all` are. They have to be [released](release).
    fn take_idle(&mut self, sizes: Range<usize>, first: usize, all: usize) -> Vec<Span> {
        let (mut idle, mut bytes) = (Vec::new(), 0);
        loop {
            let preferred =
                self.free.of_sizes(RELEASABLE, sizes.clone()).next_back().filter(|_| bytes < first);
            let any =
                || self.free.of_sizes(RELEASABLE, 0..usize::MAX).next().filter(|_| bytes < all);
            let address = preferred.or_else(any).map(|free| free.span.address());
            let Some(free) = address.and_then(|address| self.free.remove(address)) else {
                return idle;
            };
            bytes += free.span.size;
            (self.reserved, self.releasing) =
                (self.reserved - free.span.size, self.releasing + free.span.size);
            idle.push(free.span);
        }
    }

    fn full(&self, size: usize, has_given_up: bool) -> Error {
        let [live, cached, limit] =
            [self.live, self.reserved - self.live, self.limit].map(|it| ByteSize(it as u64));
        let mut cause = format!("{live} in use, {cached} cached");
        if self.limit != usize::MAX {
            cause += &format!(", limit {limit}");
        }
        let error = Error::new(ErrorKind::OutOfMemory, cause);
        if self.live.saturating_add(size) > self.limit {
            error
        } else if has_given_up {
            error.with_fix(
                "freed memory is in use behind a callback, loan or native call, so let that finish first",
            )
        } else if self.free.split_bytes > 0 && self.reserved > self.live {
            error
                .with_fix("cached memory lies in holes between live buffers, so drop some of those")
        } else {
            error
        }
    }
}

/// The sizes that are just too small for a request.
fn outgrown_by(size: usize) -> Range<usize> {
    size - size / OUTGROWN_DIVISOR..size
}

/// Polls at most `streams` streams, and updates the spans that are pending on them.
fn poll(state: &mut Locked<'_>, streams: usize) {
    let points = state.free.points_to_poll(streams);
    state.unlocked(|| points.iter().for_each(|point| point.timeline.poll_towards(point.count)));
    points.iter().for_each(|point| state.free.update(&point.timeline));
}

/// Gives allocations that have left the free list back to the driver, and returns their bytes.
fn release(state: &mut Locked<'_>, idle: Vec<Span>) -> usize {
    let bytes = idle.iter().map(|span| span.size).sum();
    if bytes > 0 {
        _ = state.unlocked(|| Error::catch_panic(|| drop(idle)));
        state.releasing -= bytes;
        state.waiters.wake_all();
    }
    bytes
}

/// Releases `idle`, and makes an allocation of `bytes`, of which `size` count as live.
fn grow(
    state: &mut Locked<'_>,
    idle: Vec<Span>,
    size: usize,
    bytes: usize,
    obtain: impl FnOnce() -> Result<Box<dyn Memory>>,
) -> Result<Free> {
    // These come first, so that no other request takes the room.
    (state.live, state.reserved) = (state.live + size, state.reserved + bytes);
    release(state, idle);
    let memory = state.unlocked(|| Error::catch_panic(obtain)).flatten();
    let memory = memory.inspect_err(|_| {
        (state.live, state.reserved) = (state.live - size, state.reserved - bytes)
    })?;
    state.peak_reserved = state.peak_reserved.max(state.reserved);
    state.free.charge_streams(|_| false);
    Ok(Free { span: Allocation::new(memory, bytes).into(), pending: Points::new() })
}

/// Sleeps until the pool may have changed, or returns `false` if waiting is of no more use. Once it
/// is the request's turn, `time_left` is how much longer it waits for work that may block. The time
/// in which some work is sure to finish does not count.
fn wait(
    state: &mut Locked<'_>,
    size: usize,
    signal: &Arc<Signal>,
    time_left: Option<&mut Duration>,
    clock: &Clock,
) -> bool {
    let (mut points, mut is_sure) = (Vec::new(), time_left.is_none() || state.releasing > 0);
    let mut has_work_ahead = false;
    for Point { timeline, count } in state.free.oldest_points().filter(|_| time_left.is_some()) {
        let (outlook, ahead) = (timeline.outlook(count), timeline.last_sure_to_finish());
        let is_ahead = ahead < count
            && !timeline.is_over(ahead)
            && timeline.outlook(ahead) == Outlook::Finishes;
        is_sure |= outlook == Outlook::Finishes;
        if outlook != Outlook::Deadlock {
            has_work_ahead |= is_ahead;
            points.push(Point { timeline, count: if is_ahead { ahead } else { count } });
        }
    }
    let time_left = time_left.filter(|time| !is_sure && (time.is_zero() || !has_work_ahead));
    if time_left.as_ref().is_some_and(|time| points.is_empty() || time.is_zero()) {
        return false;
    }
    let deadline = time_left.as_ref().map(|time| clock.now() + **time);
    let spare_bytes = state.limit.saturating_sub(state.live.saturating_add(size));
    state.waiters.join(signal, spare_bytes, is_sure);
    state.unlocked(|| with_watchers(&points, signal, || clock.sleep(signal, deadline)));
    if let Some((time, deadline)) = time_left.zip(deadline) {
        *time = deadline.saturating_duration_since(clock.now());
    }
    true
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !fork::in_child() {
            let mut state = self.state.lock();
            state.move_recent_to_free_list(0);
            let free = std::mem::take(&mut state.free);
            drop(state);
            let (spans, points) = free.into_pending();
            release_after(points, Point::is_finished, spans);
        }
    }
}
