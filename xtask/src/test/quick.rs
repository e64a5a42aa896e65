//! `cargo xtask test --quick`: core with the backends that need no driver, unoptimised.

use std::process::Command;

use anyhow::Result;

use super::lints;
use super::programs::{by_step, isolate};
use crate::built::built_by;
use crate::command::{announce, cargo};
use crate::needs::RUST_LINTS;
use crate::summary::Summary;

const PACKAGES: [&str; 6] = ["core", "host", "sim", "machine", "abi", "tests"];

/// Tests with these in their names mostly compile kernels or crates, repeat the conformance suite, or
/// need optimised code or more tools.
const LEFT_OUT: &str = "dialect:: dnn:: fft:: llm:: plugins:: plugins_at_random:: collectives:: outside:: \
    libraries:: broken:: growth:: least_backend:: command_buffer_backend:: no_case_is_skipped any_sizes_fit \
    each_parts_work c99_and_cpp";

pub fn quick() -> Result<()> {
    let summary = Summary::default();
    match (RUST_LINTS.is_present)() {
        true => _ = summary.step("rustfmt", lints::rustfmt),
        false => summary.skip("rustfmt", &[RUST_LINTS]),
    }
    let packages = PACKAGES.map(|name| format!("--package streamexec-{name}")).join(" ");
    let words = format!("build --profile quick --tests {packages}");
    let built = summary.step("build", || {
        announce(&format!("cargo {words}"));
        // Unlike the other builds, this one usually follows a small edit.
        built_by(cargo(&words).env_remove("CARGO_INCREMENTAL"))
    });
    let programs = built.iter().flat_map(|built| &built.tests).filter(|it| it.target != "cuda");
    let mut jobs = by_step(programs, |program| {
        let mut test = Command::new(&program.file);
        isolate(&mut test).current_dir(&program.folder);
        test.args(LEFT_OUT.split(' ').flat_map(|word| ["--skip", word]));
        test
    });
    jobs.sort_by_key(|(name, _)| name != "tests/suite");
    summary.side_by_side(jobs);
    summary.end()
}
