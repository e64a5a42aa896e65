//! A library's platform.

use std::ffi::c_void;
use std::ptr::{self, null_mut};
use std::sync::Arc;

use streamexec_core::backend::{
    Executor, ExecutorCache, OpenRequest, PartitionRequest, PeerRequest, Platform,
};
use streamexec_core::{DeviceDescription, DeviceIdentity, Error, ErrorKind, Options, Result};

use super::executor::LoadedExecutor;
use super::handle::{Handle, Table, call};
use crate::convert::device::{self, WAITS};
use crate::convert::sized::code_of;
use crate::convert::text::StringArena;
use crate::table::{sx_describe, sx_device, sx_open, sx_platform};

pub(super) struct LoadedPlatform {
    cache: ExecutorCache,
    table: &'static Table,
    /// A failure to make it is why the platform is unavailable.
    handle: Result<Arc<Handle<sx_platform>>>,
}

/// The devices that a library has described so far.
struct Listing<'a> {
    devices: Vec<Result<DeviceDescription>>,
    default_identity: &'a dyn Fn(usize) -> DeviceIdentity,
}

unsafe extern "C" fn add(context: *mut c_void, described: *const sx_device) {
    // SAFETY: the context is `describe`'s listing, and the library gives a valid device.
    unsafe {
        let Listing { devices, default_identity } = &mut *context.cast::<Listing<'_>>();
        devices.push(device::read(described, default_identity(devices.len())));
    }
}

impl LoadedPlatform {
    pub fn new(table: &'static Table) -> Self {
        let mut raw = null_mut();
        let handle = match table.entries.create_platform {
            None => Ok(None),
            // SAFETY: this is the library's own table.
            Some(_) => unsafe { call!(table, create_platform(table.original, &mut raw)) }
                .map(|()| table.entries.destroy_platform),
        };
        // SAFETY: the table has just made it, unless there is nothing to destroy.
        let handle =
            handle.map(|destroy| Arc::new(unsafe { Handle::new(table, raw, destroy, None) }));
        Self { cache: ExecutorCache::new(), table, handle }
    }

    fn describe(
        &self,
        options: &Options,
        parts: Option<&PartitionRequest<'_>>,
    ) -> Result<Vec<DeviceDescription>> {
        let default_identity = &|index| match parts {
            Some(parts) => parts.device.identity.part(parts.partition, index),
            None => DeviceIdentity::indexed(&self.table.name, index),
        };
        let (platform, mut strings) = (self.handle.clone()?, StringArena::default());
        let mut listing = Listing { devices: Vec::new(), default_identity };
        let parent = parts.map(|parts| device::write(parts.device, &mut strings));
        let request = sx_describe {
            size: size_of::<sx_describe>(),
            options: strings.pairs(options.iter()),
            add: Some(add),
            context: (&raw mut listing).cast(),
            parent: parent.as_ref().map_or(ptr::null(), ptr::from_ref),
            partition: strings.optional(parts.map(|parts| parts.partition.to_string())),
        };
        // SAFETY: the platform is alive, and `add` is called only during the call.
        unsafe {
            match parts {
                Some(_) => call!(self.table, partition(platform.raw, &request))?,
                None => call!(self.table, describe(platform.raw, &request))?,
            }
        }
        listing.devices.into_iter().map(|device| self.check_declared_entries(device?)).collect()
    }

    /// Refuses a device that declares what the table has no entry for.
    fn check_declared_entries(&self, device: DeviceDescription) -> Result<DeviceDescription> {
        let (can, has) = (&device.capabilities, &self.table.entries);
        if !device.limits.alignment.is_power_of_two() {
            return Err(Error::new(
                ErrorKind::InitFailed,
                "a device's alignment is no power of two",
            ));
        }
        let loads = !can.formats.is_empty();
        let needs = [
            ("a format", "load", loads && has.load.is_none()),
            ("a format", "kernel", loads && has.kernel.is_none()),
            ("a format", "launch", loads && has.launch.is_none()),
            ("max_fill_pattern", "fill", can.max_fill_pattern > 0 && has.fill.is_none()),
            ("SX_MAPPING", "map", can.mapping && has.map.is_none()),
            ("SX_TIMING", "elapsed", can.timing && has.record.is_some() && has.elapsed.is_none()),
        ];
        let Some((what, entry, _)) = needs.iter().find(|(.., lacks)| *lacks) else {
            return Ok(device);
        };
        let cause = format!("{} declares {what}, but the entry {entry} is null", device.name);
        Err(Error::new(ErrorKind::InitFailed, cause))
    }
}

// SAFETY: the header asks the same of the library.
unsafe impl Platform for LoadedPlatform {
    fn executor_cache(&self) -> &ExecutorCache {
        &self.cache
    }

    fn option_keys(&self) -> Vec<&str> {
        self.table.option_keys.iter().map(String::as_str).collect()
    }

    fn device_option_keys(&self) -> Vec<&str> {
        self.table.device_option_keys.iter().map(String::as_str).collect()
    }

    fn devices(&self, options: &Options) -> Result<Vec<DeviceDescription>> {
        self.describe(options, None)
            .map_err(|error| error.during(format_args!("start {}", self.table.file)))
    }

    fn partition(&self, request: &PartitionRequest<'_>) -> Result<Vec<DeviceDescription>> {
        self.describe(request.platform_options, Some(request))
    }

    fn open(&self, request: &OpenRequest<'_>) -> Result<Box<dyn Executor>> {
        let OpenRequest { device, platform_options, options, .. } = *request;
        let (table, platform, mut strings) =
            (self.table, self.handle.clone()?, StringArena::default());
        let limit = options.memory_limit.map(|limit| limit.resolve(device.memory_bytes));
        // Portable binaries and version 2 of the dialect came in the same release.
        let has_version_2 = device.capabilities.loads(&streamexec_core::Format::PORTABLE_BINARY);
        let device = device::write(device, &mut strings);
        let request = sx_open {
            size: size_of::<sx_open>(),
            device: &device,
            platform_options: strings.pairs(platform_options.iter()),
            options: strings.pairs(options.backend.iter()),
            memory_limit: limit.transpose()?.unwrap_or(0),
            wait: options.wait.map_or(0, |wait| code_of(&WAITS, &wait)),
        };
        let mut raw = null_mut();
        // SAFETY: the platform is alive, and the executor keeps it so.
        let executor = unsafe {
            call!(table, open(platform.raw, &request, &mut raw))?;
            Handle::new(table, raw, table.entries.close, Some(platform))
        };
        Ok(Box::new(LoadedExecutor(Arc::new(executor), has_version_2)))
    }

    fn can_access_peer(&self, request: &PeerRequest<'_>) -> Result<bool> {
        let PeerRequest { device, peer, .. } = *request;
        let (platform, mut strings, mut can) =
            (self.handle.clone()?, StringArena::default(), false);
        if self.table.entries.can_access_peer.is_some() {
            let [device, peer] = [device, peer].map(|device| device::write(device, &mut strings));
            // SAFETY: the platform is alive.
            unsafe { call!(self.table, can_access_peer(platform.raw, &device, &peer, &mut can))? };
        }
        Ok(can)
    }

    fn reset(&self) {
        if let (Some(reset), Ok(platform)) = (self.table.entries.reset, &self.handle) {
            // SAFETY: the platform is alive.
            unsafe { reset(platform.raw) };
        }
    }
}
