//! Intel's offline compiler, which is that of its GPUs' driver.

use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use streamexec::Source;

use crate::tool::{Target, opencl_gpu, run, write_opencl};

/// The chip of the Arc A750 and A770.
pub fn target() -> Target {
    let gpu = opencl_gpu("3.0", "cl_intel_subgroups cl_khr_subgroups");
    let build = move |source: &Source, folder: &Path| {
        // The suite defines this for a device that has no `f64`.
        let source = &source.clone().with_define("WITHOUT_F64", 1);
        // A spill is a warning, which the backend's `-w` would hide.
        let options = write_opencl(&gpu, source, folder)?.replace("-w ", "");
        let words = ["compile", "-file", "kernel.cl", "-device", "acm-g10", "-options", &options];
        let log = run(Command::new("ocloc").args(words), folder)?;
        ensure!(!log.contains("spill"), "it spills:\n{log}");
        Ok(())
    };
    Target { name: "opencl Intel Arc".into(), has_f64: false, build: Box::new(build) }
}
