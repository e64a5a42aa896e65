//! Strings and lists.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use streamexec_core::Options;

type List = *const *const c_char;

/// Owns the C strings, and lists of them, that a struct points at.
#[derive(Default)]
pub(crate) struct StringArena {
    strings: Vec<Vec<u8>>,
    lists: Vec<Vec<*const c_char>>,
}

impl StringArena {
    pub fn one(&mut self, text: impl AsRef<str>) -> *const c_char {
        let ended = text.as_ref().replace('\0', "\u{fffd}") + "\0";
        self.strings.push_mut(ended.into_bytes()).as_ptr().cast()
    }

    pub fn optional(&mut self, text: Option<impl AsRef<str>>) -> *const c_char {
        text.map_or(ptr::null(), |text| self.one(text))
    }

    pub fn list(&mut self, items: impl IntoIterator<Item: AsRef<str>>) -> List {
        let list = items.into_iter().map(|text| self.one(text)).chain([ptr::null()]).collect();
        self.lists.push_mut(list).as_ptr()
    }

    pub fn pairs<T: AsRef<str>>(&mut self, pairs: impl IntoIterator<Item = (T, T)>) -> List {
        self.list(pairs.into_iter().flat_map(<[T; 2]>::from))
    }
}

pub(crate) unsafe fn optional(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

pub(crate) unsafe fn one(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { optional(text) }.unwrap_or_default()
}

pub(crate) unsafe fn pointers<T>(list: *const *const T) -> Vec<*const T> {
    // SAFETY: nothing is read past the null that ends it.
    let read = |at| (!list.is_null()).then(|| unsafe { *list.add(at) }).filter(|p| !p.is_null());
    (0..).map_while(read).collect()
}

pub(crate) unsafe fn list(list: List) -> Vec<String> {
    // SAFETY: the caller's promise.
    unsafe { pointers(list).into_iter().map(|text| one(text)).collect() }
}

pub(crate) unsafe fn pairs(pairs: List) -> impl Iterator<Item = (String, String)> {
    // SAFETY: the caller's promise.
    let mut all = unsafe { list(pairs) }.into_iter();
    std::iter::from_fn(move || all.next().zip(all.next()))
}

pub(crate) unsafe fn options(list: List) -> Options {
    // SAFETY: the caller's promise.
    unsafe { pairs(list) }.fold(Options::new(), |all, (key, value)| all.with(&key, &value))
}

/// A pointer to no bytes may be null.
#[inline]
pub(crate) unsafe fn bytes<'a>(start: *const std::ffi::c_void, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start.cast(), len) } }
}
