//! What all vendors' compilers have in common.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use streamexec::{DeviceDescription, DeviceIdentity, DeviceKind, Source};

/// A vendor's compiler, for one GPU.
pub struct Target {
    pub name: String,
    pub has_f64: bool,
    /// Fails on an error or a spill. It may write in the folder.
    pub build: Box<Build>,
}

type Build = dyn Fn(&Source, &Path) -> Result<()> + Sync;

/// As much as the OpenCL backend looks at to choose a prelude.
pub fn opencl_gpu(version: &str, extensions: &str) -> DeviceDescription {
    let mut gpu = DeviceDescription::new("", DeviceKind::Gpu, DeviceIdentity::indexed("", 0), 0);
    gpu.attributes.insert("opencl_version".into(), format!("OpenCL {version}"));
    gpu.attributes.insert("extensions".into(), extensions.into());
    gpu.limits.max_members = 256;
    gpu
}

/// Writes what the backend would give that GPU's driver to `kernel.cl`, and returns the options.
pub fn write_opencl(gpu: &DeviceDescription, source: &Source, folder: &Path) -> Result<String> {
    let (text, options) = streamexec::opencl::compiler_input(gpu, source)?;
    fs::write(folder.join("kernel.cl"), text)?;
    Ok(options)
}

/// This program once more. A compiler that is a library then neither shares its state between
/// threads, nor ends the whole run by crashing.
pub fn in_child(task: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(task);
    Ok(command)
}

/// All that a program prints, which has to succeed.
pub fn run(command: &mut Command, folder: &Path) -> Result<String> {
    let program = command.get_program().to_owned();
    let ended = command.current_dir(folder).output().with_context(|| format!("{program:?}"))?;
    let said = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    ensure!(ended.status.success(), "{}\n{said}", ended.status);
    Ok(said)
}
