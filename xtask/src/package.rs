//! `cargo xtask package-test`: what a user gets, from the packages and from git.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::command::{PUBLISHED, cargo, output, root, run};
use crate::install::require;
use crate::needs::{CLIPPY, COMPILER};
use crate::{builds, onnx};

pub fn test() -> Result<()> {
    require(&[CLIPPY, COMPILER])?;
    let outside = tempfile::Builder::new().prefix("a user's ").tempdir()?;
    onnx::try_wheel(&outside.path().join("python"))?;
    // Cargo keeps what it has unpacked from a folder's packages, and would use that for new ones of the same
    // version. In the tests' own folder, its unoptimised stand-in would also replace theirs.
    let packaging =
        tempfile::Builder::new().prefix("packaging").tempdir_in(root().join("target"))?;
    // This refuses changes that are not committed, which git's way would not see.
    run(cargo("package --workspace --target-dir").arg(packaging.path()))?;
    let [packaged, cloned] = ["packaged", "cloned"].map(|name| outside.path().join(name));

    let version = output(&mut cargo("pkgid streamexec"))?;
    let version = version.trim().rsplit(['#', '@']).next().unwrap_or_default();
    unpack(packaging.path(), &packaged, version)?;
    let program = format!("streamexec-cli-{version}");
    try_out(&packaged, &format!("version = {}", json!(version)), &["--path", &program])?;

    let url = format!("file://{}", root().canonicalize()?.display());
    try_out(&cloned, &format!("git = {}", json!(url)), &["--git", &url, "streamexec-cli"])?;
    builds::each_feature().and_then(|()| builds::each_target())
}

/// Makes the packages stand in for the registry's, for all that is built in `folder`.
fn unpack(packaging: &Path, folder: &Path, version: &str) -> Result<()> {
    fs::create_dir_all(folder.join(".cargo"))?;
    let mut config = String::from("[patch.crates-io]\n");
    for name in PUBLISHED {
        let package = format!("{name}-{version}");
        let archive = packaging.join(format!("package/{package}.crate"));
        run(Command::new("tar").arg("-xzf").arg(archive).current_dir(folder))?;
        for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
            let is_same =
                fs::read(folder.join(&package).join(file)).ok() == fs::read(root().join(file)).ok();
            ensure!(is_same, "{package} lacks {file}");
        }
        config += &format!("{name}.path = \"{package}\"\n");
    }
    Ok(fs::write(folder.join(".cargo/config.toml"), config)?)
}

/// Runs the README's sample and the tutorial in a new project, and installs and runs the program.
fn try_out(folder: &Path, dependency: &str, install: &[&str]) -> Result<()> {
    let in_folder = |mut command: Command| {
        command.current_dir(folder).env("CARGO_TARGET_DIR", folder.with_file_name("target"));
        command.env("STREAMEXEC_CACHE_DIR", folder.join("cache")).env_remove("STREAMEXEC_DEVICE");
        command
    };
    fs::create_dir_all(folder)?;
    run(&mut in_folder(cargo("new --vcs none sample")))?;
    let (manifest, readme) =
        (folder.join("sample/Cargo.toml"), fs::read_to_string(root().join("README.md"))?);
    let sample = readme.split("```").find_map(|block| block.strip_prefix("rust\n"));
    fs::write(folder.join("sample/src/main.rs"), sample.context("the README has no sample")?)?;
    fs::write(
        &manifest,
        fs::read_to_string(&manifest)?
            + &format!("streamexec = {{ {dependency} }}\npollster = '1'\n"),
    )?;
    let sample = || in_folder(cargo("run --release --manifest-path sample/Cargo.toml"));
    run(&mut sample())?;
    let tutorial = fs::read_to_string(root().join("docs/tutorial.md"))?;
    let steps = programs_with_output(&tutorial);
    ensure!(!steps.is_empty(), "the tutorial shows no output");
    for (program, shown) in steps {
        fs::write(folder.join("sample/src/main.rs"), program)?;
        let printed = output(sample().env("STREAMEXEC_DEVICE", "host"))?;
        ensure!(printed == shown, "the tutorial shows\n{shown}but its program prints\n{printed}");
    }

    run(in_folder(cargo("install --root installed")).args(install))?;
    let program = || in_folder(Command::new(folder.join("installed/bin/streamexec")));
    let report = output(program().args(["check", "--device", "host", "--json"]))?;
    let report: Value = serde_json::from_str(&report)?;
    ensure!(report["failed"] == 0 && report["passed"].as_u64() > Some(0), "{report:#}");
    run(program().arg("devices"))
}

/// Each block of Rust that a block of `text` follows. Output that varies by machine is in `console` blocks.
fn programs_with_output(page: &str) -> Vec<(&str, &str)> {
    let blocks = Vec::from_iter(page.split("```").skip(1).step_by(2));
    let pairs = blocks.windows(2);
    pairs
        .filter_map(|pair| pair[0].strip_prefix("rust\n").zip(pair[1].strip_prefix("text\n")))
        .collect()
}
