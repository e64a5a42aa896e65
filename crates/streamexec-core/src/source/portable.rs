//! Turns source with `KERNEL` declarations into the text that a backend compiles.

use std::collections::HashSet;
use std::fmt::Write;

use super::analysis::Analysis;
use super::declaration::{Declaration, Found, error_at, find_all};
use super::format::Format;
use super::input::Source;
use super::shared::with_pointers_marked;
use super::signature::{Parameter, ParameterKind};
use super::version::{HEADERS_2, MACRO, Version, suggest_second};
use crate::error::{Error, Result};

/// What a prelude has if it promises its compiler nothing about the iterations of a loop.
const NO_PROMISES: &str = "#define SX_LOOP\n#define SX_LOOP_SUM(name)\n#define SX_LOOP_MAX(name)\n";

const NO_LOOP_MACROS: &str = "#undef SX_LOOP\n#undef SX_LOOP_SUM\n#undef SX_LOOP_MAX\n";

/// Source whose `KERNEL` declarations have been parsed.
pub struct Program<'a> {
    source: &'a Source,
    version: Version,
    found: Vec<Found>,
    analysis: Analysis,
}

impl std::fmt::Debug for Program<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Program").field(self.source).finish()
    }
}

impl<'a> Program<'a> {
    /// The part of the dialect that is the same everywhere. It follows a backend's own prelude,
    /// and its first comment lists what that has to define.
    pub const DIALECT: &'static str = include_str!("dialect.h");

    /// Finds and parses the declarations.
    ///
    /// # Errors
    /// The source is not text, a declaration is wrong, or source of version 2 breaks a rule.
    pub fn parse(source: &'a Source) -> Result<Self> {
        let is_portable = *source.format() == Format::PORTABLE;
        let version = if is_portable { Version::of(source)? } else { Version::One };
        let found = find_all(source, version)?;
        let analysis = match is_portable {
            true => Analysis::of(source, source.as_text()?, version),
            false => Analysis::default(),
        };
        // Version 1 was released with these mistakes allowed for a group of one thread.
        if let Some(hazard) = analysis.hazards.first().filter(|_| version == Version::Two) {
            let cause = format!("`{}` breaks a rule of the dialect", hazard.kernel);
            return Err(error_at(source, Some(hazard.at), &cause, &hazard.message));
        }
        Ok(Self { source, version, found, analysis })
    }

    /// The version of the dialect that the source asks for. [`assemble`](Self::assemble) adds what
    /// version 2 needs, so this matters only to a prelude that has its own forms of that.
    pub fn version(&self) -> u32 {
        self.version as u32
    }

    /// The same kernels as source of version 1, for a backend that assembles it with an older release's
    /// core, as one in a shared library may.
    ///
    /// # Errors
    /// The source is not text.
    pub fn to_version_1(&self) -> Result<Source> {
        let source = self.source;
        if self.version == Version::One {
            return Ok(source.clone());
        }
        // Version 2 is built on today's macros, and an older core may not check loops for SIMD lanes.
        let macros = Self::DIALECT.replace("\\\n", "");
        let macros = macros.lines().filter_map(|line| {
            let name = line.strip_prefix("#define ")?.split(['(', ' ']).next()?;
            (name != "SX_REQUIRE").then(|| format!("#undef {name}\n{line}\n"))
        });
        let (macros, own) = (String::from_iter(macros), source.as_text()?);
        // Within an `#if`, a request for version 2 does not count.
        let text = format!(
            "#if 1\ntypedef char sx_scope[3];\n{macros}{NO_LOOP_MACROS}{NO_PROMISES}{HEADERS_2}#line 1\n{own}\n\n#endif\n"
        );
        Ok(source.clone().with_text(text).without_define(MACRO))
    }

    /// A backend's error for this program, with any fix that the dialect knows.
    pub(crate) fn explain(&self, error: Error) -> Error {
        if self.version == Version::One { suggest_second(self.source, error) } else { error }
    }

    /// Fails if a kernel that is right only for a group of one thread was built for more.
    pub(crate) fn check_members(&self, members_of: impl Fn(&str) -> u32) -> Result<()> {
        for hazard in &self.analysis.hazards {
            let members = members_of(&hazard.kernel);
            if members > 1 {
                let cause =
                    format!("kernel `{}` is wrong for a group of {members} threads", hazard.kernel);
                return Err(error_at(self.source, Some(hazard.at), &cause, &hazard.message));
            }
        }
        Ok(())
    }

    /// The declarations, one for each name. An `#if` may keep some of them from being compiled.
    pub fn declarations(&self) -> Vec<Declaration> {
        let mut seen = HashSet::new();
        let all = self.found.iter().map(|found| &found.declaration);
        all.filter(|declaration| seen.insert(&declaration.name)).cloned().collect()
    }

