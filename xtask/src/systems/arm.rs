//! AArch64 Linux under qemu, which starts this machine's cross compilers for the host's kernels.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::foreign::Programs;
use crate::command::{announce, empty_folder, succeeds};
use crate::needs::{CLANG, Need, Source, has_target};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const GCC: &str = "aarch64-linux-gnu-gcc";
const LIBRARIES: &str = "/usr/aarch64-linux-gnu";

pub const NEEDS: &[Need] = &[
    CLANG,
    Need {
        name: "qemu and gcc for AArch64 (qemu-user, gcc-aarch64-linux-gnu, libc6-dev-arm64-cross)",
        suites: "the checks on AArch64",
        is_present: || {
            ["qemu-aarch64", GCC].iter().all(|it| succeeds(Command::new(it).arg("--version")))
                && Path::new(LIBRARIES).join("include/stdio.h").exists()
        },
        source: Source::Apt("qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross"),
    },
    Need {
        name: "Rust's standard library for AArch64",
        suites: "the checks on AArch64",
        is_present: || has_target(TARGET),
        source: Source::RustTarget(TARGET),
    },
];

pub fn check() -> Result<()> {
    let (programs, cache) = (Programs::build(TARGET, GCC)?, empty_folder("systems/arm")?);
    // The first has instructions for dot products and half floats, and the second has neither.
    for (cpu, compiler, checks) in [
        ("neoverse-n1", GCC, "dialect rng models blas=host blas=portable"),
        ("cortex-a72", "clang --target=aarch64-linux-gnu", "dialect models"),
    ] {
        announce(&format!("on a {cpu}, with {compiler}"));
        let start = |program: &Path| {
            let mut qemu = Command::new("qemu-aarch64");
            qemu.args(["-cpu", cpu, "-L", LIBRARIES]).arg(program);
            qemu.env("CC", format!("{compiler} -mcpu={cpu}")).env("STREAMEXEC_CACHE_DIR", &cache);
            qemu.env_remove("STREAMEXEC_PLUGIN_PATH");
            qemu
        };
        programs.check(start, "host", checks)?;
    }
    Ok(())
}
