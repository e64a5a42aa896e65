//! Checks for errors that depend on a tensor's values. A kernel clamps an index and skips a
//! division by 0, so a run goes on safely. It looks for such elements on the way, and reports them
//! when it has finished.

use anyhow::{Context as _, Result, anyhow};
use streamexec::{Buffer, Stream};

use super::context::Context;
use crate::kernel::Sink;
use crate::model::Node;
use crate::tensor::{Tensor, Type};

/// What a check finds where all is well.
const NO_FAULT: i64 = i64::MIN;

#[derive(Clone, Copy)]
pub enum Rule {
    /// Each is an index into an axis of this size.
    Index(usize),
    Divisor,
}

pub struct Check {
    node: usize,
    rule: Rule,
    /// The largest wrong element.
    found: Buffer<i64>,
}

impl Rule {
    fn to_result(self, found: i64) -> Result<()> {
        match self {
            _ if found == NO_FAULT => Ok(()),
            Self::Index(len) => Err(anyhow!("index {found} is out of range for an axis of {len}")),
            Self::Divisor => Err(anyhow!("an integer is divided by 0")),
        }
    }
}

impl Context<'_> {
    pub fn check(&self, rule: Rule, tensor: &Tensor) -> Result<()> {
        // An element that is broadcast needs only one check.
        let view = self.view(tensor)?;
        let once = view.with_axes(
            view.axes()
                .map(|(size, stride)| (if stride == 0 { size.min(1) } else { size }, stride)),
        );
        let flat = Tensor::from(self.reshape(&once.clone().into(), &[once.len()])?).cast(Type::I64);
        let is_valid = match rule {
            Rule::Index(len) => {
                let len = Tensor::scalar(Type::I64, len as i64);
                flat.is_below(&len) & !&flat.is_below(-&len)
            }
            Rule::Divisor => !&flat.equals(0.0),
        };
        let [no_fault, lowest] = [0, 1].map(|more| Tensor::literal(Type::I64, NO_FAULT + more));
        let found = self.reduce(Sink::Max, &is_valid.select(&no_fault, flat.max(lowest)), &[0])?;
        if found.is_on_host() {
            return rule.to_result(self.number(&found)?.int());
        }
        let check = Check { node: self.node, rule, found: self.dense(&found)?.cast()? };
        self.side_effects.checks.borrow_mut().push(check);
        Ok(())
    }
}

/// A run's checks, with all that they found in one buffer.
pub struct CheckResults {
    rules: Vec<(usize, Rule)>,
    found: Buffer<i64>,
}

impl CheckResults {
    pub fn collect(stream: &Stream, checks: Vec<Check>) -> Result<Self> {
        let found = stream.alloc(checks.len())?;
        for (at, check) in checks.iter().enumerate() {
            stream.copy(&check.found, &found.view(at..=at)?)?;
        }
        Ok(Self { rules: checks.iter().map(|check| (check.node, check.rule)).collect(), found })
    }

    /// Waits for the run, if it has checks.
    pub fn report(&self, stream: &Stream, nodes: &[Node]) -> Result<()> {
        if self.rules.is_empty() {
            return Ok(());
        }
        let mut all = self.rules.iter().zip(stream.download(&self.found)?);
        all.try_for_each(|((node, rule), found)| {
            rule.to_result(found).with_context(|| nodes[*node].to_string())
        })
    }
}
