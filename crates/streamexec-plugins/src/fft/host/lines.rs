//! What one group does: it transforms its share of an axis's lines, in scratch memory of its own.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use realfft::{ComplexToReal, FftError, RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use streamexec_core::{Error, ErrorKind, Result};

/// This many columns are gathered at once. With 16, the cache misses between rows take twice as
/// long.
pub(super) const COLUMNS: usize = 32;
/// Gathered columns are padded by this many numbers, or those of a length of 2^k would share cache
/// sets.
const PADDING: usize = 8;
/// Short rows go to the library about this many numbers at a time.
const CHUNK: usize = 2048;

pub(super) enum Algorithm<T> {
    Complex(Arc<dyn Fft<T>>),
    Forward(Arc<dyn RealToComplex<T>>),
    Inverse(Arc<dyn ComplexToReal<T>>),
}

/// One group's part of a launch. The arrays are `[outer][length][inner]`.
pub(super) struct Share<'a, T> {
    pub from: *const T,
    pub to: *mut T,
    /// Of the `outer * inner` that there are.
    pub lines: Range<usize>,
    pub inner: usize,
    pub scale: T,
    pub scratch: &'a mut [Complex<T>],
}

/// The room that a line takes in a group's scratch, while it is copied there.
pub(super) fn pitch(length: usize) -> usize {
    length + PADDING
}

impl<T: FftNum> Algorithm<T> {
    pub fn new(length: usize, is_real: bool, is_inverse: bool) -> Self {
        // A planner that is kept would keep every table that it has made.
        match (is_real, is_inverse) {
            (true, false) => Self::Forward(RealFftPlanner::new().plan_fft_forward(length)),
            (true, true) => Self::Inverse(RealFftPlanner::new().plan_fft_inverse(length)),
            (false, _) => {
                let sign = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
                Self::Complex(FftPlanner::new().plan_fft(length, sign))
            }
        }
    }

    /// The complex numbers of scratch that a group needs, besides the columns that it gathers.
    pub fn scratch_len(&self) -> usize {
        match self {
            Self::Complex(fft) => {
                fft.get_inplace_scratch_len().max(fft.get_immutable_scratch_len())
            }
            Self::Forward(fft) => fft.complex_len() + fft.get_scratch_len(),
            Self::Inverse(fft) => fft.complex_len() + fft.get_scratch_len(),
        }
    }

    /// # Safety
    /// Both arrays have the share's lines, and nothing else writes those, or reads them in `to`.
    /// The arrays are disjoint, or for a complex transform the same. `inner` is 1 for a real one.
    pub unsafe fn run(&self, share: Share<'_, T>) -> Result<()> {
        let refused = |cause| Error::new(ErrorKind::InvalidArgument, cause);
        // SAFETY: the caller vouches for the same.
        unsafe {
            match self {
                Self::Complex(fft) if share.inner == 1 => share.rows(&**fft),
                Self::Complex(fft) => share.columns(&**fft),
                Self::Forward(fft) => share.forward_real(&**fft).map_err(refused)?,
                Self::Inverse(fft) => share.inverse_real(&**fft).map_err(refused)?,
            }
        }
        Ok(())
    }
}

