//! Windows under Wine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::foreign::Programs;
use crate::command::{announce, empty_folder, output, root, run, succeeds};
use crate::needs::{CLANG, Need, POCL, POCL_ICD, Source, has_target, nvrtc_folder};

const TARGET: &str = "x86_64-pc-windows-gnu";
const GCC: &str = "x86_64-w64-mingw32-gcc";

pub const NEEDS: &[Need] = &[
    CLANG,
    POCL,
    Need {
        name: "Wine and MinGW-w64 (wine, wine64, gcc-mingw-w64-x86-64-win32)",
        suites: "the checks on Windows",
        is_present: || ["wine", GCC].iter().all(|it| succeeds(Command::new(it).arg("--version"))),
        source: Source::Apt("wine wine64 gcc-mingw-w64-x86-64-win32"),
    },
    Need {
        name: "Rust's standard library for Windows",
        suites: "the checks on Windows",
        is_present: || has_target(TARGET),
        source: Source::RustTarget(TARGET),
    },
    Need {
        name: "NVRTC 13.0 for Windows (NVIDIA's wheel)",
        suites: "the checks of CUDA on Windows",
        is_present: || nvrtc_folder("windows").is_dir(),
        source: Source::Wheels(&[("windows", "--platform win_amd64 nvidia-cuda-nvrtc==13.0.88")]),
    },
];

/// A new installation of Windows, whose processes end when this is dropped.
struct Wine {
    prefix: PathBuf,
}

impl Wine {
    fn install(programs: &Programs) -> Result<Self> {
        let wine = Self { prefix: empty_folder("systems/windows")? };
        // A program fails if it starts while the server is ending for want of programs.
        run(wine.command("wineserver").arg("--persistent=60"))?;
        run(&mut wine.start(Path::new("wineboot")))?;
        let system = wine.prefix.join("drive_c/windows/system32");
        let build = |source: &str, into: &str, options: &[&str]| {
            let source = root().join("xtask/src/systems").join(source);
            run(Command::new(GCC).arg(source).args(options).arg("-o").arg(system.join(into)))
        };
        build("bcryptprimitives.c", "bcryptprimitives.dll", &["-shared", "-ladvapi32"])?;
        // Debian's clang does not find MinGW's runtime by itself.
        let libgcc = output(Command::new(GCC).arg("-print-libgcc-file-name"))?;
        let folder = libgcc.trim().trim_end_matches("libgcc.a");
        let clang = format!("clang --target=x86_64-w64-mingw32 -L{folder}");
        for (name, compiler) in [("gcc.exe", GCC), ("clang.exe", &clang)] {
            build("compiler.c", name, &["-municode", &format!("-DCOMPILER=\"{compiler}\"")])?;
        }
        // Wine loads one file once, by whichever name. A copy would be a second driver.
        fs::copy(programs.file("cuda_stand_in")?, system.join("nvcuda.dll"))?;
        fs::hard_link(system.join("nvcuda.dll"), system.join("cublas64_13.dll"))?;
        Ok(wine)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("WINEPREFIX", &self.prefix).env("HOME", &self.prefix).env("LANG", "C.UTF-8");
        // Wine would offer to download these.
        command.env("WINEDEBUG", "-all").env("WINEDLLOVERRIDES", "mscoree,mshtml=;winedbg.exe=");
        command
    }

    fn start(&self, program: &Path) -> Command {
        let mut command = self.command("wine");
        command.arg(program).env("OCL_ICD_VENDORS", POCL_ICD);
        command.env("CUDA_PATH", format!("Z:{}", nvrtc_folder("windows").display()));
        command
    }

    fn has_cached_modules(&self) -> Result<bool> {
        let mut users = fs::read_dir(self.prefix.join("drive_c/users"))?.flatten();
        Ok(users.any(|user| {
            let modules = user.path().join("AppData/Local/streamexec/modules");
            fs::read_dir(modules).is_ok_and(|mut entries| entries.next().is_some())
        }))
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        succeeds(self.command("wineserver").arg("--kill"));
    }
}

pub fn check() -> Result<()> {
    let programs = Programs::build(TARGET, GCC)?;
    let wine = Wine::install(&programs)?;
    let start = |program: &Path| wine.start(program);

    announce("with the gcc that the host finds");
    programs.check(start, "host", "dialect rng models blas=host blas=portable")?;
    ensure!(wine.has_cached_modules()?, "the cache is not under %LOCALAPPDATA%");
    announce("with clang");
    let with_clang = |program: &Path| {
        let mut command = wine.start(program);
        command.env("CC", "clang");
        command
    };
    programs.check(with_clang, "host", "dialect models")?;
    // Wine's OpenCL library has no callbacks, without which no buffer can be made.
    run(start(programs.file("streamexec")?).args(["devices", "--platform", "opencl"]))?;
    programs.check(start, "cuda", "rng blas=cublas")
}
