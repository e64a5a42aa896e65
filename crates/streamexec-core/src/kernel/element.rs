//! Whether a buffer's elements, or a number, suit a parameter whose type is not quite theirs.

use std::any::type_name;

use crate::source::signature::ScalarType::{self, *};
use crate::source::signature::{ResolvedType, SCALAR_TYPES};

/// The type of a buffer's elements.
#[derive(Clone, Copy)]
pub(crate) struct Element {
    pub name: &'static str,
    pub size: usize,
}

impl Element {
    pub fn of<T>() -> Self {
        Self { name: type_name::<T>(), size: size_of::<T>() }
    }

    /// The number type that it is, or is an array of. The half types are known by their names, so
    /// that those of any crate and version count.
    fn scalar(&self) -> Option<ScalarType> {
        let path = self.name.trim_start_matches('[').split(';').next()?;
        let is_it = |scalar: &ScalarType| match path.rsplit_once("::") {
            Some((_, name)) => matches!((name, scalar), ("f16", F16) | ("bf16", Bf16)),
            None => path == scalar.to_string(),
        };
        SCALAR_TYPES.into_iter().find(is_it)
    }

    /// For an element that is not one of Rust's numbers. An integer parameter accepts any, as raw
    /// bits.
    pub fn suits_scalar(&self, wanted: ScalarType) -> bool {
        wanted.is_integer()
            || self.scalar().is_none_or(|given| given == U8 || is_alike(given, wanted))
    }

    /// Bytes suit anything, and an integer may hold a whole vector, as a `u32` does a `char4`. A
    /// vector of unsigned integers is the usual way to move any bits.
    pub fn suits(&self, wanted: &ResolvedType) -> bool {
        let scalar = self.scalar();
        let is_number = scalar.is_some_and(|scalar| scalar.size() == self.size);
        let divides_evenly =
            self.size.is_multiple_of(wanted.size) || wanted.size.is_multiple_of(self.size);
        let has_kind = scalar.zip(wanted.scalar).is_none_or(|(given, lane)| {
            let is_vector = lane.size() < wanted.size;
            let is_packed = given.is_integer() && given.size() == wanted.size;
            given == U8
                || is_alike(given, lane)
                || is_vector && (is_packed || matches!(lane, U8 | U16 | U32 | U64))
        });
        has_kind && (is_number || divides_evenly || scalar == Some(U8))
    }
}

/// The same type, integers that differ only in sign, or a half and its bits.
pub(super) fn is_alike(given: ScalarType, wanted: ScalarType) -> bool {
    let are_bits =
        |a: ScalarType, b: ScalarType| a.is_integer() && (b.is_integer() || b.size() == 2);
    given == wanted
        || given.size() == wanted.size() && (are_bits(given, wanted) || are_bits(wanted, given))
}

/// Whether a number's bytes mean to the kernel what they do to the caller.
pub(super) fn number_suits(given: ScalarType, bytes: &[u8], wanted: &ResolvedType) -> bool {
    let top = if cfg!(target_endian = "little") { bytes.last() } else { bytes.first() };
    given.size() == wanted.size
        && wanted.scalar.is_none_or(|lane| match lane.size() == wanted.size {
            true if given != lane && lane.is_integer() => given.is_integer() && top < Some(&0x80),
            true => is_alike(given, lane),
            false => given.is_integer(),
        })
}
