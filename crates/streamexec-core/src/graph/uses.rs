//! All that a graph's commands do to memory, as the accesses of one command.

use std::collections::HashSet;

use super::byte_set::ByteSet;
use crate::memory::view::View;
use crate::order::tracker::Mode;

/// `all` is in the order of the commands. Nothing outside the graph sees a `private` block.
pub(super) fn merged<'a>(
    all: impl Iterator<Item = &'a (View, Mode)>,
    private: &HashSet<usize>,
) -> Vec<(View, Mode)> {
    let mut all = Vec::from_iter(all.filter(|(view, _)| view.len > 0));
    // A stable sort, which keeps each block's uses in order.
    all.sort_by_key(|(view, _)| view.block_id());
    let mut merged = Vec::new();
    for uses in all.chunk_by(|a, b| a.0.block_id() == b.0.block_id()) {
        let any = &uses[0].0;
        let [mut used, mut written, mut replaced] = <[ByteSet; 3]>::default();
        for (view, mode) in uses {
            let first = used.insert(view.range());
            if *mode != Mode::Read {
                written.insert(view.range());
            }
            // Nothing in the graph reads what these bytes held before, even if they were poisoned.
            if *mode == Mode::Replace {
                replaced.extend(first);
            }
        }
        // Run directly, the commands would get a new temporary, which no failure has poisoned.
        let replaced = if private.contains(&any.block_id()) { &written } else { &replaced };
        for (ranges, mode) in [
            (used.without(&written), Mode::Read),
            (written.without(replaced), Mode::Update),
            (replaced.ranges().collect(), Mode::Replace),
        ] {
            merged.extend(ranges.into_iter().map(|range| (any.with_block_range(range), mode)));
        }
    }
    merged
}
