//! `cargo xtask test`.

use std::process::Command;

use anyhow::Result;

use crate::command::{WITH_MPI, apart, cargo, root, run, unstable_rustdoc};
use crate::needs::{
    self, CLANG, CLBLAST, CLIPPY, COMPILER, CPP, DISTILGPT2, MPI, NVRTC, Need, OCLGRIND, POCL,
    POCL_ICD, PYTHON, RUSTFMT, SMOLLM2, SNAPSHOTS_RUST,
};
use crate::{api, bundle, onnx, stress};

pub fn all() -> Result<()> {
    let missing = needs::install(&[
        RUSTFMT,
        CLIPPY,
        COMPILER,
        CPP,
        CLANG,
        POCL,
        OCLGRIND,
        CLBLAST,
        NVRTC,
        PYTHON,
        MPI,
        DISTILGPT2,
        SMOLLM2,
        SNAPSHOTS_RUST,
        onnx::RUNTIME,
        onnx::OLD_RUNTIME,
        onnx::HEADERS,
        onnx::MODELS,
    ]);
    let checked = check(|need| missing.iter().all(|absent| absent.name != need.name));
    for need in &missing {
        eprintln!("skipped {}: could not install {}", need.suites, need.name);
    }
    checked.and_then(|()| needs::allow_skipping(missing.len()))
}

fn check(has: impl Fn(Need) -> bool) -> Result<()> {
    let outside = |words| run(&mut apart("outside", words));
    let with_mpi = |words: &str, rest: &str| cargo(&format!("{words} {WITH_MPI} {rest}"));
    if has(RUSTFMT) {
        run(&mut cargo("fmt --all --check"))?;
        outside("fmt --all --check")?;
        run(&mut apart("model", "fmt --all --check"))?;
    }
    if has(CLIPPY) {
        run(&mut cargo("clippy --workspace --all-targets -- -D warnings"))?;
        if has(MPI) {
            run(&mut with_mpi("clippy", "--all-targets -- -D warnings"))?;
        }
        outside("clippy --locked --all-targets -- -D warnings")?;
        run(&mut apart("model", "clippy --locked --workspace -- -D warnings"))?;
        run(&mut apart("model", "clippy --locked --package model-loom --tests -- -D warnings"))?;
    }
    for words in ["ruff check", "ruff format --check", "mypy"].into_iter().filter(|_| has(PYTHON)) {
        let mut python = Command::new("python3");
        python.arg("-m").args(words.split(' ')).current_dir(root());
        run(python.env("PYTHONPATH", needs::python_folder("tests")))?;
    }
    match has(MPI) && has(SNAPSHOTS_RUST) {
        true => api::compare(false)?,
        false => run(cargo("doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings"))?,
    }
    if !has(COMPILER) {
        return Ok(());
    }
    // A cache from an earlier run would hide a compiler that no longer works.
    let cache = needs::cache_folder();
    _ = std::fs::remove_dir_all(cache.join("modules"));
    let tests = |words: &str| {
        let mut tests = cargo(&format!("test --workspace --no-fail-fast {words}"));
        tests.env("STREAMEXEC_CACHE_DIR", &cache).env_remove("STREAMEXEC_DEVICE");
        tests.env("HF_HUB_CACHE", needs::models_folder());
        tests.env_remove("STREAMEXEC_PLUGIN_PATH").env("PYTHONPATH", needs::python_folder("tests"));
        tests
    };

    let mut others = tests("-- --skip on_any_driver:: --skip on_stand_in::");
    others.env("RUSTDOC", unstable_rustdoc()).env("STREAMEXEC_TEST_ORT_HEADERS", onnx::headers());
    // So that `auto` means the same on a machine with a GPU.
    others.env("CUDA_VISIBLE_DEVICES", "");
    if has(POCL) {
        // So that the first OpenCL device is PoCL's, whatever else is installed.
        others.arg("--include-ignored").env("OCL_ICD_VENDORS", POCL_ICD);
    }
    let by_name = [
        (CPP, "c99_and_cpp"),
        (CLANG, "with_clang"),
        (OCLGRIND, "oclgrind"),
        (CLBLAST, "clblast"),
        (PYTHON, "numpy"),
        (DISTILGPT2, "distilgpt2"),
        (SMOLLM2, "smollm2"),
        (onnx::HEADERS, "onnxruntimes_header"),
    ];
    for (_, name) in by_name.into_iter().filter(|(need, _)| !has(*need)) {
        others.args(["--skip", name]);
    }

    let mut cuda = tests("--test cuda --");
    cuda.env_remove("CUDA_VISIBLE_DEVICES").env_remove("STREAMEXEC_TEST_GPU");
    if has(NVRTC) {
        cuda.arg("--include-ignored").env("CUDA_HOME", needs::nvrtc_folder("13"));
        cuda.env("STREAMEXEC_TEST_NVRTC_12", needs::nvrtc_folder("12"));
    }
    run(&mut others).and(run(&mut cuda)).and(outside("test --locked"))?;
    if onnx::FOR_TESTS.into_iter().all(&has) {
        onnx::test_sample()?;
    }
    stress::model(300)?;
    if has(MPI) && has(POCL) {
        run(&mut with_mpi("build", "--example train"))?;
        let mut ranks = with_mpi("test", "--test mpi");
        ranks.env("STREAMEXEC_CACHE_DIR", &cache).env("OCL_ICD_VENDORS", POCL_ICD);
        match has(NVRTC) {
            true => ranks.env("CUDA_HOME", needs::nvrtc_folder("13")),
            false => ranks.args(["--", "--skip", "training_with_nccl"]),
        };
        run(ranks.env_remove("STREAMEXEC_DEVICE").env_remove("STREAMEXEC_PLUGIN_PATH"))?;
    }
    if has(NVRTC) && has(POCL) { bundle::try_on_stand_in() } else { Ok(()) }
}
