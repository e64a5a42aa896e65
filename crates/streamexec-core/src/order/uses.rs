//! The reads of a block, or its writes.
//!
//! Neither are ever merged. A merged read would make a writer of the bytes between two reads wait
//! for them, and a merged write that failed would poison those bytes.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use super::intervals::{Intervals, Stamp};
use super::point::Point;
use super::timeline::Timeline;
use crate::tuning::ENTRIES_BEFORE_PRUNING;

pub(super) const EVERYTHING: Range<usize> = 0..usize::MAX;

/// Most blocks are only ever used whole, and never need the tree.
#[derive(Default)]
pub(super) enum Uses {
    #[default]
    None,
    One(Range<usize>, Point),
    Many(Box<Many>),
}

#[derive(Default)]
pub(super) struct Many {
    tree: Intervals<Point>,
    /// The id of the stream that has all of the entries, if one is known to.
    only_stream: Option<u64>,
    prune_at: usize,
    /// How many entries have been visited since the last pruning.
    visits: Cell<usize>,
}

impl Stamp for Point {
    fn stream(&self) -> u64 {
        self.timeline.id
    }

    fn count(&self) -> u64 {
        self.count
    }
}

fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Uses {
    /// Visits uses of these bytes, and among them the latest of each stream.
    #[inline]
    pub fn visit(&self, range: &Range<usize>, mut visit: impl FnMut(&Point)) {
        match self {
            Self::One(own, point) if own.start < range.end && range.start < own.end => visit(point),
            Self::Many(many) => many.tree.visit_latest(range, &mut |point| {
                many.visits.update(|visits| visits + 1);
                visit(point);
            }),
            _ => {}
        }
    }

    /// Whether it is known that no other stream has any.
    pub fn are_all_on(&self, timeline: &Timeline) -> bool {
        match self {
            Self::None => true,
            Self::One(_, point) => point.is_on(timeline),
            Self::Many(many) => many.only_stream == Some(timeline.id),
        }
    }

    /// Adds a use. It stands for its stream's earlier use of the same bytes.
    pub fn insert(&mut self, range: Range<usize>, timeline: &Arc<Timeline>, count: u64) {
        let point = || Point { timeline: timeline.clone(), count };
        match self {
            Self::None => *self = Self::One(range, point()),
            Self::One(own, earlier) if earlier.is_on(timeline) && covers(&range, own) => {
                (*own, earlier.count) = (range, count);
            }
            _ => {
                let many = self.many();
                many.only_stream.take_if(|id| *id != timeline.id);
                many.tree.insert(range, point());
            }
        }
    }

    /// Adds a use that takes the place of all others of its bytes. The others must be disjoint.
    pub fn overwrite(&mut self, range: &Range<usize>, timeline: &Arc<Timeline>, count: u64) {
        let same = Some((range.clone(), timeline.id));
        if !matches!(self, Self::Many(many) if many.tree.find_overlapping(range) == same) {
            self.cut(range);
        }
        self.insert(range.clone(), timeline, count);
    }

    /// Forgets the uses that lie within `range`.
    pub fn remove_within(&mut self, range: &Range<usize>) {
        match self {
            Self::One(own, _) if covers(range, own) => *self = Self::None,
            Self::Many(many) => {
                while let Some((found, stream)) = many.tree.find_within(range) {
                    many.tree.remove(&found, stream);
                }
                self.collapse();
            }
            _ => {}
        }
    }

    /// Forgets all use of these bytes, and keeps that of the bytes around them.
    pub fn cut(&mut self, range: &Range<usize>) {
        match self {
            Self::None => return,
            Self::One(own, _) if covers(range, own) => return *self = Self::None,
            _ => {}
        }
        let tree = &mut self.many().tree;
        while let Some((found, stream)) = tree.find_overlapping(range)
            && let Some(point) = tree.remove(&found, stream)
        {
            let around = [found.start..range.start, range.end..found.end];
            around
                .into_iter()
                .filter(|rest| !rest.is_empty())
                .for_each(|rest| tree.insert(rest, point.clone()));
        }
        self.collapse();
    }

    /// Forgets the uses that no longer matter, once adding or visiting has cost as much as that will.
    pub fn prune(&mut self, is_done: fn(&Point) -> bool) {
        match self {
            Self::One(_, point) if is_done(point) => *self = Self::None,
            Self::Many(many)
                if many.tree.len() > many.prune_at || many.visits.get() > many.tree.len() =>
            {
                let (mut first, mut is_mixed) = (None, false);
                many.tree.retain(|point| {
                    let keep = !is_done(point);
                    is_mixed |= keep && *first.get_or_insert(point.stream()) != point.stream();
                    keep
                });
                many.only_stream = first.filter(|_| !is_mixed);
                many.prune_at = ENTRIES_BEFORE_PRUNING.max(2 * many.tree.len());
                many.visits.set(0);
                self.collapse();
            }
            _ => {}
        }
    }

    fn collapse(&mut self) {
        if matches!(self, Self::Many(many) if many.tree.len() == 0) {
            *self = Self::None;
        }
    }

    fn many(&mut self) -> &mut Many {
        loop {
            if let Self::Many(many) = self {
                return many;
            }
            let mut many = Many { prune_at: ENTRIES_BEFORE_PRUNING, ..Many::default() };
            if let Self::One(range, point) = std::mem::take(self) {
                many.only_stream = Some(point.stream());
                many.tree.insert(range, point);
            }
            *self = Self::Many(Box::new(many));
        }
    }
}
