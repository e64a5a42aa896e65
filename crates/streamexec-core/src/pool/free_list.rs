//! A pool's idle and pending spans. No call looks at more of them than it changes.
//!
//! A pending span is listed under one of its commands, and moves on to the next when that finishes.
//! Neighbours are joined if that keeps no stream from either for long: both are idle, or one stream
//! has all of their commands and those are sure to finish.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::block::{Address, Span};
use crate::order::point::{Point, Points, simplify};
use crate::order::timeline::Timeline;
use crate::tuning::MAX_PENDING_BYTES;

/// The class of spans that one search looks at.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    /// The id of the one stream that uses them, or `None` if they are idle.
    pub stream: Option<u64>,
    pub is_whole: bool,
}

/// What could go back to the driver.
pub(super) const RELEASABLE: Kind = Kind { stream: None, is_whole: true };

pub(super) struct Free {
    pub span: Span,
    /// It is listed under the last of these.
    pub pending: Points,
}

impl Free {
    /// A span that several streams use has none, since no request may have it.
    fn kind(&self) -> Option<Kind> {
        let stream = self.pending.first().map(|point| point.timeline.id);
        (self.pending.len() < 2).then(|| Kind { stream, is_whole: self.span.is_whole() })
    }

    fn can_join(&self, other: &Self) -> bool {
        match (&self.pending[..], &other.pending[..]) {
            ([], []) => true,
            ([only], []) | ([], [only]) => !only.may_block(),
            ([a], [b]) => a.is_on(&b.timeline) && !a.may_block() && !b.may_block(),
            _ => false,
        }
    }
}

/// The spans that are listed under one stream's commands.
struct Pending {
    timeline: Arc<Timeline>,
    by_count: BTreeSet<(u64, Address)>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct FreeList {
    by_address: BTreeMap<Address, Free>,
    by_size: BTreeSet<(Kind, usize, Address)>,
    by_stream: BTreeMap<u64, Pending>,
    /// The streams that have at least [`MAX_PENDING_BYTES`].
    over_limit: BTreeSet<u64>,
    /// The stream at which the next short poll starts.
    next_to_poll: u64,
    pub releasable_bytes: usize,
    /// The size of the allocations that are in several spans, live or not.
    pub split_bytes: usize,
}

impl FreeList {
    pub fn insert(&mut self, mut free: Free) {
        while free.pending.last().is_some_and(Point::is_finished) {
            free.pending.pop();
        }
        while let Some(other) = self.joinable_neighbour(&free).and_then(|at| self.remove(at)) {
            free.span.offset = free.span.offset.min(other.span.offset);
            free.span.size += other.span.size;
            free.pending.extend(other.pending);
            simplify(&mut free.pending);
            self.split_bytes -= if free.span.is_whole() { free.span.size } else { 0 };
        }
        let (address, size) = (free.span.address(), free.span.size);
        self.by_size.extend(free.kind().map(|kind| (kind, size, address)));
        self.releasable_bytes += if free.kind() == Some(RELEASABLE) { size } else { 0 };
        if let Some(Point { timeline, count }) = free.pending.last() {
            let new =
                || Pending { timeline: timeline.clone(), by_count: BTreeSet::new(), bytes: 0 };
            let pending = self.by_stream.entry(timeline.id).or_insert_with(new);
            pending.by_count.insert((*count, address));
            pending.bytes += size;
            self.over_limit.extend((pending.bytes >= MAX_PENDING_BYTES).then_some(timeline.id));
        }
        self.by_address.insert(address, free);
    }

    fn joinable_neighbour(&self, free: &Free) -> Option<Address> {
        let (allocation, offset) = (!free.span.is_whole()).then(|| free.span.address())?;
        let before = self.by_address.range((allocation, 0)..(allocation, offset)).next_back();
        let before = before.filter(|(_, other)| other.span.offset + other.span.size == offset);
        let after = self.by_address.get_key_value(&(allocation, offset + free.span.size));
        before.into_iter().chain(after).find(|(_, other)| free.can_join(other)).map(|(at, _)| *at)
    }

