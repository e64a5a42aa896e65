//! What is built for another system, and what is asked of it there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::{announce, artifacts, run};

const TARGETS: &str = "--package streamexec-cli --package streamexec-tests --package cuda-stand-in \
    --bin streamexec --example system";

pub struct Programs(BTreeMap<String, PathBuf>);

impl Programs {
    pub fn build(target: &str, linker: &str) -> Result<Self> {
        let linker = format!("target.{target}.linker='{linker}'");
        artifacts(&format!("--target {target} --config {linker} {TARGETS}")).map(Self)
    }

    pub fn file(&self, name: &str) -> Result<&Path> {
        self.0.get(name).map(PathBuf::as_path).with_context(|| format!("{name} was not built"))
    }

    /// Runs the conformance suite on a device, and then these checks of the example `system`.
    /// `start` makes the command that runs a program there.
    pub fn check(
        &self,
        start: impl Fn(&Path) -> Command,
        device: &str,
        checks: &str,
    ) -> Result<()> {
        announce(&format!("streamexec check --device {device}"));
        let mut suite = start(self.file("streamexec")?);
        let ended = suite.args(["check", "--json", "--device", device]).output()?;
        let log = String::from_utf8_lossy(&ended.stderr);
        let report: Value = serde_json::from_slice(&ended.stdout)
            .with_context(|| format!("the suite on {device} ended with {}: {log}", ended.status))?;
        for case in report["cases"].as_array().into_iter().flatten() {
            let [name, outcome, detail] =
                ["name", "outcome", "detail"].map(|key| case[key].as_str().unwrap_or_default());
            if outcome != "passed" {
                eprintln!("{outcome:8}{name}: {detail}");
            }
        }
        let [passed, failed, skipped] = ["passed", "failed", "skipped"].map(|key| &report[key]);
        let counts = format!("{device}: {passed} passed, {failed} failed, {skipped} skipped");
        eprintln!("{counts}");
        // With no compiler, the suite would pass by skipping every kernel.
        ensure!(ended.status.success() && skipped == 0, "{counts}");
        run(start(self.file("system")?).arg(device).args(checks.split(' ')))
    }
}
