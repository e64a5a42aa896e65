//! Checks the use of vectors. One is eight numbers on a CPU and one on a GPU, so C would accept
//! much on one of them that it refuses on the other, or that means something else there.

use std::collections::{HashMap, HashSet};

use super::numbers::Number;
use super::tree::{Expression, For, Function, Lanes, Loop, Node, Shape, Statement};
use crate::source::signature::ScalarType;

/// A mistake, and where it stands.
type Checked<T> = Result<T, (usize, String)>;

/// The type of each parameter and of the result. `None` is a scalar or a pointer.
type Signature = (Vec<Option<Lanes>>, Option<Lanes>);

fn built_in(name: &str) -> Option<Signature> {
    let [floats, sums, words] = [Lanes::F32, Lanes::I32, Lanes::U32].map(Some);
    Some(match name {
        "load8_f32" | "load8_f16" | "load8_bf16" | "splat_f32" => (vec![None], floats),
        "load1x2_f32" | "load1x2_f16" => (vec![None; 2], floats),
        "load8_words" | "splat_u32" => (vec![None], words),
        "load4x2_words" => (vec![None; 2], words),
        "to_f32x8" => (vec![sums], floats),
        "dot_i8" => (vec![words; 2], sums),
        "dot_u4" => (vec![words; 3], sums),
        _ => return None,
    })
}

fn described(lanes: Option<Lanes>) -> &'static str {
    match lanes {
        Some(Lanes::F32) => "an f32x8",
        Some(Lanes::I32) => "an i32x8",
        Some(Lanes::U32) => "a u32x8",
        None => "a scalar",
    }
}

/// The first mistake in each function.
pub(super) fn check<'a>(functions: &'a [Function<'a>]) -> Vec<(&'a str, usize, String)> {
    let signature = |function: &'a Function<'a>| {
        let parameters = function.variables[..function.parameters].iter();
        (function.name, (parameters.map(|it| it.shape.lanes()).collect(), function.result.lanes()))
    };
    let helpers = &functions.iter().map(signature).collect();
    let writers = &writers(functions);
    let check = |function: &'a Function<'a>| {
        if let Some((at, rule)) = function.mistakes.first() {
            return Some((function.name, *at, rule.to_string()));
        }
        let uncertain = HashSet::new();
        let mut checker =
            Checker { function, helpers, writers, uncertain, lane_loop: None, at: function.at };
        let mut parameters = function.variables[..function.parameters].iter();
        let checked = parameters.try_for_each(|it| checker.shape(it.shape));
        let (at, message) = checked.and_then(|()| checker.statement(&function.body)).err()?;
        Some((function.name, at, message))
    };
    functions.iter().filter_map(check).collect()
}

/// The functions that store through a pointer, or call an earlier one that does.
fn writers<'a>(functions: &[Function<'a>]) -> HashSet<&'a str> {
    let mut found = HashSet::new();
    for function in functions {
        let (is_own, mut writes) =
            (|(id, subscripts): (usize, _)| subscripts <= function.variables[id].dimensions, false);
        Node::Statement(&function.body).visit(&mut |node| match node {
            Node::Expression(Expression::Assign { place, .. }) => {
                writes |= !place.root().is_some_and(is_own)
            }
            Node::Expression(Expression::Call(name, _)) => writes |= found.contains(name),
            _ => {}
        });
        found.extend(writes.then_some(function.name));
    }
    found
}

fn is_key(value: &Expression<'_>) -> bool {
    match value {
        Expression::Call("MAX", all) => all.iter().any(is_key),
        Expression::Ternary(_, yes, no) => is_key(yes) || is_key(no),
        other => matches!(other, Expression::Call("argmax_key", _)),
    }
}

const WRITES_ONLY: &str = "a loop of lanes writes only its sums and the variables that it declares";

