//! What to lease.

use std::borrow::Borrow;
use std::collections::HashSet;

use streamexec_core::{DeviceIdentity, Result};

use crate::error::invalid;

const MOST_DEVICES: usize = 8192;
/// The most bytes of all identities together.
pub(super) const MOST_BYTES: usize = 1 << 20;
pub(super) const MOST_LABEL: usize = 1024;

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
    pub fn one(device: &DeviceIdentity) -> Self {
        Self::all([device])
    }

    /// All of these devices at once. Nothing is held while it waits, so the order does not matter.
    pub fn all(devices: impl IntoIterator<Item: Borrow<DeviceIdentity>>) -> Self {
        let request = Self::any(0, devices);
        Self { count: request.devices.len(), ..request }
    }

    /// The `count` least loaded of these devices: those with the fewest holders, and then the first.
    /// They should not overlap each other, or those that are chosen may too.
    pub fn any(count: usize, devices: impl IntoIterator<Item: Borrow<DeviceIdentity>>) -> Self {
        let mut seen = HashSet::new();
        let devices = devices.into_iter().map(|device| device.borrow().clone());
        let devices = devices.filter(|device| seen.insert(device.clone())).take(MOST_DEVICES + 1);
        Self { devices: devices.collect(), count, exclusive: false, label: None, is_of_rank: false }
    }

    /// The first of the devices that the job's other ranks use least, whoever else holds it. A lease
    /// that the process runs under is not in its way.
    pub(crate) fn of_rank(devices: impl IntoIterator<Item: Borrow<DeviceIdentity>>) -> Self {
        Self { is_of_rank: true, ..Self::any(1, devices) }
    }

    /// Shares the devices with no other holder.
    pub fn exclusive(mut self) -> Self {
        self.exclusive = true;
        self
    }

    /// Sets what others see of the holder, up to 1 KiB. The default is the program's name.
    pub fn with_label(mut self, label: &str) -> Self {
        self.label = Some(label[..label.floor_char_boundary(MOST_LABEL)].to_owned());
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        let (count, named) = (self.count, self.devices.len());
        let bytes: usize = self.devices.iter().map(|device| device.as_str().len() + 1).sum();
        if named > MOST_DEVICES || bytes > MOST_BYTES {
            Err(invalid(format_args!("a lease names at most {MOST_DEVICES} devices, in 1 MiB")))
        } else if count == 0 || count > named {
            Err(invalid(format_args!("{count} of {named} devices cannot be leased")))
        } else {
            Ok(())
        }
    }
}
