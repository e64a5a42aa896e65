//! Follows the dialect's loops.
//!
//! A `FOR`'s body is followed twice. The first pass finds what an iteration leaves behind, and the
//! second sees that as a later iteration would.

use std::collections::HashSet;

use super::flow::{Access, Flow, Pass, Scope};
use super::tree::{Expression, For, Id, Loop, Node, Statement};
use super::value::{Affine, Cause, ITERATION, Symbol, Value, symbol};

/// The elements that every iteration of a `FOR_TEAMS` is sure to use.
#[derive(Default)]
pub(super) struct Team {
    /// The construct that the code is in may be skipped.
    is_uncertain: bool,
    loads: Vec<Affine>,
    stores: Vec<(Affine, usize)>,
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

    fn bounds(&mut self, for_loop: &'a For<'a>) -> Option<(Value, Value)> {
        let (begin, end) = (self.evaluate(&for_loop.begin)?, self.evaluate(&for_loop.end)?);
        if let Some(divergence) = begin.divergence.or(end.divergence) {
            self.report_divergence(for_loop.at, divergence);
        }
        Some((begin, end))
    }

    /// A team's threads run one iteration as a group's threads run a kernel. `teams.rs` compares
    /// the iterations.
    pub fn teams(&mut self, teams: &'a For<'a>) -> Option<()> {
        let ((begin, end), iteration) = (self.bounds(teams)?, symbol(("team", teams.index)));
        self.set(teams.index, Value::of(Affine::of(iteration)));
        let barriers = self.barriers;
        let outer = (
            self.guard,
            self.has_jumped,
            std::mem::take(&mut self.strides),
            self.first_id_in_special_loop,
        );
        self.first_id_in_special_loop = teams.index;
        (self.team, self.guard.is_uncertain) = (Some(Team::default()), false);
        self.statement(&teams.body)?;
        (self.guard, self.has_jumped, self.strides, self.first_id_in_special_loop) = outer;
        let team = self.team.take().unwrap_or_default();
        if end.affine.plus(-1, &begin.affine).as_integer().is_none_or(|count| count > 1) {
            self.compare_iterations(&team, iteration)?;
            let ends = [begin.affine, end.affine.plus(-1, &Affine::integer(1))];
            let stored = team
                .stores
                .iter()
                .flat_map(|(to, _)| ends.iter().map(|end| to.with(iteration, end)));
            self.check_earlier_loads(teams, &stored.collect(), barriers)?;
        }
        self.barrier(teams.at);
        Some(())
    }

    /// For a load, or for the store that stands `at`. A `FOR` counts with its first iteration.
    pub fn note_for_team(&mut self, address: &Value, at: Option<usize>) {
        let is_certain =
            !self.guard.is_uncertain && !address.varies_non_affinely && address.memory.is_some();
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
            .map_or(address.affine.clone(), |(first, _)| address.affine.at_iteration(first));
        match at {
            Some(at) => team.stores.push((address, at)),
            None => team.loads.push(address),
        }
    }

    fn compare_iterations(&mut self, team: &Team, iteration: Symbol) -> Option<()> {
        self.budget.spend(team.stores.len() * team.loads.len() / 8)?;
        for (to, at) in &team.stores {
            let stride = to.factor(iteration).unsigned_abs();
            let is_neighbour = |from: &Affine| {
                from.plus(-1, to).as_integer().map(i64::unsigned_abs) == Some(stride)
            };
            if stride != 0 && team.loads.iter().any(is_neighbour) {
                let rule = "the iterations of FOR_TEAMS must be independent, but one reads the element that its neighbour writes";
                self.report(*at, format!("{rule}; write to another buffer"));
            }
        }
        Some(())
    }

