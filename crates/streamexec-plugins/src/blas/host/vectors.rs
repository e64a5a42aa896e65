//! The processor's widest vectors, of either accumulator type.

use std::ops::{Add, Mul};

use pulp::Simd;
use streamexec_core::bytemuck::Pod;

/// An accumulator type: `f32` or `f64`.
pub(super) trait Sum:
    Pod + Default + PartialEq + Add<Output = Self> + Mul<Output = Self>
{
    type Vector<S: Simd>: Pod;

    fn of(factor: f64) -> Self;
    fn splat<S: Simd>(self, simd: S) -> Self::Vector<S>;
    /// `a b + c`, fused where the processor can.
    fn mul_add<S: Simd>(simd: S, operands: [Self::Vector<S>; 3]) -> Self::Vector<S>;
    fn total<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self;

    #[inline(always)]
    fn lanes<S: Simd>() -> usize {
        size_of::<Self::Vector<S>>() / size_of::<Self>()
    }
}

macro_rules! sums {
    ($($sum:ty: $vector:ident, $splat:ident, $mul_add:ident, $total:ident;)*) => {$(
        impl Sum for $sum {
            type Vector<S: Simd> = S::$vector;

            fn of(factor: f64) -> Self {
                factor as Self
            }

            #[inline(always)]
            fn splat<S: Simd>(self, simd: S) -> S::$vector {
                simd.$splat(self)
            }

            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, [a, b, c]: [S::$vector; 3]) -> S::$vector {
                simd.$mul_add(a, b, c)
            }

            #[inline(always)]
            fn total<S: Simd>(simd: S, vector: S::$vector) -> Self {
                simd.$total(vector)
            }
        }
    )*};
}

sums! {
    f32: f32s, splat_f32s, mul_add_e_f32s, reduce_sum_f32s;
    f64: f64s, splat_f64s, mul_add_e_f64s, reduce_sum_f64s;
}

/// Prefetches into the cache of that level. The processor's own prefetching stops at the end of
/// each 4 KiB.
#[inline(always)]
pub(super) fn prefetch<const LEVEL: u8>(place: *const impl Sized) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: any address may be prefetched.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match LEVEL {
            1 => _mm_prefetch::<_MM_HINT_T0>(place.cast()),
            _ => _mm_prefetch::<_MM_HINT_T1>(place.cast()),
        }
    }
    _ = place;
}
