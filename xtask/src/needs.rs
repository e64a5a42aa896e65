//! What the commands need besides Rust, how to tell that it is there, and where it comes from.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::{cargo, open_mpi, pinned_cargo, python_tool, root, succeeds};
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
    /// A component of the Rust in use.
    Rustup(&'static str),
    /// The Rust that the lints are pinned to.
    PinnedRust,
    /// Its rustfmt and clippy.
    PinnedLints,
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

pub const CLIPPY: Need = Need {
    name: "clippy",
    suites: "the lints",
    is_present: || succeeds(&mut cargo("clippy --version")),
    source: Source::Rustup("clippy"),
};

/// Each release has other lints, and its rustdoc writes another format.
pub const PINNED_RUST: Need = Need {
    name: concat!("Rust ", env!("CARGO_PKG_RUST_VERSION")),
    suites: "the lints and the check of the public API",
    is_present: || succeeds(&mut pinned_cargo("--version")),
    source: Source::PinnedRust,
};

pub const RUST_LINTS: Need = Need {
    name: concat!("rustfmt and clippy of Rust ", env!("CARGO_PKG_RUST_VERSION")),
    suites: "the lints",
    is_present: || {
        ["fmt", "clippy"]
            .iter()
            .all(|tool| succeeds(&mut pinned_cargo(&format!("{tool} --version"))))
    },
    source: Source::PinnedLints,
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

/// The crate `mpi` generates its bindings with libclang.
pub const MPI: Need = Need {
    name: "Open MPI and libclang (libopenmpi-dev, openmpi-bin, clang)",
    suites: "the tests under mpirun",
    is_present: || {
        // The loader's list also has `libclang-cpp`, which is another library.
        let libclang = ["libclang.so", "libclang-1", "libclang-2"];
        open_mpi("mpirun").is_some()
            && open_mpi("mpicc").is_some_and(|mpicc| has_headers(mpicc, &["mpi.h"]))
            && has_headers("clang", &["stddef.h"])
            && libclang.into_iter().any(has_library)
    },
    source: Source::Apt("libopenmpi-dev openmpi-bin clang"),
};

pub const NUMPY: Need = Need {
    name: "NumPy",
    suites: "the tests of DLPack and FFT beside it",
    is_present: || python_folder("tests").join("numpy").is_dir(),
    source: Source::Python("tests", "numpy>=2.2.5,<3"),
};

/// mypy also reads NumPy's types, so that is pinned here too.
const PYTHON_LINTERS: &str = "ruff==0.17.8 mypy==2.5.0 numpy==2.4.6 --no-compile";

pub const PYTHON_LINTS: Need = Need {
    name: "ruff and mypy",
    suites: "the lints of Python",
    is_present: || {
        PYTHON_LINTERS.split(' ').take(2).filter_map(|it| it.split_once("==")).all(
            |(tool, version)| {
                let said = python_tool(&format!("{tool} --version")).output();
                said.is_ok_and(|said| {
                    said.stdout.starts_with(format!("{tool} {version}").as_bytes())
                })
            },
        )
    },
    source: Source::Python("lints", PYTHON_LINTERS),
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
    is_present: || has_headers("cc", &["vkFFT.h", "CL/cl.h"]),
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

/// Whether that compiler finds them all.
fn has_headers(compiler: &str, headers: &[&str]) -> bool {
    let includes = headers.iter().flat_map(|header| ["-include", header]);
    succeeds(Command::new(compiler).args(includes).args("-E -x c /dev/null".split(' ')))
}

pub fn has_library(name: &str) -> bool {
    // Only root has it on the path on Debian.
    let mut listings =
        ["ldconfig", "/sbin/ldconfig"].into_iter().map(|it| Command::new(it).arg("-p").output());
    listings
        .find_map(Result::ok)
        .is_some_and(|listed| String::from_utf8_lossy(&listed.stdout).contains(name))
}
