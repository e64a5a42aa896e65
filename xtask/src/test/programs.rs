//! Runs the test programs that Cargo has built, each with the drivers that it expects.

use std::collections::BTreeMap;
use std::process::Command;

use super::Run;
use crate::built::{Built, TestProgram};
use crate::command::{is_thorough, run_all, speed_up_drivers};
use crate::needs::{
    self, CLANG, CLBLAST, CPP, DISTILGPT2, MPI, NUMPY, NVRTC, Need, OCLGRIND, POCL, POCL_ICD,
    SMOLLM2,
};
use crate::onnx;
use crate::summary::Job;

/// A test whose name has one of these words needs that.
const BY_NAME: [(Need, &str); 9] = [
    (CPP, "c99_and_cpp"),
    (CLANG, "with_clang"),
    (OCLGRIND, "oclgrind"),
    (CLBLAST, "clblast"),
    (NUMPY, "numpy"),
    (NVRTC, "training_with_nccl"),
    (DISTILGPT2, "distilgpt2"),
    (SMOLLM2, "smollm2"),
    (onnx::HEADERS, "onnxruntimes_header"),
];

/// These spend long in a kernel compiler, on what other tests check with other shapes or sizes of group.
const ONLY_IF_THOROUGH: [&str; 4] = [
    "clblast::products_match",
    "every_shape_matches_a_plain_model_on_opencl",
    "random_kernels_are_right_with_one_member",
    "random_kernels_are_right_with_two_warps",
];

/// Keeps the user's own settings and GPU out of a test, so that `auto` means the host.
pub fn isolate(test: &mut Command) -> &mut Command {
    test.env("STREAMEXEC_CACHE_DIR", needs::cache_folder()).env("CUDA_VISIBLE_DEVICES", "");
    // The first OpenCL device is then PoCL's, whatever else is installed.
    test.env("OCL_ICD_VENDORS", POCL_ICD);
    // As in our other builds, with which those that tests make share their results.
    test.env("CARGO_INCREMENTAL", "0");
    let settings = ["STREAMEXEC_DEVICE", "STREAMEXEC_PLUGIN_PATH", "STREAMEXEC_TEST_GPU"];
    settings.into_iter().fold(test, Command::env_remove)
}

/// Each package is one step, but `tests/` has one for each of its large programs.
fn step_of(program: &TestProgram) -> String {
    let package = program.folder.file_name().unwrap_or_default().display();
    match &*program.target {
        "suite" | "cuda" | "mpi" => format!("{package}/{}", program.target),
        _ if program.folder.parent().is_some_and(|it| it.ends_with("crates")) => {
            package.to_string()
        }
        _ => "other unit tests".into(),
    }
}

pub fn jobs(all: &Run, built: &Built) -> Vec<Job<'static>> {
    let has_pocl = all.has("the tests that need OpenCL, NumPy or a real model", &[POCL]);
    let has_nvrtc = all.has("the CUDA tests that compile kernels", &[NVRTC]);
    all.has(MPI.suites, &[MPI, POCL]);
    let lacking =
        BY_NAME.iter().filter(|(need, word)| !all.has(&format!("tests named *{word}*"), &[*need]));
    let long = ONLY_IF_THOROUGH.iter().filter(|_| !is_thorough());
    let skipped = lacking.map(|(_, word)| word).chain(long);
    let skipped = Vec::from_iter(skipped.flat_map(|word| ["--skip", word]));

    let test = |program: &TestProgram| {
        let mut test = Command::new(&program.file);
        speed_up_drivers(isolate(&mut test)).current_dir(&program.folder).args(&skipped);
        test.env("HF_HUB_CACHE", needs::models_folder());
        test.env("PYTHONPATH", needs::python_folder("tests"));
        test.env("STREAMEXEC_TEST_ORT_HEADERS", onnx::headers());
        let runs_ignored = match &*program.target {
            "cuda" => {
                test.env_remove("CUDA_VISIBLE_DEVICES").env("CUDA_HOME", needs::nvrtc_folder("13"));
                test.env("STREAMEXEC_TEST_NVRTC_12", needs::nvrtc_folder("12"));
                has_nvrtc
            }
            // Its ignored tests are for `cargo xtask systems`.
            "mpi" => {
                test.env("CUDA_HOME", needs::nvrtc_folder("13"));
                false
            }
            _ => has_pocl,
        };
        test.args(runs_ignored.then_some("--include-ignored"));
        test
    };
    by_step(built.tests.iter().filter(|it| has_pocl || it.target != "mpi"), test)
}

/// A job for each step, which runs the command that `test` gives for each of its programs.
pub fn by_step<'a>(
    programs: impl Iterator<Item = &'a TestProgram>,
    test: impl Fn(&TestProgram) -> Command,
) -> Vec<Job<'static>> {
    let mut steps = BTreeMap::<String, Vec<Command>>::new();
    programs.for_each(|program| steps.entry(step_of(program)).or_default().push(test(program)));
    steps.into_iter().map(|(name, tests)| (name, Box::new(|| run_all(tests)) as _)).collect()
}
