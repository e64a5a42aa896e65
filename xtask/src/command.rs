//! Runs other programs.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// The Rust that the lints and the API's snapshots are pinned to.
pub const PINNED: &str = concat!(env!("CARGO_PKG_RUST_VERSION"), ".0");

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

/// Cargo's words for every package.
pub fn workspace(with_mpi: bool) -> &'static str {
    match with_mpi {
        true => "--workspace --features streamexec-tests/mpi,streamexec-bench/mpi",
        false => "--workspace",
    }
}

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

/// Whether the tests are to run their long repetitions too.
pub fn is_thorough() -> bool {
    std::env::var_os("STREAMEXEC_TEST_THOROUGH").is_some()
}

/// Makes OpenCL's drivers faster, partly by bypassing the module cache. The thorough run leaves
/// them as users have them.
pub fn speed_up_drivers(test: &mut Command) -> &mut Command {
    let settings = [
        // To store a module, PoCL compiles each of its kernels a second time. A module with an
        // include path is not stored. A test that needs the cache has to remove this variable.
        ("POCL_EXTRA_BUILD_FLAGS", "-I."),
        // Without huge pages, Oclgrind's race detector spends half of its time in page faults.
        ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
    ];
    test.envs(settings.into_iter().filter(|_| !is_thorough()))
}

pub fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n")
}

/// A `RUSTDOC` that writes JSON, and checks which error a `compile_fail` sample gives.
pub fn unstable_rustdoc() -> PathBuf {
    root().join("xtask/src/rustdoc.sh")
}

/// Open MPI's program of this name. Debian adds a suffix, which tells it from another MPI's.
pub fn open_mpi(name: &str) -> Option<&'static str> {
    let (names, flag) = match name {
        "mpicc" => (["mpicc.openmpi", "mpicc"], "--showme:version"),
        _ => (["mpirun.openmpi", "mpirun"], "--version"),
    };
    names.into_iter().find(|name| succeeds(Command::new(name).arg(flag)))
}

fn with_words(mut cargo: Command, words: &str) -> Command {
    // So that no other MPI is built against.
    cargo
        .args(words.split(' '))
        .current_dir(root())
        .envs(open_mpi("mpicc").map(|it| ("MPICC", it)));
    // Most of these builds are first ones, which that only slows down.
    cargo.env("CARGO_INCREMENTAL", "0");
    cargo
}

/// Cargo with these words, at the top of the workspace.
pub fn cargo(words: &str) -> Command {
    with_words(Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into())), words)
}

pub fn is_pinned_rust() -> bool {
    let own = concat!("cargo ", env!("CARGO_PKG_RUST_VERSION"), ".");
    output(&mut cargo("--version")).is_ok_and(|version| version.starts_with(own))
}

/// The same with the [`PINNED`] Rust.
pub fn pinned_cargo(words: &str) -> Command {
    if is_pinned_rust() {
        return cargo(words);
    }
    let mut rustup = Command::new("rustup");
    rustup.args(["run", PINNED, "cargo"]).env_remove("CARGO");
    with_words(rustup, words)
}

/// Moves Cargo to a folder of `tests/` that is a workspace of its own.
pub fn apart(folder: &str, mut cargo: Command) -> Command {
    cargo.current_dir(root().join("tests").join(folder)).env_remove("STREAMEXEC_DEVICE");
    cargo.env("CARGO_TARGET_DIR", root().join("target").join(folder));
    cargo
}

/// `ruff` or `mypy` in its pinned version, with its arguments.
pub fn python_tool(words: &str) -> Command {
    let mut python = Command::new("python3");
    python.arg("-m").args(words.split(' ')).current_dir(root());
    python.env("PYTHONPATH", root().join("target/python/lints"));
    python
}

thread_local! {
    /// Where this thread's announcements and programs write, if not to the terminal.
    static LOG: RefCell<Option<File>> = const { RefCell::new(None) };
}

fn log() -> Option<File> {
    LOG.with_borrow(|log| log.as_ref()?.try_clone().ok())
}

/// Does work with all that it [`run`]s writing to a file, so that other work can go on beside it.
pub fn logged<T>(file: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    LOG.set(Some(File::create(file)?));
    let result = work();
    LOG.set(None);
    result
}

/// Prints a step, with the minutes and seconds since the first.
pub fn announce(step: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs();
    let line = format!("[{}:{:02}] {step}", seconds / 60, seconds % 60);
    match log() {
        Some(mut log) => _ = writeln!(log, "{line}"),
        None => eprintln!("{line}"),
    }
}

pub fn run(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let shown = Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ");
    announce(&shown);
    if let Some((out, err)) = log().zip(log()) {
        command.stdout(out).stderr(err);
    }
    let status = command.status().with_context(|| format!("cannot run `{shown}`"))?;
    ensure!(status.success(), "`{shown}` ended with {status}");
    Ok(())
}

/// Runs them all, and gives the first failure.
pub fn run_all(commands: impl IntoIterator<Item = Command>) -> Result<()> {
    let results = Vec::from_iter(commands.into_iter().map(|mut command| run(&mut command)));
    results.into_iter().collect()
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
