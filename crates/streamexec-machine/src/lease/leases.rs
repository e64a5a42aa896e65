//! Taking leases, and listing them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use streamexec_core::backend::env_var;
use streamexec_core::{DeviceIdentity, Error, ErrorKind, Result};

use super::claim::Claim;
use super::locks;
use super::request::LeaseRequest;

/// A folder through which threads and processes share devices, with no daemon.
///
/// Leases are cooperative: a program that takes none can still use any device. A lease on a set of
/// CPUs, or on a sub-device, also counts against all that overlaps it.
///
/// Requests are served in order, so a waiting exclusive one holds back later shared ones. For that
/// reason, take all that you need with one request: a second could wait behind somebody who waits
/// for your first.
///
/// # Errors
/// Each method fails if the folder cannot be used, or on another system than 64-bit Linux.
///
/// ```
/// use streamexec::machine::{LeaseRequest, Leases, Machine, MachineConfig};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let (machine, leases) = (Machine::new(&MachineConfig::new())?, Leases::new());
/// # let leases = Leases::in_folder(folder.path());
/// let identities = machine.devices().iter().map(|device| &device.identity);
/// let lease = leases.take(&LeaseRequest::any(1, identities).exclusive())?;
/// let executor = streamexec::open(lease.device().as_str())?;
/// assert_eq!(leases.holders(lease.device())?.len(), 1);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Leases {
    folder: PathBuf,
}

/// Devices that are held until this is dropped or the process ends. Its children do not inherit
/// them, whether they are forked or started.
#[must_use = "a lease ends when it is dropped"]
pub struct Lease {
    devices: Vec<DeviceIdentity>,
    _locks: locks::HeldLocks,
}

impl Default for Leases {
    fn default() -> Self {
        let named = env_var("STREAMEXEC_LEASE_DIR");
        // Not TMPDIR, which differs between users and between jobs.
        Self::in_folder(named.unwrap_or("/tmp/streamexec-leases".into()))
    }
}

impl Leases {
    /// The machine's usual folder: `STREAMEXEC_LEASE_DIR`, or else `/tmp/streamexec-leases`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Another folder. The first request makes it, for all users, if it does not exist.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let temporary = tempfile::tempdir().unwrap();
    /// let folder = temporary.path().join("leases");
    /// let _lease = Leases::in_folder(&folder).take(&LeaseRequest::one(&"cpus:0".parse()?))?;
    /// assert!(folder.is_dir());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn in_folder(folder: impl AsRef<Path>) -> Self {
        // A slash at the end would make the system follow a link.
        Self { folder: folder.as_ref().components().collect() }
    }

    /// Takes a lease, waiting for as long as that takes.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// let lease = leases.take(&LeaseRequest::one(&"cpus:0-7".parse()?))?;
    /// assert_eq!(leases.claims()?.len(), 1);
    /// drop(lease);
    /// assert!(leases.claims()?.is_empty());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn take(&self, request: &LeaseRequest) -> Result<Lease> {
        self.take_timeout(request, Duration::MAX)
    }

    /// Takes a lease if it need not wait for another.
    ///
    /// # Errors
    /// [`Busy`](ErrorKind::Busy), which names a claim that is in the way.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// # use streamexec::ErrorKind;
    /// let request = LeaseRequest::one(&"cpus:0-7".parse()?).exclusive();
    /// let _lease = leases.try_take(&request)?;
    /// assert_eq!(leases.try_take(&request).unwrap_err().kind(), ErrorKind::Busy);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn try_take(&self, request: &LeaseRequest) -> Result<Lease> {
        self.acquire(request, Duration::ZERO, |why| Error::new(ErrorKind::Busy, why))
    }

    /// Takes a lease, waiting for at most `timeout`.
    ///
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut), which names a claim that is in the way.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// # use {std::time::Duration, streamexec::ErrorKind};
    /// let request = LeaseRequest::one(&"cpus:0-7".parse()?).exclusive();
    /// let _lease = leases.take(&request)?;
    /// let error = leases.take_timeout(&request, Duration::from_millis(1)).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::TimedOut);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn take_timeout(&self, request: &LeaseRequest, timeout: Duration) -> Result<Lease> {
        self.acquire(request, timeout, |why| {
            Error::new(ErrorKind::TimedOut, format_args!("timed out after {timeout:?}: {why}"))
        })
    }

    fn acquire(
        &self,
        request: &LeaseRequest,
        timeout: Duration,
        give_up: impl FnOnce(String) -> Error,
    ) -> Result<Lease> {
        request.check()?;
        let (devices, _locks) = locks::acquire(&self.folder, request, timeout, give_up)?;
        Ok(Lease { devices, _locks })
    }

    /// All holders, and then the waiters in their order.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// let _lease = leases.take(&LeaseRequest::one(&"cpus:0-7".parse()?))?;
    /// let claims = leases.claims()?;
    /// assert_eq!((claims[0].pid, claims[0].waiting), (Some(std::process::id()), false));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn claims(&self) -> Result<Vec<Claim>> {
        locks::list(&self.folder, None)
    }

    /// The holders of a device, or of anything that overlaps it.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// let _lease = leases.take(&LeaseRequest::one(&"cpus:0-7".parse()?))?;
    /// assert_eq!(leases.holders(&"cpus:4".parse()?)?.len(), 1);
    /// assert!(leases.holders(&"cpus:8".parse()?)?.is_empty());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn holders(&self, device: &DeviceIdentity) -> Result<Vec<Claim>> {
        locks::list(&self.folder, Some(device))
    }
}

impl Lease {
    /// Its first device, or its only one.
    pub fn device(&self) -> &DeviceIdentity {
        &self.devices[0]
    }

    /// Its devices, in the order of the request.
    pub fn devices(&self) -> &[DeviceIdentity] {
        &self.devices
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.devices).finish()
    }
}
