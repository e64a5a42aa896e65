//! The other ways in which users build the library: with fewer features, and for other systems.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::{cargo, output, run};
use crate::install::require;
use crate::needs::{Need, Source, has_target};

const ALONE: &str = "--package streamexec --no-default-features --features=";
const MAX_CRATES: usize = 45;
const TARGETS: [&str; 4] = [
    "aarch64-unknown-linux-gnu",
    "i686-unknown-linux-gnu",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-gnu",
];

const STANDARD_LIBRARIES: Need = Need {
    name: "Rust's standard library for four other systems",
    suites: "the type checks for those",
    is_present: || TARGETS.into_iter().all(has_target),
    source: Source::Built(|| run(Command::new("rustup").args(["target", "add"]).args(TARGETS))),
};

pub fn each_feature() -> Result<()> {
    for feature in ["", "abi", "cuda", "dnn", "fft", "host", "machine", "opencl", "plugins"] {
        run(&mut cargo(&format!("clippy {ALONE}{feature} -- -D warnings")))?;
    }
    // The tests' own lints have MPI on.
    run(&mut cargo("clippy --package streamexec-bench --benches -- -D warnings"))?;
    let tree = output(&mut cargo(&format!("tree {ALONE}host --edges no-dev --prefix none")))?;
    let crates = BTreeSet::from_iter(tree.lines().map(|line| line.trim_end_matches(" (*)"))).len();
    eprintln!("with only the host, a user builds {crates} crates");
    ensure!(crates <= MAX_CRATES, "that is more than {MAX_CRATES}");
    Ok(())
}

pub fn each_target() -> Result<()> {
    require(&[STANDARD_LIBRARIES])?;
    TARGETS.into_iter().try_for_each(type_check)
}

/// Nothing is linked or run.
pub fn type_check(target: &str) -> Result<()> {
    run(&mut cargo(&format!("clippy --package streamexec-cli --target {target} -- -D warnings")))
}
