//! What to lease.

use std::borrow::Borrow;
use std::collections::HashSet;

use streamexec_core::{DeviceIdentity, Result};

use crate::error::invalid;

const MAX_DEVICES: usize = 8192;
/// The most bytes of all identities together.
pub(super) const MAX_IDENTITY_BYTES: usize = 1 << 20;
pub(super) const MAX_LABEL_BYTES: usize = 1024;

/// Which devices to lease, and how. It is shared unless made [`exclusive`](Self::exclusive).
///
/// It names at most 8,192 devices. One that is named twice counts once.
#[derive(Clone, Debug)]
#[must_use]
pub struct LeaseRequest {
    pub(super) devices: Vec<DeviceIdentity>,
    pub(super) count: usize,
    pub(super) exclusive: bool,
    pub(super) label: Option<String>,
    /// See [`of_rank`](Self::of_rank).
    #[cfg_attr(not(all(target_os = "linux", target_pointer_width = "64")), expect(dead_code))]
    pub(super) is_of_rank: bool,
}

impl LeaseRequest {
    /// This device.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// let device = "cpus:0-7".parse()?;
    /// assert_eq!(*leases.take(&LeaseRequest::one(&device))?.device(), device);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn one(device: &DeviceIdentity) -> Self {
        Self::all([device])
    }

    /// All of these devices at once. Nothing is held while it waits, so the order does not matter.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// # use streamexec::DeviceIdentity;
    /// let devices: [DeviceIdentity; 2] = ["cpus:0-7".parse()?, "cpus:8-15".parse()?];
    /// assert_eq!(leases.take(&LeaseRequest::all(&devices))?.devices(), devices);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn all(devices: impl IntoIterator<Item: Borrow<DeviceIdentity>>) -> Self {
        let request = Self::any(0, devices);
        Self { count: request.devices.len(), ..request }
    }

    /// The `count` least loaded of these devices: those with the fewest holders, and then the first.
    /// They should not overlap each other, or those that are chosen may too.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// # use streamexec::DeviceIdentity;
    /// let devices: [DeviceIdentity; 2] = ["cpus:0-7".parse()?, "cpus:8-15".parse()?];
    /// let request = LeaseRequest::any(1, &devices);
    /// let (first, second) = (leases.take(&request)?, leases.take(&request)?);
    /// assert_eq!([first.device(), second.device()], [&devices[0], &devices[1]]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn any(count: usize, devices: impl IntoIterator<Item: Borrow<DeviceIdentity>>) -> Self {
        let mut seen = HashSet::new();
        let devices = devices.into_iter().map(|device| device.borrow().clone());
        let devices = devices.filter(|device| seen.insert(device.clone())).take(MAX_DEVICES + 1);
        Self { devices: devices.collect(), count, exclusive: false, label: None, is_of_rank: false }
    }

    /// The first of the devices that the job's other ranks use least, whoever else holds it. A lease
    /// that the process runs under is not in its way.
    pub(crate) fn of_rank(devices: impl IntoIterator<Item: Borrow<DeviceIdentity>>) -> Self {
        Self { is_of_rank: true, ..Self::any(1, devices) }
    }

    /// Shares the devices with no other holder.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// let shared = LeaseRequest::one(&"cpus:0-7".parse()?);
    /// let _both = (leases.try_take(&shared)?, leases.try_take(&shared)?);
    /// assert!(leases.try_take(&shared.exclusive()).is_err());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn exclusive(mut self) -> Self {
        self.exclusive = true;
        self
    }

    /// Sets the label that others see, up to 1 KiB. The default is the program's name.
    ///
    /// ```
    /// # use streamexec::machine::{LeaseRequest, Leases};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let leases = Leases::in_folder(folder.path());
    /// let _lease = leases.take(&LeaseRequest::one(&"cpus:0-7".parse()?).with_label("training"))?;
    /// assert_eq!(leases.claims()?[0].label.as_deref(), Some("training"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_label(mut self, label: &str) -> Self {
        self.label = Some(label[..label.floor_char_boundary(MAX_LABEL_BYTES)].to_owned());
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        let (count, named) = (self.count, self.devices.len());
        let bytes: usize = self.devices.iter().map(|device| device.as_str().len() + 1).sum();
        if named > MAX_DEVICES || bytes > MAX_IDENTITY_BYTES {
            Err(invalid(format_args!("a lease names at most {MAX_DEVICES} devices, in 1 MiB")))
        } else if count == 0 || count > named {
            Err(invalid(format_args!("{count} of {named} devices cannot be leased")))
        } else {
            Ok(())
        }
    }
}
