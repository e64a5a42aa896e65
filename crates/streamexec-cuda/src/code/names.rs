//! Finds the symbol that a C++ name stands for.

use cpp_demangle::{DemangleOptions, Symbol};
use streamexec_core::{Error, ErrorKind, Result};

/// Words that a demangled symbol spells differently, each with that spelling without its spaces.
const ALIASES: [(&str, &str); 11] = [
    ("const", ""),
    ("__restrict__", ""),
    ("size_t", if cfg!(windows) { "unsignedlonglong" } else { "unsignedlong" }),
    ("int8_t", "signedchar"),
    ("uint8_t", "unsignedchar"),
    ("int16_t", "short"),
    ("uint16_t", "unsignedshort"),
    ("int32_t", "int"),
    ("uint32_t", "unsigned"),
    ("int64_t", "longlong"),
    ("uint64_t", "unsignedlonglong"),
];

/// A symbol as the source names it: with its parameters, and without.
fn demangled(symbol: &str) -> Option<[String; 2]> {
    let (parsed, whole) = (
        Symbol::new(symbol.strip_prefix("_Z").and(Some(symbol))?).ok()?,
        DemangleOptions::new().no_return_type(),
    );
    Some([
        parsed.demangle_with_options(&whole).ok()?,
        parsed.demangle_with_options(&whole.no_params()).ok()?,
    ])
}

/// Leaves out what one name can be spelt with or without.
fn normalised(name: &str) -> String {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut name = name.replace("(anonymous namespace)::", "").replace("unsigned int", "unsigned");
    // NVRTC puts what is `static` into a namespace of this name.
    if name.starts_with("_INTERNAL_") {
        name = name.split_once("::").map_or(name.clone(), |(_, rest)| rest.into());
    }
    let mut out = String::new();
    for piece in name.trim().trim_start_matches("::").split_inclusive(|c| !is_word(c)) {
        let (mut word, separator) = piece.split_at(piece.trim_end_matches(|c| !is_word(c)).len());
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            // A template's argument has a suffix or a cast for its type.
            word = word.trim_end_matches(['u', 'U', 'l', 'L']);
            out.truncate(out.rfind('(').filter(|_| out.ends_with(')')).unwrap_or(out.len()));
        }
        let word = ALIASES.iter().find(|(alias, _)| *alias == word).map_or(word, |(_, own)| own);
        out.extend([word, separator.trim()]);
    }
    // `const` may stand on either side of a type.
    out + &" const".repeat(name.split(|c| !is_word(c)).filter(|word| *word == "const").count())
}

/// The one among the symbols that has this name. A template's arguments and a function's parameters
/// may be left out where only one has the name.
pub(crate) fn find<'a>(
    name: &str,
    symbols: impl Iterator<Item = &'a String>,
) -> Result<Option<&'a String>> {
    let (wanted, mut found) = (normalised(name), Vec::new());
    for (symbol, [whole, plain]) in symbols.filter_map(|it| Some((it, demangled(it)?))) {
        let plain = normalised(&plain);
        if [&*normalised(&whole), &plain, plain.split('<').next().unwrap_or_default()]
            .contains(&&*wanted)
        {
            found.push((symbol, whole));
        }
    }
    match &found[..] {
        [] => Ok(None),
        [(symbol, _)] => Ok(Some(symbol)),
        several => {
            let all =
                Vec::from_iter(several.iter().map(|(_, whole)| format!("{whole:?}"))).join(", ");
            Err(Error::new(
                ErrorKind::InvalidArgument,
                format_args!("{name:?} could be any of {all}"),
            ))
        }
    }
}

/// How a message lists a symbol.
pub(crate) fn plain(symbol: &str) -> String {
    demangled(symbol).map_or(symbol.into(), |[whole, _]| whole)
}
