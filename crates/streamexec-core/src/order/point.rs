//! A point on a timeline.

use std::sync::Arc;

use smallvec::SmallVec;

use super::timeline::Timeline;
use crate::error::Error;

/// One command of one stream.
#[derive(Clone)]
pub(crate) struct Point {
    pub timeline: Arc<Timeline>,
    pub count: u64,
}

pub(crate) type Points = SmallVec<[Point; 1]>;

impl Point {
    /// The stream's latest command.
    pub fn tail(timeline: &Arc<Timeline>) -> Self {
        Self { timeline: timeline.clone(), count: timeline.counts.accepted() }
    }

    #[inline]
    pub fn is_on(&self, timeline: &Timeline) -> bool {
        std::ptr::eq(&*self.timeline, timeline)
    }

    pub fn is_over(&self) -> bool {
        self.timeline.is_over(self.count)
    }

    #[inline]
    pub fn is_held_back(&self) -> bool {
        self.timeline.is_held_back(self.count)
    }

    /// See rule 4 of [`timeline`](super::timeline).
    #[inline]
    pub fn may_block(&self) -> bool {
        self.count > self.timeline.last_sure_to_finish()
    }

    pub fn has_completed(&self) -> bool {
        self.timeline.has_completed(self.count)
    }

    /// Whether no device can still be using what this command, or one ordered before it, touched.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.has_completed() && !self.timeline.is_abandoned(self.count)
    }

    #[inline]
    pub fn has_succeeded(&self) -> bool {
        self.has_completed() && !self.timeline.monitor.has_failed(self.count)
    }

    /// Why this command will never be known to be finished, if that is so.
    pub fn abandonment(&self) -> Option<Error> {
        if self.timeline.is_abandoned(self.count) {
            return self.timeline.monitor.failure(self.count);
        }
        self.timeline.device.lost().filter(|_| !self.has_completed()).cloned()
    }
}

/// Keeps only the latest unfinished point of each stream.
#[inline]
pub(crate) fn simplify(points: &mut Points) {
    points.retain(|point| !point.is_finished());
    if points.len() > 1 {
        points.sort_unstable_by_key(|point| (point.timeline.id, std::cmp::Reverse(point.count)));
        points.dedup_by_key(|point| point.timeline.id);
    }
}