    pub fn remove(&mut self, address: Address) -> Option<Free> {
        let free = self.by_address.remove(&address)?;
        let size = free.span.size;
        free.kind().inspect(|kind| _ = self.by_size.remove(&(*kind, size, address)));
        self.releasable_bytes -= if free.kind() == Some(RELEASABLE) { size } else { 0 };
        if let Some(Point { timeline, count }) = free.pending.last()
            && let Some(pending) = self.by_stream.get_mut(&timeline.id)
        {
            pending.by_count.remove(&(*count, address));
            pending.bytes -= size;
            if pending.bytes < MAX_PENDING_BYTES {
                self.over_limit.remove(&timeline.id);
            }
            if pending.by_count.is_empty() {
                self.by_stream.remove(&timeline.id);
            }
        }
        Some(free)
    }

    /// Takes at most `size` bytes from the start of a span, and keeps the rest.
    pub fn cut(&mut self, address: Address, size: usize) -> Option<Free> {
        let mut free = self.remove(address)?;
        if size < free.span.size {
            self.split_bytes += if free.span.is_whole() { free.span.size } else { 0 };
            let rest = Span {
                offset: free.span.offset + size,
                size: free.span.size - size,
                ..free.span.clone()
            };
            self.insert(Free { span: rest, pending: free.pending.clone() });
            free.span.size = size;
        }
        Some(free)
    }

    /// The spans of a kind that have these sizes, smallest first.
    pub fn of_sizes(
        &self,
        kind: Kind,
        sizes: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &Free> {
        let keys = self.by_size.range((kind, sizes.start, (0, 0))..(kind, sizes.end, (0, 0)));
        keys.filter_map(|(.., address)| self.by_address.get(address))
    }

    pub fn has_pending(&self) -> bool {
        !self.by_stream.is_empty()
    }

    /// The latest command that spans are listed under, for at most `most` streams in rotation.
    pub fn points_to_poll(&mut self, most: usize) -> Vec<Point> {
        let in_rotation = self
            .by_stream
            .range(self.next_to_poll..)
            .chain(self.by_stream.range(..self.next_to_poll));
        let points = in_rotation.take(most).filter_map(|(_, it)| it.point(it.by_count.last()));
        let points = Vec::from_iter(points);
        self.next_to_poll = points.last().map_or(0, |last| last.timeline.id + 1);
        points
    }

    /// The earliest command of each stream that spans are listed under.
    pub fn oldest_points(&self) -> impl Iterator<Item = Point> {
        self.by_stream.values().filter_map(|it| it.point(it.by_count.first()))
    }

    /// Lists each span whose command on this stream is over under its next command, or as idle.
    pub fn update(&mut self, timeline: &Timeline) {
        while let Some(&(count, address)) =
            self.by_stream.get(&timeline.id).and_then(|it| it.by_count.first())
            && timeline.is_over(count)
            && let Some(free) = self.remove(address)
        {
            match free.pending.last().is_some_and(Point::is_finished) {
                true => self.insert(free),
                false => std::mem::forget(free.span),
            }
        }
    }

    /// Applies back-pressure to the streams that keep too many bytes pending, unless `is_exempt`
    /// holds for the latest command.
    pub fn charge_streams(&self, is_exempt: impl Fn(&Point) -> bool) {
        for pending in self.over_limit.iter().filter_map(|id| self.by_stream.get(id)) {
            let (oldest, newest) = (pending.by_count.first(), pending.by_count.last());
            // The newest span is left out, so that work on one buffer of any size overlaps the next.
            let bytes = pending.bytes - newest.map_or(0, |(_, at)| self.by_address[at].span.size);
            if let Some((oldest, _)) = oldest
                && bytes >= MAX_PENDING_BYTES
                && pending.point(newest).is_some_and(|it| !is_exempt(&it))
            {
                pending.timeline.pressure.charge(*oldest, bytes);
            }
        }
    }

    /// Drops the idle spans, and gives the others with all the work that they wait for.
    pub fn into_pending(self) -> (Vec<Span>, Points) {
        let (mut spans, mut points) = (Vec::new(), Points::new());
        for free in
            self.by_address.into_values().filter(|it| !it.pending.iter().all(Point::is_finished))
        {
            spans.push(free.span);
            points.extend(free.pending);
        }
        simplify(&mut points);
        (spans, points)
    }
}

impl Pending {
    fn point(&self, entry: Option<&(u64, Address)>) -> Option<Point> {
        entry.map(|(count, _)| Point { timeline: self.timeline.clone(), count: *count })
    }
}

#[cfg(test)]
mod tests;