    /// The whole text to compile: `prelude`, then the source with its own lines and columns.
    ///
    /// Each kernel's head, up to and including its opening brace, is replaced with what `head`
    /// returns, which must be one line. `head` also gets each parameter as C, such as `sx_f32 a` or
    /// `GLOBAL const sx_f32 * x`, or `SX_RESTRICT(GLOBAL const sx_f32 *) x` for a const `restrict`
    /// pointer of version 2. The line has to open a function's body in which each of those is
    /// declared, and `char sx_scope` too.
    ///
    /// Two prototypes of a function `sx_declared_NAME` come before each head, so that a misparse
    /// cannot compile. Nothing defines or calls that function.
    ///
    /// # Errors
    /// The source is not text.
    ///
    /// ```
    /// use streamexec::{Source, backend::Program};
    ///
    /// let source = Source::portable("KERNEL void scale(float a, float *x) { ONCE x[0] *= a; }");
    /// let prelude = format!("/* your macros */\n{}", Program::DIALECT);
    /// let text = Program::parse(&source)?.assemble(&prelude, |kernel, parameters| {
    ///     format!("void {}({}) {{ char sx_scope;", kernel.name, parameters.join(", "))
    /// })?;
    /// assert!(text.contains("void scale(sx_f32 a, GLOBAL sx_f32 * x) { char sx_scope;"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn assemble(
        &self,
        prelude: &str,
        head: impl Fn(&Declaration, &[String]) -> String,
    ) -> Result<String> {
        let mut text = with_pointers_marked(self.source.as_text()?);
        // Where the marks would change nothing, a compiler's messages quote the source's own words.
        if !prelude.contains(NO_PROMISES) || prelude.matches("#define SX_LOOP").count() > 3 {
            self.analysis.mark_loops(&mut text);
        }
        let mut out = format!("{prelude}\n");
        if self.version == Version::Two {
            out += HEADERS_2;
        } else if prelude.contains("SX_OWN_SINE") {
            out += include_str!("sine.h");
        }
        if self.analysis.needs_all_in_order() {
            out.extend([NO_LOOP_MACROS, NO_PROMISES]);
            if self.version == Version::Two {
                out +=
                    "#undef SX_LOOP_REDUCE2\n#define SX_LOOP_REDUCE2(how1, name1, how2, name2)\n";
            }
        }
        // Each head goes into a macro, whose call takes no more room than the head that it replaces.
        let (mut body, mut copied) = (String::new(), 0);
        for (number, found) in self.found.iter().enumerate() {
            let call = format!("sx_{number}");
            _ = writeln!(out, "#define {call}{}", head_macro(found, self.version, &head));
            let before = blanked(&text[found.head.start..found.list.start]);
            let covered = before.bytes().take(call.len()).take_while(|byte| *byte == b' ').count();
            let after = blanked(&text[found.list.end..found.head.end]);
            let list = &text[found.list.clone()];
            body.extend([&text[copied..found.head.start], &call, &before[covered..], list, &after]);
            copied = found.head.end;
        }
        Ok(out + &self.source.directives() + &body + &text[copied..] + "\n")
    }
}

/// White space that takes the same lines and columns.
fn blanked(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_whitespace() { c } else { ' ' }).collect()
}

/// The parameters and body of a macro that is called with the kernel's parameters as written. It
/// declares those twice, as written and as parsed, so a misparse cannot compile.
fn head_macro(
    found: &Found,
    version: Version,
    head: impl Fn(&Declaration, &[String]) -> String,
) -> String {
    let Declaration { name, parameters } = &found.declaration;
    let as_written =
        Vec::from_iter((0..parameters.len().max(1)).map(|at| format!("sx_p{at}"))).join(", ");
    let as_parsed: Vec<String> = (parameters.iter().zip(&found.global))
        .map(|(parameter, global)| c_type(parameter.kind, *global))
        .collect();
    let as_parsed = if as_parsed.is_empty() { "void".into() } else { as_parsed.join(", ") };
    // Only of what is read: of a written pointer, a GPU's compiler would take the promise to mean
    // that no other thread writes there either.
    let named = |(parameter, restrict): (&Parameter, &bool)| match c_type(parameter.kind, true) {
        as_c if *restrict
            && version == Version::Two
            && matches!(parameter.kind, ParameterKind::Read(_)) =>
        {
            format!("SX_RESTRICT({as_c}) {}", parameter.name)
        }
        as_c => format!("{as_c} {}", parameter.name),
    };
    let named = Vec::from_iter(parameters.iter().zip(&found.restrict).map(named));
    let (declare, head) = (format!("void sx_declared_{name}"), head(&found.declaration, &named));
    format!("({as_written}) {declare}({as_written}); {declare}({as_parsed}); {head}")
}

pub(super) fn c_type(kind: ParameterKind, global: bool) -> String {
    let space = if global { "GLOBAL " } else { "" };
    let (constant, element) = match kind {
        ParameterKind::Scalar(scalar) => return format!("sx_{scalar}"),
        ParameterKind::Read(element) => ("const ", element),
        ParameterKind::Write(element) => ("", element),
        ParameterKind::Value | ParameterKind::Shared | ParameterKind::Unknown => ("", None),
    };
    let element = element.map_or("void".into(), |element| format!("sx_{element}"));
    format!("{space}{constant}{element} *")
}
