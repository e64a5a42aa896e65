//! Source, as a library sees it.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};

use streamexec_core::Result;
use streamexec_core::backend::{Declaration, LoadRequest, Program};

use crate::convert::source;
use crate::convert::text::{self, StringArena};
use crate::table::{sx_head, sx_source};

/// The library gets the address of the first field.
#[repr(C)]
pub(super) struct RawSource<'a> {
    raw: sx_source,
    program: Option<&'a Program<'a>>,
    strings: RefCell<StringArena>,
}

impl<'a> RawSource<'a> {
    /// A library that is exported from Rust assembles the text with its own core. Unless it is known
    /// to have version 2 of the dialect, it is given text that needs only the first.
    pub fn new(request: &LoadRequest<'a>, has_version_2: bool) -> Result<Self> {
        let mut strings = StringArena::default();
        let mut raw = match request.portable.filter(|_| !has_version_2) {
            // Text is copied, so this source need not live on.
            Some(program) => source::write(&program.to_version_1()?, &mut strings)?,
            None => source::write(request.source, &mut strings)?,
        };
        raw.assemble = request.portable.map(|_| assemble as _);
        Ok(Self { raw, program: request.portable, strings: strings.into() })
    }

    pub fn as_raw(&self) -> *const sx_source {
        std::ptr::from_ref(self).cast()
    }
}

unsafe extern "C" fn assemble(
    source: *const sx_source,
    prelude: *const c_char,
    head: sx_head,
    context: *mut c_void,
) -> *const c_char {
    let head = |declaration: &Declaration, as_c: &[String]| {
        let mut strings = StringArena::default();
        let names = strings.list(declaration.parameters.iter().map(|parameter| &parameter.name));
        let (kernel, as_c) = (strings.one(&declaration.name), strings.list(as_c));
        // SAFETY: the library gave the function with its context, and it returns text.
        head.map(|head| unsafe { text::one(head(context, kernel, as_c, names)) })
            .unwrap_or_default()
    };
    // SAFETY: the library passes back what `load` was given, on that thread, with text of its own.
    let (offered, prelude) = unsafe { (&*source.cast::<RawSource<'_>>(), text::one(prelude)) };
    let prelude = format!("{prelude}\n{}", Program::DIALECT);
    let whole = offered.program.and_then(|program| program.assemble(&prelude, head).ok());
    offered.strings.borrow_mut().optional(whole)
}