struct Checker<'a> {
    function: &'a Function<'a>,
    helpers: &'a HashMap<&'a str, Signature>,
    writers: &'a HashSet<&'a str>,
    /// Vectors of integers that have met a scalar which may be unsigned or wider. Where a vector is one
    /// number, C has given them that scalar's type. Only `>>` can tell.
    uncertain: HashSet<*const Expression<'a>>,
    /// The loop of lanes that the code is in.
    lane_loop: Option<&'a For<'a>>,
    /// Where the latest variable was named.
    at: usize,
}

impl<'a> Checker<'a> {
    fn require(&self, holds: bool, rule: impl ToString) -> Checked<()> {
        if holds { Ok(()) } else { Err((self.at, rule.to_string())) }
    }

    fn shape(&self, shape: Shape) -> Checked<()> {
        let rule =
            "vectors are not in memory, so nothing points to one; use a load such as load8_f32";
        self.require(shape != Shape::VectorPointer, rule)
    }

    fn expect(&mut self, wanted: Option<Lanes>, value: &Expression<'a>, what: &str) -> Checked<()> {
        let found = self.expression(value)?;
        let [wanted_type, found_type] = [wanted, found].map(described);
        let fix =
            if found.is_none() { "; splat_f32 and splat_u32 give one to each lane" } else { "" };
        self.require(
            found == wanted,
            format_args!("{what} must be {wanted_type}, but is {found_type}{fix}"),
        )
    }

    fn statement(&mut self, statement: &'a Statement<'a>) -> Checked<()> {
        match statement {
            Statement::Block(all) => all.iter().try_for_each(|it| self.statement(it)),
            Statement::Declare(id, value) => {
                let variable = &self.function.variables[*id];
                let lanes = variable.shape.lanes();
                self.at = variable.at;
                self.shape(variable.shape)?;
                let is_placed = self.lane_loop.is_some() || !self.function.is_kernel;
                self.require(
                    lanes.is_none() || is_placed,
                    "a vector is declared in a loop of lanes, or in a HELPER",
                )?;
                let what = format!("the value of `{}`", variable.name);
                match value {
                    Some(Expression::Call("{}", all)) if variable.dimensions > 0 => {
                        all.iter().try_for_each(|it| self.expect(lanes, it, &what))
                    }
                    _ => value.iter().try_for_each(|it| self.expect(lanes, it, &what)),
                }
            }
            Statement::Expression(expression) => self.expression(expression).map(drop),
            Statement::If(test, yes, no) => {
                self.expect(None, test, "a condition")?;
                self.statement(yes).and_then(|()| self.statement(no))
            }
            Statement::Loop { test, body, step, .. } => {
                self.expect(None, test, "a condition").and_then(|()| self.expression(step))?;
                self.statement(body)
            }
            Statement::Once(_, body) => self.statement(body),
            Statement::For(lane_loop) if lane_loop.kind == Loop::Product => {
                let has_effect = self.has_effect(Node::Statement(&lane_loop.body));
                self.at = lane_loop.at;
                self.require(
                    !has_effect,
                    "TILE_DOT evaluates its operands in any order, so they cannot write anything",
                )
            }
            Statement::For(lane_loop) | Statement::Teams(lane_loop) => {
                let outer = self.lane_loop;
                self.lane_loop = outer.or((lane_loop.kind == Loop::Lanes).then_some(lane_loop));
                self.statement(&lane_loop.body).map(|()| self.lane_loop = outer)
            }
            Statement::Jump { .. } | Statement::Barrier(_) => Ok(()),
        }
    }

    fn has_effect(&self, node: Node<'_>) -> bool {
        let mut has_effect = false;
        node.visit(&mut |node| match node {
            Node::Expression(Expression::Assign { .. }) => has_effect = true,
            Node::Expression(Expression::Call(name, _)) => {
                has_effect |= name.starts_with("ATOMIC_") || self.writers.contains(name)
            }
            _ => {}
        });
        has_effect
    }

    fn is_uncertain(&self, vector: &Expression<'a>) -> bool {
        self.uncertain.contains(&std::ptr::from_ref(vector))
    }

