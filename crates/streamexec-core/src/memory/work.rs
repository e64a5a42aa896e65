//! The work that copies and fills views.

use std::sync::Arc;

use super::guard::{HostAccess, WriteGuard};
use super::view::View;
use crate::error::Result;
use crate::executor::Executor;
use crate::order::command::{Place, Shape, Work};
use crate::order::tracker::Mode;
use crate::pool::block::Location;
use crate::pool::cache::User;
use crate::tuning::FILL_SEED_BYTES;

/// How that executor's device reaches a view that has bytes, if it does.
pub(crate) fn place<'a>(view: &'a View, executor: &Executor) -> Option<Place<'a>> {
    // The memory of a lost peer must not reach a healthy device's driver.
    let is_reached = || executor.copies_with(view.executor()) && view.executor().check().is_ok();
    if view.is_on(executor) || view.block.location == Location::Device && is_reached() {
        view.extent().map(Place::Device)
    } else if view.executor().shares_context(executor) {
        Some(Place::Pinned(view.extent()?, view.host_pointer()?))
    } else {
        view.host_pointer().map(Place::Host)
    }
}

/// A copy by that executor's device, if one side is its own and it reaches the other.
pub(crate) fn copy_work<'a>(
    source: &'a View,
    target: &'a View,
    shape: Shape,
    executor: &Executor,
) -> Option<Work<'a>> {
    let blocks = executor.description().capabilities.unpinned_copies_block
        && [source, target].iter().any(|view| !executor.copies_with(view.executor()));
    let (from, to) = (place(source, executor)?, place(target, executor)?);
    let work = Work::Copy { source: from, target: to, shape, blocks };
    (source.is_on(executor) || target.is_on(executor)).then_some(work)
}

/// Whether any row of the source shares a byte with any row of the target.
pub(crate) fn rows_overlap(source: &View, target: &View, shape: Shape) -> bool {
    let (mut from, mut to) = (source.offset, target.offset);
    while Arc::ptr_eq(&source.block, &target.block)
        && from < source.range().end
        && to < target.range().end
    {
        if from + shape.width <= to {
            from += shape.source_pitch;
        } else if to + shape.width <= from {
            to += shape.target_pitch;
        } else {
            return true;
        }
    }
    false
}

/// A fill of device memory, and the host memory that it reads, if any.
pub(crate) fn fill_work<'a>(view: &'a View, period: &[u8]) -> Result<(Work<'a>, Option<View>)> {
    let Some(target) = view.extent() else { return Ok((Work::Nothing, None)) };
    let mut pattern = [0; 16];
    let longest = view.executor().description().capabilities.max_fill_pattern.min(pattern.len());
    // Drivers fill faster with longer patterns.
    let native = [16, 8, 4, 2, 1].into_iter().find(|len: &usize| {
        *len <= longest
            && len.is_multiple_of(period.len())
            && (target.offset | target.len).is_multiple_of(*len)
    });
    if let Some(len) = native {
        repeat(period, &mut pattern[..len]);
        return Ok((Work::Fill { target, pattern, len }, None));
    }
    let len = FILL_SEED_BYTES.next_multiple_of(period.len()).min(view.len);
    let staging = View::allocate::<u8>(view.executor(), Location::Host, len, User::Unknown)?;
    repeat(period, &mut WriteGuard::new(HostAccess::new(&staging, Mode::Replace)?)?);
    let work = place(&staging, view.executor()).map_or(Work::Nothing, |it| Work::FillByCopy {
        target,
        seed: it.to_static(),
        len,
    });
    Ok((work, Some(staging)))
}

/// `all` must be at least one period long.
fn repeat(period: &[u8], all: &mut [u8]) {
    all[..period.len()].copy_from_slice(period);
    let mut filled = period.len();
    while filled < all.len() {
        let more = filled.min(all.len() - filled);
        all.copy_within(..more, filled);
        filled += more;
    }
}
