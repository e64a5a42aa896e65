//! The parser of kernel declarations.

use std::collections::HashMap;
use std::ops::Range;

use super::format::Format;
use super::input::Source;
use super::signature::{Parameter, ParameterKind, ScalarType};
use super::tokens::{Token, tokens};
use super::version::Version;
use super::{jumps, shared};
use crate::error::{Error, ErrorKind, Result};

const MAX_PARAMETERS: usize = 64;
const MAX_TOKENS_PER_PARAMETER: usize = 12;
const RESTRICT: [&str; 3] = ["restrict", "__restrict", "__restrict__"];

/// A kernel's name and parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// The kernel's name.
    pub name: String,
    /// Its parameters: scalars and buffers only.
    pub parameters: Vec<Parameter>,
}

impl Declaration {
    /// Parses a declaration such as `scale(float a, float *x, u64 n)`.
    ///
    /// # Errors
    /// It is malformed, or has a type that kernels cannot take.
    pub fn parse(text: &str) -> Result<Self> {
        let mut rest = tokens(text).skip_while(|token| matches!(token.text, "KERNEL" | "void"));
        let parsed = parse_after_void(&mut rest, &|_| None).and_then(|found| match rest.next() {
            Some(token) => Err(SyntaxError::at(token, "expected nothing after the parameters")),
            None => Ok(found.declaration),
        });
        parsed.map_err(|error| {
            Error::new(
                ErrorKind::Compile,
                format_args!("in {:?}: {}", crate::text::clipped(text), error.message),
            )
        })
    }
}

/// A declaration and where its parts stand in the text.
pub(super) struct Found {
    pub declaration: Declaration,
    /// From `KERNEL` to the body's opening brace, inclusive.
    pub head: Range<usize>,
    /// The parameter list with its parentheses.
    pub list: Range<usize>,
    /// Which parameters were written with `GLOBAL`.
    pub global: Vec<bool>,
    /// Which were written with `restrict`.
    pub restrict: Vec<bool>,
}

struct SyntaxError {
    /// `None` at the end of the text.
    offset: Option<usize>,
    message: String,
}

impl SyntaxError {
    fn at(token: Token<'_>, message: &str) -> Self {
        Self { offset: Some(token.start), message: format!("{message}, found `{}`", token.text) }
    }
}

type Defines<'a> = dyn Fn(&str) -> Option<&'a str> + 'a;

/// A compile error whose log points at an offset, or else at the end.
pub(super) fn error_at(source: &Source, at: Option<usize>, cause: &str, message: &str) -> Error {
    let text = source.as_text().unwrap_or_default();
    let before = at.and_then(|at| text.get(..at)).unwrap_or(text.trim_end());
    let line = before.matches('\n').count() + 1;
    let log = format!("{}:{line}: error: {message}", source.name());
    Error::new(ErrorKind::Compile, cause).with_log(log)
}

/// Finds every `KERNEL` of a source.
pub(super) fn find_all(source: &Source, version: Version) -> Result<Vec<Found>> {
    let text = source.as_text()?;
    let wrong = |cause, error: SyntaxError| error_at(source, error.offset, cause, &error.message);
    if *source.format() == Format::PORTABLE {
        let jump = jumps::find(text, version)
            .map(|at| SyntaxError::at(at, "nothing may jump out of FOR or ONCE"));
        let mixed =
            |at| SyntaxError::at(at, "SHARED arrays and pointers need separate declarations");
        if let Some(error) = jump.or_else(|| shared::of_pointers(text).err().map(mixed)) {
            return Err(wrong("a kernel is not portable", error));
        }
    }
    scan(text, &|name| source.define(name))
        .map_err(|error| wrong("a kernel's declaration is wrong", error))
}