    /// Whether this operand leaves the type of an operation on such lanes as it is.
    fn keeps_type(
        &self,
        operand: &Expression<'a>,
        found: Option<Lanes>,
        lanes: Option<Lanes>,
    ) -> bool {
        match (operand, found) {
            (_, Some(_)) => !self.is_uncertain(operand),
            (Expression::Integer(_), _) => true,
            (Expression::Literal { is_long: true, .. }, _) => false,
            // A CPU's compiler refuses a wider variable.
            _ => lanes != Some(Lanes::I32),
        }
    }

    fn is_sum(&self, place: &Expression<'a>) -> bool {
        let sums = self.lane_loop.iter().flat_map(|lane_loop| &lane_loop.accumulators);
        place.root().is_some_and(|(id, _)| sums.into_iter().any(|(sum, _)| *sum == id))
    }

    fn expression(&mut self, expression: &Expression<'a>) -> Checked<Option<Lanes>> {
        match expression {
            Expression::Other("LANE") => Ok(Some(Lanes::U32)),
            Expression::Variable(id, at) => {
                self.at = *at;
                self.require(
                    !self.is_sum(expression),
                    "a loop of lanes can only add to its sums, with += or -=",
                )?;
                Ok(self.function.variables[*id].shape.lanes())
            }
            Expression::Index(base, index) => {
                let lanes = self.expression(base)?;
                let is_element = |(id, subscripts): (usize, _)| {
                    subscripts <= self.function.variables[id].dimensions
                };
                let is_allowed = lanes.is_none() || expression.root().is_some_and(is_element);
                self.require(
                    is_allowed,
                    "lanes do not see each other, so a vector has no subscript",
                )?;
                self.expect(None, index, "an index").map(|()| lanes)
            }
            Expression::Cast(shape, _, operand) => {
                let found = self.expression(operand)?;
                let are_integers =
                    [found, shape.lanes()].iter().all(|it| it.is_some_and(|it| it != Lanes::F32));
                let rule =
                    "the only casts of vectors are between i32x8 and u32x8; to_f32x8 converts";
                self.shape(*shape)
                    .and(self.require(found == shape.lanes() || are_integers, rule))?;
                Ok(shape.lanes())
            }
            Expression::Assign { operator, place, value, at } => {
                self.assign(operator, place, value, *at)
            }
            Expression::Binary(",", left, right) => {
                self.expression(left).and_then(|_| self.expression(right))
            }
            Expression::Binary(operator, left, right) => {
                let lanes = [self.expression(left)?, self.expression(right)?];
                let (result, is_shift) =
                    (self.operate(operator, lanes)?, matches!(*operator, "<<" | ">>"));
                self.fits(operator, left, lanes[0], result)?;
                self.fits(operator, right, lanes[1], result)?;
                let rule = "a scalar may have changed the type that this >> shifts; cast its left operand to i32x8 or u32x8";
                self.require(*operator != ">>" || !self.is_uncertain(left), rule)?;
                let is_certain = self.keeps_type(left, lanes[0], result)
                    && (is_shift || self.keeps_type(right, lanes[1], result));
                if result.is_some() && !is_certain {
                    self.uncertain.insert(expression);
                }
                Ok(result)
            }
            Expression::Ternary(test, yes, no) => {
                let lanes =
                    self.expect(None, test, "a condition").and_then(|()| self.expression(yes))?;
                self.expect(lanes, no, "the last operand of ?:")?;
                if self.is_uncertain(yes) || self.is_uncertain(no) {
                    self.uncertain.insert(expression);
                }
                Ok(lanes)
            }
            Expression::Call(name, arguments) => {
                let (parameters, result) =
                    self.helpers.get(name).cloned().or(built_in(name)).unwrap_or_default();
                let what = match name.starts_with(['{', '(']) {
                    true => "this operand".to_owned(),
                    false => format!("this argument of {name}"),
                };
                for (at, argument) in arguments.iter().enumerate() {
                    self.expect(parameters.get(at).copied().flatten(), argument, &what)?;
                }
                self.require(
                    self.lane_loop.is_none() || !self.writers.contains(name),
                    WRITES_ONLY,
                )?;
                let is_pure = built_in(name).is_none()
                    || !name.starts_with("load")
                    || !self.has_effect(Node::Expression(expression));
                self.require(is_pure, "a load may evaluate its arguments several times, so they cannot write anything")?;
                Ok(result)
            }
            other => other
                .operands()
                .into_iter()
                .try_for_each(|it| self.expect(None, it, "this operand"))
                .map(|()| None),
        }
    }

