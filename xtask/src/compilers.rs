//! `cargo xtask compilers`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::built::build;
use crate::command::{empty_folder, run, succeeds};
use crate::needs::{COMPILER, CPP, LOADER, Need, Source, conda_folder, nvrtc_folder};
use crate::parts::{self, Part as _};
use crate::{conformance, headers};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Our table of entry points, against NVIDIA's own libcuda
    Symbols,
    /// What we and the stand-in declare of NCCL and cuFFT, against NVIDIA's headers and libraries
    Headers,
    /// NVRTC and ptxas, for each architecture from sm_75 on
    Cuda,
    /// NVIDIA's OpenCL compiler and ptxas, for sm_90
    Nvidia,
    /// Intel's OpenCL compiler, for Arc
    Intel,
    /// AMD's OpenCL compiler, for gfx1100 and gfx942
    Amd,
    /// The suite on Intel's OpenCL runtime for CPUs
    IntelCpu,
    /// The suite on the newest PoCL
    Pocl,
}

const TOOLKIT: Need = Need {
    name: "NVRTC and ptxas 13.5 (NVIDIA's wheels)",
    suites: "the builds for NVIDIA's GPUs",
    is_present: || ptxas().exists(),
    source: Source::Wheels(&[(
        "13.5",
        "nvidia-cuda-nvrtc==13.5.79 nvidia-cuda-nvcc==13.5.79.post1",
    )]),
};

/// Its OpenCL compiler is called through an undocumented function, so check that before moving on.
const DRIVER: Need = Need {
    name: "NVIDIA's driver libraries (conda-forge's cuda-compat-impl)",
    suites: "the check of symbols, and NVIDIA's OpenCL compiler",
    is_present: || driver().join("libcuda.so.1").exists(),
    source: Source::Conda("nvidia", "cuda-compat-impl=595.45.04"),
};

const OCLOC: Need = Need {
    name: "ocloc (intel-opencl-icd)",
    suites: "the builds for Intel's GPUs",
    is_present: || succeeds(Command::new("ocloc").arg("--help")),
    source: Source::Apt("intel-opencl-icd"),
};

/// Another major version may number its actions differently.
const COMGR: Need = Need {
    name: "AMD's comgr (conda-forge's rocm-comgr, and clang-19 for its header)",
    suites: "the builds for AMD's GPUs",
    is_present: || comgr().exists(),
    source: Source::Conda("amd", "rocm-comgr=6.3 clang-19"),
};

const INTEL_CPU: Need = Need {
    name: "Intel's OpenCL runtime for CPUs (conda-forge's intel-opencl-rt)",
    suites: "the suite on it",
    is_present: || icd("intel", "intel-ocl-cpu").exists(),
    source: Source::Conda("intel", "intel-opencl-rt"),
};

const NEWEST_POCL: Need = Need {
    name: "the newest PoCL (conda-forge's pocl-cpu)",
    suites: "the suite on it",
    is_present: || icd("pocl", "pocl").exists(),
    source: Source::Conda("pocl", "pocl-cpu>=7"),
};

fn ptxas() -> PathBuf {
    nvrtc_folder("13.5").join("nvidia/cu13/bin/ptxas")
}

fn driver() -> PathBuf {
    conda_folder("nvidia").join("cuda-compat")
}

fn comgr() -> PathBuf {
    conda_folder("amd").join("lib/libamd_comgr.so.2")
}

fn icd(folder: &str, name: &str) -> PathBuf {
    conda_folder(folder).join(format!("etc/OpenCL/vendors/{name}.icd"))
}

impl parts::Part for Part {
    fn needs(self) -> &'static [Need] {
        match self {
            Self::Symbols => &[DRIVER],
            Self::Headers => &[CPP, headers::LIBRARIES],
            Self::Cuda => &[TOOLKIT],
            Self::Nvidia => &[TOOLKIT, DRIVER],
            Self::Intel => &[OCLOC],
            Self::Amd => &[COMGR],
            Self::IntelCpu => &[COMPILER, LOADER, INTEL_CPU],
            Self::Pocl => &[COMPILER, LOADER, NEWEST_POCL],
        }
    }
}

pub fn check(chosen: &[Part], kernels: &str) -> Result<()> {
    let targets = "--workspace --bins --example kernels --example streamexec-compilers --test cuda";
    let built = if chosen == [Part::Headers] { Default::default() } else { build(targets)?.files };
    let file = |name: &str| built.get(name).with_context(|| format!("{name} was not built"));
    parts::each(chosen, |part| {
        // A cache from an earlier run would hide a compiler that no longer works.
        let scratch = empty_folder(&format!("compilers/{}", part.name()))?;
        let program = |name: &str| -> Result<Command> {
            let mut command = Command::new(file(name)?);
            command.env("STREAMEXEC_CACHE_DIR", &scratch).env_remove("STREAMEXEC_PLUGIN_PATH");
            Ok(command)
        };
        let suite = |folder: &str, name: &str| {
            let on_driver = |own: &str| -> Result<Command> {
                let mut command = program(own)?;
                command.env("OCL_ICD_VENDORS", icd(folder, name)).env("POCL_CACHE_DIR", &scratch);
                // The system's may be older than the driver needs.
                command.env("LD_PRELOAD", conda_folder(folder).join("lib/libstdc++.so.6"));
                Ok(command)
            };
            conformance::check(on_driver("streamexec")?, "opencl")?;
            run(on_driver("kernels")?.arg("opencl"))
        };
        let build = || -> Result<Command> {
            let mut build = program("streamexec-compilers")?;
            build.arg(format!("--kernels={kernels}")).arg(part.name()).env("TMPDIR", &scratch);
            Ok(build)
        };
        match part {
            Part::Symbols => run(build()?.arg(driver())),
            Part::Headers => headers::check(&scratch),
            Part::Cuda => {
                let mut build = build()?;
                std::os::unix::fs::symlink(file("cuda_stand_in")?, scratch.join("libcuda.so.1"))?;
                build.env("LD_LIBRARY_PATH", &scratch).env("CUDA_HOME", nvrtc_folder("13.5"));
                // A device that takes the PTX of every architecture.
                build.env("STAND_IN_VERSION", "13050").env("STAND_IN_ARCHITECTURE", "999");
                run(build.env_remove("CUDA_VISIBLE_DEVICES").arg(ptxas()))
            }
            Part::Nvidia => run(build()?.arg(ptxas()).arg(driver())),
            Part::Intel => run(&mut build()?),
            Part::Amd => run(build()?.arg(comgr())),
            Part::IntelCpu => suite("intel", "intel-ocl-cpu"),
            Part::Pocl => suite("pocl", "pocl"),
        }
    })
}
