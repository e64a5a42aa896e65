//! The tests under `tests/mpi` that make a network of their own.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::{cargo, empty_folder, is_root, output, run, succeeds, workspace};
use crate::needs::{COMPILER, MPI, Need, POCL, POCL_ICD, Source, conda_folder};

const IP: Need = Need {
    name: "ip (iproute2)",
    suites: "the tests on a network",
    is_present: || succeeds(Command::new("ip").arg("-V")),
    source: Source::Apt("iproute2"),
};

const NAMESPACES: Need = Need {
    name: "the right to make network namespaces, as root or in a user namespace",
    suites: "the tests on a network",
    is_present: || {
        let mut unshare = Command::new("unshare");
        unshare.args((!is_root()).then_some("--map-root-user"));
        succeeds(unshare.args("--net --pid --fork --mount-proc ip link add type veth".split(' ')))
    },
    source: Source::Nowhere,
};

const TORCHRUN: Need = Need {
    name: "torchrun (conda-forge's pytorch-cpu)",
    suites: "the test under it",
    is_present: || conda_folder("torch").join("bin/torchrun").exists(),
    source: Source::Conda("torch", "pytorch-cpu"),
};

const SLURM: Need = Need {
    name: "Slurm (slurmctld, slurmd, slurm-client)",
    suites: "the test under it",
    is_present: || {
        let programs = ["/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/bin/srun"];
        programs.iter().all(|it| Path::new(it).exists())
    },
    source: Source::Apt("slurmctld slurmd slurm-client"),
};

pub const FOR_NETWORK: &[Need] = &[COMPILER, POCL, MPI, IP, NAMESPACES];
pub const FOR_TORCHRUN: &[Need] = &[COMPILER, POCL, MPI, IP, NAMESPACES, TORCHRUN];
pub const FOR_SLURM: &[Need] = &[COMPILER, POCL, MPI, IP, NAMESPACES, SLURM];

/// Runs those whose names start with this.
pub fn test(names: &str) -> Result<()> {
    let all = workspace(true);
    run(&mut cargo(&format!("build {all} --example train --test mpi")))?;
    let tests = |words| cargo(&format!("test {all} --test mpi -- --ignored {words} {names}"));
    ensure!(output(&mut tests("--list"))?.contains(names), "no test is named {names}");
    let mut tests = tests("--nocapture --test-threads=1");
    tests.env("STREAMEXEC_CACHE_DIR", empty_folder("systems/ranks")?);
    tests
        .env("OCL_ICD_VENDORS", POCL_ICD)
        .env("TORCHRUN", conda_folder("torch").join("bin/torchrun"));
    run(tests.env_remove("STREAMEXEC_DEVICE").env_remove("STREAMEXEC_PLUGIN_PATH"))
}
