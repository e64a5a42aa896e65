//! Follows expressions: the reads and writes of variables and of memory.

use super::flow::{Access, Flow, Scope};
use super::tree::{COMPOUND_LITERAL, Expression, Id, Reduction, Shape};
use super::value::{Affine, Cause, ITERATION, Value, symbol};

/// What an expression names.
enum Place {
    /// A thread's own variable, or a part of it. It can take `left` more subscripts.
    Private {
        id: Id,
        at: usize,
        index: Option<Value>,
        left: usize,
    },
    Memory(Value),
    /// The iteration's own element of a tile.
    Tile,
    /// It has a value and no address.
    None(Value),
}

impl<'a> Flow<'a> {
    pub fn declare(&mut self, id: Id, value: Option<&'a Expression<'a>>) -> Option<()> {
        let variable = &self.function.variables[id];
        if variable.is_shared {
            return Some(());
        }
        if variable.shape == Shape::Unknown {
            self.escaped.insert(id);
        }
        // It may be on the stack, where a compiler need not give each lane its own.
        self.pass.needs_order |= variable.dimensions > 0
            || variable.shape == Shape::Record
            || self.escaped.contains(&id);
        let value = match value {
            Some(value) => self.evaluate(value)?,
            None => Value::of(self.unknown()),
        };
        self.set(id, value);
        Some(())
    }

    pub fn evaluate(&mut self, expression: &'a Expression<'a>) -> Option<Value> {
        self.budget.spend(1)?;
        Some(match expression {
            Expression::Integer(value) | Expression::Literal { value, .. } => {
                Value::of(Affine::integer(*value))
            }
            Expression::Other("sizeof") => Value::of(self.unknown()),
            Expression::Other(text) => Value::of(Affine::of(symbol(text))),
            Expression::Variable(..)
            | Expression::Index(..)
            | Expression::Field(..)
            | Expression::TileElement => {
                let place = self.place(expression)?;
                self.read(&place)
            }
            Expression::Address(of) => match self.place(of)? {
                Place::Private { id, .. } => self.escape(id),
                Place::Memory(address) | Place::None(address) => address,
                Place::Tile => {
                    self.pass.needs_order = true;
                    self.read(&Place::Tile)
                }
            },
            Expression::Cast(.., operand) => self.evaluate(operand)?,
            Expression::Assign { operator, place, value, at } => {
                self.assign(operator, place, value, *at)?
            }
            Expression::Binary(",", left, right) => {
                self.evaluate(left).and_then(|_| self.evaluate(right))?
            }
            Expression::Binary(operator @ ("&&" | "||"), left, right) => {
                let is_certain = *operator == "&&" && self.skips_first_iteration(left);
                let left = self.evaluate(left)?;
                left.combine(operator, &self.evaluate_if(&left, is_certain, right)?)
            }
            Expression::Binary(operator, left, right) => {
                self.evaluate(left)?.combine(operator, &self.evaluate(right)?)
            }
            Expression::Ternary(test, yes, no) => {
                let (is_certain, test) = (self.skips_first_iteration(test), self.evaluate(test)?);
                let either = self
                    .evaluate_if(&test, is_certain, yes)?
                    .combine(":", &self.evaluate_if(&test, false, no)?);
                // A test may pick the value that is right for this thread, as a cache's does.
                let of_test =
                    test.divergence.filter(|(cause, _)| *cause != Cause::SetInEarlierIteration);
                Value { divergence: either.divergence.or(of_test), ..test.combine("?", &either) }
            }
            Expression::Call(name, arguments) => self.call(name, arguments)?,
        })
    }

    fn evaluate_if(
        &mut self,
        test: &Value,
        is_certain: bool,
        expression: &'a Expression<'a>,
    ) -> Option<Value> {
        let outer = self.enter(test, is_certain);
        self.evaluate(expression).inspect(|_| self.guard = outer)
    }