/// Each method has the safety contract of [`Algorithm::run`].
impl<T: FftNum> Share<'_, T> {
    unsafe fn rows(self, fft: &dyn Fft<T>) {
        let (length, each) = (fft.len(), CHUNK.div_ceil(fft.len()));
        let (from, to) = (self.from.cast::<Complex<T>>(), self.to.cast::<Complex<T>>());
        for first in self.lines.clone().step_by(each) {
            let (start, len) = (first * length, each.min(self.lines.end - first) * length);
            // SAFETY: these rows are the share's own.
            let output = unsafe { slice::from_raw_parts_mut(to.add(start), len) };
            if from == to {
                fft.process_with_scratch(output, self.scratch);
            } else {
                // SAFETY: as above, and the arrays are disjoint.
                let input = unsafe { slice::from_raw_parts(from.add(start), len) };
                fft.process_immutable_with_scratch(input, output, self.scratch);
            }
            scale(as_reals(output), self.scale);
        }
    }

    unsafe fn columns(self, fft: &dyn Fft<T>) {
        let (length, pitch, inner) = (fft.len(), pitch(fft.len()), self.inner);
        let (from, to) = (self.from.cast::<Complex<T>>(), self.to.cast::<Complex<T>>());
        let (gathered, scratch) = self.scratch.split_at_mut(COLUMNS.min(inner) * pitch);
        let mut line = self.lines.start;
        while line < self.lines.end {
            let width = COLUMNS.min(inner - line % inner).min(self.lines.end - line);
            let start = line / inner * inner * length + line % inner;
            for row in 0..length {
                // SAFETY: these columns are the share's own.
                let run = unsafe { slice::from_raw_parts(from.add(start + row * inner), width) };
                run.iter().enumerate().for_each(|(at, z)| gathered[at * pitch + row] = *z);
            }
            for column in gathered.chunks_exact_mut(pitch).take(width) {
                fft.process_with_scratch(&mut column[..length], scratch);
                scale(as_reals(&mut column[..length]), self.scale);
            }
            for row in 0..length {
                // SAFETY: as above, and no slice of `from` is left.
                let run = unsafe { slice::from_raw_parts_mut(to.add(start + row * inner), width) };
                run.iter_mut().enumerate().for_each(|(at, z)| *z = gathered[at * pitch + row]);
            }
            line += width;
        }
    }

    /// The library overwrites its input, so it gets a copy. So does that of `inverse_real`.
    unsafe fn forward_real(self, fft: &dyn RealToComplex<T>) -> Result<(), FftError> {
        let (length, width) = (fft.len(), fft.complex_len());
        let (copy, scratch) = self.scratch.split_at_mut(width);
        let (copy, to) = (&mut as_reals(copy)[..length], self.to.cast::<Complex<T>>());
        for row in self.lines {
            // SAFETY: the row is the share's own, and the arrays are disjoint.
            let (input, output) = unsafe {
                let input = slice::from_raw_parts(self.from.add(row * length), length);
                (input, slice::from_raw_parts_mut(to.add(row * width), width))
            };
            copy.copy_from_slice(input);
            fft.process_with_scratch(copy, output, &mut scratch[..fft.get_scratch_len()])?;
            scale(as_reals(output), self.scale);
        }
        Ok(())
    }

    unsafe fn inverse_real(self, fft: &dyn ComplexToReal<T>) -> Result<(), FftError> {
        let (length, width, from) = (fft.len(), fft.complex_len(), self.from.cast::<Complex<T>>());
        let (copy, scratch) = self.scratch.split_at_mut(width);
        for row in self.lines {
            // SAFETY: the row is the share's own, and the arrays are disjoint.
            let (input, output) = unsafe {
                let input = slice::from_raw_parts(from.add(row * width), width);
                (input, slice::from_raw_parts_mut(self.to.add(row * length), length))
            };
            copy.copy_from_slice(input);
            copy[0].im = T::zero();
            if length.is_multiple_of(2) {
                copy[width - 1].im = T::zero();
            }
            fft.process_with_scratch(copy, output, &mut scratch[..fft.get_scratch_len()])?;
            scale(output, self.scale);
        }
        Ok(())
    }
}

fn as_reals<T>(numbers: &mut [Complex<T>]) -> &mut [T] {
    // SAFETY: a `Complex` is `repr(C)`, and has only its two parts.
    unsafe { slice::from_raw_parts_mut(numbers.as_mut_ptr().cast(), 2 * numbers.len()) }
}

fn scale<T: FftNum>(values: &mut [T], factor: T) {
    if factor != T::one() {
        values.iter_mut().for_each(|value| *value = *value * factor);
    }
}
