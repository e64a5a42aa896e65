//! Reads what PTX declares, which drivers tell only in part.

use streamexec_core::ScalarType;

use super::{Floats, Kernels, Layout, Variables, lay_out};

/// Each entry's name and list of parameters.
fn entries(code: &str) -> impl Iterator<Item = (&str, &str)> {
    code.split(".entry").skip(1).filter_map(|rest| {
        let rest = rest.strip_prefix(char::is_whitespace)?.trim_start();
        let end = rest.find(|c: char| c.is_whitespace() || "({;".contains(c))?;
        let list = rest[end..].trim_start().strip_prefix('(').and_then(|list| list.split_once(')'));
        Some((&rest[..end], list.map_or("", |(list, _)| list)))
    })
}

pub(super) fn kernels(text: &str) -> Kernels {
    entries(&without_comments(text)).map(|(name, list)| (name.to_owned(), layout(list))).collect()
}

/// For each entry, the parameters that are declared as floats. Other types may stand for anything.
pub(super) fn floats(text: &str) -> Floats {
    let of = |parameter: &str| {
        let has = |word| {
            parameter.split(['.', ' ', '\t']).any(|it| it == word) && !parameter.contains('[')
        };
        [("f32", ScalarType::F32), ("f64", ScalarType::F64)]
            .into_iter()
            .find(|(word, _)| has(*word))
            .map(|(_, scalar)| scalar)
    };
    entries(&without_comments(text))
        .map(|(name, list)| (name.to_owned(), list.split(',').map(of).collect()))
        .collect()
}

pub(super) fn variables(text: &str) -> Variables {
    let variable = |line: &str| {
        let mut words = line.split(['[', '=', ';']).next()?.split_whitespace();
        let space = words.find(|word| !matches!(*word, ".visible" | ".weak" | ".common"))?;
        matches!(space, ".const" | ".global")
            .then_some((words.next_back()?.to_owned(), space == ".const"))
    };
    without_comments(text).split(['\n', ';']).filter_map(variable).collect()
}

/// Strings go too, since a file's name may look like anything.
fn without_comments(mut text: &str) -> String {
    let mut code = String::new();
    while let Some(at) = text.find(['/', '"']) {
        code.extend([&text[..at], if text[at..].starts_with("//") { "\n" } else { " " }]);
        let delimiters = [("//", "\n"), ("/*", "*/"), ("\"", "\"")];
        text = match delimiters.iter().find(|(open, _)| text[at..].starts_with(open)) {
            Some((open, close)) => text[at + open.len()..].split_once(close).unwrap_or_default().1,
            None => &text[at + 1..],
        };
    }
    code + text
}

fn layout(list: &str) -> Option<Layout> {
    let parameters = list.split(',').filter(|each| !each.trim().is_empty()).map(parameter);
    Some(lay_out(parameters.collect::<Option<Vec<_>>>()?.into_iter()))
}

/// The size and alignment of one such as `.param .align 8 .b8 name[16]`.
fn parameter(text: &str) -> Option<(usize, usize)> {
    let (head, count) = text.split_once('[').unwrap_or((text, "1]"));
    let count: u16 = count.trim().strip_suffix(']')?.trim().parse().ok()?;
    let (mut element, mut alignment) = (None, 1);
    // What follows `.ptr` is about the memory pointed at.
    for word in
        head.split('.').skip(1).map(str::trim).take_while(|w| w.split(' ').next() != Some("ptr"))
    {
        match word.split_whitespace().collect::<Vec<_>>()[..] {
            ["param"] => {}
            ["align", bytes, ..] => alignment = bytes.parse().ok()?,
            [kind, ..] => {
                let bits: u8 = kind.strip_prefix(['b', 's', 'u', 'f'])?.parse().ok()?;
                element = Some(usize::from(bits / 8));
            }
            [] => return None,
        }
    }
    // Past 16, the offset depends on where the architecture starts its parameters.
    let element = element.filter(|size| *size > 0 && alignment <= 16)?;
    Some((element * usize::from(count), element.max(alignment)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_read_as_compilers_and_people_write_them() {
        let text = ".version 8.0\r\n// .entry gone(.param .u8 a)\r\n.file 1 \"a/.entry b.cu\"\r\n\
            .func (.param .b32 r) helper(.param .b32 a) { ret; }\r\n\
            .visible .entry\tmixed (\r\n\t.param .u8 a, /* größe, ) */\r\n\
            .param .u64 .ptr .global .align 128 b, .param.align 8 .b8 c[ 12 ],.param .f32 d\r\n) {}\
            .entry none() {} .entry bare\n.maxntid 1 {} .entry wide(.param .align 64 .b8 a[128]) {}";
        let expected = [
            ("bare", Some(vec![])),
            ("mixed", Some(vec![0..1, 8..16, 16..28, 28..32])),
            ("none", Some(vec![])),
            ("wide", None),
        ];
        assert_eq!(kernels(text), expected.map(|(name, layout)| (name.to_owned(), layout)).into());
    }
}