    fn call(&mut self, name: &str, arguments: &'a [Expression<'a>]) -> Option<Value> {
        let is_atomic = name.starts_with("ATOMIC_");
        self.pass.needs_order |=
            is_atomic || name == COMPOUND_LITERAL || self.simple_helpers.get(name) == Some(&false);
        if name == COMPOUND_LITERAL && self.scope == Scope::Group {
            // It is memory of the thread's own, with no name.
            self.escaped.insert(0);
        }
        let (mut result, mut memory) = (Value::of(Affine::of(symbol(name))), None);
        for argument in arguments {
            let argument = self.evaluate(argument)?;
            if is_atomic && argument.memory.is_some() {
                self.check_after_all(&argument.affine, self.at);
            }
            if self.scope == Scope::For
                && argument.memory.is_some()
                && self.simple_helpers.contains_key(name)
            {
                // The `HELPER` function may read any element.
                self.pass.loads.push(Access {
                    address: argument.through(name),
                    is_certain: false,
                    at: 0,
                });
            }
            (result, memory) = (result.combine("()", &argument), argument.memory);
        }
        if is_atomic {
            result = Value { varies_non_affinely: true, ..Value::of(self.unknown()) };
        }
        Some(Value { memory: memory.filter(|_| name == "(*)"), ..result })
    }

    fn escape(&mut self, id: Id) -> Value {
        self.escaped.insert(id);
        Value { varies_non_affinely: true, ..Value::of(self.unknown()) }
    }

    fn place(&mut self, expression: &'a Expression<'a>) -> Option<Place> {
        if let Expression::Variable(_, at) = expression {
            self.at = *at;
        }
        Some(match expression {
            Expression::Variable(id, at) => match &self.function.variables[*id] {
                array if array.is_shared && array.dimensions > 0 => {
                    Place::None(self.values[*id].clone())
                }
                scalar if scalar.is_shared => Place::Memory(self.values[*id].clone()),
                own => Place::Private { id: *id, at: *at, index: None, left: own.dimensions },
            },
            Expression::Index(base, subscript) => {
                let (place, subscript) = (self.place(base)?, self.evaluate(subscript)?);
                match place {
                    Place::Private { id, at, index, left: left @ 1.. } => {
                        let index = index.unwrap_or_default().combine("+", &subscript);
                        Place::Private { id, at, index: Some(index), left: left - 1 }
                    }
                    // A row of an array of arrays, or an array in a struct.
                    Place::Memory(row) => Place::Memory(row.through("[]").combine("+", &subscript)),
                    Place::None(table) if let Expression::Other(name) = **base => Place::Memory(
                        Value { memory: Some(symbol(name)), ..table }.combine("+", &subscript),
                    ),
                    pointer => Place::Memory(self.read(&pointer).combine("+", &subscript)),
                }
            }
            Expression::Field(base, name) => match self.place(base)? {
                Place::Private { id, at, index, left } => {
                    Place::Private { id, at, index: index.or(Some(Value::default())), left }
                }
                // Each field is an array of its own.
                Place::Memory(address) => {
                    let field = Affine::of(symbol(name));
                    let memory = address.memory.map(|memory| symbol((memory, name)));
                    Place::Memory(Value {
                        affine: address.affine.plus(1, &field),
                        memory,
                        ..address
                    })
                }
                Place::None(value) => Place::None(value.through(name)),
                Place::Tile => Place::Tile,
            },
            Expression::TileElement => Place::Tile,
            other => Place::None(self.evaluate(other)?),
        })
    }

    fn read(&mut self, place: &Place) -> Value {
        match place {
            Place::None(value) => value.clone(),
            Place::Tile => Value { varies_non_affinely: true, ..Value::of(self.unknown()) },
            Place::Private { id, left, .. } if *left > 0 || self.escaped.contains(id) => {
                self.escape(*id)
            }
            Place::Private { id, at, index, .. } => {
                let mut value = self.values[*id].clone();
                value.accumulator_mask |= self.accumulator_bit(*id);
                self.pass.reads_of_sum += isize::from(self.pass.reduces(*id, Reduction::Sum));
                if let Some(index) = index {
                    // A thread has the same iterations in each loop, so it may find what it wrote.
                    let is_own = index.varies()
                        && self.strides.contains(&(*id, index.affine.factor(ITERATION)));
                    value.divergence.take_if(|(cause, _)| is_own && *cause == Cause::SetInFor);
                    value = Value { affine: self.unknown(), ..value.combine("[]", index) };
                }
                match (self.scope, value.divergence) {
                    (Scope::Once, Some(found @ (Cause::SetInFor, _)))
                    | (Scope::For, Some(found @ (Cause::SetInOnce | Cause::Overwritten, _))) => {
                        self.report_divergence(*at, found);
                    }
                    (_, Some(found @ (Cause::SetInFor, _)))
                        if *id < self.first_id_in_special_loop =>
                    {
                        self.report_divergence(*at, found);
                    }
                    // A loop that passes the threads' partial sums on would also reset them.
                    (Scope::For, Some(found @ (Cause::SetInFor, of)))
                        if self.totals.contains(&of) =>
                    {
                        self.report_divergence(*at, found);
                    }
                    _ => {}
                }
                value
            }
            Place::Memory(address) => {
                self.note_for_team(address, None);
                if self.scope == Scope::For {
                    let is_certain = !self.guard.is_uncertain;
                    self.pass.loads.push(Access { address: address.clone(), is_certain, at: 0 });
                }
                let is_seen_by_all = self.scope == Scope::Group && address.memory.is_some();
                let loaded_from = is_seen_by_all.then(|| (address.affine.clone(), self.barriers));
                Value { memory: None, loaded_from, ..address.through("load") }
            }
        }
    }

    fn assign(
        &mut self,
        operator: &str,
        place: &'a Expression<'a>,
        value: &'a Expression<'a>,
        at: usize,
    ) -> Option<Value> {
        let (mut new, target) = (self.evaluate(value)?, self.place(place)?);
        let update = operator.strip_suffix('=').filter(|update| !update.is_empty());
        if let (Place::Private { id, .. }, Some(found @ (Cause::SetInEarlierIteration, other))) =
            (&target, new.divergence)
            && self.is_accumulator(*id)
            && other != *id
        {
            self.report_divergence(at, found);
        }
        if let Some(update) = update {
            new = self.read(&target).combine(update, &new);
        }
        match target {
            Place::Private { id, index, .. } => {
                let adds = matches!(operator, "+=" | "-=") || operator == "=" && value.adds_to(id);
                if self.is_accumulator(id) {
                    self.accumulate(id, update, adds, value, &new, at);
                } else if adds
                    && index.is_none()
                    && self.scope == Scope::For
                    && id < self.pass.first_inner
                {
                    self.totals.insert(id);
                }
                self.write(id, index.as_ref(), new.clone(), update.is_some() || value.mentions(id));
            }
            Place::Memory(address) => self.store(address, &new, update, at)?,
            Place::Tile => new.divergence.into_iter().for_each(|it| self.report_divergence(at, it)),
            // A variable from outside the function.
            Place::None(_) => self.pass.needs_order = true,
        }
        // `x++` has the old value, and `++x` the new.
        Some(Value { affine: self.unknown(), varies_non_affinely: new.varies(), ..new })
    }

    fn write(&mut self, id: Id, index: Option<&Value>, mut value: Value, is_update: bool) {
        if self.scope == Scope::Group {
            value.divergence = value.divergence.or(self.guard.divergence);
        }
        if self.scope != Scope::Group && id <= self.pass.first_inner {
            let is_carried = (is_update || value.varies() && !self.guard.varies)
                && index.is_none()
                && (value.accumulator_mask == 0 || self.is_accumulator(id));
            // An iteration that ends by resetting it passes nothing on.
            let is_reset = !is_update && !value.varies() && !self.guard.is_uncertain;
            let known = self.pass.written.entry(id).or_default();
            *known = is_carried || *known && !is_reset;
        }
        if let Some(index) = index {
            self.strides.insert((id, index.affine.factor(ITERATION)));
            value.varies_non_affinely |=
                value.varies() || index.varies() || self.values[id].varies();
            (value.memory, value.loaded_from) = (None, None);
        }
        value.varies_non_affinely |= self.guard.varies;
        self.set(id, value);
    }

    fn store(
        &mut self,
        address: Value,
        value: &Value,
        update: Option<&str>,
        at: usize,
    ) -> Option<()> {
        // A thread may use what only it knows to decide that it is the one to store.
        let is_chosen = self.guard.divergence.is_some();
        match value
            .divergence
            .or(address.divergence)
            .filter(|_| !is_chosen && self.scope != Scope::Once)
        {
            Some(found) if address.memory.is_some() => self.report_divergence(at, found),
            _ => {}
        }
        let is_certain = !self.guard.is_uncertain;
        let old = symbol(("load", &address.affine));
        let is_repeatable = match update {
            Some(update) => matches!(update, "|" | "&" | "%"),
            None => value.affine.factor(old) == 0 || value.affine == Affine::of(old),
        };
        if self.scope == Scope::Group
            && !is_repeatable
            && !is_chosen
            && address.memory.is_some()
            && self.function.is_kernel
        {
            let message = "every thread runs the code outside FOR and ONCE, so each would update this element; put ONCE before it";
            self.report(at, message.into());
        }
        if self.scope != Scope::Group && is_certain && !address.varies_non_affinely {
            self.overwrite(&address.affine)?;
        }
        match self.scope {
            Scope::Group if address.memory.is_some() && !is_chosen && !self.guard.is_uncertain => {
                self.stored_by_all.insert(address.affine.clone());
            }
            Scope::Once | Scope::For if update.is_some() => {
                self.check_after_all(&address.affine, at)
            }
            _ => {}
        }
        self.note_for_team(&address, Some(at));
        // The loops that call a `HELPER` function do not see where it stores.
        self.pass.needs_order |= !self.function.is_kernel;
        if self.scope == Scope::For {
            self.pass.stores.push(Access { address, is_certain, at });
        }
        Some(())
    }

    /// For an element that one thread updates.
    fn check_after_all(&mut self, address: &Affine, at: usize) {
        if self.stored_by_all.contains(address) {
            let message = "every thread sets this element above, and a slow one would undo the update; put ONCE before that";
            self.report(at, message.into());
        }
    }

    /// Marks the variables that threads may be loading while this construct stores to `address`.
    fn overwrite(&mut self, address: &Affine) -> Option<()> {
        self.budget.spend(self.values.len() / 16)?;
        let stored = match &self.pass.bounds {
            Some((first, last)) => [first, last].map(|iteration| address.at_iteration(iteration)),
            None => [address.clone(), address.clone()],
        };
        let outer = self.pass.first_inner.min(self.values.len());
        for id in 0..outer {
            let value = &self.values[id];
            let is_hit = |(from, barriers): &(Affine, usize)| {
                *barriers == self.barriers && stored.contains(from)
            };
            if value.loaded_from.as_ref().is_some_and(is_hit) {
                self.set(id, Value { divergence: Some((Cause::Overwritten, id)), ..value.clone() });
            }
        }
        Some(())
    }
}
