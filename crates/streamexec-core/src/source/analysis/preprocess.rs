//! Follows a source's directives.

use super::Budget;
use super::macros::Macros;
use super::parse::Parser;
use super::tree::Expression;
use super::value::fold;
use super::words::Word;
use crate::source::portable::Program;
use crate::source::version::{HEADERS_2, MACRO};

/// Answers for the conditions that only the backend's compiler can decide, such as
/// `#ifdef __CUDA_ARCH__`.
pub(super) struct Guesses {
    /// One for each such condition, from the lowest.
    pub bits: u32,
    pub used: u32,
}

/// An `#if` whose `#endif` is still to come.
struct Branch {
    is_taken: bool,
    /// No later branch of it can be taken.
    is_settled: bool,
}

/// The words that the compiler parses. `None` if they cannot be known, as after an `#include`.
pub(super) fn preprocess<'a>(
    lines: &[Vec<Word<'a>>],
    guesses: &mut Guesses,
    budget: &Budget,
) -> Option<Vec<Word<'a>>> {
    let (mut macros, mut open) = (Macros::default(), Vec::<Branch>::new());
    let (mut out, mut pending) = (Vec::new(), Vec::new());
    for line in lines {
        let is_live = open.last().is_none_or(|branch| branch.is_taken);
        let (directive, rest) = match &line[..] {
            [hash, directive, rest @ ..] if hash.text == "#" => (&*directive.text, rest),
            [hash] if hash.text == "#" => continue,
            _ => {
                pending.extend(line.iter().filter(|_| is_live).cloned());
                continue;
            }
        };
        if matches!(directive, "if" | "ifdef" | "ifndef") {
            open.push(Branch { is_taken: false, is_settled: !is_live });
        }
        match directive {
            "if" | "ifdef" | "ifndef" | "elif" | "else" => {
                let branch = open.last_mut()?;
                let mut decide = || match directive {
                    "else" => Some(true),
                    "ifdef" => is_defined(&rest.first()?.text, &macros),
                    "ifndef" => is_defined(&rest.first()?.text, &macros).map(|is| !is),
                    _ => condition(rest, &mut macros, budget),
                };
                branch.is_taken = !branch.is_settled && decide().unwrap_or_else(|| guesses.next());
                branch.is_settled |= branch.is_taken;
            }
            "endif" => _ = open.pop()?,
            "elifdef" | "elifndef" => return None,
            _ if !is_live => {}
            "define" | "undef" => {
                out.append(&mut macros.expand(std::mem::take(&mut pending), budget)?);
                match directive {
                    "define" => macros.define(rest)?,
                    _ => macros.undefine(&rest.first()?.text),
                }
            }
            "pragma" if rest.first().is_some_and(|word| word.text == "pop_macro") => return None,
            "pragma" | "line" | "error" | "warning" => {}
            _ => return None,
        }
    }
    out.append(&mut macros.expand(pending, budget)?);
    Some(out)
}

impl Guesses {
    fn next(&mut self) -> bool {
        self.used += 1;
        self.bits.checked_shr(self.used - 1).is_some_and(|bits| bits & 1 == 1)
    }
}

/// `None` for a name that a compiler or a prelude may define.
fn is_defined(name: &str, macros: &Macros<'_>) -> Option<bool> {
    const OF_COMPILERS: [&str; 10] =
        ["_", "SX_", "STREAMEXEC_", "cl_", "CL_", "M_", "FLT_", "DBL_", "FP_", "POCL_"];
    let mut of_dialect = Program::DIALECT.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let may_be = OF_COMPILERS.iter().any(|start| name.starts_with(start))
        || name.starts_with(|c: char| c.is_ascii_lowercase())
        || name.len() > 1 && of_dialect.any(|word| word == name);
    let is_in_version_2 =
        || ['(', ' '].iter().any(|next| HEADERS_2.contains(&format!("#define {name}{next}")));
    let may_be = may_be || macros.has(MACRO) && is_in_version_2();
    if macros.has(name) { Some(true) } else { (!may_be).then_some(false) }
}

fn condition<'a>(line: &[Word<'a>], macros: &mut Macros<'a>, budget: &Budget) -> Option<bool> {
    let truth = |word: &Word<'a>, is| Word { text: if is { "1" } else { "0" }.into(), ..*word };
    let (mut words, mut rest) = (Vec::new(), line);
    while let [word, after @ ..] = rest {
        rest = after;
        words.push(match after {
            _ if word.text != "defined" => word.clone(),
            [open, name, _, after @ ..] if open.text == "(" => {
                rest = after;
                truth(word, is_defined(&name.text, macros)?)
            }
            [name, after @ ..] => {
                rest = after;
                truth(word, is_defined(&name.text, macros)?)
            }
            [] => return None,
        });
    }
    let mut words = macros.expand(words, budget)?;
    for word in words.iter_mut().filter(|word| word.is_identifier()) {
        is_defined(&word.text, macros)?;
        *word = truth(word, false);
    }
    Some(constant(&Parser::new(&words, budget).whole_expression()?)? != 0)
}

/// `None` also if any part is negative, since it might be compared as unsigned.
fn constant(expression: &Expression<'_>) -> Option<i64> {
    let value = match expression {
        Expression::Integer(value) => Some(*value),
        Expression::Binary(operator, left, right) => {
            fold(operator, constant(left)?, constant(right)?)
        }
        Expression::Ternary(test, yes, no) => constant(if constant(test)? != 0 { yes } else { no }),
        _ => None,
    };
    value.filter(|value| *value >= 0)
}
