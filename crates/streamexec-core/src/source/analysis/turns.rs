//! Follows the dialect's loops.
//!
//! A `FOR`'s body is followed twice. The first pass finds what a turn leaves behind, and the second
//! sees that as a later turn would.

use std::collections::HashSet;

use super::flow::{Access, Flow, Pass, Scope};
use super::tree::{Expression, For, Id, Loop, Node, Statement};
use super::value::{Cause, Sum, Symbol, TURN, Value, symbol};

/// The elements that every turn of a `FOR_TEAMS` is sure to use.
#[derive(Default)]
pub(super) struct Team {
    /// The construct that the code is in may be skipped.
    is_uncertain: bool,
    loads: Vec<Sum>,
    stores: Vec<(Sum, usize)>,
}

impl<'a> Flow<'a> {
    pub fn construct(&mut self, scope: Scope, pass: Pass, body: &'a Statement<'a>) -> Option<Pass> {
        // The compiler refuses one construct within another.
        if self.scope != Scope::Group {
            return Some(pass);
        }
        if let Some(team) = &mut self.team {
            team.is_uncertain = self.guard.is_uncertain;
        }
        let outer = (std::mem::take(&mut self.guard), std::mem::take(&mut self.has_jumped));
        (self.scope, self.pass) = (scope, pass);
        self.statement(body)?;
        (self.scope, (self.guard, self.has_jumped)) = (Scope::Group, outer);
        Some(std::mem::take(&mut self.pass))
    }

    fn bounds(&mut self, turns: &'a For<'a>) -> Option<(Value, Value)> {
        let (begin, end) = (self.evaluate(&turns.begin)?, self.evaluate(&turns.end)?);
        if let Some(divergence) = begin.divergence.or(end.divergence) {
            self.report_divergence(turns.at, divergence);
        }
        Some((begin, end))
    }

    /// A team's members run its turn as a group's do a kernel. `teams.rs` compares the turns.
    pub fn teams(&mut self, teams: &'a For<'a>) -> Option<()> {
        let ((begin, end), turn) = (self.bounds(teams)?, symbol(("team", teams.index)));
        self.set(teams.index, Value::of(Sum::of(turn)));
        let barriers = self.barriers;
        let outer = (
            self.guard,
            self.has_jumped,
            std::mem::take(&mut self.strides),
            self.divided_otherwise_below,
        );
        self.divided_otherwise_below = teams.index;
        (self.team, self.guard.is_uncertain) = (Some(Team::default()), false);
        self.statement(&teams.body)?;
        (self.guard, self.has_jumped, self.strides, self.divided_otherwise_below) = outer;
        let team = self.team.take().unwrap_or_default();
        if end.sum.plus(-1, &begin.sum).as_integer().is_none_or(|count| count > 1) {
            self.compare_turns(&team, turn)?;
            let ends = [begin.sum, end.sum.plus(-1, &Sum::integer(1))];
            let stored =
                team.stores.iter().flat_map(|(to, _)| ends.iter().map(|end| to.with(turn, end)));
            self.check_earlier_loads(teams, &stored.collect(), barriers)?;
        }
        self.barrier(teams.at);
        Some(())
    }

    /// For a load, or for the store that stands `at`. A `FOR` counts with its first turn.
    pub fn note_for_team(&mut self, address: &Value, at: Option<usize>) {
        let is_certain =
            !self.guard.is_uncertain && !address.varies_otherwise && address.memory.is_some();
        let is_in_construct = self.scope != Scope::Group;
        let Some(team) =
            self.team.as_mut().filter(|it| is_certain && !(is_in_construct && it.is_uncertain))
        else {
            return;
        };
        let address = self
            .pass
            .bounds
            .as_ref()
            .map_or(address.sum.clone(), |(first, _)| address.sum.at_turn(first));
        match at {
            Some(at) => team.stores.push((address, at)),
            None => team.loads.push(address),
        }
    }

    fn compare_turns(&mut self, team: &Team, turn: Symbol) -> Option<()> {
        self.budget.spend(team.stores.len() * team.loads.len() / 8)?;
        for (to, at) in &team.stores {
            let stride = to.factor(turn).unsigned_abs();
            let is_neighbour =
                |from: &Sum| from.plus(-1, to).as_integer().map(i64::unsigned_abs) == Some(stride);
            if stride != 0 && team.loads.iter().any(is_neighbour) {
                let rule = "the turns of FOR_TEAMS must be independent, but one reads the element that its neighbour writes";
                self.report(*at, format!("{rule}; write to another buffer"));
            }
        }
        Some(())
    }

    /// A slow team may still be loading, before the loop, what a fast one stores in it.
    fn check_earlier_loads(
        &mut self,
        teams: &'a For<'a>,
        stored: &HashSet<Sum>,
        barriers: usize,
    ) -> Option<()> {
        let (mut found, mut size) = (None, 0);
        Node::Statement(&teams.body).visit(&mut |node| {
            size += 1;
            if let Node::Expression(Expression::Variable(id, at)) = node
                && let Some((from, then)) = &self.values[*id].loaded_from
                && *id < teams.index
                && *then == barriers
                && stored.contains(from)
            {
                found.get_or_insert((*at, *id));
            }
        });
        found.into_iter().for_each(|(at, id)| self.report_divergence(at, (Cause::Overwritten, id)));
        self.budget.spend(size)
    }

