//! Commands whose parts each have needs of their own.

use anyhow::Result;
use clap::ValueEnum;

use crate::install::install;
use crate::needs::Need;
use crate::summary::Summary;

pub trait Part: ValueEnum + Copy {
    fn needs(self) -> &'static [Need];

    /// As the command line has it.
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

/// Runs the chosen parts, or all if none is, and ends with a line for each.
pub fn each<P: Part>(chosen: &[P], mut check: impl FnMut(P) -> Result<()>) -> Result<()> {
    let summary = Summary::default();
    for part in if chosen.is_empty() { P::value_variants() } else { chosen } {
        match &install(part.needs())[..] {
            [] => _ = summary.step(&part.name(), || check(*part)),
            missing => summary.skip(&part.name(), missing),
        }
    }
    summary.end()
}
