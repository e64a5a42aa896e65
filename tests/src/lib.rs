//! Backends and checks for tests, written against the public API alone.

pub mod broken;
pub mod checks;
pub mod jobs;
pub mod lazy;
pub mod plain;

/// Whether to run the repetitions that would take `cargo xtask test` past its 25 minutes.
pub fn is_thorough() -> bool {
    std::env::var_os("STREAMEXEC_TEST_THOROUGH").is_some()
}

/// The name of Open MPI's launcher. Debian adds a suffix, which tells it from another MPI's.
pub fn open_mpirun() -> &'static str {
    let on_debian = "mpirun.openmpi";
    let runs = std::process::Command::new(on_debian).arg("--version").output().is_ok();
    if runs { on_debian } else { "mpirun" }
}

/// Open MPI's launcher, for ranks that talk through shared memory and reach it over the loopback.
pub fn mpirun(ranks: usize) -> std::process::Command {
    let here = "--allow-run-as-root --oversubscribe --mca plm isolated --mca ras ^slurm \
        --mca pml ob1 --mca btl self,vader --mca osc sm --mca oob_tcp_if_include lo -n";
    let mut command = std::process::Command::new(open_mpirun());
    command.args(here.split(' ')).arg(ranks.to_string()).env_remove("LOCAL_RANK");
    command
}

/// The manual's examples run as tests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/tutorial.md")]
#[doc = include_str!("../../docs/recipes.md")]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/embedding.md")]
#[doc = include_str!("../../docs/dnn.md")]
#[doc = include_str!("../../docs/fft.md")]
#[doc = include_str!("../../docs/machine.md")]
#[doc = include_str!("../../docs/collectives.md")]
#[doc = include_str!("../../docs/backends.md")]
#[doc = include_str!("../../docs/shared-libraries.md")]
#[doc = include_str!("../../docs/simulator.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../misuse.md")]
struct Misuse;
