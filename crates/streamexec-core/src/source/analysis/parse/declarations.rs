//! Types, variables and functions.

use super::{Meaning, Parser};
use crate::source::analysis::tree::{Function, Shape, Statement, Variable};
use crate::source::signature::ScalarType;

/// What stands before the first declarator.
#[derive(Clone, Copy, Default)]
pub(super) struct Specifiers {
    shape: Option<Shape>,
    pub number: Option<ScalarType>,
    is_typedef: bool,
    is_kernel: bool,
    is_static: bool,
    is_shared: bool,
}

fn is_scalar(word: &str) -> bool {
    const OF_C: [&str; 8] = ["void", "char", "short", "long", "signed", "_Bool", "bool", "size_t"];
    OF_C.contains(&word) || ScalarType::from_c(word).is_some()
}

fn is_qualifier(word: &str) -> bool {
    matches!(word, "const" | "volatile" | "restrict" | "__restrict" | "__restrict__" | "register")
        || matches!(word, "static" | "extern" | "inline" | "__inline__" | "typedef")
        || matches!(word, "GLOBAL" | "SHARED" | "CONSTANT" | "HELPER" | "KERNEL")
}

fn is_attribute(word: &str) -> bool {
    matches!(word, "__attribute__" | "_Alignas" | "alignas")
}

impl<'a> Parser<'a> {
    pub(super) fn starts_type(&self, ahead: usize) -> bool {
        let word = self.peek(ahead);
        match self.meaning(word) {
            Some(meaning) => matches!(meaning, Meaning::Type(_)),
            None => {
                matches!(word, "struct" | "union" | "enum")
                    || is_scalar(word)
                    || is_qualifier(word)
                    || is_attribute(word)
            }
        }
    }

    pub(super) fn specifiers(&mut self) -> Option<Specifiers> {
        let (mut found, mut spelling) = (Specifiers::default(), Vec::new());
        while self.starts_type(0) {
            if found.shape.is_some() && self.meaning(self.peek(0)).is_some() {
                break;
            }
            match self.identifier()? {
                "typedef" => found.is_typedef = true,
                "KERNEL" => found.is_kernel = true,
                "static" | "extern" | "CONSTANT" => found.is_static = true,
                "SHARED" => found.is_shared = true,
                word @ ("struct" | "union" | "enum") => found.shape = Some(self.tagged(word)?),
                word if is_attribute(word) => _ = self.brackets()?,
                word if is_qualifier(word) => {}
                word => match self.meaning(word) {
                    Some(Meaning::Type(shape)) => found.shape = Some(shape),
                    _ => {
                        found.shape = Some(Shape::Scalar);
                        spelling.push(word);
                    }
                },
            }
        }
        found.number = ScalarType::from_c(&spelling.join(" "));
        found.shape.map(|_| found)
    }

    /// What follows `struct`, `union` or `enum`.
    fn tagged(&mut self, keyword: &str) -> Option<Shape> {
        if self.peek(0) != "{" {
            self.identifier()?;
        }
        let fields = if self.peek(0) == "{" { self.brackets() } else { None };
        let may_be_array = |word: &str| {
            matches!(word, "[" | "struct" | "union")
                || matches!(self.meaning(word), Some(Meaning::Type(Shape::Unknown)))
        };
        Some(match fields {
            _ if keyword == "enum" => Shape::Scalar,
            Some(fields) if !fields.iter().any(|word| may_be_array(&word.text)) => Shape::Record,
            _ => Shape::Unknown,
        })
    }

