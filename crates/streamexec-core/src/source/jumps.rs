//! Finds jumps out of `FOR` and `ONCE`. One thread would leave, and the others would wait for it at
//! the barrier for ever.

use super::tokens::{Token, tokens};
use super::version::Version;

/// The constructs with a body that each version brought.
const CONSTRUCTS_1: [&str; 5] = ["FOR", "FOR_ALL", "FOR_SUM", "FOR_MAX", "ONCE"];
const CONSTRUCTS_2: [&str; 5] =
    ["FOR_TEAMS", "FOR_REDUCE2", "FOR_LANES_SUM", "FOR_LANES_SUMS", "FOR_TILE"];

/// A construct whose body has not ended yet, and what may be done in that body.
#[derive(Clone, Copy, Default)]
struct Open<'a> {
    word: &'a str,
    no_return: bool,
    no_break: bool,
    no_continue: bool,
}

/// The first such jump. Those that a macro hides are not seen.
pub(super) fn find(text: &str, version: Version) -> Option<Token<'_>> {
    let (mut rest, mut open, mut parentheses) =
        (tokens(text).peekable(), Vec::<Open<'_>>::new(), 0usize);
    while let Some(token) = rest.next() {
        let here = Open { word: token.text, ..open.last().copied().unwrap_or_default() };
        match token.text {
            // The branches of an `#if` can leave braces open, so each function starts afresh.
            "KERNEL" | "HELPER" => (open, parentheses) = (Vec::new(), 0),
            "(" => parentheses += 1,
            ")" => parentheses = parentheses.saturating_sub(1),
            _ if parentheses > 0 => {}
            "return" | "goto" if here.no_return => return Some(token),
            "break" if here.no_break => return Some(token),
            "continue" if here.no_continue => return Some(token),
            word if CONSTRUCTS_1.contains(&word)
                || version == Version::Two && CONSTRUCTS_2.contains(&word) =>
            {
                open.push(Open {
                    no_return: true,
                    no_break: true,
                    no_continue: here.word == "ONCE",
                    ..here
                });
            }
            "for" | "while" | "do" => {
                open.push(Open { no_break: false, no_continue: false, ..here })
            }
            "switch" => open.push(Open { no_break: false, ..here }),
            "if" | "else" | "{" => open.push(here),
            ";" | "}" => {
                while token.text == "}" && open.pop().is_some_and(|closed| closed.word != "{") {}
                // A statement has ended, and with it each construct whose body it was.
                while let Some(closed) = open.pop_if(|last| last.word != "{") {
                    let has_else =
                        closed.word == "if" && rest.peek().is_some_and(|t| t.text == "else");
                    if has_else || closed.word == "do" {
                        break;
                    }
                }
            }
            // It may be a macro that makes a loop.
            _ if token.is_identifier() && rest.peek().is_some_and(|next| next.text == "(") => {
                open.push(Open { no_break: false, no_continue: false, ..here });
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_jump_that_leaves_the_construct_is_found() {
        for text in [
            "for (;;) { ONCE { if (a) break; } }",
            "for (;;) ONCE continue;",
            "FOR(i, 0, n) if (a) b(); else return;",
            "FOR_ALL(i, n) if (a) do b(); while (c); else goto end;",
            "FOR(i, 0, n) { for (;;) return; }",
            "FOR(i, 0, n) { int a[] = {1}; while (b) {} break; }",
        ] {
            assert!(find(text, Version::Two).is_some(), "{text}");
        }
        for text in [
            "FOR(i, 0, n) { if (a) continue; for (;;) break; switch (i) { default: break; } } return;",
            "for (;;) { ONCE if (a) b(); break; }",
            "FOR(i, 0, n) { EACH(j, 4) { if (f(j)) break; } }",
            "if (a) ONCE { b(); } else return;",
            "ONCE do { continue; } while (a); return;",
            "FOR(i, 0, n) { { HELPER int f() { return 1; } }}) /* ONCE return */",
        ] {
            assert!(find(text, Version::Two).is_none(), "{text}");
        }
    }
}
