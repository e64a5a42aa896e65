//! `cargo xtask test`.

mod lints;
mod programs;
mod quick;

use anyhow::{Result, ensure};

pub use self::quick::quick;
use crate::built::{self, Built};
use crate::command::{announce, apart, cargo, run, unstable_rustdoc, workspace};
use crate::install::{FETCHER, install};
use crate::needs::{
    self, CLANG, CLBLAST, COMPILER, CPP, DISTILGPT2, MPI, NUMPY, NVRTC, Need, OCLGRIND,
    PINNED_RUST, PIP, POCL, PYTHON_LINTS, RUST_LINTS, SMOLLM2,
};
use crate::summary::{Job, Summary};
use crate::{api, bundle, onnx, stress};

/// What decides how everything is built, or may need `sudo`.
const FIRST: [Need; 10] =
    [PINNED_RUST, RUST_LINTS, COMPILER, CPP, CLANG, POCL, OCLGRIND, CLBLAST, MPI, PIP];

/// These arrive during the build.
const DOWNLOADS: [Need; 7] =
    [NVRTC, NUMPY, PYTHON_LINTS, onnx::RUNTIME, onnx::OLD_RUNTIME, onnx::HEADERS, onnx::MODELS];

/// Our own program fetches these, so they come after the build.
const MODELS: [Need; 2] = [DISTILGPT2, SMOLLM2];

/// Builds all that any test runs, at once. A build with other packages, features or variables would
/// compile much of it again, so the tests' programs are then run without Cargo.
fn build() -> Result<Built> {
    let targets = "--lib --bins --tests --examples --bench streamexec-bench";
    let built = built::build(&format!("{} {targets}", workspace((MPI.is_present)())))?;
    ensure!(built.tests.iter().any(|it| it.target == "suite"), "Cargo has named no test program");
    Ok(built)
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
    fn has(&self, name: &str, needs: &[Need]) -> bool {
        let lacking = self.lacks(needs);
        if !lacking.is_empty() {
            self.summary.skip(name, &lacking);
        }
        lacking.is_empty()
    }

    fn step<T>(&self, name: &str, needs: &[Need], step: impl FnOnce() -> Result<T>) -> Option<T> {
        self.has(name, needs).then(|| self.summary.step(name, step)).flatten()
    }

    fn job<'a>(
        &self,
        name: &str,
        needs: &[Need],
        job: impl FnOnce() -> Result<()> + Send + 'a,
    ) -> Option<Job<'a>> {
        self.has(name, needs).then(|| (name.into(), Box::new(job) as _))
    }
}

pub fn all() -> Result<()> {
    announce("== looking for tools");
    let mut all = Run { summary: Summary::default(), missing: install(&FIRST) };
    let packages = workspace(all.lacks(&[MPI]).is_empty());
    let (built, missing) = std::thread::scope(|scope| {
        let downloads = scope.spawn(|| install(&DOWNLOADS));
        all.step("rustfmt", &[RUST_LINTS], lints::rustfmt);
        all.step("clippy", &[RUST_LINTS, COMPILER], || lints::clippy(packages));
        all.step("the public API and its docs", &[PINNED_RUST, COMPILER], || api::compare(false));
        (all.step("build", &[COMPILER], build), downloads.join().unwrap_or(DOWNLOADS.into()))
    });
    all.missing.extend(missing);
    all.step("ruff and mypy", &[PYTHON_LINTS], lints::python);
    if let Some(built) = built {
        FETCHER.get_or_init(|| built.files["streamexec-llm"].clone());
        all.missing.extend(install(&MODELS));
        // A cache from an earlier run would hide a compiler that no longer works.
        _ = std::fs::remove_dir_all(needs::cache_folder().join("modules"));
        all.summary.side_by_side(jobs(&all, &built, packages));
    }
    all.summary.end()
}

/// The longest come first, so that no core is left idle at the end.
fn jobs<'a>(all: &Run, built: &'a Built, packages: &'a str) -> Vec<Job<'a>> {
    let mut jobs = programs::jobs(all, built);
    let others = [
        all.job("tests/onnx", &onnx::FOR_TESTS, || onnx::test_sample(built)),
        all.job("the GPU bundle", &[NVRTC, POCL], || bundle::try_on_stand_in(built)),
        all.job("tests/model", &[], || stress::model(300)),
        all.job("doc tests", &[], move || {
            let mut tests = cargo(&format!("test {packages} --doc --no-fail-fast"));
            run(programs::isolate(&mut tests).env("RUSTDOC", unstable_rustdoc()))
        }),
        all.job("tests/outside", &[], || run(&mut apart("outside", cargo("test --locked")))),
    ];
    jobs.extend(others.into_iter().flatten());
    let longest = [
        "tests/suite",
        "streamexec-cli",
        "tests/onnx",
        "the GPU bundle",
        "tests/cuda",
        "tests/model",
    ];
    jobs.sort_by_key(|(name, _)| longest.iter().position(|it| it == name).unwrap_or(usize::MAX));
    jobs
}
