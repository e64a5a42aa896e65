//! What modules are made from.

use streamexec_core::{Error, ErrorKind, Result, Source};

use super::sized::SizePrefixed;
use super::text::{self, StringArena};
use crate::table::sx_source;

/// The result points into `source` too.
pub(crate) fn write(source: &Source, strings: &mut StringArena) -> Result<sx_source> {
    let (data, len, is_text) = match (source.as_text(), source.as_binary()) {
        (Ok(text), _) => (strings.one(text).cast(), text.len(), 1),
        (_, Ok(bytes)) => (bytes.as_ptr().cast(), bytes.len(), 0),
        _ => {
            let cause = "a Rust value cannot cross to or from a shared library";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
    };
    Ok(sx_source {
        format: strings.one(source.format().name()),
        data,
        len,
        name: strings.one(source.name()),
        defines: strings.pairs(source.defines().iter().map(|(name, value)| (name, value))),
        options: strings.list(source.compiler_options()),
        is_text,
        members: source.members().unwrap_or(0),
        ..SizePrefixed::blank()
    })
}

pub(crate) unsafe fn read(theirs: *const sx_source) -> Source {
    // SAFETY: the caller's promise.
    unsafe {
        let raw = sx_source::read(theirs);
        let (format, data) = (text::one(raw.format).into(), text::bytes(raw.data, raw.len));
        let source = match raw.is_text {
            0 => Source::binary(format, data),
            _ => Source::text(format, String::from_utf8_lossy(data)),
        };
        let source = text::optional(raw.name).into_iter().fold(source, Source::with_name);
        let source = text::list(raw.options).into_iter().fold(source, Source::with_compiler_option);
        let source = text::pairs(raw.defines).fold(source, |s, (key, to)| s.with_define(&key, to));
        if raw.members == 0 { source } else { source.with_members(raw.members) }
    }
}