    /// A slow team may still be loading, before the loop, what a fast one stores in it.
    fn check_earlier_loads(
        &mut self,
        teams: &'a For<'a>,
        stored: &HashSet<Affine>,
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

    pub fn shared_loop(&mut self, for_loop: &'a For<'a>) -> Option<()> {
        // The other loops give their iterations to threads differently from a `FOR`.
        let strides = (for_loop.kind != Loop::Threads).then(|| std::mem::take(&mut self.strides));
        let outer = self.first_id_in_special_loop;
        if strides.is_some() {
            self.first_id_in_special_loop = for_loop.index;
        }
        let needs_order = self.follow_iterations(for_loop, for_loop.index)?;
        if let Loop::Tile { row } = for_loop.kind {
            // SIMD lanes share only a row, but threads share the columns too.
            let column = Value::of(self.unknown());
            self.set(for_loop.index, column);
            self.follow_iterations(for_loop, row)?;
        }
        if needs_order && matches!(for_loop.kind, Loop::Threads | Loop::Tile { .. }) {
            self.dependent.push(for_loop.spelt_at);
        }
        self.first_id_in_special_loop = outer;
        self.strides = strides.unwrap_or_else(|| std::mem::take(&mut self.strides));
        Some(())
    }

    /// Gives whether the iterations have to run in order, as `index` counts them.
    fn follow_iterations(&mut self, for_loop: &'a For<'a>, index: Id) -> Option<bool> {
        let (begin, end) = self.bounds(for_loop)?;
        let pass = |is_first| Pass {
            first_inner: for_loop.index,
            is_first,
            bounds: Some((begin.affine.clone(), end.affine.plus(-1, &Affine::integer(1)))),
            accumulators: for_loop.accumulators.clone(),
            ..Pass::default()
        };
        self.set(index, Value::of(Affine::of(ITERATION)));
        let first = self.construct(Scope::For, pass(true), &for_loop.body)?;
        let has_several =
            end.affine.plus(-1, &begin.affine).as_integer().is_none_or(|count| count > 1);
        for (id, is_carried) in &first.written {
            let memory = self.values[*id].memory;
            let value = Value { varies_non_affinely: true, memory, ..Value::of(self.unknown()) };
            let is_carried = *is_carried && has_several;
            self.set(
                *id,
                Value {
                    divergence: is_carried.then_some((Cause::SetInEarlierIteration, *id)),
                    ..value
                },
            );
        }
        let mut pass = self.construct(Scope::For, pass(false), &for_loop.body)?;
        pass.needs_order |= pass.reads_of_sum > 0;
        if has_several {
            self.compare_accesses(&mut pass, for_loop.kind)?;
        }
        let is_other = |id: &Id| for_loop.accumulators.iter().all(|(own, _)| own != id);
        self.budget.spend(self.escaped.len())?;
        let reaches_private = self.escaped.iter().any(|id| *id <= for_loop.index);
        let needs_order = first.needs_order
            || pass.needs_order
            || reaches_private
            || pass.written.keys().any(is_other);
        self.diverge(pass.written.into_keys().filter(is_other), Cause::SetInFor);
        for (id, _) in &for_loop.accumulators {
            let total = Value::of(self.unknown());
            self.set(*id, total);
        }
        self.barrier(for_loop.at);
        Some(needs_order)
    }

    /// Looks for an iteration that uses what another stores.
    fn compare_accesses(&mut self, pass: &mut Pass, kind: Loop) -> Option<()> {
        self.budget.spend(pass.stores.len() * (pass.loads.len() + pass.stores.len()) / 8)?;
        for store in &pass.stores {
            let (to, stride) = (&store.address, store.address.affine.factor(ITERATION));
            pass.needs_order |= !to.varies();
            let may_alias =
                |load: &&Access| load.address.memory.zip(to.memory).is_none_or(|(a, b)| a == b);
            let is_of_other_iteration = |other: &Access| {
                let distance = other.address.affine.plus(-1, &to.affine).as_integer();
                distance.is_some_and(|it| {
                    it != 0 && it.checked_rem(stride).is_none_or(|rest| rest == 0)
                })
            };
            pass.needs_order |= pass.stores.iter().any(is_of_other_iteration);
            for load in pass.loads.iter().filter(may_alias) {
                let distance = load.address.affine.plus(-1, &to.affine).as_integer();
                let is_regular = stride != 0 && !to.varies_non_affinely;
                pass.needs_order |= !is_regular || distance != Some(0);
                let is_certain = store.is_certain && load.is_certain && to.memory.is_some();
                let what = match distance.filter(|_| is_certain && !to.varies_non_affinely) {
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
                    format!("the iterations of a FOR must be independent, but {what}"),
                );
            }
        }
        Some(())
    }
}
