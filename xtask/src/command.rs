//! Runs other programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// So that no other MPI is built against.
pub const MPICC: &str = "/usr/bin/mpicc.openmpi";

/// The words that build everything, with the parts that need MPI.
pub const WITH_MPI: &str = "--workspace --features streamexec-tests/mpi,streamexec-bench/mpi";

pub const PUBLISHED: [&str; 11] = [
    "streamexec",
    "streamexec-abi",
    "streamexec-cli",
    "streamexec-conformance",
    "streamexec-core",
    "streamexec-cuda",
    "streamexec-host",
    "streamexec-machine",
    "streamexec-opencl",
    "streamexec-plugins",
    "streamexec-sim",
];

pub fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// A new one of this name under `target`.
pub fn empty_folder(name: &str) -> Result<PathBuf> {
    let folder = root().join("target").join(name);
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder)?;
    Ok(folder.canonicalize()?)
}

pub fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n")
}

/// A `RUSTDOC` that writes JSON, and checks which error a `compile_fail` sample gives.
pub fn unstable_rustdoc() -> PathBuf {
    root().join("xtask/src/rustdoc.sh")
}

/// Cargo with these words, at the top of the workspace.
pub fn cargo(words: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(words.split(' ')).current_dir(root()).env("MPICC", MPICC);
    // Most of these builds are first ones, which that only slows down.
    command.env("CARGO_INCREMENTAL", "0");
    command
}

/// The same in a folder of `tests/` that is a workspace of its own.
pub fn apart(folder: &str, words: &str) -> Command {
    let mut command = cargo(words);
    command.current_dir(root().join("tests").join(folder)).env_remove("STREAMEXEC_DEVICE");
    command.env("CARGO_TARGET_DIR", root().join("target").join(folder));
    command
}

/// Prints a step, with the minutes and seconds since the first.
pub fn announce(step: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs();
    eprintln!("[{}:{:02}] {step}", seconds / 60, seconds % 60);
}

pub fn run(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let shown = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
    announce(&shown);
    let status = command.status().with_context(|| format!("cannot run `{shown}`"))?;
    ensure!(status.success(), "`{shown}` ended with {status}");
    Ok(())
}

/// The standard output of a program that has to succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let ended = command.stderr(Stdio::inherit()).output()?;
    ensure!(ended.status.success(), "{command:?} ended with {}", ended.status);
    Ok(String::from_utf8(ended.stdout)?)
}

pub fn succeeds(command: &mut Command) -> bool {
    let quiet = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    quiet.status().is_ok_and(|status| status.success())
}

/// Builds with these words, and gives each target's program or shared library.
pub fn artifacts(words: &str) -> Result<BTreeMap<String, PathBuf>> {
    announce(&format!("cargo build {words}"));
    let built =
        output(&mut cargo(&format!("build --message-format json-render-diagnostics {words}")))?;
    let artifact = |message: Value| {
        let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
        let library = files.find(|file| file.ends_with(".so") || file.ends_with(".dll"));
        let file = message["executable"].as_str().or(library)?;
        Some((message["target"]["name"].as_str()?.to_owned(), file.into()))
    };
    let messages = serde_json::Deserializer::from_str(&built).into_iter();
    Ok(messages.flatten().filter_map(artifact).collect())
}
