//! What the environment tells of the programs that have started this process.

use std::env;

use streamexec_core::Result;
use streamexec_core::backend::env_var;

use crate::error::invalid;

/// The environment variables of one launcher, such as `torchrun` or `mpirun`.
struct Launcher {
    local_rank: &'static str,
    /// Set only for a launcher that shows every rank the same devices.
    local_size: Option<&'static str>,
    /// The variables whose values together name a job.
    job: &'static [&'static str],
}

/// Each of these is often started by a later one, whose variables its processes then inherit.
const LAUNCHERS: [Launcher; 8] = [
    Launcher {
        local_rank: "LOCAL_RANK",
        local_size: Some("LOCAL_WORLD_SIZE"),
        job: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
    },
    Launcher {
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE"],
    },
    Launcher {
        local_rank: "MV2_COMM_WORLD_LOCAL_RANK",
        local_size: Some("MV2_COMM_WORLD_LOCAL_SIZE"),
        job: &[],
    },
    Launcher { local_rank: "MPI_LOCALRANKID", local_size: Some("MPI_LOCALNRANKS"), job: &[] },
    Launcher { local_rank: "JSM_NAMESPACE_LOCAL_RANK", local_size: None, job: &["PMIX_NAMESPACE"] },
    Launcher { local_rank: "PALS_LOCAL_RANKID", local_size: None, job: &["PALS_APID"] },
    Launcher { local_rank: "FLUX_TASK_LOCAL_ID", local_size: None, job: &["FLUX_JOB_ID"] },
    Launcher {
        local_rank: "SLURM_LOCALID",
        local_size: None,
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

/// A script around each rank may set these to something of that rank's own.
const VISIBLE_DEVICES: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
];

/// This process's rank in a job.
pub(crate) struct Rank {
    pub local: usize,
    /// The job's name, which is empty if its launcher gives none.
    #[cfg_attr(not(all(target_os = "linux", target_pointer_width = "64")), expect(dead_code))]
    pub job: String,
    /// All of the job's ranks on this machine see the same devices.
    pub all_see_same_devices: bool,
}

impl Rank {
    /// `None` if no launcher has started it.
    pub fn own() -> Result<Option<Self>> {
        let text =
            |name: &str| env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned();
        // PyTorch's scripts write -1 for a process that it did not start.
        let has_started = |it: &&Launcher| !matches!(&*text(it.local_rank), "" | "-1");
        let Some(Launcher { local_rank, local_size, job }) = LAUNCHERS.iter().find(has_started)
        else {
            return Ok(None);
        };
        let (local, is_set) = (text(local_rank), |name| env_var(name).is_some());
        let wrong = |_| invalid(format_args!("{local_rank} is {local:?}, which is no rank"));
        Ok(Some(Self {
            local: local.parse().map_err(wrong)?,
            job: job.iter().map(|name| text(name) + "\n").collect(),
            all_see_same_devices: local_size.is_some_and(is_set)
                && !VISIBLE_DEVICES.into_iter().any(is_set),
        }))
    }
}
