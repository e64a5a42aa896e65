//! What the tests need besides Rust, and how to get it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{MPICC, artifacts, cargo, is_root, output, root, run, succeeds};
use crate::llama_cpp;

pub const POCL_ICD: &str = "/etc/OpenCL/vendors/pocl.icd";
pub const OCLGRIND_LIBRARY: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";

#[derive(Clone, Copy)]
pub struct Need {
    pub name: &'static str,
    /// What cannot run without it.
    pub suites: &'static str,
    pub is_present: fn() -> bool,
    pub source: Source,
}

#[derive(Clone, Copy)]
pub enum Source {
    Apt(&'static str),
    Rustup(&'static str),
    /// The standard library for another system.
    RustTarget(&'static str),
    /// Packages of conda-forge with all that they need, into a `conda_folder`.
    Conda(&'static str, &'static str),
    /// Wheels from PyPI, into `nvrtc_folder`.
    Wheels(&'static [(&'static str, &'static str)]),
    /// Packages from PyPI with all that they need, into a `python_folder`.
    Python(&'static str, &'static str),
    /// By our own command, into `models_folder`.
    Model(&'static str),
    Built(fn() -> Result<()>),
    /// Only the user can choose it.
    Nowhere,
}

pub const RUSTFMT: Need = Need {
    name: "rustfmt",
    suites: "the check of formatting",
    is_present: || succeeds(&mut cargo("fmt --version")),
    source: Source::Rustup("rustfmt"),
};

pub const CLIPPY: Need = Need {
    name: "clippy",
    suites: "the lints",
    is_present: || succeeds(&mut cargo("clippy --version")),
    source: Source::Rustup("clippy"),
};

/// Each release of rustdoc writes another format.
pub const SNAPSHOTS_RUST: Need = Need {
    name: concat!("Rust ", env!("CARGO_PKG_RUST_VERSION"), " exactly"),
    suites: "the check of the public API",
    is_present: || {
        let own = concat!("cargo ", env!("CARGO_PKG_RUST_VERSION"), ".");
        output(&mut cargo("--version")).is_ok_and(|version| version.starts_with(own))
    },
    source: Source::Nowhere,
};

pub const RUST_SOURCE: Need = Need {
    name: "the standard library's source (rust-src)",
    suites: "the sanitizers",
    is_present: || {
        let asked = Command::new("rustc").args(["--print", "sysroot"]).output();
        let root = asked.map(|it| PathBuf::from(String::from_utf8_lossy(&it.stdout).trim()));
        root.is_ok_and(|root| root.join("lib/rustlib/src/rust/library").is_dir())
    },
    source: Source::Rustup("rust-src"),
};

pub const COMPILER: Need = Need {
    name: "a C compiler (gcc)",
    suites: "all tests",
    is_present: || succeeds(Command::new("cc").arg("--version")),
    source: Source::Apt("gcc libc6-dev"),
};

pub const CPP: Need = Need {
    name: "a C++ compiler (g++)",
    suites: "the check of the C header",
    is_present: || succeeds(Command::new("cc").args("-x c++ -fsyntax-only /dev/null".split(' '))),
    source: Source::Apt("g++"),
};

pub const CLANG: Need = Need {
    name: "clang",
    suites: "the comparison of kernels between C compilers",
    is_present: || succeeds(Command::new("clang").arg("--version")),
    source: Source::Apt("clang"),
};

pub const POCL: Need = Need {
    name: "PoCL and the OpenCL loader (pocl-opencl-icd, ocl-icd-libopencl1)",
    suites: "the tests that need OpenCL, NumPy, a real model or mpirun, and the trial of the GPU bundle",
    is_present: || Path::new(POCL_ICD).exists() && has_library("libpocl.so") && has_loader(),
    source: Source::Apt("pocl-opencl-icd ocl-icd-libopencl1"),
};

pub const LOADER: Need = Need {
    name: "the OpenCL loader (ocl-icd-libopencl1)",
    suites: "all that uses OpenCL",
    is_present: has_loader,
    source: Source::Apt("ocl-icd-libopencl1"),
};

pub const OCLGRIND: Need = Need {
    name: "Oclgrind (oclgrind)",
    suites: "the tests for races and stray accesses in OpenCL kernels",
    is_present: || Path::new(OCLGRIND_LIBRARY).exists() && has_loader(),
    source: Source::Apt("oclgrind ocl-icd-libopencl1"),
};

pub const HWLOC: Need = Need {
    name: "lstopo (hwloc-nox)",
    suites: "the benchmark of reading the topology",
    is_present: || succeeds(Command::new("lstopo-no-graphics").arg("--version")),
    source: Source::Apt("hwloc-nox"),
};

pub const VALGRIND: Need = Need {
    name: "callgrind (valgrind)",
    suites: "the count of a launch's instructions",
    is_present: || succeeds(Command::new("valgrind").arg("--version")),
    source: Source::Apt("valgrind"),
};

pub const PIP: Need = Need {
    name: "pip (python3-pip)",
    suites: "the downloads from PyPI",
    is_present: || succeeds(Command::new("python3").args(["-m", "pip", "--version"])),
    source: Source::Apt("python3-pip"),
};

/// The newest, and the one that came with the oldest driver that the backend takes.
pub const NVRTC: Need = Need {
    name: "NVRTC 13.0 and 12.0, and their headers (NVIDIA's wheels)",
    suites: "the CUDA tests that compile kernels, and the trial of the GPU bundle",
    is_present: || {
        nvrtc_folder("13").join("nvidia/cu13/include/cccl").exists()
            && nvrtc_folder("12").join("nvidia/cuda_runtime/include").exists()
    },
    source: Source::Wheels(&[
        ("13", "nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85"),
        ("12", "nvidia-cuda-nvrtc-cu12==12.0.140 nvidia-cuda-runtime-cu12==12.0.146"),
    ]),
};

pub const CLBLAST: Need = Need {
    name: "CLBlast (libclblast1)",
    suites: "the tests of that provider of BLAS",
    is_present: || has_library("libclblast.so.1"),
    source: Source::Apt("libclblast1"),
};

pub const MPI: Need = Need {
    name: "Open MPI and libclang (libopenmpi-dev, openmpi-bin, libclang-dev)",
    suites: "the tests under mpirun, and the check of the public API",
    is_present: || {
        succeeds(Command::new("mpirun.openmpi").arg("--version"))
            && Path::new(MPICC).exists()
            && has_library("libmpi.so ")
            && succeeds(Command::new("dpkg").args(["--status", "libclang-dev"]))
    },
    source: Source::Apt("libopenmpi-dev openmpi-bin libclang-dev"),
};

pub const PYTHON: Need = Need {
    name: "NumPy, ruff and mypy",
    suites: "the test of DLPack, and the checks of Python",
    is_present: || python_folder("tests").is_dir(),
    source: Source::Python("tests", "numpy>=2.2.5,<3 ruff mypy"),
};

pub const PEERS: Need = Need {
    name: "PyTorch, Transformers, OpenBLAS and SciPy",
    suites: "the benchmarks of BLAS, DNN, FFT and the language models",
    is_present: || python_folder("peers").join("scipy").is_dir(),
    source: Source::Python(
        "peers",
        "torch>=2.6 transformers>=5,<5.40 scipy scipy-openblas32 sentencepiece",
    ),
};

pub const VKFFT: Need = Need {
    name: "VkFFT and OpenCL's headers (libvkfft-dev, opencl-headers)",
    suites: "the benchmarks of FFT on PoCL",
    is_present: || {
        ["vkFFT.h", "CL/cl.h"].iter().all(|header| Path::new("/usr/include").join(header).exists())
    },
    source: Source::Apt("libvkfft-dev opencl-headers"),
};

pub const DISTILGPT2_NAME: &str = "distilbert/distilgpt2";
pub const DISTILGPT2: Need = Need {
    name: "distilgpt2 (from the Hugging Face Hub)",
    suites: "the test of that model",
    is_present: || model_folder(DISTILGPT2_NAME).is_some(),
    source: Source::Model(DISTILGPT2_NAME),
};

pub const SMOLLM2_NAME: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const SMOLLM2: Need = Need {
    name: "SmolLM2 (from the Hugging Face Hub)",
    suites: "the test of that model",
    is_present: || model_folder(SMOLLM2_NAME).is_some(),
    source: Source::Model(SMOLLM2_NAME),
};

pub const BUILD_TOOLS: Need = Need {
    name: "CMake, make, curl and GNU time",
    suites: "the benchmarks beside llama.cpp",
    is_present: || {
        ["cmake", "make", "curl", "time"]
            .iter()
            .all(|it| succeeds(Command::new(it).arg("--version")))
    },
    source: Source::Apt("cmake make curl time"),
};

pub const LLAMA_CPP: Need = Need {
    name: "llama.cpp",
    suites: "the benchmarks beside it",
    is_present: || llama_cpp::folder().is_dir(),
    source: Source::Built(llama_cpp::build),
};

pub fn python_folder(name: &str) -> PathBuf {
    root().join("target/python").join(name)
}

/// What `HF_HUB_CACHE` names for the tests.
pub fn models_folder() -> PathBuf {
    cache_folder().join("models")
}

/// If it has been downloaded.
pub fn model_folder(name: &str) -> Option<PathBuf> {
    let repository = models_folder().join(format!("models--{}", name.replace('/', "--")));
    Some(
        repository
            .join("snapshots")
            .join(std::fs::read_to_string(repository.join("refs/main")).ok()?),
    )
}

/// What `STREAMEXEC_CACHE_DIR` names for the tests.
pub fn cache_folder() -> PathBuf {
    root().join("target/test-cache")
}

pub fn nvrtc_folder(major: &str) -> PathBuf {
    root().join("target/nvrtc").join(major)
}

pub fn conda_folder(name: &str) -> PathBuf {
    root().join("target/conda").join(name)
}

pub fn has_target(target: &str) -> bool {
    let asked =
        Command::new("rustc").args(["--print", "target-libdir", "--target", target]).output();
    asked.is_ok_and(|it| Path::new(String::from_utf8_lossy(&it.stdout).trim()).is_dir())
}

fn has_loader() -> bool {
    has_library("libOpenCL.so.1")
}

pub fn has_library(name: &str) -> bool {
    let libraries = Command::new("/sbin/ldconfig").arg("-p").output();
    libraries.is_ok_and(|listed| String::from_utf8_lossy(&listed.stdout).contains(name))
}

/// Installs what is absent, and returns what still is. Standard output stays untouched.
pub fn install(needs: &[Need]) -> Vec<Need> {
    let absent = |need: &Need| !(need.is_present)();
    let mut updated = false;
    for need in needs.iter().copied().filter(absent) {
        let installed = match need.source {
            Source::Rustup(component) => {
                run(Command::new("rustup").args(["component", "add", component]))
            }
            Source::RustTarget(target) => {
                run(Command::new("rustup").args(["target", "add", target]))
            }
            Source::Conda(folder, packages) => conda(packages, &conda_folder(folder)),
            Source::Wheels(wheels) => {
                install(&[PIP]);
                wheels.iter().try_for_each(|(major, wheel)| {
                    pip(&format!("--no-deps {wheel}"), &nvrtc_folder(major))
                })
            }
            Source::Python(folder, packages) => {
                install(&[PIP]);
                pip(packages, &python_folder(folder))
            }
            Source::Nowhere => Ok(()),
            Source::Built(build) => build(),
            Source::Model(name) => {
                // With a test, the dependencies get the features that they have in the tests' build.
                artifacts("--workspace --bin streamexec-llm --test program").and_then(|built| {
                    let mut fetch =
                        Command::new(built.get("streamexec-llm").context("no program")?);
                    fetch.args([
                        "--device", "host", "--model", name, "--raw", "--tokens", "0", "Fetched",
                    ]);
                    fetch.env("HF_HUB_CACHE", models_folder());
                    run(fetch.env("STREAMEXEC_CACHE_DIR", cache_folder()).stdout(std::io::stderr()))
                })
            }
            Source::Apt(packages) => {
                // One unreachable source fails the update, though the others may have the packages.
                if !std::mem::replace(&mut updated, true) {
                    _ = apt("update");
                }
                apt(&format!("install --yes --no-install-recommends {packages}"))
            }
        };
        if let Err(error) = installed {
            eprintln!("could not install {}: {error:#}", need.name);
        }
    }
    needs.iter().copied().filter(absent).collect()
}

/// Fails if anything was skipped where nothing may be.
pub fn allow_skipping(skipped: usize) -> Result<()> {
    let in_ci =
        std::env::var("CI").is_ok_and(|ci| matches!(&*ci.trim().to_lowercase(), "true" | "1"));
    ensure!(skipped == 0 || !in_ci, "nothing may be skipped with CI=true");
    Ok(())
}

/// Its packages hold their folder's path, so that cannot be renamed afterwards.
fn conda(packages: &str, folder: &Path) -> Result<()> {
    let mut command = Command::new("micromamba");
    command
        .args("create --yes --quiet --override-channels --channel conda-forge --prefix".split(' '));
    run(command.arg(folder).args(packages.split(' ')).stdout(std::io::stderr()))
        .inspect_err(|_| _ = std::fs::remove_dir_all(folder))
}

/// The folder gets its name last, so a broken download is never taken for a whole one.
fn pip(words: &str, folder: &Path) -> Result<()> {
    let partial = folder.with_extension("partial");
    [&partial, folder].iter().for_each(|old| _ = std::fs::remove_dir_all(old));
    let mut command = Command::new("python3");
    command
        .args("-m pip install --quiet --no-warn-conflicts --only-binary :all: --target".split(' '));
    run(command.arg(&partial).args(words.split(' ')).stdout(std::io::stderr()))?;
    Ok(std::fs::rename(partial, folder)?)
}

fn apt(words: &str) -> Result<()> {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).args(words.split(' '));
    run(command.stdout(std::io::stderr()))
}
