//! Commands whose parts each have needs of their own, and go on after one has failed.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::command::announce;
use crate::needs::{self, Need};

pub trait Part: ValueEnum + Copy {
    fn needs(self) -> &'static [Need];

    /// As the command line has it.
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

/// Runs the chosen parts, or all if none is, and ends with a line for each.
pub fn each<P: Part>(chosen: &[P], mut check: impl FnMut(P) -> Result<()>) -> Result<()> {
    let (mut lines, mut failed, mut skipped) = (Vec::new(), 0, 0);
    for part in if chosen.is_empty() { P::value_variants() } else { chosen } {
        let name = part.name();
        announce(&format!("== {name}"));
        let missing = Vec::from_iter(needs::install(part.needs()).iter().map(|need| need.name));
        lines.push(match missing.is_empty().then(|| check(*part)) {
            Some(Ok(())) => format!("passed   {name}"),
            Some(Err(error)) => {
                failed += 1;
                format!("FAILED   {name}: {error:#}")
            }
            None => {
                skipped += 1;
                format!("skipped  {name}: could not get {}", missing.join("; "))
            }
        });
    }
    announce(&format!("done\n{}", lines.join("\n")));
    ensure!(failed == 0, "{failed} of {} parts failed", lines.len());
    needs::allow_skipping(skipped)
}
