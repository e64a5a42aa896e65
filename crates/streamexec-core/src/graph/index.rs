//! Finds the commands that use some bytes, without scanning the others.

use std::ops::Range;

use super::node::Node;
use crate::error::{Result, invalid};
use crate::memory::view::View;

/// One buffer of one command, as it was recorded.
pub(super) struct Use {
    block: usize,
    pub bytes: Range<usize>,
    /// The largest end of its bytes and of those of the earlier uses of its block.
    max_end: usize,
    pub node: usize,
    pub argument: usize,
}

/// By block, and then by where they start.
pub(super) struct Index(Vec<Use>);

impl Index {
    pub fn of(nodes: &[Node]) -> Self {
        let mut uses = Vec::new();
        for (node, own) in nodes.iter().enumerate() {
            for (argument, (view, _)) in own.views.iter().enumerate().filter(|(_, it)| it.0.len > 0)
            {
                let (block, bytes) = (view.block_id(), view.range());
                uses.push(Use { block, max_end: bytes.end, bytes, node, argument });
            }
        }
        uses.sort_by_key(|it| (it.block, it.bytes.start));
        for of_block in uses.chunk_by_mut(|a, b| a.block == b.block) {
            (1..of_block.len()).for_each(|at| {
                of_block[at].max_end = of_block[at].max_end.max(of_block[at - 1].max_end)
            });
        }
        Self(uses)
    }

    /// All uses of these bytes. It fails if there are none, or if one also covers other bytes.
    pub fn within(&self, view: &View) -> Result<&[Use]> {
        let (block, Range { start, end }) = (view.block_id(), view.range());
        let [first, last] = [start, end]
            .map(|at| self.0.partition_point(|it| (it.block, it.bytes.start) < (block, at)));
        let (before, found) =
            (self.0[..first].last().filter(|it| it.block == block), &self.0[first..last]);
        if before.is_some_and(|it| it.max_end > start) || found.iter().any(|it| it.bytes.end > end)
        {
            Err(invalid!("a command uses the recorded buffer together with bytes beside it"))
        } else if found.is_empty() {
            Err(invalid!("the graph was not recorded with that buffer").with_fix(
                "name the buffer that was recorded, even after another was bound in its place",
            ))
        } else {
            Ok(found)
        }
    }
}
