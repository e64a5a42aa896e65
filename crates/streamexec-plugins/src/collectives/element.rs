//! The types that can be reduced, and their arithmetic on the host.

use half::{bf16, f16};
use streamexec_core::ScalarType;
use streamexec_core::bytemuck::Pod;

use super::call::Reduction;

/// A number type that collectives reduce. Sums of integers wrap. Half floats are added as `f32`, and
/// rounded once, except by the provider `nccl`, which may round each partial sum.
pub trait Reducible: Pod + sealed::Number {}

pub(super) mod sealed {
    use super::{Pod, Reduction, ScalarType};

    pub trait Number: Pod {
        #[doc(hidden)]
        const TYPE: ScalarType;
        /// The type in which it is reduced.
        #[doc(hidden)]
        type Wide: Number;

        #[doc(hidden)]
        fn widen(self) -> Self::Wide;
        #[doc(hidden)]
        fn narrow(wide: Self::Wide) -> Self;
        #[doc(hidden)]
        fn combine(reduction: Reduction, a: Self::Wide, b: Self::Wide) -> Self::Wide;
    }
}

macro_rules! numbers {
    ($($own:ty: $name:ident, $wide:ty, $narrow:expr, $add:expr;)*) => {$(
        impl Reducible for $own {}

        impl sealed::Number for $own {
            const TYPE: ScalarType = ScalarType::$name;
            type Wide = $wide;

            fn widen(self) -> $wide {
                self.into()
            }

            fn narrow(wide: $wide) -> Self {
                $narrow(wide)
            }

            fn combine(reduction: Reduction, a: $wide, b: $wide) -> $wide {
                match reduction {
                    Reduction::Sum => $add(a, b),
                    Reduction::Min => a.min(b),
                    Reduction::Max => a.max(b),
                }
            }
        }
    )*};
}

// MPI has no half floats, and Open MPI 4.1 saturates long sums of bytes instead of wrapping them.
numbers! {
    u8: U8, u32, |wide| wide as u8, u32::wrapping_add;
    i8: I8, i32, |wide| wide as i8, i32::wrapping_add;
    u32: U32, u32, u32::from, u32::wrapping_add;
    i32: I32, i32, i32::from, i32::wrapping_add;
    u64: U64, u64, u64::from, u64::wrapping_add;
    i64: I64, i64, i64::from, i64::wrapping_add;
    f16: F16, f32, f16::from_f32, std::ops::Add::add;
    bf16: Bf16, f32, bf16::from_f32, std::ops::Add::add;
    f32: F32, f32, f32::from, std::ops::Add::add;
    f64: F64, f64, f64::from, std::ops::Add::add;
}

/// Combines equally long rows in their order.
pub(super) fn fold<T: Reducible>(rows: impl Iterator<Item: AsRef<[T]>>, how: Reduction) -> Vec<T> {
    let mut totals = Vec::new();
    for row in rows {
        let next = row.as_ref().iter().map(|element| element.widen());
        match totals.is_empty() {
            true => totals.extend(next),
            false => totals.iter_mut().zip(next).for_each(|(a, b)| *a = T::combine(how, *a, b)),
        }
    }
    totals.into_iter().map(T::narrow).collect()
}

/// Calls a function that is generic over the `Reducible` type which a call's element names.
macro_rules! for_element {
    ($element:expr, $function:ident $arguments:tt) => {
        match $element {
            streamexec_core::ScalarType::I8 => $function::<i8> $arguments,
            streamexec_core::ScalarType::U32 => $function::<u32> $arguments,
            streamexec_core::ScalarType::I32 => $function::<i32> $arguments,
            streamexec_core::ScalarType::U64 => $function::<u64> $arguments,
            streamexec_core::ScalarType::I64 => $function::<i64> $arguments,
            streamexec_core::ScalarType::F16 => $function::<half::f16> $arguments,
            streamexec_core::ScalarType::Bf16 => $function::<half::bf16> $arguments,
            streamexec_core::ScalarType::F32 => $function::<f32> $arguments,
            streamexec_core::ScalarType::F64 => $function::<f64> $arguments,
            _ => $function::<u8> $arguments,
        }
    };
}
pub(super) use for_element;
