//! Finds an NVRTC that suits the driver and the device, and chooses its options.

use std::fmt;
use std::path::{Path, PathBuf};

use streamexec_core::{Error, ErrorKind, Format, Result, Source};

use super::headers::{self, Headers};
use super::nvrtc::{Job, Nvrtc};
use crate::library::Version;

/// Where a toolkit, a wheel or Python's `site-packages` has the library.
const FOLDERS: [&str; 11] = [
    "",
    "lib64",
    "lib",
    "lib/x86_64-linux-gnu",
    "lib/aarch64-linux-gnu",
    "bin",
    "bin/x64",
    "nvidia/cu13/lib",
    "nvidia/cuda_nvrtc/lib",
    "nvidia/cu13/bin/x86_64",
    "nvidia/cuda_nvrtc/bin",
];

/// A compute capability: ten times its major version, plus its minor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Architecture(pub u32);

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

pub(crate) struct Compiler {
    nvrtc: &'static Nvrtc,
    /// As NVRTC spells it.
    target: String,
}

impl Compiler {
    /// Looks where `option` says, or else under `CUDA_HOME` and `CUDA_PATH`, on the loader's path,
    /// and in the toolkit's usual place.
    ///
    /// # Safety
    /// What `option` names must be trusted.
    pub unsafe fn find(
        option: Option<&Path>,
        driver: Version,
        device: Architecture,
    ) -> Result<Self> {
        let candidates =
            option.map_or_else(|| default_candidates(driver), |path| candidates_at(path, driver));
        let mut refused = Vec::new();
        for name in &candidates {
            // SAFETY: the caller's promise, or else the process's own environment chose it.
            match unsafe { Nvrtc::open(name) } {
                Ok(nvrtc) => match target(nvrtc, driver, device) {
                    Ok(target) => return Ok(Self { nvrtc, target }),
                    Err(why) => refused.push(why),
                },
                // Most of the bare names are simply absent.
                Err(why) if name.is_absolute() => refused.push(why),
                Err(why) => tracing::debug!(why, "no NVRTC on the loader's path"),
            }
        }
        refused.dedup();
        let cuda_homes =
            headers::cuda_homes().into_iter().map(|home| format!(" or under {}", home.display()));
        let cause = match refused.is_empty() {
            true => {
                format!("NVRTC was not found on the loader's path{}", String::from_iter(cuda_homes))
            }
            false => refused.join("; "),
        };
        // CUDA 13 dropped the architectures before Turing.
        let wheel = match driver.major < 13 || device.0 < 75 {
            true => "nvidia-cuda-nvrtc-cu12",
            false => "nvidia-cuda-nvrtc",
        };
        Err(Error::new(ErrorKind::LibraryMissing, cause).with_fix(format_args!(
            "install the CUDA toolkit, or `pip install --target DIR {wheel}`, \
             and point CUDA_HOME or the option nvrtc at it"
        )))
    }

    /// Refuses an option under which there is no file to try. This loads nothing.
    pub fn check_option(path: &Path) -> Result<()> {
        if candidates_at(path, Version { major: 13, minor: 0 }).is_empty() {
            let cause = format!("the option nvrtc is {path:?}, where there is no NVRTC");
            return Err(Error::new(ErrorKind::InvalidArgument, cause));
        }
        Ok(())
    }

    /// Our default options, unless the source overrides them, and then the source's own.
    pub fn options(&self, source: &Source, headers: &Headers) -> Vec<String> {
        let own =
            Vec::from_iter(source.compiler_options().iter().map(|option| option.trim().to_owned()));
        let lacks =
            |flags: &[&str]| !own.iter().any(|own| flags.iter().any(|f| own.starts_with(f)));
        let mut options = Vec::new();
        if lacks(&["-arch", "--gpu-architecture"]) {
            options.push(format!("--gpu-architecture={}", self.target));
        }
        // Line information slows no kernel, and NVIDIA's tools then name the user's lines. It holds
        // the working folder, in which a double quote is a syntax error to NVRTC's assembler.
        let has_quote = std::env::current_dir().is_ok_and(|at| at.to_string_lossy().contains('"'));
        // For sm_90, NVRTC 12.0 can recurse for ever on the line information of a function which a
        // macro defines.
        let may_crash =
            self.nvrtc.version == Version { major: 12, minor: 0 } && self.target == "sm_90";
        if lacks(&["-lineinfo", "--generate-line-info", "-G", "--device-debug"])
            && !has_quote
            && !may_crash
        {
            options.push("--generate-line-info".into());
        }
        if *source.format() == Format::PORTABLE {
            options.push("--device-as-default-execution-space".into());
            // The first C++ with C's designated initialisers.
            options.extend(lacks(&["-std", "--std"]).then(|| "--std=c++20".into()));
        }
        options.extend(own);
        options.extend(
            headers.folders.iter().map(|folder| format!("--include-path={}", folder.display())),
        );
        options
    }

