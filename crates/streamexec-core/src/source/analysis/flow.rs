//! Follows a function's statements in order, and keeps what is known of each variable.

use std::collections::{HashMap, HashSet};

use super::loops::Team;
use super::tree::{Expression, Function, Id, Reduction, SWITCH, Shape, Statement};
use super::value::{Affine, Cause, Divergence, Value, symbol};
use super::{Analysis, Budget, Hazard};
use crate::source::version::Version;

/// Who runs the code.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Group,
    Once,
    For,
}

/// The conditions that the code is under.
#[derive(Clone, Copy, Default)]
pub(super) struct Guard {
    /// Only some iterations may run it.
    pub varies: bool,
    /// It may run in few iterations, or in none.
    pub is_uncertain: bool,
    /// The accumulators that it depends on, as in [`Value::parts`].
    pub accumulator_mask: u8,
    pub divergence: Option<Divergence>,
}

/// A load or a store within a `FOR`.
pub(super) struct Access {
    pub address: Value,
    pub is_certain: bool,
    pub at: usize,
}

/// What one pass has seen in the body of a construct.
#[derive(Default)]
pub(super) struct Pass {
    /// Variables with lower ids are declared outside.
    pub first_inner: Id,
    pub is_first: bool,
    /// The `FOR`'s first and last index.
    pub bounds: Option<(Affine, Affine)>,
    pub accumulators: Vec<(Id, Reduction)>,
    /// How often a sum is read, other than to add to it.
    pub reads_of_sum: isize,
    /// The outer variables that it writes, and whether a later iteration would depend on that.
    pub written: HashMap<Id, bool>,
    pub loads: Vec<Access>,
    pub stores: Vec<Access>,
    pub needs_order: bool,
}

impl Pass {
    pub fn reduces(&self, id: Id, reduction: Reduction) -> bool {
        self.accumulators.contains(&(id, reduction))
    }
}

pub(super) struct Flow<'a> {
    pub function: &'a Function<'a>,
    pub version: Version,
    pub budget: &'a Budget,
    /// The `HELPER` functions that a loop in lanes may call.
    pub simple_helpers: &'a HashMap<&'a str, bool>,
    /// The private variables that a pointer may reach. Nothing is known of their values.
    pub escaped: HashSet<Id>,
    pub values: Vec<Value>,
    /// Each change to `values`, with what it replaced.
    pub changes: Vec<(Id, Value)>,
    /// For a private array, the factors of the iteration in the indices at which it was written.
    pub strides: HashSet<(Id, i64)>,
    /// The variables that a `FOR` has added to.
    pub totals: HashSet<Id>,
    /// Variables with lower ids are declared outside the enclosing `FOR_TEAMS`, tile loop or loop
    /// of lanes. Those give iterations to other threads than a group's `FOR` does, so a thread does
    /// not find the values that it left in a `FOR`.
    pub first_id_in_special_loop: Id,
    /// The `FOR_TEAMS` that the code is in.
    pub team: Option<Team>,
    pub scope: Scope,
    pub guard: Guard,
    /// A `break` or `continue` may have skipped the rest of the innermost loop's body.
    pub has_jumped: bool,
    pub barriers: usize,
    /// The addresses that every thread has stored to since the last barrier.
    pub stored_by_all: HashSet<Affine>,
    /// Counts the values that equal no other.
    pub fresh: usize,
    pub pass: Pass,
    /// Where the latest variable was named.
    pub at: usize,
    hazards: Vec<(usize, String)>,
    pub dependent: Vec<Option<usize>>,
}

