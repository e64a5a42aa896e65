//! Which commands have used which bytes of a block, and so which ones a new use has to wait for.
//!
//! 1. A read follows the last write of each of its bytes, and shares that write's failure.
//! 2. A write follows those too, and all reads of its bytes. It shares a failure only if it is an
//!    [`Update`](Mode::Update).
//! 3. A write takes the place of the earlier writes of its bytes, and of the reads that lie within
//!    them. It has waited for those, even if it failed, so whoever waits for it needs none of them.
//! 4. Every use follows the fence: what the block's previous owner left unfinished or, on a device
//!    without `concurrent_writes`, the last write of any byte.
//! 5. A finished read is forgotten. A write is forgotten only if it succeeded, since a failed one
//!    poisons its bytes until they are replaced.
//! 6. A guard refuses the uses that conflict with it. Nothing waits for one.

use std::ops::Range;
use std::sync::Arc;

use super::intervals::{Intervals, Stamp};
use super::point::{Point, Points, simplify};
use super::timeline::Timeline;
use super::uses::{EVERYTHING, Uses};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::sync::{Mutex, rank};

const NO_STREAM: u64 = u64::MAX;

/// What a use does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    /// Writes some of them, or reads them first.
    Update,
    /// Writes all of them without reading, so an earlier failure does not matter to it.
    Replace,
}

/// Why one use has to wait for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Only to avoid a conflicting access.
    Order,
    /// For its result, so it shares a failure.
    Data,
}

pub(crate) type SharedTracker = Mutex<Tracker, { rank::TRACKER }>;

pub(crate) struct Tracker {
    /// The id of a stream that has all of the uses, if one is known to and `extras` is absent.
    only_stream: u64,
    writes: Uses,
    reads: Uses,
    fence: Points,
    /// The device lacks `concurrent_writes`, so a write conflicts with every use of the block.
    indivisible: bool,
    extras: Option<Box<Extras>>,
}

/// State that few blocks have, and that every use of those blocks has to check.
#[derive(Default)]
struct Extras {
    /// Those for reading, and those for writing.
    guards: [Intervals<GuardId>; 2],
    guards_made: u64,
    is_frozen: bool,
    /// The uses and guards that a graph's recorder has not taken yet, if this is its temporary.
    log: Option<Vec<(Range<usize>, Mode)>>,
}

#[derive(Clone, Copy)]
pub(crate) struct GuardId(u64);

impl Stamp for GuardId {
    fn stream(&self) -> u64 {
        self.0
    }

    fn count(&self) -> u64 {
        0
    }
}

impl Tracker {
    pub fn new(indivisible: bool, fence: Points) -> Self {
        let (writes, reads) = Default::default();
        Self { only_stream: NO_STREAM, writes, reads, fence, indivisible, extras: None }
    }

    fn widen(&self, range: &Range<usize>) -> Range<usize> {
        if self.indivisible { EVERYTHING } else { range.clone() }
    }

    /// Whether a command of this stream is known to have nothing to wait for, and nothing in its way.
    #[inline]
    pub fn is_used_only_by(&self, timeline: &Timeline) -> bool {
        self.only_stream == timeline.id
    }

    /// Visits the earlier uses that a new one depends on, finished or not.
    pub fn dependencies(
        &self,
        range: &Range<usize>,
        mode: Mode,
        mut visit: impl FnMut(&Point, Need),
    ) {
        self.fence.iter().for_each(|point| visit(point, Need::Order));
        let need = if mode == Mode::Replace { Need::Order } else { Need::Data };
        self.writes.visit(range, |point| visit(point, need));
        if mode != Mode::Read {
            self.reads.visit(&self.widen(range), |point| visit(point, Need::Order));
        }
    }

    /// Adds a use by the stream that [has all the others](Self::is_used_only_by).
    #[inline(always)]
    pub fn add_from_same_stream(
        &mut self,
        range: &Range<usize>,
        mode: Mode,
        timeline: &Arc<Timeline>,
        count: u64,
    ) {
        // Mostly the bytes are the same as before, and only the count changes. Earlier reads may
        // stay beside a write: whoever waits for those waits for the write anyway.
        let is_read = mode == Mode::Read;
        match (if is_read { &mut self.reads } else { &mut self.writes }, self.indivisible) {
            (Uses::One(bytes, point), false) if bytes == range => point.count = count,
            (Uses::One(_, point), true) if is_read => point.count = count,
            (Uses::One(bytes, point), true) if bytes == range && self.fence.len() == 1 => {
                (point.count, self.fence[0].count) = (count, count);
            }
            _ => self.add(range, mode, timeline, count),
        }
    }

