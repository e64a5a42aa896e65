//! What all streams and buffers of one open device share.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::device::config::WaitMode;
use crate::device::description::DeviceDescription;
use crate::error::{Error, ErrorKind, Result};
use crate::fork;
use crate::sync::Clock;
use crate::trace::tracer::Tracer;

pub(crate) struct DeviceStatus {
    pub platform: Arc<str>,
    pub ordinal: usize,
    pub wait: WaitMode,
    /// These three are its capabilities.
    pub never_lost: bool,
    pub on_demand: bool,
    pub timing: bool,
    pub tracer: Arc<Tracer>,
    pub clock: Clock,
    /// Its platform's instance id, if it has `cross_device_waits`.
    wait_group: Option<u64>,
    lost: OnceLock<Error>,
}

impl DeviceStatus {
    pub fn new(
        platform: Arc<str>,
        device: &DeviceDescription,
        wait: WaitMode,
        platform_instance: u64,
    ) -> Self {
        let (ordinal, on_demand) = (device.ordinal, device.capabilities.on_demand);
        let (timing, tracer) = (device.capabilities.timing, Arc::default());
        Self {
            platform,
            ordinal,
            wait,
            never_lost: device.capabilities.never_lost,
            on_demand,
            timing,
            tracer,
            clock: Clock::default(),
            wait_group: device.capabilities.cross_device_waits.then_some(platform_instance),
            lost: OnceLock::new(),
        }
    }

    /// Whether its streams can wait for that device's events.
    pub fn waits_for(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.wait_group.is_some() && self.wait_group == other.wait_group
    }

    #[inline]
    pub fn lost(&self) -> Option<&Error> {
        self.lost.get()
    }

    /// Whether the device can be used at all. This takes no lock.
    #[inline]
    pub fn check(&self) -> Result<()> {
        fork::check()?;
        self.lost().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    /// Marks the device lost, and returns the first cause of that.
    #[cold]
    pub fn lose(&self, error: Error, operation: &str) -> Error {
        let error = self.locate(error.with_kind(ErrorKind::Lost), operation);
        tracing::error!(%error, "a device was lost");
        self.lost.get_or_init(|| error).clone()
    }

    /// Adds the device and operation to an error, and marks the device lost if the error says so.
    #[cold]
    pub fn report(&self, error: Error, operation: impl fmt::Display) -> Error {
        // An error that names a platform already comes from elsewhere, perhaps from another device.
        if error.kind() == ErrorKind::Lost && error.platform().is_none() {
            return match self.never_lost {
                // Only a user's allocator or provider can have said so. A copy may be using a
                // caller's slice, so the device must not count as lost.
                true => self.locate(error.with_kind(ErrorKind::Failed), operation),
                false => self.lose(error, &operation.to_string()),
            };
        }
        self.locate(error, operation)
    }

    fn locate(&self, error: Error, operation: impl fmt::Display) -> Error {
        error.during(operation).at(&self.platform, Some(self.ordinal))
    }
}

impl fmt::Display for DeviceStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}:{}", self.platform, self.ordinal))
    }
}
