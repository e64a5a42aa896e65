//! A transform as our own providers take it: one axis at a time.

use streamexec_core::{Buffer, Result, Stream};

use super::transform::Transform;

/// The middle axis of a complex array that is `[outer][length][inner]`.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
}

impl Axis {
    /// The numbers in the array.
    pub fn count(&self) -> usize {
        self.outer.saturating_mul(self.length).saturating_mul(self.inner)
    }
}

impl Transform {
    /// The last axis. That of a real transform has the real length.
    pub(super) fn rows(&self) -> Axis {
        let (length, leading) = self.lengths.split_last().unwrap_or((&1, &[]));
        Axis { outer: self.batches * leading.iter().product::<usize>(), length: *length, inner: 1 }
    }

    /// The other axes of the spectrum, less those of length 1, which change nothing.
    pub(super) fn columns(&self) -> impl Iterator<Item = Axis> {
        let Axis { outer, length, .. } = self.rows();
        let width = if self.is_real { length / 2 + 1 } else { length };
        let leading = self.lengths.iter().rev().skip(1).filter(|length| **length > 1);
        leading.scan(Axis { outer, length: width, inner: 1 }, |axis, &length| {
            *axis = Axis { outer: axis.outer / length, length, inner: axis.inner * axis.length };
            Some(*axis)
        })
    }

    /// Scratch for `count` complex numbers, from the pool.
    pub(super) fn scratch(&self, stream: &Stream, count: usize) -> Result<Buffer<u8>> {
        stream.alloc::<u64>(count.saturating_mul(self.precision.size() / 4))?.cast()
    }
}
