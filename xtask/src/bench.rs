//! `cargo xtask bench`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::built::build;
use crate::command::{cargo, output, root, run};
use crate::install::install;
use crate::needs::{
    self, BUILD_TOOLS, CLBLAST, COMPILER, CPP, DISTILGPT2, DISTILGPT2_NAME, HWLOC, LLAMA_CPP, MPI,
    Need, PEERS, POCL, SMOLLM2, SMOLLM2_NAME, VALGRIND, VKFFT,
};
use crate::{llama_cpp, onnx};

/// The commit whose core a launch's instructions are compared with.
const RELEASED: &str = "1653273";

/// A row whose name has one of these words needs that. Without it, the benchmark says that it skipped the row.
const NEEDS: [(&[&str], &[Need]); 11] = [
    (&[""], &[COMPILER]),
    (&["opencl:", "PoCL", "host: completed", "1M elements", "platforms' names"], &[POCL]),
    (&["SGEMM at n=1024 on PoCL"], &[CLBLAST]),
    (&["read a tree"], &[HWLOC]),
    (&["own cost"], &[VALGRIND]),
    (&["mpi:"], &[MPI]),
    (
        &["blas: SGEMM", "blas: the same", "SGEMM at n=1024\n", "PyTorch", "dnn:", "on the host\n"],
        &[PEERS],
    ),
    (&["4,096 on PoCL", "1,024 on PoCL"], &[VKFFT]),
    (&["gpt2:"], &[DISTILGPT2]),
    (&["llm:"], &[CPP, BUILD_TOOLS, PEERS, SMOLLM2, LLAMA_CPP]),
    (&["onnx:"], &[onnx::RUNTIME, onnx::MODELS]),
];

pub fn run_rows(json: bool, chart: Option<&Path>, filter: &str) -> Result<()> {
    let built = || {
        let features = if (MPI.is_present)() { " --features mpi" } else { "" };
        let built = build(&format!("--release --package streamexec-bench --benches{features}"))?;
        anyhow::Ok(Command::new(built.file("streamexec-bench")?))
    };
    let listed = output(built()?.args(["--list", filter]))?;
    let wanted = NEEDS.iter().filter(|(words, _)| words.iter().any(|word| listed.contains(word)));
    install(&Vec::from_iter(wanted.flat_map(|(_, needs)| needs.iter().copied())));
    // MPI may be there now.
    let mut bench = built()?;
    bench
        .env("STREAMEXEC_BENCH_PEERS", needs::python_folder("peers"))
        .env("STREAMEXEC_BENCH_LLAMA_CPP", llama_cpp::folder())
        .env("STREAMEXEC_BENCH_MODEL", needs::model_folder(DISTILGPT2_NAME).unwrap_or_default())
        .env("STREAMEXEC_BENCH_CHAT_MODEL", needs::model_folder(SMOLLM2_NAME).unwrap_or_default());
    if listed.contains("llm: peak memory") {
        let built = build("--release --bin streamexec-llm")?;
        let programs = built.file("streamexec-llm")?.parent().context("no folder")?;
        bench.env("STREAMEXEC_BENCH_PROGRAMS", programs);
    }
    if listed.contains("onnx:") {
        bench
            .env("STREAMEXEC_BENCH_ONNX_PROVIDER", onnx::provider()?.parent().context("no folder")?)
            .env("STREAMEXEC_BENCH_ONNX_RUNTIME", needs::python_folder("onnx"))
            .env("STREAMEXEC_BENCH_ONNX_MODELS", onnx::models());
    }
    if listed.contains("own cost") && (VALGRIND.is_present)() {
        match build_launch_cost() {
            Ok(folder) => _ = bench.env("STREAMEXEC_BENCH_LAUNCH_COST", folder),
            Err(error) => eprintln!("could not build against the last release: {error:#}"),
        }
    }
    if let Some(chart) = chart {
        bench.arg("--chart").arg(chart);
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
