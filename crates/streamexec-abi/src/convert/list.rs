//! A launch's arguments, on the stack unless they are many.

use std::mem::MaybeUninit;

/// Calls `then` with a list of `len` elements. `make` writes each in place.
///
/// A `SmallVec` here costs as much as all the rest of a call through the table.
///
/// # Safety
/// `make` must initialise its slot.
#[inline(always)]
pub(crate) unsafe fn with<T: Copy, R>(
    len: usize,
    mut make: impl FnMut(usize, &mut MaybeUninit<T>),
    then: impl FnOnce(&[T]) -> R,
) -> R {
    let (mut few, mut many) = ([const { MaybeUninit::uninit() }; 16], Vec::new());
    let slots = few.get_mut(..len).unwrap_or_else(|| {
        many.reserve(len);
        &mut many.spare_capacity_mut()[..len]
    });
    for (at, slot) in slots.iter_mut().enumerate() {
        make(at, slot);
    }
    // SAFETY: each has just been written.
    then(unsafe { slots.assume_init_ref() })
}