    /// Where a vector is one number, C would convert it to a wider scalar's type.
    fn fits(
        &self,
        operator: &str,
        operand: &Expression<'a>,
        found: Option<Lanes>,
        lanes: Option<Lanes>,
    ) -> Checked<()> {
        let Some(lanes) = lanes.filter(|_| found.is_none()) else { return Ok(()) };
        if let ("<<" | ">>", Expression::Integer(bits)) = (operator, operand) {
            return self.require(*bits < 32, "a lane has 32 bits, so a shift is by 0 to 31");
        }
        let (own, rule) = match lanes {
            Lanes::F32 => {
                (Number::Float, "a scalar beside an f32x8 must be a float; write 0.1f, or cast it")
            }
            _ => (
                Number::Word,
                "a scalar beside a vector of integers must be an i32 or a u32; cast it",
            ),
        };
        self.require(
            Number::of(operand, self.function).is_none_or(|it| it == own || it == Number::Literal),
            rule,
        )
    }

    fn operate(&self, operator: &str, [left, right]: [Option<Lanes>; 2]) -> Checked<Option<Lanes>> {
        let Some(lanes) = left.or(right) else { return Ok(None) };
        let has_it = match lanes {
            Lanes::F32 => matches!(operator, "+" | "-" | "*" | "/"),
            _ => matches!(operator, "+" | "-" | "*" | "&" | "|" | "^" | "~" | "<<" | ">>"),
        };
        self.require(
            has_it,
            format_args!("{} has no operator {operator}", described(Some(lanes))),
        )?;
        let is_shift = matches!(operator, "<<" | ">>");
        self.require(left.is_some() || !is_shift, "only a vector can be shifted by a vector")?;
        let types = [left, right].map(described).join(" and ");
        let agree = left.zip(right).is_none_or(|(left, right)| left == right);
        self.require(
            agree,
            format_args!("the vectors of {operator} must have one type, but are {types}"),
        )?;
        Ok(Some(lanes))
    }

    fn assign(
        &mut self,
        operator: &str,
        place: &Expression<'a>,
        value: &Expression<'a>,
        at: usize,
    ) -> Checked<Option<Lanes>> {
        self.at = at;
        if self.is_sum(place) && matches!(operator, "+=" | "-=") {
            let what = "what is added to a sum of lanes";
            return self.expect(Some(Lanes::F32), value, what).map(|()| None);
        }
        let lanes = self.expression(place)?;
        if let Some(lane_loop) = self.lane_loop {
            let is_own = |(id, subscripts): (usize, _)| {
                id > lane_loop.index && subscripts <= self.function.variables[id].dimensions
            };
            self.require(place.root().is_some_and(is_own), WRITES_ONLY)?;
        }
        if operator == "=" {
            let declared = place.root().and_then(|(id, _)| self.function.variables[id].number);
            self.require(
                declared.is_none_or(|it| it == ScalarType::U64) || !is_key(value),
                "only a u64 can hold an argmax_key",
            )?;
            return self.expect(lanes, value, "the value that is assigned").map(|()| lanes);
        }
        let right = self.expression(value)?;
        self.require(lanes.is_some() || right.is_none(), "a scalar cannot take a vector's lanes")?;
        let operator = operator.trim_end_matches('=');
        self.fits(operator, value, right, lanes)?;
        self.operate(operator, [lanes, right])
    }
}
