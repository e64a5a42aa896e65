//! `cargo xtask bench`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{artifacts, cargo, output, root, run};
use crate::needs::{
    self, BUILD_TOOLS, COMPILER, CPP, DISTILGPT2, DISTILGPT2_NAME, HWLOC, LLAMA_CPP, MPI, PEERS,
    POCL, SMOLLM2, SMOLLM2_NAME, VALGRIND, VKFFT,
};
use crate::{llama_cpp, onnx};

/// The commit whose core a launch's instructions are compared with.
const RELEASED: &str = "1653273";

pub fn run_rows(json: bool, filter: &str) -> Result<()> {
    // Without these the benchmark itself says which rows it could not measure.
    needs::install(&[COMPILER, POCL, HWLOC]);
    let has_mpi = needs::install(&[MPI]).is_empty();
    let features = if has_mpi { " --features mpi" } else { "" };
    let built = artifacts(&format!("--release --package streamexec-bench --benches{features}"))?;
    let program = built.get("streamexec-bench").context("the benchmark was not built")?;
    let bench = || Command::new(program);
    let listed = output(bench().args(["--list", filter]))?;
    // These are large, so only the rows that need them get them.
    let for_llm = [CPP, BUILD_TOOLS, PEERS, SMOLLM2, LLAMA_CPP];
    for (word, all) in [
        ("blas:", &[PEERS][..]),
        ("PyTorch", &[PEERS]),
        ("dnn:", &[PEERS]),
        ("fft:", &[PEERS, VKFFT]),
        ("gpt2:", &[DISTILGPT2]),
        ("llm:", &for_llm),
        ("onnx:", &[onnx::RUNTIME, onnx::MODELS]),
    ] {
        if listed.contains(word) {
            needs::install(all);
        }
    }
    let mut bench = bench();
    bench
        .env("STREAMEXEC_BENCH_PEERS", needs::python_folder("peers"))
        .env("STREAMEXEC_BENCH_LLAMA_CPP", llama_cpp::folder())
        .env("STREAMEXEC_BENCH_MODEL", needs::model_folder(DISTILGPT2_NAME).unwrap_or_default())
        .env("STREAMEXEC_BENCH_CHAT_MODEL", needs::model_folder(SMOLLM2_NAME).unwrap_or_default());
    if listed.contains("llm: peak memory") {
        let built = artifacts("--release --bin streamexec-llm")?;
        bench.env(
            "STREAMEXEC_BENCH_PROGRAMS",
            built.get("streamexec-llm").and_then(|it| it.parent()).context("no program")?,
        );
    }
    if listed.contains("onnx:") {
        bench
            .env("STREAMEXEC_BENCH_ONNX_PROVIDER", onnx::provider()?.parent().context("no folder")?)
            .env("STREAMEXEC_BENCH_ONNX_RUNTIME", needs::python_folder("onnx"))
            .env("STREAMEXEC_BENCH_ONNX_MODELS", onnx::models());
    }
    if listed.contains("own cost") && needs::install(&[VALGRIND]).is_empty() {
        match build_launch_cost() {
            Ok(folder) => _ = bench.env("STREAMEXEC_BENCH_LAUNCH_COST", folder),
            Err(error) => eprintln!("could not build against the last release: {error:#}"),
        }
    }
    run(bench.args(json.then_some("--json")).arg(filter))
}

/// Builds one program against today's core and the released one, alike, and gives their folder.
fn build_launch_cost() -> Result<PathBuf> {
    let folder = root().join("target/launch-cost");
    let (archive, released) = (folder.join("released.tar"), folder.join("source"));
    fs::create_dir_all(&released)?;
    run(Command::new("git")
        .args(["archive", RELEASED, "--output"])
        .arg(&archive)
        .current_dir(root()))?;
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&released))?;
    for (name, source) in [("today", "../../.."), ("released", "../source")] {
        let project = folder.join(format!("{name}-project"));
        let manifest = format!(
            "[workspace]\n[package]\nname = '{name}'\nedition = '2024'\n\
             [[bin]]\nname = '{name}'\npath = '../../../xtask/bench/src/launch_cost.rs'\n\
             [dependencies]\nstreamexec-core.path = '{source}/crates/streamexec-core'\n"
        );
        fs::create_dir_all(&project)?;
        fs::write(project.join("Cargo.toml"), manifest)?;
        fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock"))?;
        run(cargo("build --release --target-dir ..").current_dir(project))?;
    }
    Ok(folder.join("release"))
}
