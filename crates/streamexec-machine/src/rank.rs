//! The device of one process of a job that a launcher has started.

use std::time::Duration;

use streamexec_core::{Executor, Manager, Result, Selector};

use crate::inventory::Inventory;
use crate::launcher::Rank;
use crate::lease::leases::{Lease, Leases};
use crate::lease::request::LeaseRequest;

/// This process's device among those of its machine, held under a shared lease until this is dropped.
///
/// Under `torchrun`, `mpirun`, Slurm, PALS or Flux, the process with local rank `r` gets device
/// `r % count` of those that it can see. Where ranks may see different devices, it gets the next one
/// instead if the job's other ranks use that less. With no launcher, the local rank is 0.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # // SAFETY: the example has no other thread yet.
/// # unsafe { std::env::set_var("STREAMEXEC_LEASE_DIR", folder.path()) };
/// let device = streamexec::machine::RankDevice::open("auto")?;
/// println!("local rank {} has {}", device.local_rank(), device.executor());
/// assert_eq!(device.lease().devices().len(), 1);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "its lease ends when it is dropped"]
pub struct RankDevice {
    executor: Executor,
    local_rank: usize,
    lease: Lease,
}

impl RankDevice {
    /// Picks among the [devices that a spec allows](Selector::candidates), such as `auto` or `cuda`.
    /// It waits for as long as somebody holds that device exclusively, other than a
    /// `streamexec lease` that has started this process.
    ///
    /// # Errors
    /// No device is usable, the launcher's variable is no number, or the lease cannot be taken.
    pub fn open(spec: &str) -> Result<Self> {
        Self::select(&Selector::new(spec), Manager::global(), &Leases::new(), Duration::MAX)
    }

    /// Like [`open`](Self::open), with options, and with a limit to the wait for the lease.
    ///
    /// # Errors
    /// As for [`open`](Self::open) and [`Leases::take_timeout`].
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use streamexec::machine::{Leases, RankDevice};
    /// # use streamexec::{Manager, Selector};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// let (host, timeout) = (Selector::new("host"), Duration::from_secs(60));
    /// let device = RankDevice::select(&host, Manager::global(), &leases, timeout)?;
    /// assert_eq!(*device.lease().device(), device.executor().description().identity);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn select(
        selector: &Selector,
        manager: &Manager,
        leases: &Leases,
        timeout: Duration,
    ) -> Result<Self> {
        let (rank, mut candidates) = (Rank::own()?, selector.candidates(manager)?);
        let local_rank = rank.as_ref().map_or(0, |rank| rank.local);
        let own = local_rank % candidates.len();
        candidates.rotate_left(own);
        if rank.is_none_or(|rank| rank.all_see_same_devices) {
            candidates.truncate(1);
        }
        let identities = Inventory::lease_identities(manager, &candidates)?;
        let lease = leases.take_timeout(&LeaseRequest::of_rank(&identities), timeout)?;
        let index = identities.iter().position(|identity| identity == lease.device());
        Ok(Self {
            executor: selector.open_candidate(&candidates[index.unwrap_or(0)])?,
            local_rank,
            lease,
        })
    }

    /// The open device.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// The process's number among the job's processes on this machine, from 0.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// Its lease.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }
}