    /// Adds a use that has been ordered after its dependencies.
    #[inline(never)]
    pub fn add(&mut self, range: &Range<usize>, mode: Mode, timeline: &Arc<Timeline>, count: u64) {
        self.prune();
        let wide = self.widen(range);
        if mode == Mode::Read {
            self.reads.insert(wide, timeline, count);
        } else {
            self.reads.remove_within(&wide);
            self.writes.overwrite(range, timeline, count);
            if self.indivisible {
                self.fence = Points::from_buf([Point { timeline: timeline.clone(), count }]);
            }
        }
        self.log(range, mode);
        let is_only = self.extras.is_none()
            && self.writes.are_all_on(timeline)
            && self.reads.are_all_on(timeline)
            && self.fence.iter().all(|point| point.is_on(timeline));
        self.only_stream = if is_only { timeline.id } else { NO_STREAM };
    }

    fn prune(&mut self) {
        self.writes.prune(Point::has_succeeded);
        self.reads.prune(Point::is_finished);
        self.fence.retain(|point| !point.is_finished());
    }

    /// Forgets the owner, and gives the work that the next one would have to wait for.
    #[inline]
    pub fn retire(&mut self) -> &mut Points {
        if !matches!((&self.writes, &self.reads, &self.fence[..]), (Uses::None, Uses::None, [])) {
            self.fold_into_fence();
        }
        &mut self.fence
    }

    fn fold_into_fence(&mut self) {
        self.only_stream = NO_STREAM;
        for uses in [&mut self.writes, &mut self.reads].map(std::mem::take) {
            match uses {
                Uses::One(_, point) => self.fence.push(point),
                uses => uses.visit(&EVERYTHING, |point| self.fence.push(point.clone())),
            }
        }
        simplify(&mut self.fence);
    }

    #[inline]
    pub fn fence(&self) -> &[Point] {
        &self.fence
    }

    /// Refuses a command that conflicts with the host's access.
    pub fn check_unguarded(&self, range: &Range<usize>, mode: Mode) -> Result<()> {
        self.extras.as_ref().map_or(Ok(()), |extras| extras.check(&self.widen(range), mode))
    }

    pub fn add_guard(&mut self, range: &Range<usize>, mode: Mode) -> Result<GuardId> {
        self.prune();
        let extras = self.extras_mut();
        extras.check(range, mode)?;
        extras.guards_made += 1;
        let id = GuardId(extras.guards_made);
        extras.guards[usize::from(mode != Mode::Read)].insert(range.clone(), id);
        self.log(range, mode);
        Ok(id)
    }

    pub fn remove_guard(&mut self, range: &Range<usize>, mode: Mode, GuardId(id): GuardId) {
        self.extras_mut().guards[usize::from(mode != Mode::Read)].remove(range, id);
        self.extras.take_if(|extras| extras.is_empty());
    }

    /// Forgets the finished writers of bytes that the host replaces under a guard.
    pub fn forget_writes(&mut self, range: &Range<usize>) {
        self.writes.cut(range);
    }

    /// Poisons bytes that the host has a guard for, by making a failed command their last writer.
    pub fn poison(&mut self, range: &Range<usize>, timeline: &Arc<Timeline>, count: u64) {
        self.writes.overwrite(range, timeline, count);
    }

    /// Refuses every write from now on. The caller has a guard for reading all bytes.
    pub fn freeze(&mut self) {
        self.extras_mut().is_frozen = true;
    }

    /// Starts or stops logging every use and guard.
    pub fn set_logging(&mut self, on: bool) {
        self.extras_mut().log = on.then(Vec::new);
        self.extras.take_if(|extras| extras.is_empty());
    }

    /// What has been logged since the last call.
    pub fn take_log(&mut self) -> Vec<(Range<usize>, Mode)> {
        self.extras
            .as_mut()
            .and_then(|extras| extras.log.as_mut())
            .map_or(Vec::new(), std::mem::take)
    }

    fn log(&mut self, range: &Range<usize>, mode: Mode) {
        if let Some(log) = self.extras.as_mut().and_then(|extras| extras.log.as_mut()) {
            log.push((range.clone(), mode));
        }
    }

    fn extras_mut(&mut self) -> &mut Extras {
        self.only_stream = NO_STREAM;
        self.extras.get_or_insert_default()
    }
}

impl Extras {
    fn is_empty(&self) -> bool {
        !self.is_frozen && self.log.is_none() && self.guards.iter().all(|guards| guards.len() == 0)
    }

    fn check(&self, range: &Range<usize>, mode: Mode) -> Result<()> {
        if self.is_frozen && mode != Mode::Read {
            return Err(invalid!("the buffer is frozen"));
        }
        let kinds = self.guards.iter().zip(["reading", "writing"]);
        let mut in_the_way = kinds.skip(usize::from(mode == Mode::Read));
        let conflict =
            in_the_way.find_map(|(guards, how)| Some((guards.find_overlapping(range)?.0, how)));
        conflict.map_or(Ok(()), |(held, how)| {
            let cause = format!("the host holds a guard for {how} bytes {held:?} of the buffer");
            let fix = "drop the guard first, or have a DLPack consumer delete its tensor";
            Err(Error::new(ErrorKind::Busy, cause).with_fix(fix))
        })
    }
}

#[cfg(test)]
mod tests;
