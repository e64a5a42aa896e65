//! Runs steps, goes on after one has failed, and ends with a line for each.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::command::announce;
use crate::needs::Need;

#[derive(Default)]
pub struct Summary {
    lines: Vec<String>,
    failed: usize,
    skipped: usize,
}

impl Summary {
    /// Gives the step's result, if it passed.
    pub fn step<T>(&mut self, name: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        announce(&format!("== {name}"));
        let start = Instant::now();
        let (result, seconds) = (step(), start.elapsed().as_secs());
        let time = format!("{:2}:{:02}", seconds / 60, seconds % 60);
        self.lines.push(match &result {
            Ok(_) => format!("passed   {time}  {name}"),
            Err(error) => format!("FAILED   {time}  {name}: {error:#}"),
        });
        self.failed += usize::from(result.is_err());
        result.ok()
    }

    pub fn skip(&mut self, name: &str, missing: &[Need]) {
        let missing = Vec::from_iter(missing.iter().map(|need| need.name)).join("; ");
        self.lines.push(format!("skipped         {name}, for lack of {missing}"));
        self.skipped += 1;
    }

    /// Fails if a step did, or if one was skipped with `CI=true`.
    pub fn end(self) -> Result<()> {
        let Self { lines, failed, skipped } = self;
        let passed = lines.len() - failed - skipped;
        eprintln!("\n{}", lines.join("\n"));
        announce(&format!("{passed} passed, {failed} failed, {skipped} skipped"));
        ensure!(failed == 0, "{failed} of {} steps failed", lines.len());
        let in_ci =
            std::env::var("CI").is_ok_and(|ci| matches!(&*ci.trim().to_lowercase(), "true" | "1"));
        ensure!(skipped == 0 || !in_ci, "nothing may be skipped with CI=true");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_step_stops_no_other_but_fails_the_run() {
        let mut summary = Summary::default();
        assert_eq!(summary.step("lint", || Err::<(), _>(anyhow::anyhow!("too long"))), None);
        assert_eq!(summary.step("test", || Ok(7)), Some(7));
        assert!(summary.lines[0].starts_with("FAILED") && summary.lines[0].ends_with("too long"));
        assert_eq!(summary.end().unwrap_err().to_string(), "1 of 2 steps failed");
    }
}