    pub fn shared_loop(&mut self, turns: &'a For<'a>) -> Option<()> {
        // The members divide the other loops in other ways than a `FOR`.
        let strides = (turns.kind != Loop::Members).then(|| std::mem::take(&mut self.strides));
        let outer = self.divided_otherwise_below;
        if strides.is_some() {
            self.divided_otherwise_below = turns.index;
        }
        let needs_order = self.turns(turns, turns.index)?;
        if let Loop::Tile { row } = turns.kind {
            // SIMD lanes share only a row, but members share the columns too.
            let column = Value::of(self.unknown());
            self.set(turns.index, column);
            self.turns(turns, row)?;
        }
        if needs_order && matches!(turns.kind, Loop::Members | Loop::Tile { .. }) {
            self.dependent.push(turns.spelt_at);
        }
        self.divided_otherwise_below = outer;
        self.strides = strides.unwrap_or_else(|| std::mem::take(&mut self.strides));
        Some(())
    }

    /// Gives whether the turns have to run in order, as `index` counts them.
    fn turns(&mut self, turns: &'a For<'a>, index: Id) -> Option<bool> {
        let (begin, end) = self.bounds(turns)?;
        let pass = |is_first| Pass {
            first_inner: turns.index,
            is_first,
            bounds: Some((begin.sum.clone(), end.sum.plus(-1, &Sum::integer(1)))),
            accumulators: turns.accumulators.clone(),
            ..Pass::default()
        };
        self.set(index, Value::of(Sum::of(TURN)));
        let first = self.construct(Scope::For, pass(true), &turns.body)?;
        let has_several = end.sum.plus(-1, &begin.sum).as_integer().is_none_or(|count| count > 1);
        for (id, is_carried) in &first.written {
            let memory = self.values[*id].memory;
            let value = Value { varies_otherwise: true, memory, ..Value::of(self.unknown()) };
            let is_carried = *is_carried && has_several;
            self.set(
                *id,
                Value { divergence: is_carried.then_some((Cause::SetInEarlierTurn, *id)), ..value },
            );
        }
        let mut pass = self.construct(Scope::For, pass(false), &turns.body)?;
        pass.needs_order |= pass.reads_of_sum > 0;
        if has_several {
            self.compare_accesses(&mut pass, turns.kind)?;
        }
        let is_other = |id: &Id| turns.accumulators.iter().all(|(own, _)| own != id);
        self.budget.spend(self.escaped.len())?;
        let reaches_private = self.escaped.iter().any(|id| *id <= turns.index);
        let needs_order = first.needs_order
            || pass.needs_order
            || reaches_private
            || pass.written.keys().any(is_other);
        self.diverge(pass.written.into_keys().filter(is_other), Cause::SetInFor);
        for (id, _) in &turns.accumulators {
            let total = Value::of(self.unknown());
            self.set(*id, total);
        }
        self.barrier(turns.at);
        Some(needs_order)
    }

    /// Looks for a turn that uses what another stores.
    fn compare_accesses(&mut self, pass: &mut Pass, kind: Loop) -> Option<()> {
        self.budget.spend(pass.stores.len() * (pass.loads.len() + pass.stores.len()) / 8)?;
        for store in &pass.stores {
            let (to, stride) = (&store.address, store.address.sum.factor(TURN));
            pass.needs_order |= !to.varies();
            let may_alias =
                |load: &&Access| load.address.memory.zip(to.memory).is_none_or(|(a, b)| a == b);
            let is_of_other_turn = |other: &Access| {
                let distance = other.address.sum.plus(-1, &to.sum).as_integer();
                distance.is_some_and(|it| {
                    it != 0 && it.checked_rem(stride).is_none_or(|rest| rest == 0)
                })
            };
            pass.needs_order |= pass.stores.iter().any(is_of_other_turn);
            for load in pass.loads.iter().filter(may_alias) {
                let distance = load.address.sum.plus(-1, &to.sum).as_integer();
                let is_regular = stride != 0 && !to.varies_otherwise;
                pass.needs_order |= !is_regular || distance != Some(0);
                let is_certain = store.is_certain && load.is_certain && to.memory.is_some();
                let what = match distance.filter(|_| is_certain && !to.varies_otherwise) {
                    Some(0) if stride == 0 && matches!(kind, Loop::Tile { .. }) => {
                        "each reads and writes the same element; store the tile in a SHARED array, and reduce that"
                    }
                    Some(0) if stride == 0 => {
                        "each reads and writes the same element; use FOR_SUM, FOR_MAX or an atomic"
                    }
                    Some(distance)
                        if stride != 0 && distance.unsigned_abs() == stride.unsigned_abs() =>
                    {
                        "one reads the element that its neighbour writes; write to another buffer"
                    }
                    _ => continue,
                };
                self.report(
                    store.at,
                    format!("the turns of a FOR must be independent, but {what}"),
                );
            }
        }
        Some(())
    }
}
