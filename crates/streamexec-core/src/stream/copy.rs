//! Copies between any two buffers.

use bytemuck::Pod;

use super::handle::Stream;
use crate::error::{Result, invalid};
use crate::fork;
use crate::graph::node::Node;
use crate::memory::view::{AnyBuffer, View};
use crate::memory::work::{copy_work, rows_overlap};
use crate::order::command::{Command, HostPointer, Shape, Work};
use crate::order::queue::Accepted;
use crate::order::tracker::Mode;
use crate::pool::block::Location;
use crate::pool::cache::User;

/// The rows of a two-dimensional copy, in elements. Views choose where they start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rows {
    count: usize,
    width: usize,
    source_pitch: usize,
    target_pitch: usize,
}

impl Rows {
    /// `count` rows of `width` elements, with no gaps on either side.
    pub fn new(count: usize, width: usize) -> Self {
        Self { count, width, source_pitch: width, target_pitch: width }
    }

    /// Sets the elements from the start of one row of the source to the start of the next.
    pub fn with_source_pitch(mut self, pitch: usize) -> Self {
        self.source_pitch = pitch;
        self
    }

    /// Sets the same for the target.
    pub fn with_target_pitch(mut self, pitch: usize) -> Self {
        self.target_pitch = pitch;
        self
    }

    /// The part of one side that the rows span.
    fn span(&self, side: &str, view: &View, pitch: usize, size: usize) -> Result<View> {
        if pitch < self.width {
            return Err(invalid!(
                "the {side}'s pitch, {pitch}, is less than the width, {}",
                self.width
            ));
        }
        let needed = (self.count as u128 - 1) * pitch as u128 + self.width as u128;
        match view.len / size {
            has if needed > has as u128 => {
                Err(invalid!("the rows span {needed} elements, but the {side} has {has}"))
            }
            _ => Ok(view.part(0, needed as usize * size)),
        }
    }
}

impl Stream {
    /// Copies all of `source` to `target`. Each may be on any device or on the host.
    ///
    /// # Errors
    /// Their lengths differ, they overlap, or one is mapped.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (source, target) = (stream.upload(&[1u8, 2])?, stream.zeros(4)?);
    /// stream.copy(&source, &target.view(1..3)?)?;
    /// assert_eq!(stream.download(&target)?, [0, 1, 2, 0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn copy<T: Pod>(
        &self,
        source: &impl AnyBuffer<T>,
        target: &impl AnyBuffer<T>,
    ) -> Result<()> {
        let (source, target) = (source.as_view(), target.as_view());
        self.check_lengths::<T>(source.len, target.len)?;
        self.copy_rows(source, target, Shape::linear(source.len))
    }

    pub(super) fn check_lengths<T>(&self, source: usize, target: usize) -> Result<()> {
        if source == target {
            return Ok(());
        }
        let [source, target] = [source, target].map(|bytes| bytes / size_of::<T>());
        Err(self.report(invalid!("the source has {source} elements, the target {target}"), "copy"))
    }

    /// Copies rows, leaving the gaps between the target's as they are.
    ///
    /// For ordering and failure, each side counts from the start of its first row to the end of its
    /// last, gaps included.
    ///
    /// # Errors
    /// The rows don't fit a buffer, they overlap, or a buffer is mapped.
    ///
    /// ```
    /// # use streamexec::Rows;
    /// let stream = streamexec::open("host")?.stream()?;
    /// let matrix = stream.upload(&[1, 2, 3, 4, 5, 6])?;
    /// let corner = stream.alloc::<i32>(4)?;
    /// stream.copy_2d(&matrix.view(1..)?, &corner, Rows::new(2, 2).with_source_pitch(3))?;
    /// assert_eq!(stream.download(&corner)?, [2, 3, 5, 6]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn copy_2d<T: Pod>(
        &self,
        source: &impl AnyBuffer<T>,
        target: &impl AnyBuffer<T>,
        rows: Rows,
    ) -> Result<()> {
        if rows.count == 0 || rows.width == 0 {
            return self.submit_nothing();
        }
        let size = size_of::<T>();
        let span = |side, view, pitch| {
            rows.span(side, view, pitch, size).map_err(|error| self.report(error, "copy rows"))
        };
        let source = span("source", source.as_view(), rows.source_pitch)?;
        let target = span("target", target.as_view(), rows.target_pitch)?;
        let width = rows.width * size;
        let shape = if source.len == target.len && source.len == width * rows.count {
            Shape::linear(source.len)
        } else {
            let [source_pitch, target_pitch] =
                [rows.source_pitch, rows.target_pitch].map(|n| n * size);
            Shape { width, rows: rows.count, source_pitch, target_pitch }
        };
        self.copy_rows(&source, &target, shape)
    }

    /// The views span exactly the rows.
    pub(super) fn copy_rows(&self, source: &View, target: &View, shape: Shape) -> Result<()> {
        fork::check()?;
        if source.len == 0 {
            return self.submit_nothing();
        }
        if rows_overlap(source, target, shape) {
            return Err(self.report(invalid!("the source and the target overlap"), "copy"));
        }
        if let Some(recorder) = self.recorder() {
            return recorder
                .add(Node::copy(source, target, shape))
                .map_err(|error| self.report(error, "copy"));
        }
        if let Some(accepted) = self.copy_directly(source, target, shape)? {
            return accepted.check();
        }
        // Two devices that cannot reach each other. The second half counts even if the first is
        // skipped, so that the target is poisoned.
        let bytes = shape.width * shape.rows;
        let staging =
            View::allocate::<u8>(source.executor(), Location::Host, bytes, User::Unknown)?;
        let down = Shape { target_pitch: shape.width, ..shape };
        let up = Shape { source_pitch: shape.width, ..shape };
        drop(self.copy_directly(source, &staging, down)?);
        self.copy_directly(&staging, target, up)?.map_or(Ok(()), Accepted::check)
    }

    /// Copies in one command, or returns `None` if no device reaches both sides.
    fn copy_directly(
        &self,
        source: &View,
        target: &View,
        shape: Shape,
    ) -> Result<Option<Accepted>> {
        let accesses = [source.access(Mode::Read), target.access(shape.mode_of(target.len))];
        let on = |executor| copy_work(source, target, shape, executor);
        if let Some(work) = on(self.executor()) {
            return self.submit(Command::new(work, &accesses)).map(Some);
        }
        for executor in [source.executor(), target.executor()] {
            if let Some(work) = on(executor) {
                return self.delegate(executor, Command::new(work, &accesses)).map(Some);
            }
        }
        let Some((from, to)) = source.host_pointer().zip(target.host_pointer()) else {
            return Ok(None);
        };
        // SAFETY: the rows lie within the views and don't overlap, and the command's accesses keep
        // both allocated and free of conflicting use while it runs.
        let work = Work::callback(false, move || unsafe { copy_on_host(from, to, shape) });
        self.submit(Command::new(work, &accesses)).map(Some)
    }
}

/// # Safety
/// The rows must be valid on both sides, and no byte may be on both.
unsafe fn copy_on_host(from: HostPointer, to: HostPointer, shape: Shape) -> Result<()> {
    for row in 0..shape.rows {
        // SAFETY: the caller's promise.
        unsafe {
            let target = to.0.add(row * shape.target_pitch);
            from.0.add(row * shape.source_pitch).copy_to_nonoverlapping(target, shape.width);
        }
    }
    Ok(())
}
