//! Which version of the dialect a source is written in.

use super::declaration::error_at;
use super::input::Source;
use super::tokens::{Token, tokens_and_line_ends};
use crate::error::{Error, ErrorKind, Result};

/// The macro by which a source asks for a version.
pub(super) const MACRO: &str = "STREAMEXEC_DIALECT";

/// What version 2 adds to `dialect.h`. A tuned form comes before the default that it replaces.
pub(super) const HEADERS_2: &str = concat!(
    include_str!("dialect_2/teams.h"),
    include_str!("dialect_2/maths.h"),
    include_str!("sine.h"),
    include_str!("dialect_2/simd_maths.h"),
    include_str!("dialect_2/simd_lanes.h"),
    include_str!("dialect_2/lanes.h"),
    include_str!("dialect_2/simd_tiles.h"),
    include_str!("dialect_2/register_tiles.h"),
    include_str!("dialect_2/tiles.h"),
);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Version {
    One = 1,
    Two = 2,
}

impl Version {
    /// A source of version 1 may define the macro too, for compilers that lack it. So only a
    /// definition outside any `#if` counts, and only a number above 1.
    pub fn of(source: &Source) -> Result<Self> {
        let in_text = definition(source.as_text()?).map(|value| (value.text, Some(value.start)));
        let (value, at) =
            in_text.or(source.define(MACRO).map(|it| (it, Some(0)))).unwrap_or_default();
        match value.parse::<u64>() {
            Ok(2) => Ok(Self::Two),
            Ok(later @ 3..) => {
                let message = format!("{MACRO} is {later}, but this release has versions 1 and 2");
                Err(error_at(source, at, "the dialect's version is unknown", &message))
            }
            _ => Ok(Self::One),
        }
    }
}

/// Adds the fix, if source of version 1 has failed to compile and has words of version 2.
pub(super) fn suggest_second(source: &Source, error: Error) -> Error {
    const WORDS: [&str; 8] = [
        "FOR_TEAMS",
        "FOR_REDUCE2",
        "FOR_LANES_SUM",
        "FOR_LANES_SUMS",
        "TILE_F32",
        "argmax_key",
        "UNROLL",
        "PREFETCH",
    ];
    // Some compilers have these in version 1 too, so they count only where the log names them.
    const MATHS: &str = "roundf rintf truncf copysignf exp2f expm1f log2f log10f log1pf tanf";
    let maths = MATHS.split(' ').filter(|word| error.log().is_some_and(|log| log.contains(word)));
    let is_used = |word: &&str| {
        source.as_text().is_ok_and(|text| tokens_and_line_ends(text).any(|it| it.text == *word))
    };
    let word = WORDS.into_iter().chain(maths).find(is_used);
    match word.filter(|_| error.kind() == ErrorKind::Compile) {
        Some(word) => error
            .with_fix(format_args!("{word} needs the line `#define {MACRO} 2`, outside any #if")),
        None => error,
    }
}

fn definition(text: &str) -> Option<Token<'_>> {
    let (mut line, mut open) = (Vec::<Token<'_>>::new(), 0usize);
    for token in tokens_and_line_ends(text) {
        if token.text == "\n" {
            line.clear();
        } else if line.len() < 4 {
            line.push(token);
            match &line[..] {
                [hash, ..] if hash.text != "#" => {}
                [_, word] if word.text.starts_with("if") => open += 1,
                [_, word] if word.text == "endif" => open = open.saturating_sub(1),
                [_, word, name, _] if (word.text, name.text, open) == ("define", MACRO, 0) => {
                    return Some(token);
                }
                _ => {}
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_of_version_2_is_blamed_only_if_the_compiler_names_it() {
        let has_fix = |log: &str| {
            let error = Error::new(ErrorKind::Compile, "it does not compile").with_log(log);
            suggest_second(&Source::portable("y = log10f(x);"), error).fix().is_some()
        };
        assert!(has_fix("implicit declaration of 'log10f'") && !has_fix("'y' is undeclared"));
    }

    #[test]
    fn only_a_plain_request_changes_the_version() {
        for (text, version) in [
            ("#define STREAMEXEC_DIALECT 2", Version::Two),
            (
                "\u{feff}/* a */\r\n#if A\n#endif\n #  define\tSTREAMEXEC_DIALECT \\\r\n 2 // b\r\n",
                Version::Two,
            ),
            ("#ifndef STREAMEXEC_DIALECT\n#define STREAMEXEC_DIALECT 2\n#endif", Version::One),
            ("// #define STREAMEXEC_DIALECT 2\n#define STREAMEXEC_DIALECT 1", Version::One),
        ] {
            assert_eq!(Version::of(&Source::portable(text)).unwrap(), version, "{text}");
        }
        assert_eq!(Version::of(&Source::portable("").with_define(MACRO, 2)).unwrap(), Version::Two);
        let later = Version::of(&Source::portable("\n#define STREAMEXEC_DIALECT 3")).unwrap_err();
        assert!(later.log().unwrap().starts_with("<source>:2: "), "{later}");
    }
}
