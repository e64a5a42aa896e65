//! Finds what would be right with one team and wrong with several: iterations of a `FOR_TEAMS` that
//! are not independent, and shared memory that is declared as if each iteration had its own.

use std::collections::HashSet;

use super::Budget;
use super::tree::{Expression, For, Function, Id, Node, Shape, Statement};

/// Where it stands, and the rule.
type Mistake = (usize, String);

/// The first mistake, unless the budget runs out.
pub(super) fn check(function: &Function<'_>, budget: &Budget) -> Option<Option<Mistake>> {
    let mut all = Vec::new();
    Node::Statement(&function.body).visit(&mut |node| {
        if let Node::Statement(Statement::Teams(teams)) = node {
            all.push(teams);
        }
    });
    let mut found = nested_shared(function);
    for teams in all {
        found = found.or(TeamIteration::follow(function, teams, budget)?);
    }
    Some(found)
}

fn nested_shared(function: &Function<'_>) -> Option<Mistake> {
    fn children<'a>(statement: &'a Statement<'a>) -> &'a [Statement<'a>] {
        if let Statement::Block(all) = statement { all } else { &[] }
    }
    // A declaration is a block of its variables.
    let outermost = children(&function.body).iter().flat_map(children);
    let outermost: HashSet<Id> = outermost
        .filter_map(|it| if let Statement::Declare(id, _) = it { Some(*id) } else { None })
        .collect();
    let mut variables = function.variables.iter().enumerate();
    let (_, nested) =
        variables.find(|(id, it)| function.is_kernel && it.is_shared && !outermost.contains(id))?;
    let rule = "the whole group has one, so declare it in the kernel's outermost block";
    Some((nested.at, format!("`{}` is SHARED, static or a tile: {rule}", nested.name)))
}

/// The conditions that code is under.
#[derive(Clone, Copy, Default)]
struct Guard {
    /// Only some iterations may run it.
    varies: bool,
    /// It may be just one, as after `if (iteration == 0)`. A test of bounds lets many through.
    selects: bool,
}

struct TeamIteration<'a> {
    function: &'a Function<'a>,
    /// The variables that may differ from one iteration to another.
    varying: HashSet<Id>,
    /// The buffers and shared arrays that an iteration reads.
    read: HashSet<Id>,
    /// Those that every iteration writes at the same place.
    written_by_all: Vec<(Id, usize)>,
    /// The first write to a variable of the thread's own that is declared outside.
    outer: Option<(Id, usize)>,
    index: Id,
    /// All iterations but one may have left by now.
    is_selected: bool,
}

impl<'a> TeamIteration<'a> {
    fn follow(
        function: &'a Function<'a>,
        teams: &For<'a>,
        budget: &Budget,
    ) -> Option<Option<Mistake>> {
        let (index, mut size) = (teams.index, 0);
        Node::Statement(&teams.body).visit(&mut |_| size += 1);
        let (varying, read, written_by_all) = ([index].into(), HashSet::new(), Vec::new());
        let mut iteration = Self {
            function,
            varying,
            read,
            written_by_all,
            outer: None,
            index,
            is_selected: false,
        };
        // A loop in the iteration can carry a value back to an earlier statement.
        let mut known = 0;
        while known < iteration.varying.len() {
            budget.spend(size)?;
            (known, iteration.is_selected) = (iteration.varying.len(), false);
            iteration.written_by_all.clear();
            iteration.statement(&teams.body, Guard::default());
        }
        let name = |id: Id| function.variables[id].name;
        let own = iteration.outer.map(|(id, at)| {
            (at, format!("each team has its own `{}`, so FOR_TEAMS cannot write it; use a variable that is declared in its body", name(id)))
        });
        let raced = iteration
            .written_by_all
            .iter()
            .find(|(id, _)| iteration.read.contains(id) && !has_one_iteration(teams));
        Some(own.or(raced.map(|(id, at)| {
            let message = format!(
                "the iterations of FOR_TEAMS must be independent, but each uses the same elements of `{}`; \
                 give each iteration its own, or use an atomic",
                name(*id)
            );
            (*at, message)
        })))
    }

    fn under(&mut self, test: &Expression<'_>, outer: Guard) -> Guard {
        let (varies, mut compares) = (self.expression(test, outer), false);
        Node::Expression(test).visit(&mut |node| {
            compares |= matches!(node, Node::Expression(Expression::Binary("==" | "!=", ..)))
        });
        Guard { varies: outer.varies || varies, selects: outer.selects || varies && compares }
    }

