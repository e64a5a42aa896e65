//! An interval tree: byte ranges, each with the command that used it.
//!
//! It is a treap that is sorted by where the ranges start. Each node knows the bounds of the ranges
//! below it, so a search skips those that cannot overlap. A subtree whose ranges all overlap a
//! search, more than once, caches each stream's latest command in it, which is all that a
//! dependency needs.

use std::cell::{Cell, OnceCell};
use std::cmp::Reverse;
use std::ops::Range;

/// A command of a stream.
pub(super) trait Stamp: Clone {
    fn stream(&self) -> u64;
    fn count(&self) -> u64;
}

/// No two entries have the same range and stream.
pub(super) struct Intervals<S> {
    root: Link<S>,
    inserted: u64,
}

type Link<S> = Option<Box<Node<S>>>;
type Key = (usize, usize, u64);

struct Node<S> {
    range: Range<usize>,
    stamp: S,
    priority: u32,
    children: [Link<S>; 2],
    // The rest is of the subtree, with this node.
    len: usize,
    max_start: usize,
    min_end: usize,
    max_end: usize,
    was_found_whole: Cell<bool>,
    /// `None` within means that it would be nearly as long as the subtree.
    latest: OnceCell<Option<Box<[S]>>>,
}

impl<S> Default for Intervals<S> {
    fn default() -> Self {
        Self { root: None, inserted: 0 }
    }
}

impl<S: Stamp> Intervals<S> {
    pub fn len(&self) -> usize {
        self.root.as_ref().map_or(0, |root| root.len)
    }

    /// Adds an entry, or replaces the one with the same range and stream.
    pub fn insert(&mut self, range: Range<usize>, stamp: S) {
        self.inserted += 1;
        let priority = twox_hash::XxHash3_64::oneshot(&self.inserted.to_ne_bytes()) as u32;
        insert(&mut self.root, range, stamp, priority);
    }

    pub fn remove(&mut self, range: &Range<usize>, stream: u64) -> Option<S> {
        remove(&mut self.root, (range.start, range.end, stream))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&S) -> bool) {
        retain(&mut self.root, &mut keep);
    }

    /// The range and stream of an entry that overlaps `range`.
    pub fn find_overlapping(&self, range: &Range<usize>) -> Option<(Range<usize>, u64)> {
        let mut node = self.root.as_deref()?;
        while node.range.start >= range.end || node.range.end <= range.start {
            let left = node.children[0].as_deref().filter(|left| left.max_end > range.start);
            node = left.or(node.children[1].as_deref())?;
        }
        Some((node.range.clone(), node.stamp.stream()))
    }

    /// The range and stream of an entry that lies within `range`.
    pub fn find_within(&self, range: &Range<usize>) -> Option<(Range<usize>, u64)> {
        find_within(&self.root, range).map(|node| (node.range.clone(), node.stamp.stream()))
    }

    /// Visits entries that overlap `range`, and among them the latest of each stream.
    pub fn visit_latest(&self, range: &Range<usize>, visit: &mut dyn FnMut(&S)) {
        visit_latest(&self.root, range, visit);
    }
}

impl<S: Stamp> Node<S> {
    fn key(&self) -> Key {
        (self.range.start, self.range.end, self.stamp.stream())
    }

    /// Recomputes the subtree's fields. Call it after any change to the subtree.
    fn update(&mut self) {
        let Range { start, end } = self.range;
        (self.len, self.max_start, self.min_end, self.max_end) = (1, start, end, end);
        for child in self.children.iter().flatten() {
            self.len += child.len;
            self.max_start = self.max_start.max(child.max_start);
            self.min_end = self.min_end.min(child.min_end);
            self.max_end = self.max_end.max(child.max_end);
        }
        (self.was_found_whole, self.latest) = Default::default();
    }