    /// Such as `*rows[4]`. In a cast, the name is empty.
    pub(super) fn declarator(&mut self, specifiers: Specifiers) -> Option<Variable<'a>> {
        let mut shape = specifiers.shape?;
        while self.peek(0) == "*" || is_qualifier(self.peek(0)) {
            shape = match (&*self.next()?.text, shape) {
                ("*", Shape::Vector(_) | Shape::VectorPointer) => Shape::VectorPointer,
                ("*", _) => Shape::Pointer,
                _ => shape,
            };
        }
        let is_shared = specifiers.is_static || specifiers.is_shared && shape != Shape::Pointer;
        let (at, number) = (self.rest.first()?.at, specifiers.number);
        let mut variable = Variable { name: "", at, shape, number, dimensions: 0, is_shared };
        let is_inner = self.peek(0) == "(" && self.peek(1) == "*";
        if is_inner {
            self.next()?;
            variable = self.nested(|this| this.declarator(specifiers))?;
            self.expect(")")?;
        } else if self.rest.first()?.is_identifier() {
            variable.name = self.identifier()?;
        }
        while self.peek(0) == "[" {
            self.brackets()?;
            variable.dimensions += usize::from(!is_inner);
        }
        while is_attribute(self.peek(0)) {
            self.next().and_then(|_| self.brackets())?;
        }
        Some(variable)
    }

    fn add_type(&mut self, Variable { name, shape, dimensions, .. }: Variable<'a>) {
        self.bind(name, Meaning::Type(if dimensions > 0 { Shape::Unknown } else { shape }));
    }

    /// A declaration within a function, with its semicolon.
    pub(super) fn declaration(&mut self) -> Option<Statement<'a>> {
        let (specifiers, mut all) = (self.specifiers()?, Vec::new());
        while !self.eat(";") {
            let variable = self.declarator(specifiers).filter(|it| !it.name.is_empty())?;
            if specifiers.is_typedef {
                self.add_type(variable);
            } else {
                let id = self.add_variable(variable);
                let value = if self.eat("=") { Some(self.initialiser()?) } else { None };
                all.push(Statement::Declare(id, value));
            }
            self.eat(",");
        }
        Some(Statement::Block(all))
    }

    /// What stands outside any function, and the function if it is one.
    pub(super) fn item(&mut self) -> Option<Option<Function<'a>>> {
        if matches!(self.peek(0), "_Static_assert" | "static_assert" | "_Pragma") {
            return self.next().and_then(|_| self.brackets()).map(|_| None);
        }
        let specifiers =
            if self.peek(0) == ";" { Specifiers::default() } else { self.specifiers()? };
        while !self.eat(";") {
            let variable = self.declarator(specifiers).filter(|it| !it.name.is_empty())?;
            if self.eat("(") {
                return self.scoped(|this| this.function(variable, specifiers.is_kernel));
            } else if specifiers.is_typedef {
                self.add_type(variable);
            } else if self.eat("=") {
                // A table can be long, and its values are of no interest.
                if self.peek(0) == "{" { _ = self.brackets()? } else { _ = self.initialiser()? }
            }
            self.eat(",");
        }
        Some(None)
    }

    /// From the first parameter on. A prototype is no function.
    fn function(
        &mut self,
        Variable { name, at, shape: result, .. }: Variable<'a>,
        is_kernel: bool,
    ) -> Option<Option<Function<'a>>> {
        (self.variables, self.assigned, self.mistakes, self.jumps) = Default::default();
        while !self.eat(")") {
            let specifiers = self.specifiers()?;
            let mut parameter = self.declarator(specifiers)?;
            if std::mem::take(&mut parameter.dimensions) > 0 {
                parameter.shape =
                    parameter.shape.lanes().map_or(Shape::Pointer, |_| Shape::VectorPointer);
            }
            self.add_variable(Variable { is_shared: false, ..parameter });
            self.eat(",");
        }
        if self.eat(";") {
            return Some(None);
        }
        let (parameters, body) = (self.variables.len(), self.statement()?);
        let (variables, assigned) =
            (std::mem::take(&mut self.variables), std::mem::take(&mut self.assigned));
        let mistakes = std::mem::take(&mut self.mistakes);
        Some(Some(Function {
            name,
            at,
            is_kernel,
            result,
            variables,
            parameters,
            assigned,
            body,
            mistakes,
        }))
    }
}
