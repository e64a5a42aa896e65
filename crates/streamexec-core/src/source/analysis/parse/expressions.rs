//! Expressions, by precedence.

use super::{Meaning, Parser};
use crate::source::analysis::tree::{COMPOUND_LITERAL, Expression, Shape, Variable};
use crate::source::analysis::words::integer;
use crate::source::version::Version;

/// The binary operators, from the loosest.
const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
const ASSIGNMENTS: [&str; 11] = ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="];

fn integer_box<'a>(value: i64) -> Box<Expression<'a>> {
    Box::new(Expression::Integer(value))
}

fn typed<'a>(text: &str, value: i64) -> Expression<'a> {
    let is_unsigned = text.contains(['u', 'U']) || text.starts_with('0') && value > i32::MAX.into();
    let most = if is_unsigned { u32::MAX.into() } else { i32::MAX.into() };
    match text.contains(['l', 'L']) || value > most {
        false if !is_unsigned => Expression::Integer(value),
        is_long => Expression::Literal { value, is_long },
    }
}

impl<'a> Parser<'a> {
    fn assign(
        &mut self,
        operator: &'a str,
        place: Expression<'a>,
        value: Expression<'a>,
        at: usize,
    ) -> Expression<'a> {
        if let Expression::Variable(id, _) = place {
            self.assigned.push(id);
        }
        Expression::Assign { operator, place: place.into(), value: value.into(), at }
    }

    /// `++` or `--`.
    fn step(&mut self, word: &str, place: Expression<'a>, at: usize) -> Expression<'a> {
        if place.root().is_some_and(|(id, _)| self.variables[id].shape.lanes().is_some()) {
            self.mistakes.push((at, "a vector has no ++ or --; use += or -="));
        }
        self.assign(if word == "++" { "+=" } else { "-=" }, place, Expression::Integer(1), at)
    }

    /// An expression after which nothing is left.
    pub fn whole_expression(&mut self) -> Option<Expression<'a>> {
        self.expression().filter(|_| self.rest.is_empty())
    }

    pub(super) fn expression(&mut self) -> Option<Expression<'a>> {
        self.nested(|this| {
            let mut left = this.assignment()?;
            while this.eat(",") {
                this.deepen()?;
                left = Expression::Binary(",", left.into(), this.assignment()?.into());
            }
            Some(left)
        })
    }

    pub(super) fn initialiser(&mut self) -> Option<Expression<'a>> {
        if !self.eat("{") {
            return self.assignment();
        }
        let mut values = Vec::new();
        while !self.eat("}") {
            while matches!(self.peek(0), "." | "[") {
                if self.eat(".") {
                    _ = self.identifier()?
                } else {
                    _ = self.brackets()?
                }
                self.eat("=");
            }
            values.push(self.nested(Self::initialiser)?);
            self.eat(",");
        }
        Some(Expression::Call("{}", values))
    }

    pub(super) fn assignment(&mut self) -> Option<Expression<'a>> {
        let left = self.binary(0)?;
        if self.eat("?") {
            self.deepen()?;
            let yes = self.expression()?;
            self.expect(":")?;
            let no = self.nested(Self::assignment)?;
            return Some(Expression::Ternary(left.into(), yes.into(), no.into()));
        }
        let operator = self.peek(0);
        if !ASSIGNMENTS.contains(&operator) {
            return Some(left);
        }
        let (at, value) = (self.next()?.at, self.nested(Self::assignment)?);
        self.deepen().map(|()| self.assign(operator, left, value, at))
    }

    fn binary(&mut self, loosest: usize) -> Option<Expression<'a>> {
        self.nested(|this| {
            let mut left = this.unary()?;
            while let Some(level) =
                (loosest..LEVELS.len()).find(|level| LEVELS[*level].contains(&this.peek(0)))
            {
                this.deepen()?;
                let operator = &*this.next()?.text;
                left = Expression::Binary(operator, left.into(), this.binary(level + 1)?.into());
            }
            Some(left)
        })
    }

    fn unary(&mut self) -> Option<Expression<'a>> {
        if self.peek(0) == "(" && self.starts_type(1) {
            return self.cast();
        }
        let word = self.next()?;
        let is_version_2 = self.version == Version::Two;
        let mut operand = || self.nested(Self::unary).map(Box::new);
        let primary = match &*word.text {
            operator @ ("+" | "-" | "~") => {
                Expression::Binary(operator, integer_box(0), operand()?)
            }
            "!" => Expression::Binary("==", integer_box(0), operand()?),
            "*" => Expression::Index(operand()?, integer_box(0)),
            "&" => Expression::Address(operand()?),
            text @ ("++" | "--") => operand().map(|place| self.step(text, *place, word.at))?,
            "sizeof" | "_Alignof" => {
                if self.peek(0) == "(" {
                    _ = self.brackets()?
                } else {
                    _ = self.nested(Self::unary)?
                }
                Expression::Other("sizeof")
            }
            "TILE_AT" if is_version_2 => self.brackets().map(|_| Expression::TileElement)?,
            "(" => self.expression().filter(|_| self.eat(")"))?,
            text => match self.meaning(text) {
                Some(Meaning::Variable(id)) => Expression::Variable(id, word.at),
                _ if word.is_identifier() && self.eat("(") => self.call(text)?,
                _ if text.contains(|c: char| c.is_ascii_alphanumeric() || "_\"'".contains(c)) => {
                    integer(text).map_or(Expression::Other(text), |value| {
                        if is_version_2 { typed(text, value) } else { Expression::Integer(value) }
                    })
                }
                _ => return None,
            },
        };
        self.postfix(primary)
    }

    fn call(&mut self, name: &'a str) -> Option<Expression<'a>> {
        let mut arguments = Vec::new();
        while !self.eat(")") {
            arguments.push(self.nested(Self::assignment)?);
            self.eat(",");
        }
        Some(Expression::Call(name, arguments))
    }

    fn cast(&mut self) -> Option<Expression<'a>> {
        self.expect("(")?;
        let specifiers = self.specifiers()?;
        let to = self.declarator(specifiers).filter(|_| self.eat(")"))?;
        if self.peek(0) == "{" {
            let literal = Expression::Call(COMPOUND_LITERAL, vec![self.initialiser()?]);
            return self.postfix(if to.shape.lanes().is_some() {
                self.converted(&to, literal)
            } else {
                literal
            });
        }
        let operand = self.nested(Self::unary)?;
        // Offsets from a pointer of another type count other elements.
        Some(if to.shape == Shape::Pointer {
            Expression::Call("(*)", vec![operand])
        } else {
            self.converted(&to, operand)
        })
    }

    fn converted(&self, to: &Variable<'a>, operand: Expression<'a>) -> Expression<'a> {
        if self.version == Version::Two {
            Expression::Cast(to.shape, to.number, operand.into())
        } else {
            operand
        }
    }

    fn postfix(&mut self, mut left: Expression<'a>) -> Option<Expression<'a>> {
        while matches!(self.peek(0), "[" | "." | "->" | "++" | "--") {
            self.deepen()?;
            let word = self.next()?;
            left = match &*word.text {
                "[" => Expression::Index(
                    left.into(),
                    self.expression().filter(|_| self.eat("]"))?.into(),
                ),
                "." => Expression::Field(left.into(), self.identifier()?),
                "->" => {
                    let target = Expression::Index(left.into(), integer_box(0));
                    Expression::Field(target.into(), self.identifier()?)
                }
                text => self.step(text, left, word.at),
            };
        }
        Some(left)
    }
}
