//! C's preprocessing tokens, called *words* here. Unlike in `tokens.rs`, a number or an operator is
//! always one token.

use std::borrow::Cow;

use crate::source::tokens::tokens_and_line_ends;

const OPERATORS: [&str; 24] = [
    "<<=", ">>=", "...", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=",
    "-=", "*=", "/=", "%=", "&=", "|=", "^=", "##", "::",
];

#[derive(Clone, Debug)]
pub(super) struct Word<'a> {
    pub text: Cow<'a, str>,
    /// Where it is spelt. `None` if that is not in the source's text.
    pub spelt_at: Option<usize>,
    /// Where it stands in the source, or where the outermost macro that it comes from does.
    pub at: usize,
    /// Nothing stands between it and the word before.
    pub is_joined: bool,
    /// It named a macro within that macro's own expansion, so it is never expanded.
    pub is_final: bool,
}

impl Word<'_> {
    pub fn is_identifier(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    }
}

/// The words of each line.
pub(super) fn lines(text: &str, is_source: bool) -> Vec<Vec<Word<'_>>> {
    let (mut lines, mut line, mut end) = (Vec::new(), Vec::new(), 0);
    for token in tokens_and_line_ends(text) {
        if token.text == "\n" {
            lines.push(std::mem::take(&mut line));
        } else if token.start >= end && token.text != "\u{feff}" {
            let rest = &text[token.start..];
            let operator = OPERATORS.iter().find(|operator| rest.starts_with(**operator));
            let length = number(rest).or(operator.map(|it| it.len())).unwrap_or(token.text.len());
            line.push(Word {
                text: rest[..length].into(),
                spelt_at: is_source.then_some(token.start),
                at: token.start,
                is_joined: token.start == end,
                is_final: false,
            });
            end = token.start + length;
        }
    }
    lines.push(line);
    lines
}

/// The length of the number that `rest` starts with, such as `1.5e-3f`.
fn number(rest: &str) -> Option<usize> {
    let is_number =
        rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit());
    let bytes = rest.as_bytes();
    let goes_on = |at: &usize| match bytes[*at] {
        b'+' | b'-' => b"eEpP".contains(&bytes[at - 1]),
        byte => byte.is_ascii_alphanumeric() || byte == b'.' || byte == b'_',
    };
    is_number.then(|| 1 + (1..bytes.len()).take_while(goes_on).count())
}

/// The value of an integer literal.
pub(super) fn integer(text: &str) -> Option<i64> {
    let digits = text.trim_end_matches(['u', 'U', 'l', 'L']);
    match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hexadecimal) => i64::from_str_radix(hexadecimal, 16).ok(),
        None => i64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }).ok(),
    }
}