fn scan(text: &str, defines: &Defines<'_>) -> Result<Vec<Found>, SyntaxError> {
    let mut all: Vec<Found> = Vec::new();
    let mut first_of_name = HashMap::new();
    let mut rest = tokens(text);
    while let Some(keyword) = rest.find(|token| token.text == "KERNEL") {
        expect(&mut rest, "expected `void` after KERNEL", |token| token.text == "void")?;
        let mut found = parse_after_void(&mut rest, defines)?;
        let brace = expect(&mut rest, "expected the kernel's body", |token| token.text == "{")?;
        found.head = keyword.start..brace.end();
        // The branches of an `#if` may each define a kernel, but which one counts is not known here.
        let first = *first_of_name.entry(found.declaration.name.clone()).or_insert(all.len());
        if all.get(first).is_some_and(|first| first.declaration != found.declaration) {
            let name = &found.declaration.name;
            let message = format!("kernel `{name}` is declared twice, with different parameters");
            return Err(SyntaxError { offset: Some(keyword.start), message });
        }
        all.push(found);
    }
    Ok(all)
}

fn expect<'t>(
    rest: &mut impl Iterator<Item = Token<'t>>,
    message: &str,
    accept: impl Fn(&Token<'t>) -> bool,
) -> Result<Token<'t>, SyntaxError> {
    match rest.next() {
        Some(token) if accept(&token) => Ok(token),
        Some(token) => Err(SyntaxError::at(token, message)),
        None => Err(SyntaxError { offset: None, message: format!("{message}, found the end") }),
    }
}

fn parse_after_void<'t>(
    rest: &mut impl Iterator<Item = Token<'t>>,
    defines: &Defines<'_>,
) -> Result<Found, SyntaxError> {
    let name = expect(rest, "expected the kernel's name", Token::is_identifier)?;
    let open = expect(rest, "expected `(`", |token| token.text == "(")?;
    let (mut parameters, mut global, mut restrict, mut words) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    loop {
        let token = expect(rest, "expected a scalar or pointer parameter", |token| {
            let fits = words.len() < MAX_TOKENS_PER_PARAMETER;
            matches!(token.text, "," | ")") || fits && (token.is_identifier() || token.text == "*")
        })?;
        if !matches!(token.text, "," | ")") {
            words.push(token);
            continue;
        }
        let empty = matches!(words[..], [] | [Token { text: "void", .. }]);
        if !(empty && parameters.is_empty() && token.text == ")") {
            if parameters.len() == MAX_PARAMETERS {
                let message = format!("a kernel has at most {MAX_PARAMETERS} parameters");
                return Err(SyntaxError { offset: Some(token.start), message });
            }
            let offset = Some(words.first().unwrap_or(&token).start);
            parameters.push(
                parameter(&words, defines).map_err(|message| SyntaxError { offset, message })?,
            );
            restrict.push(words.iter().any(|word| RESTRICT.contains(&word.text)));
            global.push(words.drain(..).any(|word| word.text == "GLOBAL"));
        }
        if token.text == ")" {
            let declaration = Declaration { name: name.text.to_owned(), parameters };
            return Ok(Found {
                declaration,
                head: 0..0,
                list: open.start..token.end(),
                global,
                restrict,
            });
        }
    }
}

