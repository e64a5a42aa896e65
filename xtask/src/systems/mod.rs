//! `cargo xtask systems`.

mod arm;
mod foreign;
mod ranks;
mod windows;

use anyhow::Result;
use clap::ValueEnum;

use crate::builds;
use crate::needs::{CLIPPY, Need, Source, has_target};
use crate::parts;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// The host on AArch64 Linux, under qemu
    Arm,
    /// The host and the stand-in for CUDA on Windows, under Wine
    Windows,
    /// A type check for macOS
    Macos,
    /// Collectives among network namespaces, over Open MPI's TCP transport
    Network,
    /// The training example under torchrun
    Torchrun,
    /// The training example under Slurm
    Slurm,
}

const MACOS: &str = "aarch64-apple-darwin";

const RUST_FOR_MACOS: Need = Need {
    name: "Rust's standard library for macOS",
    suites: "the type check for it",
    is_present: || has_target(MACOS),
    source: Source::RustTarget(MACOS),
};

impl parts::Part for Part {
    fn needs(self) -> &'static [Need] {
        match self {
            Self::Arm => arm::NEEDS,
            Self::Windows => windows::NEEDS,
            Self::Macos => &[CLIPPY, RUST_FOR_MACOS],
            Self::Network => ranks::FOR_NETWORK,
            Self::Torchrun => ranks::FOR_TORCHRUN,
            Self::Slurm => ranks::FOR_SLURM,
        }
    }
}

pub fn check(chosen: &[Part]) -> Result<()> {
    parts::each(chosen, |part| match part {
        Part::Arm => arm::check(),
        Part::Windows => windows::check(),
        Part::Macos => builds::type_check(MACOS),
        Part::Network => ranks::test("network::"),
        Part::Torchrun => ranks::test("training::torchrun"),
        Part::Slurm => ranks::test("training::slurm"),
    })
}
