//! `cargo xtask test`.

mod lints;
mod programs;
mod quick;

use anyhow::Result;

pub use self::quick::quick;
use crate::command::{self, Built, apart, cargo, run, unstable_rustdoc, workspace};
use crate::install::install;
use crate::needs::{
    self, CLANG, CLBLAST, COMPILER, CPP, DISTILGPT2, MPI, NUMPY, NVRTC, Need, OCLGRIND,
    PINNED_RUST, POCL, PYTHON_LINTS, SMOLLM2,
};
use crate::summary::Summary;
use crate::{api, bundle, onnx, stress};

const TOOLS: [Need; 14] = [
    PINNED_RUST,
    COMPILER,
    CPP,
    CLANG,
    POCL,
    OCLGRIND,
    CLBLAST,
    MPI,
    NVRTC,
    NUMPY,
    PYTHON_LINTS,
    onnx::RUNTIME,
    onnx::OLD_RUNTIME,
    onnx::HEADERS,
];

/// The first two are fetched by our own program, so they have to wait for the build.
const MODELS: [Need; 3] = [DISTILGPT2, SMOLLM2, onnx::MODELS];

/// Builds all that any test runs, at once. A build with other packages, features or variables would
/// compile much of it again, so the tests' programs are then run without Cargo.
pub fn build() -> Result<Built> {
    let targets = "--lib --bins --tests --examples --bench streamexec-bench";
    command::build(&format!("{} {targets}", workspace((MPI.is_present)())))
}

/// The summary so far, and what could not be installed.
struct Run {
    summary: Summary,
    missing: Vec<Need>,
}

impl Run {
    fn lacks(&self, needs: &[Need]) -> Vec<Need> {
        let is_missing = |need: &Need| self.missing.iter().any(|it| it.name == need.name);
        needs.iter().copied().filter(is_missing).collect()
    }

    /// Whether all of them are there. If not, the summary says that `name` was skipped.
    fn has(&mut self, name: &str, needs: &[Need]) -> bool {
        let lacking = self.lacks(needs);
        if !lacking.is_empty() {
            self.summary.skip(name, &lacking);
        }
        lacking.is_empty()
    }

    fn step<T>(&mut self, name: &str, needs: &[Need], step: impl FnOnce() -> Result<T>) -> Option<T> {
        self.has(name, needs).then(|| self.summary.step(name, step)).flatten()
    }
}

pub fn all() -> Result<()> {
    let mut run = Run { summary: Summary::default(), missing: Vec::new() };
    run.missing = run.summary.step("install tools", || Ok(install(&TOOLS))).unwrap_or_default();
    let packages = workspace(run.lacks(&[MPI]).is_empty());
    run.step("rustfmt", &[PINNED_RUST], lints::rustfmt);
    run.step("ruff and mypy", &[PYTHON_LINTS], lints::python);
    run.step("clippy", &[PINNED_RUST, COMPILER], || lints::clippy(packages));
    run.step("the public API and its docs", &[PINNED_RUST, COMPILER], || api::compare(false));
    if let Some(built) = run.step("build", &[COMPILER], build) {
        let missing = run.summary.step("fetch models", || Ok(install(&MODELS)));
        run.missing.extend(missing.unwrap_or_default());
        tests(&mut run, &built, packages);
    }
    run.summary.end()
}

fn tests(all: &mut Run, built: &Built, packages: &str) {
    // A cache from an earlier run would hide a compiler that no longer works.
    _ = std::fs::remove_dir_all(needs::cache_folder().join("modules"));
    programs::test_each(all, built);
    all.step("doc tests, and the manual's samples", &[], || {
        let mut tests = cargo(&format!("test {packages} --doc --no-fail-fast"));
        run(programs::isolate(&mut tests).env("RUSTDOC", unstable_rustdoc()))
    });
    all.step("a backend outside the workspace", &[], || run(&mut apart("outside", cargo("test --locked"))));
    all.step("the provider for ONNX Runtime", &onnx::FOR_TESTS, || onnx::test_sample(built));
    all.step("the model check", &[], || stress::model(300));
    all.step("the GPU bundle, on the stand-in", &[NVRTC, POCL], || bundle::try_on_stand_in(built));
}
