//! `cargo xtask soak` and `cargo xtask model`.

use anyhow::Result;

use crate::command::{apart, cargo, run};
use crate::install::require;
use crate::needs::{self, COMPILER, POCL, POCL_ICD};

/// The host gets all of the commands, the slower platforms a tenth each, and devices that get lost a fiftieth.
pub fn soak(commands: u64) -> Result<()> {
    require(&[COMPILER, POCL])?;
    [("host", commands), ("opencl", commands / 10), ("sim", commands / 10), ("lost", commands / 50)]
        .into_iter()
        .try_for_each(|(platform, count)| {
            let mut soak = cargo(&format!(
                "run --release --package streamexec-tests --bin soak -- {platform} {count}"
            ));
            run(soak
                .env("OCL_ICD_VENDORS", POCL_ICD)
                .env("STREAMEXEC_CACHE_DIR", needs::cache_folder()))
        })
}

pub fn model(schedules: u64) -> Result<()> {
    run(&mut apart("model", cargo("test --locked --package model-loom")))?;
    run(&mut apart("model", cargo(&format!("run --locked -- --schedules {schedules}"))))
}
