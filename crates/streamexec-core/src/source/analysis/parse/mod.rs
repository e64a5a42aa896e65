//! A parser for the C that kernels are written in. It gives `None` for what it does not know, and
//! leaves the reporting of errors to the backend's compiler.

mod constructs;
mod declarations;
mod expressions;
mod statements;

use std::collections::HashMap;

use super::Budget;
use super::tree::{Function, Id, Lanes, Shape, Variable};
use super::words::Word;
use crate::source::version::Version;

#[derive(Clone, Copy)]
enum Meaning {
    Variable(Id),
    Type(Shape),
}

pub(super) struct Parser<'a> {
    rest: &'a [Word<'a>],
    version: Version,
    budget: &'a Budget,
    depth: usize,
    /// The depth of the deepest node since the innermost `nested` began.
    deepest: usize,
    /// Each name's meanings, with the innermost last.
    meanings: HashMap<&'a str, Vec<Meaning>>,
    /// The names in scope, in the order of their declarations.
    declared: Vec<&'a str>,
    /// Those of the function that is being read.
    variables: Vec<Variable<'a>>,
    /// The variable of each assignment so far in that function.
    assigned: Vec<Id>,
    mistakes: Vec<(usize, &'static str)>,
    jumps: statements::Jumps,
}

/// The functions that the words define, and whether those are all.
pub(super) fn functions<'a>(
    words: &'a [Word<'a>],
    version: Version,
    budget: &'a Budget,
) -> (Vec<Function<'a>>, bool) {
    let (mut parser, mut found, mut are_all) =
        (Parser { version, ..Parser::new(words, budget) }, Vec::new(), true);
    if version == Version::Two {
        for (name, lanes) in [("f32x8", Lanes::F32), ("i32x8", Lanes::I32), ("u32x8", Lanes::U32)] {
            parser.bind(name, Meaning::Type(Shape::Vector(lanes)));
        }
    }
    while !parser.rest.is_empty() {
        let (start, names) = (parser.rest, parser.declared.len());
        match parser.item() {
            Some(function) => found.extend(function),
            None => {
                parser.forget_since(names);
                let is_head = |word: &Word<'_>| matches!(&*word.text, "KERNEL" | "HELPER");
                let next = start[1..].iter().position(is_head).map_or(start.len(), |at| at + 1);
                (parser.rest, parser.depth, parser.deepest, are_all) =
                    (&start[next..], 0, 0, false);
            }
        }
    }
    (found, are_all)
}

impl<'a> Parser<'a> {
    pub fn new(words: &'a [Word<'a>], budget: &'a Budget) -> Self {
        let (meanings, declared, variables, assigned, mistakes, jumps) = Default::default();
        Self {
            rest: words,
            version: Version::One,
            budget,
            depth: 0,
            deepest: 0,
            meanings,
            declared,
            variables,
            assigned,
            mistakes,
            jumps,
        }
    }

    fn peek(&self, ahead: usize) -> &'a str {
        self.rest.get(ahead).map_or("", |word| &word.text)
    }

    fn next(&mut self) -> Option<&'a Word<'a>> {
        self.rest.split_off_first()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.peek(0) == text && self.next().is_some()
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    fn identifier(&mut self) -> Option<&'a str> {
        self.next().filter(|word| word.is_identifier()).map(|word| &*word.text)
    }

    /// Skips from an opening bracket to the one that closes it, and returns all of that.
    fn brackets(&mut self) -> Option<&'a [Word<'a>]> {
        let mut open = 0;
        let last = self.rest.iter().position(|word| {
            open += i64::from(matches!(&*word.text, "(" | "[" | "{"));
            open -= i64::from(matches!(&*word.text, ")" | "]" | "}"));
            open <= 0
        })?;
        self.rest.split_off(..=last)
    }

    /// Notes that what has been read becomes the child of a new node, as a left operand does. This
    /// and `nested` bound the depth of the tree, and so of every recursion over it.
    fn deepen(&mut self) -> Option<()> {
        self.deepest += 1;
        self.budget.check_depth(self.deepest)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let outer = std::mem::replace(&mut self.deepest, self.depth);
        self.depth += 1;
        self.deepen()?;
        read(self)
            .inspect(|_| (self.depth, self.deepest) = (self.depth - 1, self.deepest.max(outer)))
    }

    fn meaning(&self, name: &str) -> Option<Meaning> {
        self.meanings.get(name)?.last().copied()
    }

    fn bind(&mut self, name: &'a str, meaning: Meaning) {
        self.meanings.entry(name).or_default().push(meaning);
        self.declared.push(name);
    }

    fn add_variable(&mut self, variable: Variable<'a>) -> Id {
        self.bind(variable.name, Meaning::Variable(self.variables.len()));
        self.variables.push(variable);
        self.variables.len() - 1
    }

    fn scoped<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let names = self.declared.len();
        read(self).inspect(|_| self.forget_since(names))
    }

    fn forget_since(&mut self, names: usize) {
        for name in self.declared.drain(names..) {
            self.meanings.entry(name).or_default().pop();
        }
    }
}
