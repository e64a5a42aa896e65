//! Whether compiling a source can read anything but the source.
//!
//! Where a compiler finds `<gain.h>` depends on its options, its environment and the working
//! folder. So every header counts, and so does every option that is not known to name no file.

use super::input::Source;
use super::tokens::tokens_and_line_ends;

pub(super) fn may_read_files(source: &Source) -> bool {
    let values = source.defines().iter().map(|(_, value)| value);
    let options = source.compiler_options();
    source.as_text().is_ok_and(names_a_file)
        || values.chain(options).any(|text| names_a_file(text))
        || !options.iter().all(|option| is_self_contained(option.trim()))
}

fn names_a_file(text: &str) -> bool {
    let joined = text.replace("\\\r\n", "").replace("\\\n", "");
    let mut before = "";
    tokens_and_line_ends(&joined).any(|token| {
        // `%:` and `??=` are other spellings of `#`.
        let is_directive = matches!(std::mem::replace(&mut before, token.text), "#" | ":" | "=");
        match token.text {
            "include" | "include_next" | "import" | "embed" => is_directive,
            "__has_include" | "__has_include_next" | "__has_embed" => true,
            // The assembler has directives of its own.
            text => text.contains(".incbin") || text.contains(".include"),
        }
    })
}

fn is_self_contained(option: &str) -> bool {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| option.starts_with(prefix));
    if starts(&["-W"]) {
        // `-Wl,` and similar options pass arbitrary arguments on.
        return !option.contains(',');
    }
    if starts(&["-f"]) && !starts(&["-ffp-"]) {
        return !["=", "profile", "probabilities", "module"].iter().any(|it| option.contains(it));
    }
    starts(&["-D", "-U", "-O", "-m", "-g", "-ffp-", "-std=", "--std=", "-cl-"]) || option == "-w"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_a_file_is_seen() {
        let with = |option| Source::portable("").with_compiler_option(option);
        for source in [
            Source::portable("#include <gain.h>"),
            Source::portable("/* a */ # /* b */ inc\\\r\nlude GAIN"),
            Source::portable("%:include_next <gain.h>"),
            Source::portable("#if __has_include(<gain.h>)\n#endif"),
            Source::portable("asm(\".incbin \\\"gain\\\"\");"),
            Source::portable("#if HAS\n#endif").with_define("HAS", "__has_include(<gain.h>)"),
            with("--pre-include=gain.h"),
            with("@options"),
            with("-lgain"),
            with("-Wl,gain.o"),
            with("-Wp,-include,gain.h"),
            with("-fprofile-use"),
        ] {
            assert!(may_read_files(&source), "{:?}", (source.as_text(), source.compiler_options()));
        }
        for source in
            [Source::portable("// #include <a.h>\nint include;"), with("-D A=1"), with("-Werror")]
        {
            assert!(!may_read_files(&source));
        }
    }
}
