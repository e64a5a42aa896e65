//! What is built for another system, and what is asked of it there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::built::build;
use crate::command::run;
use crate::conformance;

const TARGETS: &str = "--package streamexec-cli --package streamexec-tests --package cuda-stand-in \
    --bin streamexec --example system";

pub struct Programs(BTreeMap<String, PathBuf>);

impl Programs {
    pub fn build(target: &str, linker: &str) -> Result<Self> {
        let linker = format!("target.{target}.linker='{linker}'");
        build(&format!("--target {target} --config {linker} {TARGETS}"))
            .map(|built| Self(built.files))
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
        conformance::check(start(self.file("streamexec")?), device)?;
        run(start(self.file("system")?).arg(device).args(checks.split(' ')))
    }
}