    fn statement(&mut self, statement: &Statement<'_>, guard: Guard) {
        match statement {
            Statement::Block(all) => all.iter().for_each(|it| self.statement(it, guard)),
            Statement::Declare(id, Some(value)) => {
                let varies = self.expression(value, guard);
                self.varying.extend(varies.then_some(id));
            }
            Statement::Expression(expression) => _ = self.expression(expression, guard),
            Statement::If(test, yes, no) => {
                let guard = self.under(test, guard);
                [yes, no].into_iter().for_each(|it| self.statement(it, guard));
            }
            Statement::Loop { test, body, step, .. } => {
                // A jump in here leaves only this loop.
                let (inner, is_selected) = (self.under(test, guard), self.is_selected);
                self.statement(body, inner);
                self.expression(step, guard);
                self.is_selected = is_selected;
            }
            Statement::Once(_, body) => self.statement(body, guard),
            Statement::For(for_loop) => {
                // Loops with the same start overlap, wherever they end.
                let (varies, is_selected) =
                    (self.expression(&for_loop.begin, guard), self.is_selected);
                self.expression(&for_loop.end, guard);
                self.varying.extend(varies.then_some(for_loop.index));
                self.varying.extend(for_loop.accumulators.iter().map(|(id, _)| id));
                self.statement(&for_loop.body, guard);
                self.is_selected = is_selected;
            }
            Statement::Jump { .. } => self.is_selected |= guard.selects,
            Statement::Declare(_, None) | Statement::Barrier(_) | Statement::Teams(_) => {}
        }
    }

    /// Whether it is in a buffer or a shared array, and not a variable of the thread's own.
    fn is_in_memory(&self, (id, subscripts): (Id, usize)) -> bool {
        let variable = &self.function.variables[id];
        variable.is_shared || variable.shape == Shape::Pointer && subscripts > variable.dimensions
    }

    /// Gives whether its value may differ among iterations.
    fn expression(&mut self, expression: &Expression<'_>, guard: Guard) -> bool {
        match expression {
            Expression::Variable(id, _) => {
                self.read.insert(*id);
                self.varying.contains(id)
            }
            Expression::Assign { operator, place, value, at } => {
                let (varies, root) = (self.expression(value, guard), place.root());
                let was_read = root.is_some_and(|(id, _)| self.read.contains(&id));
                let is_own_place = self.expression(place, guard);
                let Some(root @ (id, _)) = root else { return true };
                if *operator == "=" && !was_read {
                    self.read.remove(&id);
                }
                if self.is_in_memory(root) {
                    let is_by_all =
                        id < self.index && !is_own_place && !guard.selects && !self.is_selected;
                    self.written_by_all.extend(is_by_all.then_some((id, *at)));
                } else if id <= self.index {
                    self.outer.get_or_insert((id, *at));
                } else if varies || guard.varies || is_own_place {
                    self.varying.insert(id);
                }
                varies || is_own_place
            }
            // It is there to be set by something else.
            Expression::Address(of)
                if let Some((id, _)) = of.root().filter(|root| !self.is_in_memory(*root)) =>
            {
                if id <= self.index && self.function.variables[id].dimensions == 0 {
                    self.outer.get_or_insert((id, self.function.variables[id].at));
                }
                self.varying.insert(id);
                true
            }
            Expression::Ternary(test, yes, no) => {
                let inner = self.under(test, guard);
                inner.varies | self.expression(yes, inner) | self.expression(no, inner)
            }
            other => {
                let is_atomic =
                    matches!(other, Expression::Call(name, _) if name.starts_with("ATOMIC_"));
                other
                    .operands()
                    .into_iter()
                    .fold(is_atomic, |varies, it| self.expression(it, guard) | varies)
            }
        }
    }
}

fn has_one_iteration(teams: &For<'_>) -> bool {
    use Expression::{Binary, Integer, Other, Variable};
    match (&teams.begin, &teams.end) {
        (Integer(begin), Integer(end)) => end.saturating_sub(*begin) <= 1,
        (begin, Binary("+", same, one)) if matches!(**one, Integer(1)) => match (begin, &**same) {
            (Other(a), Other(b)) => a == b,
            (Variable(a, _), Variable(b, _)) => a == b,
            _ => false,
        },
        _ => false,
    }
}
