//! Runs the conformance suite through a `streamexec` program.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::announce;

/// Only optional capabilities may be skipped. With no compiler, the suite would skip every kernel and pass.
pub fn check(mut streamexec: Command, device: &str) -> Result<()> {
    announce(&format!("streamexec check --device {device}"));
    let ended = streamexec.args(["check", "--json", "--device", device]).output()?;
    let log = String::from_utf8_lossy(&ended.stderr);
    let report: Value = serde_json::from_slice(&ended.stdout)
        .with_context(|| format!("the suite on {device} ended with {}: {log}", ended.status))?;
    let mut is_whole = ended.status.success();
    for case in report["cases"].as_array().into_iter().flatten() {
        let [name, outcome, detail] =
            ["name", "outcome", "detail"].map(|key| case[key].as_str().unwrap_or_default());
        if outcome != "passed" {
            eprintln!("{outcome:8}{name}: {detail}");
            is_whole &= name.starts_with("optional::");
        }
    }
    let [passed, failed, skipped] = ["passed", "failed", "skipped"].map(|key| &report[key]);
    let counts = format!("{device}: {passed} passed, {failed} failed, {skipped} skipped");
    eprintln!("{counts}");
    ensure!(is_whole, "{counts}");
    Ok(())
}
