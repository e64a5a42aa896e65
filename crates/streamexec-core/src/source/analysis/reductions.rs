//! Follows the writes to a loop's accumulators, of which each thread has only its own partial
//! result.

use super::flow::Flow;
use super::tree::{Expression, Id, Reduction};
use super::value::Value;
use crate::source::version::Version;

impl Flow<'_> {
    /// Its bit in [`Value::parts`], if it is an accumulator.
    pub fn accumulator_bit(&self, id: Id) -> u8 {
        self.pass.accumulators.iter().position(|(own, _)| *own == id).map_or(0, |at| 1 << at)
    }

    pub fn is_accumulator(&self, id: Id) -> bool {
        self.accumulator_bit(id) != 0
    }

    /// Checks that an accumulator may get `new`, through `= value` or an update by it such as `+=`.
    pub fn accumulate(
        &mut self,
        id: Id,
        update: Option<&str>,
        adds: bool,
        value: &Expression<'_>,
        new: &Value,
        at: usize,
    ) {
        let (name, accumulator_mask) =
            (self.function.variables[id].name, new.accumulator_mask | self.guard.accumulator_mask);
        if accumulator_mask & !self.accumulator_bit(id) != 0 {
            self.report(at, format!("each thread has only its part of a reduction, so `{name}` cannot depend on the other; for an arg-max, use argmax_key"));
        }
        // Version 1 was released with this allowed.
        let is_replaced = self.version == Version::Two
            && self.escaped.is_empty()
            && accumulator_mask == 0
            && !self.guard.is_uncertain
            && new.varies();
        if self.pass.reduces(id, Reduction::Sum) {
            self.pass.reads_of_sum -= isize::from(adds);
            self.pass.needs_order |= !adds;
            if self.guard.accumulator_mask != 0
                || !adds && (update.is_some() || value.transforms(id) || is_replaced)
            {
                self.report(at, format!("each thread has only its part of `{name}`, so FOR_SUM can do nothing but add to it"));
            }
        } else {
            self.pass.needs_order |= update.is_some() || accumulator_mask == 0;
            // `|=` keeps the larger of two truth values.
            if adds || is_replaced || update.is_some_and(|update| update != "|") {
                self.report(at, format!("each thread has its own `{name}`, so FOR_MAX can do nothing but keep the larger of it and a value"));
            }
        }
    }
}
