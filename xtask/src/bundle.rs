//! `cargo xtask gpu-bundle`, and its trial on the stand-in driver.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::command::{announce, artifacts, root};
use crate::needs::nvrtc_folder;

const MOST_BYTES: u64 = 48 << 20;

/// Each program's target, and its name in the bundle.
const PROGRAMS: [(&str, &str); 7] = [
    ("streamexec", "streamexec"),
    ("streamexec-bench", "bench"),
    ("histogram", "histogram"),
    ("beside_cudarc", "beside-cudarc"),
    ("seeded", "llm"),
    ("scenario", "scenario"),
    ("cuda", "cuda-tests"),
];

fn empty_folder(name: &str) -> Result<PathBuf> {
    let folder = root().join("target").join(name);
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    Ok(folder.canonicalize()?)
}

fn write_script(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

const TARGETS: &str = "--workspace --bins --examples --test cuda --bench streamexec-bench";

pub fn build() -> Result<PathBuf> {
    let built = artifacts(&format!("--profile bundle {TARGETS} --exclude xtask"))?;
    let folder = gather(&built, "gpu-bundle")?;
    let programs = PROGRAMS.map(|(_, name)| folder.join(name));
    let sizes = programs.iter().map(|program| Ok(fs::metadata(program)?.len()));
    let bytes = sizes.sum::<Result<u64>>()?;
    ensure!(bytes < MOST_BYTES, "the bundle has {bytes} bytes, past the limit of 48 MiB");
    Ok(folder)
}

fn gather(built: &BTreeMap<String, PathBuf>, name: &str) -> Result<PathBuf> {
    let folder = empty_folder(name)?;
    for (target, name) in PROGRAMS {
        let program = built.get(target).with_context(|| format!("{target} was not built"))?;
        fs::copy(program, folder.join(name))?;
    }
    write_script(&folder.join("run.sh"), include_str!("run.sh"))?;
    fs::write(folder.join("torch_llama.py"), include_str!("torch_llama.py"))?;
    Ok(folder)
}

/// Runs a bundle as a bare machine would: with NVRTC only among Python's wheels. Its programs are
/// of the tests' own build, since a release build would take as long as all of the tests.
pub fn try_on_stand_in() -> Result<()> {
    let built = artifacts(TARGETS)?;
    let (bundle, machine) = (gather(&built, "trial/bundle")?, empty_folder("trial/machine")?);
    let stand_in = built.get("cuda_stand_in").context("the stand-in was not built")?;
    for name in ["libcuda.so.1", "libcuda.so", "libcublas.so.13"] {
        std::os::unix::fs::symlink(stand_in, machine.join(name))?;
    }
    // The real one needs a GPU. This only runs what follows its options.
    let sanitizer = "#!/bin/sh\nwhile [ \"${1#--}\" != \"$1\" ]; do shift; done\nexec \"$@\"\n";
    write_script(&machine.join("compute-sanitizer"), sanitizer)?;

    let path = std::env::var_os("PATH").unwrap_or_default();
    let path =
        std::env::join_paths([machine.clone()].into_iter().chain(std::env::split_paths(&path)))?;
    let report = |devices: &str| -> Result<(bool, String)> {
        announce(&format!("run.sh, on the stand-in, with CUDA_VISIBLE_DEVICES={devices}"));
        let mut script = Command::new(bundle.join("run.sh"));
        script.arg("the report.txt").current_dir(&machine).env_clear().env("PATH", &path);
        script.env("LD_LIBRARY_PATH", &machine).env("PYTHONPATH", nvrtc_folder("13"));
        script.env("TINY", "1").stdout(Stdio::null());
        let status = script.env("ROWS", "cuda").env("CUDA_VISIBLE_DEVICES", devices).status()?;
        Ok((status.success(), fs::read_to_string(machine.join("the report.txt"))?))
    };
    let (passed, text) = report("0")?;
    let words =
        ["not a GPU", ", 0 skipped", "12 rows unmeasured", "passed   racecheck", "cublas on "];
    let has_all = words.iter().all(|words| text.contains(words))
        && text.matches("it ran on the stand-in").count() == 12;
    let has_figure = text.contains(": ratio ");
    ensure!(passed && has_all && !has_figure, "the bundle's report is wrong:\n{text}");
    let (passed, text) = report("")?;
    ensure!(!passed && text.contains("sees no device"), "it passed with no device:\n{text}");
    Ok(())
}
