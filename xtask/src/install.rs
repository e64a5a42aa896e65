//! Installs what a command needs, as far as the user allows.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use anyhow::{Result, ensure};

use crate::built::build;
use crate::command::{PINNED, is_pinned_rust, is_root, run, succeeds};
use crate::needs::{self, Need, PIP, Source};

// What the user has forbidden. A doc comment here would replace the program's own help.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct Limits {
    /// Install no system package, and skip what needs one that is missing
    #[arg(long, global = true)]
    no_sudo: bool,
    /// Install and download nothing but crates, and skip what needs more
    #[arg(long, global = true)]
    no_install: bool,
}

pub static LIMITS: OnceLock<Limits> = OnceLock::new();

/// A `streamexec-llm` that is built already, with which to fetch models.
pub static FETCHER: OnceLock<PathBuf> = OnceLock::new();

/// Nothing is tried twice, so a refused `sudo` does not ask again.
fn is_first_try(need: &Need) -> bool {
    static TRIED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    TRIED.lock().is_ok_and(|mut tried| tried.insert(need.name))
}

/// Installs what is absent, and returns what still is. Standard output stays untouched.
pub fn install(needs: &[Need]) -> Vec<Need> {
    let Limits { no_sudo, no_install } = LIMITS.get().copied().unwrap_or_default();
    let mut absent = Vec::from_iter(needs.iter().copied().filter(|need| !(need.is_present)()));
    let from_pypi = |need: &Need| matches!(need.source, Source::Wheels(_) | Source::Python(..));
    let pip = Some(PIP).filter(|pip| absent.iter().any(from_pypi) && !(pip.is_present)());
    let all = Vec::from_iter(pip.iter().chain(&absent).filter(|need| is_first_try(need)));
    if no_install || all.is_empty() {
        return absent;
    }
    let listed = all.iter().map(|need| format!("\n  {}, for {}", need.name, need.suites));
    eprintln!("Missing:{}", String::from_iter(listed));

    let packages = Vec::from_iter(all.iter().filter_map(|need| match need.source {
        Source::Apt(packages) => Some(packages),
        _ => None,
    }));
    if !packages.is_empty() {
        system_packages(&packages, no_sudo);
    }
    for need in all.into_iter().filter(|need| !from_pypi(need) || (PIP.is_present)()) {
        if let Err(error) = for_this_user(need.source) {
            eprintln!("could not install {}: {error:#}", need.name);
        }
    }
    absent.retain(|need| !(need.is_present)());
    absent
}

/// Fails unless all of them are there, or can be installed.
pub fn require(needs: &[Need]) -> Result<()> {
    let missing = Vec::from_iter(install(needs).iter().map(|need| need.name));
    ensure!(missing.is_empty(), "this needs {}", missing.join("; "));
    Ok(())
}

fn for_this_user(source: Source) -> Result<()> {
    let rustup =
        |words: &str| run(Command::new("rustup").args(words.split(' ')).stdout(std::io::stderr()));
    match source {
        Source::Apt(_) | Source::Nowhere => Ok(()),
        Source::Rustup(component) => rustup(&format!("component add {component}")),
        Source::RustTarget(target) => rustup(&format!("target add {target}")),
        Source::PinnedRust => {
            rustup(&format!("toolchain install {PINNED} --no-self-update --profile minimal"))
        }
        Source::PinnedLints if is_pinned_rust() => rustup("component add rustfmt clippy"),
        Source::PinnedLints => {
            rustup(&format!("component add --toolchain {PINNED} rustfmt clippy"))
        }
        Source::Conda(folder, packages) => conda(packages, &needs::conda_folder(folder)),
        Source::Wheels(wheels) => wheels.iter().try_for_each(|(major, wheel)| {
            pip(&format!("--no-deps {wheel}"), &needs::nvrtc_folder(major))
        }),
        Source::Python(folder, packages) => pip(packages, &needs::python_folder(folder)),
        Source::Model(name) => {
            let mut fetch = match FETCHER.get() {
                Some(program) => Command::new(program),
                None => {
                    Command::new(build("--release --bin streamexec-llm")?.file("streamexec-llm")?)
                }
            };
            fetch.args(["--device", "host", "--model", name, "--raw", "--tokens", "0", "Fetched"]);
            fetch.env("HF_HUB_CACHE", needs::models_folder());
            run(fetch.env("STREAMEXEC_CACHE_DIR", needs::cache_folder()).stdout(std::io::stderr()))
        }
        Source::Built(make) => make(),
    }
}

/// Each element has the packages of one need.
fn system_packages(packages: &[&str], is_forbidden: bool) {
    let all = BTreeSet::from_iter(packages.iter().flat_map(|it| it.split(' ')));
    let all = Vec::from_iter(all).join(" ");
    let runs = |program| succeeds(Command::new(program).arg("--version"));
    let obstacle = match () {
        () if is_forbidden => Some("--no-sudo was given"),
        () if !runs("apt-get") => Some("this system has no apt-get"),
        () if !is_root() && !runs("sudo") => Some("this system has no sudo"),
        () => None,
    };
    if let Some(obstacle) = obstacle {
        return eprintln!(
            "Installing no system packages, since {obstacle}. Debian calls them: {all}"
        );
    }
    let how = if is_root() { "apt-get" } else { "sudo apt-get" };
    eprintln!("Installing these with {how}, which --no-sudo would prevent: {all}");
    if !is_root() && run(Command::new("sudo").arg("true")).is_err() {
        return eprintln!("Installing no system packages, since sudo refused.");
    }
    let apt = |words: &str| {
        let mut apt = Command::new(if is_root() { "env" } else { "sudo" });
        apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).args(words.split(' '));
        run(apt.stdout(std::io::stderr()))
    };
    let add = |packages: &str| apt(&format!("install --yes --no-install-recommends {packages}"));
    // One unreachable source fails the update, though the others may have the packages.
    _ = apt("update");
    // One package that this release lacks fails them all.
    if add(&all).is_err() && packages.len() > 1 {
        packages.iter().for_each(|packages| _ = add(packages));
    }
}

/// Its packages hold their folder's path, so that cannot be renamed afterwards.
fn conda(packages: &str, folder: &Path) -> Result<()> {
    let mut command = Command::new("micromamba");
    command
        .args("create --yes --quiet --override-channels --channel conda-forge --prefix".split(' '));
    run(command.arg(folder).args(packages.split(' ')).stdout(std::io::stderr()))
        .inspect_err(|_| _ = fs::remove_dir_all(folder))
}

/// The folder gets its name last, so a broken download is never taken for a whole one.
fn pip(words: &str, folder: &Path) -> Result<()> {
    let partial = folder.with_extension("partial");
    [&partial, folder].iter().for_each(|old| _ = fs::remove_dir_all(old));
    let mut command = Command::new("python3");
    command.args("-m pip install --quiet --no-warn-conflicts".split(' '));
    command.args(["--only-binary", ":all:", "--target"]).arg(&partial);
    run(command.args(words.split(' ')).stdout(std::io::stderr()))?;
    Ok(fs::rename(partial, folder)?)
}
