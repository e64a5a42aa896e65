//! The dialect's loops.

use super::statements::Jumps;
use super::{Meaning, Parser};
use crate::source::analysis::tree::{
    Expression, For, Id, Loop, Reduction, Shape, Statement, Variable,
};
use crate::source::analysis::words::Word;
use crate::source::signature::ScalarType;

const IN_ITERATION: Jumps = Jumps { by_return: true, by_break: true, by_continue: false };

impl<'a> Parser<'a> {
    /// A name, and the comma or parenthesis after it. It has the type of an index.
    fn name(&mut self) -> Option<Variable<'a>> {
        let at = self.rest.first()?.at;
        let name = self.identifier().filter(|_| self.eat(",") || self.eat(")"))?;
        let number = Some(ScalarType::I64);
        Some(Variable { name, at, shape: Shape::Scalar, number, dimensions: 0, is_shared: false })
    }

    fn argument(&mut self) -> Option<Expression<'a>> {
        self.assignment().filter(|_| self.eat(",") || self.eat(")"))
    }

    /// A type and a name.
    fn accumulator(&mut self, reduction: Reduction) -> Option<(Id, Reduction)> {
        let number = self.specifiers().filter(|_| self.eat(","))?.number;
        let variable = Variable { number, ..self.name()? };
        Some((self.add_variable(variable), reduction))
    }

    fn accumulators(&mut self, word: &str) -> Option<Vec<(Id, Reduction)>> {
        let mut one_of_two = || match self.name()?.name {
            "SUM" => self.accumulator(Reduction::Sum),
            _ => self.accumulator(Reduction::Max),
        };
        Some(match word {
            "FOR_REDUCE2" => vec![one_of_two()?, one_of_two()?],
            "FOR_SUM" => vec![self.accumulator(Reduction::Sum)?],
            "FOR_MAX" => vec![self.accumulator(Reduction::Max)?],
            "FOR_LANES_SUM" | "FOR_LANES_SUMS" => {
                let mut variable = Variable { number: Some(ScalarType::F32), ..self.name()? };
                if word == "FOR_LANES_SUMS" {
                    variable.dimensions = self.argument().map(|_| 1)?;
                }
                vec![(self.add_variable(variable), Reduction::Sum)]
            }
            _ => Vec::new(),
        })
    }

    /// What follows the word of a loop that has an index and bounds.
    pub(super) fn construct(&mut self, word: &'a Word<'a>) -> Option<Box<For<'a>>> {
        let accumulators = self.expect("(").and_then(|()| self.accumulators(&word.text))?;
        let index = self.name()?;
        let begin = if word.text == "FOR_ALL" { Expression::Integer(0) } else { self.argument()? };
        let end = self.expression_until(")")?;
        let kind = if word.text.starts_with("FOR_LANES") { Loop::Lanes } else { Loop::Threads };
        self.scoped(|this| {
            let (index, body) = (this.add_variable(index), this.body(IN_ITERATION)?);
            let (at, spelt_at) = (word.at, word.spelt_at);
            Some(Box::new(For { kind, at, spelt_at, accumulators, index, begin, end, body }))
        })
    }

    /// What follows `TILE_F32`. It is declared as shared memory is, but no expression can name it.
    pub(super) fn tile(&mut self) -> Option<Statement<'a>> {
        let (name, sides) = self.brackets()?.get(1..)?.split_first()?;
        if sides.iter().any(|word| matches!(self.meaning(&word.text), Some(Meaning::Variable(_)))) {
            self.mistakes
                .push((name.at, "a tile's sides are numbers, macros or enums, not variables"));
        }
        self.variables.push(Variable {
            name: &name.text,
            at: name.at,
            shape: Shape::Scalar,
            number: None,
            dimensions: 2,
            is_shared: true,
        });
        Some(Statement::Block(vec![Statement::Declare(self.variables.len() - 1, None)]))
    }

    /// What follows `FOR_TILE`, or the word of a product.
    pub(super) fn over_tile(&mut self, word: &'a Word<'a>) -> Option<Box<For<'a>>> {
        let [_tile, row, column] =
            self.expect("(").and_then(|()| Some([self.name()?, self.name()?, self.name()?]))?;
        self.scoped(|this| {
            let (index, kind, end, body) = if word.text == "FOR_TILE" {
                let (index, row) = (this.add_variable(column), this.add_variable(row));
                (index, Loop::Tile { row }, Expression::Other("columns"), this.body(IN_ITERATION)?)
            } else {
                let (step, depth) = (this.name()?, this.argument()?);
                let index = this.add_variable(step);
                // Each operand sees only its own index of the tile.
                let mut operand = |own| {
                    this.scoped(|this| {
                        this.add_variable(own);
                        this.argument().map(Statement::Expression)
                    })
                };
                let body = Statement::Block(vec![operand(row)?, operand(column)?]);
                (index, Loop::Product, depth, body)
            };
            let (at, spelt_at, begin) = (word.at, word.spelt_at, Expression::Integer(0));
            Some(Box::new(For {
                kind,
                at,
                spelt_at,
                accumulators: Vec::new(),
                index,
                begin,
                end,
                body,
            }))
        })
    }
}
