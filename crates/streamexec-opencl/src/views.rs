//! Gives kernels in OpenCL C, which take no offsets, a buffer that starts where a view does.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cl3::memory::{CL_BUFFER_CREATE_TYPE_REGION, create_sub_buffer, release_mem_object};
use cl3::types::cl_buffer_region;
use streamexec_core::backend::{Argument, Region};
use streamexec_core::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::{Handle, call, checked_call};
use crate::memory::ClMemory;

/// The sub-buffers and temporary copies that are passed for one launch's views. The driver keeps
/// each for as long as queued commands use it.
#[derive(Default)]
pub(crate) struct Views<'a>(Vec<View<'a>>);

struct View<'a> {
    parent: &'a ClMemory,
    offset: usize,
    handle: Handle,
    /// How many bytes have to be copied back to the parent.
    written: usize,
}

/// Each buffer among the arguments, and whether it is written.
fn regions<'a>(arguments: &[Argument<'a>]) -> impl Iterator<Item = (Region<'a>, bool)> {
    arguments.iter().filter_map(|argument| match *argument {
        Argument::Read(region) => Some((region, false)),
        Argument::Write(region) => Some((region, true)),
        _ => None,
    })
}

/// The buffers among the arguments that are in the same allocation as `region`.
fn siblings<'a>(
    region: &Region<'_>,
    arguments: &[Argument<'a>],
) -> impl Iterator<Item = (Region<'a>, bool)> {
    regions(arguments).filter(|(other, _)| std::ptr::addr_eq(other.memory, region.memory))
}

/// Whether no buffer needs a closer look, which is the usual case.
#[inline]
pub(crate) fn all_start_at_zero(arguments: &[Argument<'_>]) -> bool {
    regions(arguments).all(|(region, _)| region.offset == 0)
}

/// Whether the allocation itself can stand for the region. OpenCL does not define writes where a
/// buffer is used together with its sub-buffer.
#[inline]
pub(crate) fn can_pass_allocation(region: &Region<'_>, arguments: &[Argument<'_>]) -> bool {
    region.offset == 0 && siblings(region, arguments).all(|(other, _)| other.offset == 0)
}

/// Refuses a written view that partly overlaps another: OpenCL does not define writes to
/// sub-buffers that overlap.
pub(crate) fn check(arguments: &[Argument<'_>]) -> Result<()> {
    let partly_overlaps = |(written, _): &(Region<'_>, bool)| {
        siblings(written, arguments).any(|(other, _)| {
            let [first, second] =
                if other.offset < written.offset { [&other, written] } else { [written, &other] };
            (first.offset + 1..first.offset + first.len).contains(&second.offset)
        })
    };
    regions(arguments).filter(|(_, writes)| *writes).find(partly_overlaps).map_or(
        Ok(()),
        |(region, _)| {
            let cause = format!("a written view at byte {} partly overlaps another", region.offset);
            Err(Error::new(ErrorKind::Unsupported, cause)
                .with_fix("pass one buffer and offsets, or use portable source"))
        },
    )
}

impl<'a> Views<'a> {
    /// The buffer for a region whose allocation cannot be passed. Arguments that start at the same
    /// byte share one.
    pub fn get(
        &mut self,
        context: &Arc<Context>,
        queue: &Handle,
        region: Region<'a>,
        arguments: &[Argument<'a>],
    ) -> Result<&Handle> {
        let (parent, offset) = (ClMemory::of(&region)?, region.offset);
        if let Some(at) = self.0.iter().position(|v| (v.parent.id, v.offset) == (parent.id, offset))
        {
            return Ok(&self.0[at].handle);
        }
        let aliases = || siblings(&region, arguments).filter(|(other, _)| other.offset == offset);
        let len = aliases().map(|(alias, _)| alias.len).fold(0, usize::max);
        let alignment = context.description.limits.alignment;
        if offset.is_multiple_of(alignment) && !parent.is_sub_buffer {
            let handle = sub_buffer(parent, offset, len)?;
            return Ok(&self.0.push_mut(View { parent, offset, handle, written: 0 }).handle);
        }

        let written =
            aliases().filter(|(_, writes)| *writes).map(|(alias, _)| alias.len).fold(0, usize::max);
        let handle = ClMemory::uninitialised(context, 0, len)?.handle;
        copy(queue, (&parent.handle, offset), (&handle, 0), len)?;
        Ok(&self.0.push_mut(View { parent, offset, handle, written }).handle)
    }

    /// Queues the copies that bring what the kernel wrote back to the views.
    #[inline]
    pub fn write_back(&self, queue: &Handle) -> Result<()> {
        (self.0.iter().filter(|view| view.written > 0)).try_for_each(|view| {
            copy(queue, (&view.handle, 0), (&view.parent.handle, view.offset), view.written)
        })
    }
}

fn sub_buffer(parent: &ClMemory, origin: usize, size: usize) -> Result<Handle> {
    let region = cl_buffer_region { origin, size };
    // SAFETY: the parent is alive, the region is of the type named, and the buffer is new.
    unsafe {
        let (parent, region) = (parent.handle.raw(), (&raw const region).cast());
        let raw = checked_call("clCreateSubBuffer", || {
            create_sub_buffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, region)
        });
        Ok(Handle::new(raw?, release_mem_object))
    }
}

/// Queues a copy between two buffers, each with an offset.
pub(crate) fn copy(
    queue: &Handle,
    from: (&Handle, usize),
    to: (&Handle, usize),
    len: usize,
) -> Result<()> {
    let (source, target) = (from.0.raw(), to.0.raw());
    call!(clEnqueueCopyBuffer(
        queue.raw(),
        source,
        target,
        from.1,
        to.1,
        len,
        0,
        null(),
        null_mut()
    ))
}
