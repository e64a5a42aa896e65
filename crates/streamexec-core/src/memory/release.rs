//! What becomes of a block when its last view is dropped.

use std::sync::{Arc, Weak};

use crate::context::Context;
use crate::contract::foreign::Owner;
use crate::order::point::Point;
use crate::order::wait::release_after;
use crate::pool::block::{Address, Block, Origin};

/// Gives an allocation back to the driver when it is dropped, unless the pool has by then.
struct Eviction(Weak<Context>, Address);

impl Drop for Eviction {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|context| context.device_pool.evict(self.1));
    }
}

/// Drops one reference to a block.
#[inline]
pub(super) fn release(context: &Arc<Context>, mut block: Arc<Block>) {
    match Arc::get_mut(&mut block) {
        Some(last) if last.origin == Origin::Cached && last.span.is_some() && !last.is_frozen() => {
            last.tracker.get_mut().retire();
            context.pool(last.location).give(block);
        }
        // The other references may be going at the same moment.
        _ => Arc::into_inner(block).into_iter().for_each(|last| release_slow_path(context, last)),
    }
}

#[cold]
fn release_slow_path(context: &Arc<Context>, block: Block) {
    let (size, location, origin) = (block.size, block.location, block.origin);
    let Some((span, pending)) = block.into_parts() else { return };
    match origin {
        Origin::Foreign => release_after(pending, Point::is_finished, span),
        Origin::Cached => context.pool(location).give_span(size, span, pending),
        Origin::Uncached => {
            let eviction = Eviction(Arc::downgrade(context), span.address());
            context.device_pool.give_span(size, span, pending.clone());
            release_after(pending, Point::is_finished, Owner::new(eviction));
        }
    }
}
