//! Runs steps, goes on after one has failed, and ends with a line for each.

use std::fs;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::command::{announce, logged, root};
use crate::needs::Need;

/// A step that can run beside others.
pub type Job<'a> = (String, Box<dyn FnOnce() -> Result<()> + Send + 'a>);

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Outcome {
    Passed,
    Skipped,
    Failed,
}

#[derive(Default)]
pub struct Summary(Mutex<Vec<(Outcome, String)>>);

impl Summary {
    fn add(&self, outcome: Outcome, line: String) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push((outcome, line));
    }

    /// Gives the step's result, if it passed.
    pub fn step<T>(&self, name: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        announce(&format!("== {name}"));
        let start = Instant::now();
        let (result, seconds) = (step(), start.elapsed().as_secs());
        let time = format!("{:2}:{:02}", seconds / 60, seconds % 60);
        match &result {
            Ok(_) => self.add(Outcome::Passed, format!("passed   {time}  {name}")),
            Err(error) => {
                announce(&format!("== {name} FAILED: {error:#}"));
                self.add(Outcome::Failed, format!("FAILED   {time}  {name}: {error}"));
            }
        }
        result.ok()
    }

    /// Runs the jobs in order, two at a time, since many keep only one core busy. Each writes to a
    /// file in `target/test-logs`, which is printed if it fails.
    pub fn side_by_side(&self, jobs: Vec<Job<'_>>) {
        let (jobs, folder) = (Mutex::new(jobs.into_iter()), root().join("target/test-logs"));
        let next = || jobs.lock().ok()?.next();
        let work = || {
            while let Some((name, job)) = next() {
                let file = name.replace(|c: char| !c.is_alphanumeric(), "-") + ".log";
                self.step(&name, || {
                    let log = fs::create_dir_all(&folder).map(|()| folder.join(&file))?;
                    logged(&log, job).map_err(|error| {
                        let log = fs::read(&log).unwrap_or_default();
                        let log = String::from_utf8_lossy(&log);
                        eprint!("{log}");
                        error.context(format!("see target/test-logs/{file}{}", panics_in(&log)))
                    })
                });
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(work);
            work();
        });
    }

    pub fn skip(&self, name: &str, missing: &[Need]) {
        let missing = Vec::from_iter(missing.iter().map(|need| need.name)).join("; ");
        self.add(Outcome::Skipped, format!("skipped         {name}, for lack of {missing}"));
    }

    /// Fails if a step did, or if one was skipped with `CI=true`.
    pub fn end(self) -> Result<()> {
        let mut steps = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        steps.sort_by_key(|(outcome, _)| *outcome);
        eprintln!();
        steps.iter().for_each(|(_, line)| eprintln!("{line}"));
        let [passed, skipped, failed] = [Outcome::Passed, Outcome::Skipped, Outcome::Failed]
            .map(|wanted| steps.iter().filter(|(outcome, _)| *outcome == wanted).count());
        announce(&format!("{passed} passed, {failed} failed, {skipped} skipped"));
        ensure!(failed == 0, "{failed} of {} steps failed", steps.len());
        let in_ci =
            std::env::var("CI").is_ok_and(|ci| matches!(&*ci.trim().to_lowercase(), "true" | "1"));
        ensure!(skipped == 0 || !in_ci, "nothing may be skipped with CI=true");
        Ok(())
    }
}

/// The start of the first few panics' messages. CI services often keep only the end of the output.
fn panics_in(log: &str) -> String {
    let panics = log.split(" panicked at ").skip(1).take(4);
    let lines = panics.flat_map(|panic| panic.lines().take(4).take_while(|line| !line.is_empty()));
    lines.map(|line| format!("\n    {line:.300}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_step_stops_no_other_but_fails_the_run() {
        let summary = Summary::default();
        assert_eq!(summary.step("lint", || Err::<(), _>(anyhow::anyhow!("too long"))), None);
        assert_eq!(summary.step("test", || Ok(7)), Some(7));
        assert_eq!(summary.end().unwrap_err().to_string(), "1 of 2 steps failed");
    }

    #[test]
    fn the_summary_repeats_why_a_test_panicked() {
        let log = "test a ... ok\nthread 'b' panicked at b.rs:1:2:\n3 is not 4\n\nfailures:\n";
        assert_eq!(panics_in(log), "\n    b.rs:1:2:\n    3 is not 4");
    }
}
