//! The backend's side of a platform.

use std::any::{Any, TypeId};

use super::cache::ExecutorCache;
use crate::contract::executor::Executor;
use crate::device::config::DeviceOptions;
use crate::device::description::DeviceDescription;
use crate::device::options::Options;
use crate::device::partition::Partition;
use crate::error::{Error, ErrorKind, Result};

/// A family of devices behind one driver. Making one must load no driver.
///
/// # Safety
/// Core relies on the limits and capabilities of each description being true of the executor that
/// `open` returns for it, and on each method doing as its documentation says.
pub unsafe trait Platform: Any + Send + Sync {
    /// The cache in which core keeps this platform's executors.
    fn executor_cache(&self) -> &ExecutorCache;

    /// Describes the devices that the platform has with these options, creating no context.
    ///
    /// This also serves to probe, so it must not fix the options. The order must be the same each
    /// time. An error should be of kind `LibraryMissing`, `InitFailed` or `NoDevices`, or
    /// `InvalidArgument` for an option's value.
    fn devices(&self, options: &Options) -> Result<Vec<DeviceDescription>>;

    /// Creates a device's context. Core asks once for each device until the platform is reset.
    ///
    /// This may ask the platform for an executor of another device.
    fn open(&self, request: &OpenRequest<'_>) -> Result<Box<dyn Executor>>;

    /// The keys of the platform's options, in lower case with underscores. Core refuses others.
    fn option_keys(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The keys of the backend's own device options. Core refuses others.
    fn device_option_keys(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Describes the sub-devices of a device or of a sub-device, creating no context.
    ///
    /// Core applies the option `partition` with this, if `option_keys` has that. It may ask another
    /// instance of the platform to open a sub-device, so a sub-device's description must say which
    /// it is.
    fn partition(&self, request: &PartitionRequest<'_>) -> Result<Vec<DeviceDescription>> {
        _ = request;
        Err(Error::new(ErrorKind::Unsupported, "the platform's devices have no sub-devices"))
    }

    /// Whether a device could reach the memory of another directly, creating no context.
    fn can_access_peer(&self, request: &PeerRequest<'_>) -> Result<bool> {
        _ = request;
        Ok(false)
    }

    /// Forgets what initialisation set up. No handle is alive, but dropped streams may still be
    /// finishing their work.
    fn reset(&self) {}

    /// The extension whose type has this id, if the platform offers it.
    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        _ = id;
        None
    }
}

/// Which device to open, and how.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OpenRequest<'a> {
    /// The device, as `devices` or `partition` described it. Its ordinal is among those.
    pub device: &'a DeviceDescription,
    /// The options that the platform was initialised with.
    pub platform_options: &'a Options,
    /// The options of this context. Core itself applies the way to wait and the memory limit.
    pub options: &'a DeviceOptions,
}

impl<'a> OpenRequest<'a> {
    /// This device.
    pub fn new(
        device: &'a DeviceDescription,
        platform_options: &'a Options,
        options: &'a DeviceOptions,
    ) -> Self {
        Self { device, platform_options, options }
    }
}

/// Which device to divide into sub-devices, and how.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PartitionRequest<'a> {
    /// The device, as `devices` or `partition` described it.
    pub device: &'a DeviceDescription,
    /// The options that it was described with.
    pub platform_options: &'a Options,
    /// How to divide it.
    pub partition: &'a Partition,
}

impl<'a> PartitionRequest<'a> {
    /// This device.
    pub fn new(
        device: &'a DeviceDescription,
        platform_options: &'a Options,
        partition: &'a Partition,
    ) -> Self {
        Self { device, platform_options, partition }
    }
}

/// Which two devices might be peers. They are not the same.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PeerRequest<'a> {
    /// The device that would reach the memory, as `devices` or `partition` described it.
    pub device: &'a DeviceDescription,
    /// The device whose memory that is.
    pub peer: &'a DeviceDescription,
}

impl<'a> PeerRequest<'a> {
    /// These two.
    pub fn new(device: &'a DeviceDescription, peer: &'a DeviceDescription) -> Self {
        Self { device, peer }
    }
}
