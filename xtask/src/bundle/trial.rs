//! Runs a bundle on the stand-in driver, as a bare machine would: with NVRTC only among Python's wheels.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::gather;
use crate::built::Built;
use crate::command::{announce, empty_folder, is_thorough};
use crate::needs::{POCL_ICD, nvrtc_folder};

/// The real one needs a GPU. This only runs what follows its options.
const SANITIZER: &str = "#!/bin/sh\nwhile [ \"${1#--}\" != \"$1\" ]; do shift; done\nexec \"$@\"\n";

/// The libraries without which steps are skipped.
const OPTIONAL: [&str; 3] = ["libcufft.so.12", "libcufft.so.11", "libnccl.so.2"];

struct Trial {
    bundle: PathBuf,
    /// The drivers and tools, and the folder in which the script runs.
    machine: PathBuf,
}

impl Trial {
    /// The report has to have these texts in this order, and is returned.
    fn expect(
        &self,
        (variables, steps): (&[(&str, &str)], &[&str]),
        passes: bool,
        texts: &[&str],
    ) -> Result<String> {
        announce(&format!("run.sh {steps:?}, on the stand-in, with {variables:?}"));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = [self.machine.clone()].into_iter().chain(std::env::split_paths(&path));
        let mut script = Command::new("bash");
        script.arg(self.bundle.join("run.sh")).args(steps.iter().flat_map(|it| ["--step", it]));
        script.arg("the report.txt").current_dir(&self.machine).env_clear();
        let said = self.machine.join("said.txt");
        script.stdout(Stdio::null()).stderr(fs::File::create(&said)?);
        script.env("PATH", std::env::join_paths(path)?).env("LD_LIBRARY_PATH", &self.machine);
        script.env("PYTHONPATH", nvrtc_folder("13")).env("TINY", "1").env("ROWS", "cuda");
        script.env("CUDA_VISIBLE_DEVICES", "0").env("OPENCL_DRIVER", "libnone.so");
        // The limits are for a release build on a GPU, not for a debug build on an interpreter.
        script.env("TIME_FACTOR", "4").env("STAND_IN_NCCL_FOLDER", &self.machine);
        // `tests/cuda` runs the same tests on the same stand-in.
        script.envs((!is_thorough()).then_some(("BRIEF", "1")));
        let status = script.envs(variables.iter().copied()).status()?;

        let file = self.machine.join("the report.txt");
        let said = fs::read_to_string(said).unwrap_or_default();
        let report =
            fs::read_to_string(&file).with_context(|| format!("run.sh wrote no report: {said}"))?;
        fs::remove_file(file)?;
        // Its first lines have each step's outcome.
        announce(report.split("\n\n").next().unwrap_or_default());
        ensure!(status.success() == passes, "run.sh ended with {status}:\n{report}{said}");
        texts.iter().try_fold(&*report, |rest, text| {
            let (_, rest) = rest
                .split_once(text)
                .with_context(|| format!("the report lacks {text:?} in its place:\n{report}"))?;
            anyhow::Ok(rest)
        })?;
        Ok(report)
    }
}

/// Its programs are of the tests' own build, since a release build would take as long as all of the tests.
pub fn try_on_stand_in(built: &Built) -> Result<()> {
    let (bundle, machine) = (gather(built, "trial/bundle")?, empty_folder("trial/machine")?);
    let stand_in = built.file("cuda_stand_in")?;
    for name in ["libcuda.so.1", "libcuda.so", "libcublas.so.13"].into_iter().chain(OPTIONAL) {
        symlink(stand_in, machine.join(name))?;
    }
    let sanitizer = machine.join("compute-sanitizer");
    fs::write(&sanitizer, SANITIZER)?;
    fs::set_permissions(&sanitizer, fs::Permissions::from_mode(0o755))?;
    let trial = Trial { bundle, machine };

    let texts = [
        "skipped  dlpack: it needs torch",
        "skipped  nccl-several: it needs two GPUs (it has 1)",
        "skipped  opencl-models: there is no OpenCL device",
        "passed   cufft",
        "passed   nccl (",
        "passed   racecheck",
        "not a GPU",
        ", 0 skipped",
        "cublas on ",
    ];
    let report = trial.expect((&[], &[]), true, &texts)?;
    let unmeasured = report.lines().filter(|line| {
        line.starts_with("skipped  benchmarks: ") && line.contains("it ran on the stand-in")
    });
    let is_honest = unmeasured.count() == 12 && !report.contains(": ratio ");
    ensure!(is_honest, "the report has figures from the stand-in:\n{report}");

    let texts = ["FAILED   devices", "skipped  conformance: there is no device", "sees no device"];
    trial.expect((&[("CUDA_VISIBLE_DEVICES", "")], &[]), false, &texts)?;

    let texts = ["passed   nccl-several", "several::ranks_in_two_processes"];
    trial.expect((&[("CUDA_VISIBLE_DEVICES", "0,1")], &["nccl-several"]), true, &texts)?;

    // The loader stops at an empty file, even where the library is installed.
    for file in OPTIONAL.map(|name| trial.machine.join(name)) {
        fs::remove_file(&file).and_then(|()| fs::write(file, ""))?;
    }
    let texts = ["skipped  cufft: it needs cuFFT", "install cuFFT", "skipped  nccl: it needs NCCL"];
    trial.expect((&[("CUDA_HOME", "/none")], &["cufft", "nccl"]), true, &texts)?;

    // A compiler that crashes is not one that is missing.
    let crashing = trial.machine.join("crashing");
    fs::write(&crashing, "#!/bin/sh\necho last words\nkill -SEGV $$\n")?;
    fs::set_permissions(&crashing, fs::Permissions::from_mode(0o755))?;
    let texts = ["FAILED   models: ended by SIGSEGV", "last words"];
    trial.expect((&[("CC", "./crashing")], &["models"]), false, &texts)?;

    // With no NVRTC the second step fails, and comes first in the report.
    let pocl = fs::read_to_string(POCL_ICD)?;
    let variables = [("OPENCL_DRIVER", pocl.trim()), ("PYTHONPATH", ""), ("CUDA_HOME", "/none")];
    let texts = ["FAILED   histogram", "passed   opencl-histogram", "--step histogram", "NVRTC"];
    let report = trial.expect((&variables, &["opencl-histogram", "histogram"]), false, &texts)?;
    ensure!(!report.contains("conformance"), "it ran a step that was not chosen:\n{report}");
    Ok(())
}
