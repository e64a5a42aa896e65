//! Structs that start with their size, which the other side may know as shorter or longer.

use std::mem::MaybeUninit;

use crate::table::*;

/// # Safety
/// The type starts with its size as a `usize`, and zeros are valid for each other field.
pub(crate) unsafe trait SizePrefixed: Copy {
    /// One with every field unset.
    #[inline]
    fn blank() -> Self {
        let mut blank = MaybeUninit::<Self>::zeroed();
        // SAFETY: the trait's promise.
        unsafe {
            blank.as_mut_ptr().cast::<usize>().write(size_of::<Self>());
            blank.assume_init()
        }
    }

    /// Leaves unset what the other side's struct lacks.
    ///
    /// # Safety
    /// `theirs` must have as many bytes as its size says.
    unsafe fn read(theirs: *const Self) -> Self {
        let mut ours = Self::blank();
        // SAFETY: no more is read than both structs have. Whole words hold no part of a pointer.
        unsafe {
            let size = theirs.cast::<usize>().read().min(size_of::<Self>());
            theirs
                .cast::<usize>()
                .copy_to((&raw mut ours).cast(), (size / size_of::<usize>()).max(1));
        }
        ours
    }

    /// Like [`read`](Self::read), but copies nothing unless their struct is the shorter.
    ///
    /// # Safety
    /// As for `read`, while the result lives.
    #[inline(always)]
    unsafe fn view(theirs: *const Self, spare: &mut MaybeUninit<Self>) -> &Self {
        // SAFETY: the caller's promise.
        unsafe {
            let is_whole = theirs.cast::<usize>().read() >= size_of::<Self>();
            if is_whole { &*theirs } else { spare.write(Self::read(theirs)) }
        }
    }
}

macro_rules! size_prefixed {
    ($($name:ident)*) => {$(
        const _: () = assert!(std::mem::offset_of!($name, size) == 0);
        // SAFETY: its fields are integers, raw pointers and optional functions.
        unsafe impl SizePrefixed for $name {}
    )*};
}

size_prefixed!(sx_allocate sx_argument sx_backend sx_copy sx_create_stream sx_describe);
size_prefixed!(sx_device sx_error sx_fill sx_kernel_info sx_launch sx_map sx_monitor sx_open);
size_prefixed!(sx_parameter sx_record sx_source);

/// The code of one of core's values, or 0.
pub(crate) fn code_of<C: Copy + Default, T: PartialEq>(codes: &[(C, T)], value: &T) -> C {
    codes.iter().find(|(_, known)| known == value).map(|(code, _)| *code).unwrap_or_default()
}

pub(crate) fn value_of<C: PartialEq, T: Copy>(codes: &[(C, T)], code: C) -> Option<T> {
    codes.iter().find(|(known, _)| *known == code).map(|(_, value)| *value)
}
