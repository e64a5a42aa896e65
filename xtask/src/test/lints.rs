//! The formatters and lints, in their pinned versions. Each runs on all code, whatever it has found.

use anyhow::Result;

use crate::command::{apart, pinned_cargo, python_tool, run_all};

pub fn rustfmt() -> Result<()> {
    let check = || pinned_cargo("fmt --all --check");
    run_all([check(), apart("outside", check()), apart("model", check())])
}

pub fn clippy(packages: &str) -> Result<()> {
    let clippy = |words: &str| pinned_cargo(&format!("clippy {words} -- -D warnings"));
    run_all([
        clippy(&format!("{packages} --all-targets")),
        apart("outside", clippy("--locked --all-targets")),
        apart("model", clippy("--locked --workspace")),
        apart("model", clippy("--locked --package model-loom --tests")),
    ])
}

pub fn python() -> Result<()> {
    run_all(["ruff check", "ruff format --check", "mypy"].map(python_tool))
}