    pub fn headers(&self, source: &Source) -> Headers {
        Headers::new(source, headers::folders(&self.nvrtc.file))
    }

    /// Gives each instance's symbol on a line of its own, and then the code.
    pub fn compile(&self, text: &str, source: &Source, headers: &Headers) -> Result<Vec<u8>> {
        let mut options = self.options(source, headers);
        let compile = |options: &[String]| {
            self.nvrtc.compile(&Job {
                text,
                options,
                headers: &headers.own,
                instances: source.instances(),
            })
        };
        let lacks_header =
            |error: &Error| error.log().is_some_and(|log| log.contains("open source file"));
        match compile(&options) {
            // It reads a path's UTF-8 in the system's code page.
            Err(error) if lacks_header(&error) && cfg!(windows) && !options.concat().is_ascii() => {
                Err(error.with_fix("on Windows, keep NVRTC's headers in folders whose paths are ASCII"))
            }
            // Unpacking them takes a while, and most sources need none.
            Err(error) if lacks_header(&error) && self.nvrtc.has_bundled_headers => {
                let folder = tempfile::tempdir().map_err(|why| error.with_fix(format_args!("NVRTC's own headers could not be unpacked: {why}")))?;
                options.push(format!("--use-bundled-headers={}", folder.path().display()));
                compile(&options)
            }
            Err(error) if lacks_header(&error) && headers.folders.is_empty() => {
                Err(error.with_fix("for CUDA's own headers, install the wheels nvidia-cuda-runtime and nvidia-cuda-cccl beside NVRTC's"))
            }
            compiled => compiled,
        }
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.nvrtc.version, self.nvrtc.file.display())
    }
}

/// A driver loads cubins from any NVRTC of its own major version or an older one. PTX has to be no
/// newer than the driver, which it is wherever the device is newer than NVRTC.
fn target(nvrtc: &Nvrtc, driver: Version, device: Architecture) -> Result<String, String> {
    let version = nvrtc.version;
    match nvrtc.architectures.iter().filter(|known| **known <= device.0).max() {
        _ if version.major > driver.major => {
            Err(format!("NVRTC {version} is too new for the driver, which is for CUDA {driver}"))
        }
        Some(known) if *known == device.0 => Ok(device.to_string()),
        Some(older) => Ok(format!("compute_{older}")),
        None => Err(format!("NVRTC {version} no longer compiles for {device}")),
    }
}

/// The library's names, the best first. One that is too new comes last, to be named as the cause.
fn names(driver: Version) -> impl Iterator<Item = String> {
    let majors = (12..=driver.major).rev().chain([driver.major + 1]);
    let versioned = majors.map(|major| match cfg!(windows) {
        true => format!("nvrtc64_{major}0_0.dll"),
        false => format!("libnvrtc.so.{major}"),
    });
    versioned.chain(cfg!(unix).then(|| "libnvrtc.so".to_owned()))
}

/// The file itself, or the files to try in a folder.
fn candidates_at(path: &Path, driver: Version) -> Vec<PathBuf> {
    let inside = names(driver).flat_map(|name| FOLDERS.map(|folder| path.join(folder).join(&name)));
    let files = [path.to_owned()].into_iter().chain(inside).filter(|file| file.is_file());
    files.filter_map(|file| std::path::absolute(file).ok()).collect()
}

fn default_candidates(driver: Version) -> Vec<PathBuf> {
    let on_path = names(driver).map(PathBuf::from);
    match &headers::cuda_homes()[..] {
        [] => on_path.chain(candidates_at("/usr/local/cuda".as_ref(), driver)).collect(),
        cuda_homes => {
            cuda_homes.iter().flat_map(|home| candidates_at(home, driver)).chain(on_path).collect()
        }
    }
}