    /// Every range of the subtree must overlap `range`. A first search makes no summary, since that
    /// costs more than one visit.
    fn summary(&self, range: &Range<usize>) -> Option<&[S]> {
        let summarise = || {
            let mut all = vec![self.stamp.clone()];
            (self.children.iter())
                .for_each(|it| visit_latest(it, range, &mut |stamp| all.push(stamp.clone())));
            all.sort_unstable_by_key(|stamp| (stamp.stream(), Reverse(stamp.count())));
            all.dedup_by_key(|stamp| stamp.stream());
            (2 * all.len() <= self.len).then(|| all.into())
        };
        self.was_found_whole.replace(true).then(|| self.latest.get_or_init(summarise).as_deref())?
    }
}

fn insert<S: Stamp>(link: &mut Link<S>, range: Range<usize>, stamp: S, priority: u32) {
    let key = (range.start, range.end, stamp.stream());
    let Some(node) = link else {
        let (children, len, max_start, min_end, max_end, was_found_whole, latest) =
            Default::default();
        let node = Node {
            range,
            stamp,
            priority,
            children,
            len,
            max_start,
            min_end,
            max_end,
            was_found_whole,
            latest,
        };
        return link.insert(Box::new(node)).update();
    };
    if key == node.key() {
        node.stamp = stamp;
        return node.update();
    }
    let (side, own) = (usize::from(key > node.key()), node.priority);
    insert(&mut node.children[side], range, stamp, priority);
    if let Some(mut child) = node.children[side].take_if(|child| child.priority > own) {
        // A rotation: the child takes its parent's place.
        node.children[side] = child.children[1 - side].take();
        node.update();
        std::mem::swap(node, &mut child);
        node.children[1 - side] = Some(child);
    }
    node.update();
}

/// All of `left` must come before all of `right`.
fn join<S: Stamp>([left, right]: [Link<S>; 2]) -> Link<S> {
    let mut top = match (left, right) {
        (None, only) | (only, None) => return only,
        (Some(mut left), Some(right)) if left.priority > right.priority => {
            left.children[1] = join([left.children[1].take(), Some(right)]);
            left
        }
        (left, Some(mut right)) => {
            right.children[0] = join([left, right.children[0].take()]);
            right
        }
    };
    top.update();
    Some(top)
}

fn remove<S: Stamp>(link: &mut Link<S>, key: Key) -> Option<S> {
    if let Some(node) = link.take_if(|node| node.key() == key) {
        *link = join(node.children);
        return Some(node.stamp);
    }
    let node = link.as_mut()?;
    let side = usize::from(key > node.key());
    remove(&mut node.children[side], key).inspect(|_| node.update())
}

fn retain<S: Stamp>(link: &mut Link<S>, keep: &mut impl FnMut(&S) -> bool) {
    let Some(node) = link else { return };
    node.children.iter_mut().for_each(|child| retain(child, keep));
    if !keep(&node.stamp) {
        *link = join(std::mem::take(&mut node.children));
    } else if node.len != 1 + node.children.iter().flatten().map(|child| child.len).sum::<usize>() {
        node.update();
    }
}

fn find_within<'a, S>(link: &'a Link<S>, range: &Range<usize>) -> Option<&'a Node<S>> {
    let node = link.as_deref().filter(|node| node.min_end <= range.end)?;
    if node.range.start < range.start {
        find_within(&node.children[1], range)
    } else if node.range.end <= range.end {
        Some(node)
    } else {
        node.children.iter().find_map(|child| find_within(child, range))
    }
}

fn visit_latest<S: Stamp>(link: &Link<S>, range: &Range<usize>, visit: &mut dyn FnMut(&S)) {
    let Some(node) = link.as_deref().filter(|node| node.max_end > range.start) else { return };
    let is_whole = node.max_start < range.end && node.min_end > range.start;
    if let Some(latest) = (is_whole && node.len > 1).then(|| node.summary(range)).flatten() {
        return latest.iter().for_each(visit);
    }
    visit_latest(&node.children[0], range, visit);
    if node.range.start < range.end {
        if node.range.end > range.start {
            visit(&node.stamp);
        }
        visit_latest(&node.children[1], range, visit);
    }
}

#[cfg(test)]
mod tests;
