//! One group's block of a GEMM, and the element types that it can have.

use half::{bf16, f16};
use pulp::Simd;
use streamexec_core::bytemuck::{self, Zeroable};

use super::vectors::Sum;

/// A type in which matrices are stored.
pub(super) trait Stored: Copy + 'static {
    /// The accumulator's type.
    type Sum: Sum + Stored<Sum = Self::Sum>;

    fn widen(self) -> Self::Sum;
    fn narrow(sum: Self::Sum) -> Self;

    /// Loads one vector's worth of elements, all of which must be valid to read.
    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const Self) -> <Self::Sum as Sum>::Vector<S> {
        // SAFETY: the caller's promise.
        unsafe { load_each::<Self, S>(from) }
    }
}

#[inline(always)]
unsafe fn load_each<T: Stored, S: Simd>(from: *const T) -> <T::Sum as Sum>::Vector<S> {
    let mut vector = [Zeroable::zeroed()];
    for (at, lane) in bytemuck::cast_slice_mut(&mut vector).iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *lane = unsafe { *from.add(at) }.widen();
    }
    vector[0]
}

macro_rules! stored {
    ($($stored:ty: $sum:ty, $widen:expr, $narrow:expr, { $($more:item)* })*) => {$(
        impl Stored for $stored {
            type Sum = $sum;

            #[inline(always)]
            fn widen(self) -> $sum {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(sum: $sum) -> Self {
                $narrow(sum)
            }

            $($more)*
        }
    )*};
}

stored! {
    f32: f32, std::convert::identity, std::convert::identity, {}
    f64: f64, std::convert::identity, std::convert::identity, {}
    bf16: f32, |x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16), bf16::from_f32, {}
    f16: f32, widen_f16, f16::from_f32, {
        #[cfg(target_arch = "x86_64")]
        #[inline(always)]
        unsafe fn load<S: Simd>(from: *const Self) -> S::f32s {
            // SAFETY: the caller's promise.
            unsafe { load_f16::<S>(from) }
        }
    }
}

/// Vectors of 32 bytes mean AVX2, which no processor has without F16C. pulp does not enable that, so
/// the intrinsic would be a call.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn load_f16<S: Simd>(from: *const f16) -> S::f32s {
    use std::arch::x86_64::{__m256, _mm512_cvtph_ps};

    #[inline]
    #[target_feature(enable = "avx")]
    unsafe fn eight(from: *const f16) -> __m256 {
        let wide;
        // SAFETY: it reads eight elements, which the caller has promised.
        unsafe {
            std::arch::asm!("vcvtph2ps {}, [{}]", out(ymm_reg) wide, in(reg) from, options(pure, readonly, nostack, preserves_flags))
        };
        wide
    }
    // SAFETY: the caller's promise, and the processor has the vectors of `S`.
    unsafe {
        match size_of::<S::f32s>() {
            64 => std::mem::transmute_copy(&_mm512_cvtph_ps(
                from.cast::<std::arch::x86_64::__m256i>().read_unaligned(),
            )),
            32 => std::mem::transmute_copy(&eight(from)),
            _ => load_each::<f16, S>(from),
        }
    }
}

/// Unlike `half`'s own, this has no call or branch to keep a loop from being vectorised.
#[inline(always)]
fn widen_f16(x: f16) -> f32 {
    let (sign, size) = (u32::from(x.to_bits() & 0x8000) << 16, u32::from(x.to_bits() & 0x7fff));
    let normal = (size << 13) + if size >= 0x7c00 { 224 << 23 } else { 112 << 23 };
    let tiny = (size as i32 as f32 / (1 << 24) as f32).to_bits();
    f32::from_bits(sign | if size < 0x400 { tiny } else { normal })
}

/// Each matrix has its first element, and its row and column strides. A function that takes a block
/// is safe if those elements are valid, and nothing else uses C's.
pub(super) struct Block<A, B: Stored, C> {
    pub sizes: [usize; 3],
    pub a: (*mut A, [usize; 2]),
    pub b: (*mut B, [usize; 2]),
    pub c: (*mut C, [usize; 2]),
    pub factors: [B::Sum; 2],
}

impl<A, B: Stored, C: Stored<Sum = B::Sum>> Block<A, B, C> {
    /// Writes `alpha * sum + beta * C` to one element of C.
    #[inline(always)]
    pub unsafe fn store(&self, row: usize, column: usize, sum: B::Sum) {
        let ((start, [row_stride, column_stride]), [alpha, beta]) = (self.c, self.factors);
        // SAFETY: the element is the block's.
        unsafe {
            let element = start.add(row * row_stride + column * column_stride);
            let is_beta_zero = beta == B::Sum::default();
            *element = C::narrow(if is_beta_zero {
                alpha * sum
            } else {
                alpha * sum + beta * (*element).widen()
            });
        }
    }
}
