//! Statements.

use super::Parser;
use crate::source::analysis::tree::{Expression, SWITCH, Statement};
use crate::source::version::Version;

/// Which jumps would leave a construct from here.
#[derive(Clone, Copy, Default)]
pub(super) struct Jumps {
    pub by_return: bool,
    pub by_break: bool,
    pub by_continue: bool,
}

const NOTHING: Statement<'_> = Statement::Block(Vec::new());

impl<'a> Parser<'a> {
    pub(super) fn statement(&mut self) -> Option<Statement<'a>> {
        self.nested(Self::any_statement)
    }

    pub(super) fn body(&mut self, jumps: Jumps) -> Option<Statement<'a>> {
        let outer = std::mem::replace(&mut self.jumps, jumps);
        self.scoped(Self::statement).inspect(|_| self.jumps = outer)
    }

    fn rest_of_loop(
        &mut self,
        test: Expression<'a>,
        step: Expression<'a>,
    ) -> Option<Statement<'a>> {
        let first = self.assigned.len();
        let body = self.body(Jumps { by_break: false, by_continue: false, ..self.jumps })?.into();
        Some(Statement::Loop { test, body, step, assigned: first..self.assigned.len() })
    }

    /// An expression that may be left out, and the word that ends it.
    pub(super) fn expression_until(&mut self, end: &str) -> Option<Expression<'a>> {
        if self.eat(end) {
            Some(Expression::Integer(1))
        } else {
            self.expression().filter(|_| self.eat(end))
        }
    }

    fn test(&mut self) -> Option<Expression<'a>> {
        self.expect("(").and_then(|()| self.expression_until(")"))
    }

    fn any_statement(&mut self) -> Option<Statement<'a>> {
        if self.starts_type(0) {
            return self.declaration();
        }
        let (start, word) = (self.rest, self.next()?);
        let is_version_2 = self.version == Version::Two;
        Some(match &*word.text {
            "{" => self.scoped(|this| {
                let mut all = Vec::new();
                while !this.eat("}") {
                    all.push(this.statement()?);
                }
                Some(Statement::Block(all))
            })?,
            "if" => {
                let (test, yes) = (self.test()?, self.statement()?);
                let no = if self.eat("else") { self.statement()? } else { NOTHING };
                Statement::If(test, yes.into(), no.into())
            }
            "switch" => {
                let (test, body) =
                    (self.test()?, self.body(Jumps { by_break: false, ..self.jumps })?);
                Statement::If(Expression::Call(SWITCH, vec![test]), body.into(), NOTHING.into())
            }
            "while" => {
                let test = self.test()?;
                self.rest_of_loop(test, Expression::Integer(0))?
            }
            "do" => {
                let mut whole =
                    self.rest_of_loop(Expression::Integer(0), Expression::Integer(0))?;
                if let Statement::Loop { test, .. } = &mut whole {
                    *test = self
                        .expect("while")
                        .and_then(|()| self.test())
                        .filter(|_| self.eat(";"))?;
                }
                whole
            }
            "for" => self.scoped(|this| {
                let first = this.expect("(").and_then(|()| this.statement())?;
                let (test, step) = (this.expression_until(";")?, this.expression_until(")")?);
                Some(Statement::Block(vec![first, this.rest_of_loop(test, step)?]))
            })?,
            text @ ("return" | "goto" | "break" | "continue") => {
                let leaves_construct = match text {
                    "break" => self.jumps.by_break,
                    "continue" => self.jumps.by_continue,
                    _ => self.jumps.by_return,
                };
                let jump = Statement::Jump { word: text, at: word.at, leaves_construct };
                Statement::Block(vec![Statement::Expression(self.expression_until(";")?), jump])
            }
            "case" => self.expression_until(":").map(|_| NOTHING)?,
            "_Pragma" => self.brackets().and_then(|_| self.statement())?,
            "_Static_assert" | "static_assert" => self.brackets().map(|_| NOTHING)?,
            "BARRIER" => {
                self.test().filter(|_| self.eat(";")).map(|_| Statement::Barrier(word.at))?
            }
            "ONCE" => {
                let body =
                    self.body(Jumps { by_return: true, by_break: true, by_continue: true })?;
                Statement::Once(word.at, body.into())
            }
            "FOR" | "FOR_ALL" | "FOR_SUM" | "FOR_MAX" => Statement::For(self.construct(word)?),
            "FOR_REDUCE2" | "FOR_LANES_SUM" | "FOR_LANES_SUMS" if is_version_2 => {
                Statement::For(self.construct(word)?)
            }
            "FOR_TEAMS" if is_version_2 => Statement::Teams(self.construct(word)?),
            "FOR_TILE" if is_version_2 => Statement::For(self.over_tile(word)?),
            "TILE_DOT" | "TILE_DOT_NT" | "TILE_DOT_TN" | "TILE_DOT_TT" if is_version_2 => {
                Statement::For(self.over_tile(word).filter(|_| self.eat(";"))?)
            }
            "TILE_F32" if is_version_2 => self.tile()?,
            "UNROLL" if is_version_2 => {
                if !matches!(self.peek(0), "for" | "while" | "do") {
                    self.mistakes.push((word.at, "UNROLL goes before a plain loop, such as `for`"));
                }
                self.statement()?
            }
            _ if word.is_identifier() && self.eat(":") => NOTHING,
            _ => {
                self.rest = start;
                Statement::Expression(self.expression_until(";")?)
            }
        })
    }
}
