//! `cargo xtask gpu-bundle`.

mod trial;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use self::trial::try_on_stand_in;
use crate::built::{self, Built};
use crate::command::{empty_folder, root, run};
use crate::install::require;
use crate::needs::LOADER;

const MAX_BYTES: u64 = 48 << 20;

/// Each program's target, and its name in the bundle.
const PROGRAMS: [(&str, &str); 8] = [
    ("streamexec", "streamexec"),
    ("streamexec-bench", "bench"),
    ("histogram", "histogram"),
    ("beside_cudarc", "beside-cudarc"),
    ("seeded", "llm"),
    ("scenario", "scenario"),
    ("cuda", "cuda-tests"),
    ("tensors", "libtensors.so"),
];

const SCRIPTS: [&str; 5] = [
    "xtask/src/bundle/run.sh",
    "xtask/src/bundle/report.sh",
    "xtask/src/bundle/steps.sh",
    "xtask/src/bundle/torch_llama.py",
    "tests/libraries/tensors/with_torch.py",
];

/// Debian's OpenCL loader, and the licence that has to go with it.
const LOADER_FILES: [&str; 2] =
    ["/usr/lib/x86_64-linux-gnu/libOpenCL.so.1", "/usr/share/doc/ocl-icd-libopencl1/copyright"];

const TARGETS: &str = "--workspace --bins --examples --test cuda --bench streamexec-bench";

pub fn build() -> Result<PathBuf> {
    require(&[LOADER])?;
    let built = built::build(&format!(
        "--profile bundle {TARGETS} --exclude xtask --exclude streamexec-compilers"
    ))?;
    let folder = gather(&built, "gpu-bundle")?;
    let sizes = fs::read_dir(&folder)?.map(|file| Ok(file?.metadata()?.len()));
    let bytes = sizes.sum::<Result<u64>>()?;
    ensure!(bytes < MAX_BYTES, "the bundle has {bytes} bytes, past the limit of 48 MiB");
    Ok(folder)
}

fn gather(built: &Built, name: &str) -> Result<PathBuf> {
    let (folder, programs) = (empty_folder(name)?, empty_folder(&format!("{name}/programs"))?);
    for (target, name) in PROGRAMS {
        fs::copy(built.file(target)?, programs.join(name))?;
    }
    fs::create_dir(programs.join("loader"))?;
    let scripts = SCRIPTS.map(|script| (root().join(script), folder.clone()));
    let loader = LOADER_FILES.map(|file| (PathBuf::from(file), programs.join("loader")));
    for (file, into) in scripts.into_iter().chain(loader) {
        let copy = into.join(file.file_name().unwrap_or_default());
        fs::copy(&file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
    }
    let mut tar = Command::new("tar");
    tar.args(["--create", "--remove-files", "--file=programs.tar.gz", "programs"]);
    run(tar.arg("--use-compress-program=gzip -3").current_dir(&folder))?;

    let mut git = Command::new("git");
    let commit = git.args(["describe", "--always", "--dirty"]).current_dir(root()).output();
    let commit = commit.map(|it| String::from_utf8_lossy(&it.stdout).into_owned());
    fs::write(folder.join("commit.txt"), commit.unwrap_or_default())?;
    Ok(folder)
}
