//! `cargo xtask sanitize`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::command::{cargo, root, run};
use crate::install::require;
use crate::needs::{
    self, COMPILER, NVRTC, OCLGRIND, OCLGRIND_LIBRARY, POCL, POCL_ICD, RUST_SOURCE,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Tool {
    Address,
    Thread,
    Oclgrind,
}

/// Tests that only start Cargo or another language's tools, need a large download, limit their
/// address space, repeat one step so often that a sanitizer takes them past their time, or give a
/// backend a fault that is meant to race.
const UNWATCHED: &str = "outside:: c99_and_cpp numpy distilgpt2 smollm2 oclgrind clblast panics_abort \
    it_builds_with keeps_no_copy_of_the_row does_not_visit any_sizes_fit broken::a_backend_that_ignores \
    broken::a_backend_that_completes broken::every_way";
/// PoCL's LLVM puts its own signal stack in place, which a sanitizer would then try to unmap.
const BOTH: &str = "allocator_may_return_null=1 use_sigaltstack=0";
const PACKAGES: &str = "core host opencl cuda sim machine plugins abi tests";

pub fn all(only: Option<Tool>) -> Result<()> {
    require(&[COMPILER, POCL, OCLGRIND, NVRTC, RUST_SOURCE])?;
    let mut tools =
        Tool::value_variants().iter().filter(|tool| only.is_none_or(|only| only == **tool));
    let check = |tool: &Tool| {
        // Reports go to files, since a test may expect its child process to fail.
        let reports = root().join("target/sanitize/reports");
        _ = fs::remove_dir_all(&reports);
        fs::create_dir_all(&reports)?;
        let ran = match tool {
            Tool::Address => sanitizer("address", &reports),
            Tool::Thread => sanitizer("thread", &reports),
            Tool::Oclgrind => oclgrind(&reports),
        };
        let files = fs::read_dir(&reports)?.map(|file| fs::read_to_string(file?.path()));
        let text = files.collect::<Result<String, _>>()?;
        // Some cases compile wrong source on purpose, and a driver's compiler counts its errors aloud.
        ensure!(
            text.lines().all(|line| line.ends_with(" generated.")),
            "there are reports:\n{text}"
        );
        ran
    };
    tools.try_for_each(check)
}

fn sanitizer(name: &str, reports: &Path) -> Result<()> {
    let mut others = sanitized(name, reports, "--tests");
    others.env("CUDA_VISIBLE_DEVICES", "").args([
        "--skip",
        "on_any_driver::",
        "--skip",
        "on_stand_in::",
    ]);
    let mut cuda = sanitized(name, reports, "--test cuda");
    cuda.env_remove("CUDA_VISIBLE_DEVICES").env_remove("STREAMEXEC_TEST_GPU");
    cuda.env("CUDA_HOME", needs::nvrtc_folder("13"))
        .env("STREAMEXEC_TEST_NVRTC_12", needs::nvrtc_folder("12"));
    // These spend minutes in the stand-in's interpreter, which is not the product.
    cuda.args(["--skip", "tiny_models", "--skip", "portable_products"]);
    run(&mut others).and(run(&mut cuda))
}

/// The standard library is rebuilt, or ThreadSanitizer would not see its locks.
fn sanitized(name: &str, reports: &Path, targets: &str) -> Command {
    let packages = PACKAGES.replace(' ', " -p streamexec-");
    let mut tests = cargo(&format!(
        "test -Zbuild-std --target host-tuple --no-fail-fast {targets} -p streamexec-{packages}"
    ));
    tests.env("STREAMEXEC_CACHE_DIR", needs::cache_folder());
    tests.env_remove("STREAMEXEC_DEVICE").env_remove("STREAMEXEC_PLUGIN_PATH");
    tests.arg("--target-dir").arg(root().join("target/sanitize").join(name));
    tests.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", format!("-Zsanitizer={name}"));
    tests.env("CARGO_PROFILE_DEV_DEBUG", "line-tables-only");
    let log = format!("log_path='{}' {BOTH}", reports.join(name).display());
    // The design leaks what a lost device may use, and tests check that it does.
    tests.env("ASAN_OPTIONS", format!("{log} detect_leaks=0"));
    tests.env("TSAN_OPTIONS", format!("{log} die_after_fork=0"));
    tests.env("OCL_ICD_VENDORS", POCL_ICD).args(["--", "--include-ignored"]);
    tests.args(UNWATCHED.split(' ').flat_map(|name| ["--skip", name]));
    tests
}

/// Oclgrind writes its reports to the standard error, and changes no exit status.
fn oclgrind(reports: &Path) -> Result<()> {
    let vendors = reports.with_file_name("vendors");
    fs::create_dir_all(&vendors)?;
    fs::write(vendors.join("oclgrind.icd"), OCLGRIND_LIBRARY)?;
    run(&mut cargo("build --workspace --bins --examples"))?;
    let watch = |words: &str, log: &Path| {
        let mut words = words.split(' ');
        let program = std::env::current_exe()?.with_file_name(words.next().unwrap_or_default());
        let mut command = Command::new(program);
        command.args(words).current_dir(root()).env("STREAMEXEC_CACHE_DIR", needs::cache_folder());
        command.env("OCL_ICD_VENDORS", &vendors).env("OCLGRIND_DATA_RACES", "1");
        run(command.stderr(fs::File::options().create(true).append(true).open(log)?))
    };
    let control = tempfile::NamedTempFile::new()?;
    watch("scenario racy-kernel opencl", control.path())?;
    ensure!(fs::read_to_string(control)?.contains("data race"), "Oclgrind missed a known race");
    let programs = [
        "streamexec check --device opencl",
        "examples/kernels opencl",
        "examples/histogram --device opencl README.md",
        "examples/primes --platform opencl 50000",
        "examples/train --device opencl --local 2 --samples 300 --steps 2",
    ];
    programs.into_iter().try_for_each(|words| watch(words, &reports.join("oclgrind")))
}