fn parameter(tokens: &[Token<'_>], defines: &Defines<'_>) -> Result<Parameter, String> {
    let [before @ .., name] = tokens else { return Err("a parameter is missing".into()) };
    let words: Vec<&str> = (before.iter())
        .flat_map(|token| defines(token.text).unwrap_or(token.text).split_whitespace())
        .filter(|word| *word != "GLOBAL" && !RESTRICT.contains(word))
        .collect();
    let (base, after_star) = match words.iter().position(|word| *word == "*") {
        Some(star) => (&words[..star], Some(&words[star + 1..])),
        None => (&words[..], None),
    };
    let spelling: Vec<&str> = base.iter().copied().filter(|word| *word != "const").collect();
    if spelling.is_empty() || !name.is_identifier() {
        return Err("each parameter needs a type and a name".into());
    }
    let (name, spelling) = (name.text, spelling.join(" "));
    if after_star.is_some_and(|words| words.iter().any(|word| *word != "const")) {
        return Err(format!("parameter `{name}` must be a scalar, or a pointer to scalars"));
    }
    let element = ScalarType::from_c(&spelling);
    let kind = match (element, after_star) {
        (Some(ScalarType::F16 | ScalarType::Bf16), None) => {
            return Err(format!("{spelling} is for storage only; pass `{name}` as f32"));
        }
        (Some(scalar), None) => ParameterKind::Scalar(scalar),
        (None, _) if spelling != "void" || after_star.is_none() => {
            return Err(format!(
                "parameter `{name}` has type `{spelling}`; use u8 to u64, i8 to i64, f16, bf16, \
                 float or double, or a macro from Source::with_define that names one"
            ));
        }
        _ if base.contains(&"const") => ParameterKind::Read(element),
        _ => ParameterKind::Write(element),
    };
    Ok(Parameter::new(name, kind))
}

#[cfg(test)]
mod tests {
    use super::ParameterKind::{Read, Scalar, Write};
    use super::ScalarType::{F32, U8, U32};
    use super::*;

    fn kinds(source: &Source) -> Vec<(String, Vec<ParameterKind>)> {
        let kinds = |d: Declaration| (d.name, d.parameters.iter().map(|p| p.kind).collect());
        find_all(source, Version::One)
            .unwrap()
            .into_iter()
            .map(|found| kinds(found.declaration))
            .collect()
    }

    #[test]
    fn a_declaration_parses_however_it_is_laid_out() {
        let text = "\u{feff}// KERNEL void no(), größe \\\r\n KERNEL\r\n#define S \"/*\" \\\r\n KERNEL\r\n\
            KERNEL\tvoid\r\nk ( const float a, /* , */ GLOBAL T const*restrict x,\r\n\
            unsigned char *const y, const void *z, unsigned n // )\r\n) { '\"'; }\
            KERNEL void none(void) {}";
        let expected = vec![Scalar(F32), Read(Some(F32)), Write(Some(U8)), Read(None), Scalar(U32)];
        assert_eq!(
            kinds(&Source::portable(text).with_define("T", "float")),
            [("k".to_owned(), expected), ("none".to_owned(), vec![])]
        );
    }

    #[test]
    fn a_wrong_declaration_names_its_line_and_cause() {
        let many = vec!["int a"; 65].join(",");
        for (text, cause) in [
            ("KERNEL int k() {}", "expected `void`"),
            ("KERNEL void k(long n) {}", "type `long`"),
            ("KERNEL void k(float **x) {}", "pointer to scalars"),
            ("KERNEL void k(float x[]) {}", "found `[`"),
            ("KERNEL void k(float) {}", "a type and a name"),
            ("KERNEL void k(int a,) {}", "parameter is missing"),
            ("KERNEL void k(f16 a) {}", "storage only"),
            ("KERNEL void k(int a);", "the kernel's body"),
            ("KERNEL void k(int a", "found the end"),
            ("KERNEL void k(int a) {} KERNEL void k(u32 a) {}", "declared twice"),
            (&format!("KERNEL void k({many}) {{}}"), "at most 64"),
        ] {
            let error =
                find_all(&Source::portable(format!("\n\n{text}")), Version::One).err().unwrap();
            let log = error.log().unwrap();
            assert!(log.starts_with("<source>:3: ") && log.contains(cause), "{text}: {log}");
        }
    }

    #[test]
    fn no_prefix_of_awkward_text_panics() {
        let text = "KERNEL void é(\"\\é\" '\\\r\n' /*é*/ //é\\\n#é\nKERNEL void k(int a){}";
        let errors = (text.char_indices())
            .filter(|(end, _)| find_all(&Source::portable(&text[..*end]), Version::One).is_err())
            .count();
        assert!(errors > 0);
    }
}