/// Adds what it finds in the functions to the analysis.
pub(super) fn follow(
    functions: &[Function<'_>],
    version: Version,
    found: &mut Analysis,
    budget: &Budget,
) -> Option<()> {
    // A `HELPER` function that is only declared so far is not simple.
    let mut simple_helpers = HashMap::from_iter(functions.iter().map(|it| (it.name, false)));
    for function in functions {
        let escaped =
            Flow::through(function, version, &simple_helpers, HashSet::new(), budget)?.escaped;
        let flow = Flow::through(function, version, &simple_helpers, escaped, budget)?;
        let is_simple = !flow.pass.needs_order && flow.escaped.is_empty();
        found.dependent.extend(flow.dependent);
        let hazard = |(at, message)| Hazard { kernel: function.name.into(), at, message };
        found.hazards.extend(flow.hazards.into_iter().filter(|_| function.is_kernel).map(hazard));
        simple_helpers.insert(function.name, is_simple);
    }
    Some(())
}

impl<'a> Flow<'a> {
    fn through(
        function: &'a Function<'a>,
        version: Version,
        simple_helpers: &'a HashMap<&'a str, bool>,
        escaped: HashSet<Id>,
        budget: &'a Budget,
    ) -> Option<Self> {
        let values = function.variables.iter().enumerate().map(|(id, variable)| {
            let is_memory =
                variable.is_shared || id < function.parameters && variable.shape == Shape::Pointer;
            Value { memory: is_memory.then(|| symbol(id)), ..Value::of(Affine::of(symbol(id))) }
        });
        let mut flow = Self {
            function,
            version,
            budget,
            simple_helpers,
            escaped,
            values: values.collect(),
            changes: Vec::new(),
            strides: HashSet::new(),
            totals: HashSet::new(),
            first_id_in_special_loop: 0,
            team: None,
            scope: Scope::Group,
            guard: Guard::default(),
            has_jumped: false,
            barriers: 0,
            stored_by_all: HashSet::new(),
            fresh: 0,
            pass: Pass::default(),
            at: 0,
            hazards: Vec::new(),
            dependent: Vec::new(),
        };
        flow.statement(&function.body).map(|()| flow)
    }

    pub fn report(&mut self, at: usize, message: String) {
        self.pass.needs_order = true;
        if !self.pass.is_first && self.hazards.is_empty() {
            self.hazards.push((at, message));
        }
    }

    pub fn report_divergence(&mut self, at: usize, (cause, id): Divergence) {
        let name = self.function.variables[id].name;
        let message = match cause {
            Cause::SetInFor => format!(
                "each thread has its own `{name}`, which holds only what that thread's iterations of a \
                 FOR left in it; use a FOR_SUM or FOR_MAX for it, or a SHARED array"
            ),
            Cause::SetInEarlierIteration => format!(
                "the iterations of a FOR must be independent, but `{name}` passes from one to the next; \
                 use a `for` loop in ONCE"
            ),
            Cause::SetInOnce => format!(
                "each thread has its own `{name}`, and ONCE sets it for only one of them; pass the \
                 value through a SHARED array"
            ),
            Cause::Overwritten => format!(
                "`{name}` is read from memory that another thread may have overwritten by then; \
                 put BARRIER() after the read"
            ),
        };
        self.report(at, message);
    }

    pub fn set(&mut self, id: Id, value: Value) {
        self.changes.push((id, std::mem::replace(&mut self.values[id], value)));
    }

    /// A value that equals no other.
    pub fn unknown(&mut self) -> Affine {
        self.fresh += 1;
        Affine::of(symbol(("fresh", self.fresh)))
    }

    /// Undoes all but the first `count` changes, and returns the values that they had led to.
    fn undo(&mut self, count: usize) -> Option<HashMap<Id, Value>> {
        self.budget.spend(self.changes.len() - count)?;
        let mut latest = HashMap::new();
        for (id, before) in self.changes.drain(count..).rev() {
            latest.entry(id).or_insert(std::mem::replace(&mut self.values[id], before));
        }
        Some(latest)
    }

    /// Each variable is left with its value from one of two paths. The second may be one that
    /// is never taken, such as that past a loop's body.
    fn join(
        &mut self,
        a: &HashMap<Id, Value>,
        b: &HashMap<Id, Value>,
        varies: bool,
        takes_both: bool,
    ) {
        for id in a.keys().chain(b.keys().filter(|id| !a.contains_key(id))) {
            let [a, b] = [a, b].map(|path| path.get(id).unwrap_or(&self.values[*id]));
            let mut either = a.combine("?", b);
            either.memory = a.memory.filter(|_| a.memory == b.memory);
            either.varies_non_affinely |= varies;
            // Within an iteration, a variable that any path sets counts as scratch.
            if self.scope != Scope::Group {
                either.divergence = a.divergence.and(b.divergence);
            } else if !takes_both {
                either.divergence = a.divergence;
            }
            either.affine = self.unknown();
            self.set(*id, either);
        }
    }

    /// Returns the guard to go back to.
    pub fn enter(&mut self, test: &Value, is_certain: bool) -> Guard {
        let outer = self.guard;
        self.guard = Guard {
            varies: outer.varies || test.varies(),
            is_uncertain: outer.is_uncertain || !is_certain,
            accumulator_mask: outer.accumulator_mask | test.accumulator_mask,
            divergence: outer.divergence.or(test.divergence),
        };
        outer
    }

    /// Whether it is a test such as `i > 0`, which only a `FOR`'s first iteration can fail.
    pub fn skips_first_iteration(&self, test: &Expression<'_>) -> bool {
        use Expression::{Binary, Integer, Variable};
        let index = match test {
            Binary(">" | "!=", index, bound) if matches!(**bound, Integer(0)) => index,
            Binary(">=", index, bound) if matches!(**bound, Integer(1)) => index,
            index => index,
        };
        self.scope == Scope::For && matches!(index, Variable(id, _) if *id == self.pass.first_inner)
    }

    pub fn statement(&mut self, statement: &'a Statement<'a>) -> Option<()> {
        self.budget.spend(1)?;
        match statement {
            Statement::Block(all) => all.iter().try_for_each(|it| self.statement(it))?,
            Statement::Declare(id, value) => self.declare(*id, value.as_ref())?,
            Statement::Expression(expression) => drop(self.evaluate(expression)?),
            Statement::If(test, yes, no) => self.branch(test, yes, no)?,
            Statement::Loop { test, body, step, assigned } => {
                self.repeat(test, body, step, &self.function.assigned[assigned.clone()])?;
            }
            Statement::Jump { word, at, leaves_construct } => {
                self.has_jumped = true;
                if *leaves_construct {
                    self.report(
                        *at,
                        format!("nothing may jump out of FOR or ONCE, found `{word}`"),
                    );
                }
            }
            Statement::Barrier(at) => self.barrier(*at),
            Statement::Once(at, body) => {
                let pass = Pass { first_inner: usize::MAX, ..Pass::default() };
                let pass = self.construct(Scope::Once, pass, body)?;
                self.diverge(pass.written.into_keys(), Cause::SetInOnce);
                self.barrier(*at);
            }
            Statement::For(for_loop) => self.shared_loop(for_loop)?,
            Statement::Teams(teams) => self.teams(teams)?,
        }
        Some(())
    }

    /// Follows one path, and returns the values that it leads to without keeping them.
    fn path(&mut self, statement: &'a Statement<'a>) -> Option<HashMap<Id, Value>> {
        let changes = self.changes.len();
        let mut values = self.statement(statement).and_then(|()| self.undo(changes))?;
        if statement.ends_in_jump() {
            values.values_mut().for_each(|value| value.divergence = None);
        }
        Some(values)
    }

    fn branch(
        &mut self,
        test: &'a Expression<'a>,
        yes: &'a Statement<'a>,
        no: &'a Statement<'a>,
    ) -> Option<()> {
        let is_certain = self.skips_first_iteration(test);
        let (is_switch, test) = (matches!(test, Expression::Call(SWITCH, _)), self.evaluate(test)?);
        if let Some(known) = test.affine.as_integer() {
            // The other branch still has loops to classify, but nothing in it is certain.
            let (taken, other) = if known != 0 { (yes, no) } else { (no, yes) };
            self.budget.spend(self.pass.written.len())?;
            let before =
                (self.hazards.len(), self.guard, self.has_jumped, self.pass.written.clone());
            self.guard.is_uncertain = true;
            self.path(other)?;
            self.hazards.truncate(before.0);
            (self.guard, self.has_jumped) = (before.1, before.2);
            self.pass.needs_order |=
                std::mem::replace(&mut self.pass.written, before.3).len() > self.pass.written.len();
            return self.statement(taken);
        }
        let outer = self.enter(&test, is_certain);
        let yes = self.path(yes)?;
        self.guard.is_uncertain = true;
        let no = self.path(no)?;
        self.join(&yes, &no, self.guard.varies, !is_switch);
        let varies = outer.varies || self.has_jumped && self.guard.varies;
        self.guard = Guard { varies, is_uncertain: outer.is_uncertain || self.has_jumped, ..outer };
        Some(())
    }

    fn repeat(
        &mut self,
        test: &'a Expression<'a>,
        body: &'a Statement<'a>,
        step: &'a Expression<'a>,
        assigned: &[Id],
    ) -> Option<()> {
        self.budget.spend(assigned.len())?;
        let (outer, has_jumped, changes) =
            (self.guard, std::mem::take(&mut self.has_jumped), self.changes.len());
        // The body sees a counter at any of its values, and whatever the body itself has left.
        let counters = self.evaluate(step).and_then(|_| self.undo(changes))?;
        let counters = counters.into_iter().map(|(id, next)| (id, next.varies()));
        let is_in_for = self.scope == Scope::For;
        for (id, varies) in counters.chain(assigned.iter().map(|id| (*id, is_in_for))) {
            let (affine, now) = (self.unknown(), self.values[id].clone());
            self.set(id, Value { affine, varies_non_affinely: varies || now.varies(), ..now });
        }
        let test = self.evaluate(test)?;
        self.enter(&test, !test.varies());
        self.statement(body).and_then(|()| self.evaluate(step))?;
        let last = self.undo(changes)?;
        let varies = self.guard.varies || last.values().any(Value::varies);
        self.join(&last, &HashMap::new(), varies, false);
        (self.guard, self.has_jumped) = (outer, has_jumped);
        Some(())
    }

    pub fn barrier(&mut self, at: usize) {
        self.barriers += 1;
        self.stored_by_all = HashSet::new();
        if let Some(divergence) = self.guard.divergence {
            self.report_divergence(at, divergence);
        }
    }

    pub fn diverge(&mut self, ids: impl Iterator<Item = Id>, cause: Cause) {
        for id in ids {
            let value = Value { divergence: Some((cause, id)), ..Value::of(self.unknown()) };
            self.set(id, value);
        }
    }
}
