//! The entries for a platform.

use streamexec_core::backend::{OpenRequest, PartitionRequest, PeerRequest, Platform};
use streamexec_core::{
    DeviceDescription, DeviceIdentity, DeviceOptions, Error, MemoryLimit, Result,
};

use super::handle::{Opaque, catch_errors, object, write_handle};
use crate::convert::device::{self, WAITS};
use crate::convert::sized::{SizePrefixed, value_of};
use crate::convert::text::{self, StringArena};
use crate::table::{sx_describe, sx_device, sx_error, sx_executor, sx_open, sx_platform};

impl Opaque for sx_platform {
    type Object = Box<dyn Platform>;
}

/// A device that this side has described, so it has an identity.
unsafe fn read_device(device: *const sx_device) -> Result<DeviceDescription> {
    // SAFETY: the runtime keeps to the header.
    unsafe { device::read(device, DeviceIdentity::indexed("", 0)) }
}

/// Serves for `partition` too.
pub(super) unsafe extern "C" fn describe(
    platform: *mut sx_platform,
    request: *const sx_describe,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe {
        let (platform, raw) = (object(platform), sx_describe::read(request));
        let options = text::options(raw.options);
        let devices = match text::optional(raw.partition) {
            Some(how) => {
                let (parent, how) = (read_device(raw.parent)?, how.parse()?);
                platform.partition(&PartitionRequest::new(&parent, &options, &how))?
            }
            None => platform.devices(&options)?,
        };
        for mut device in devices {
            // The runtime's handles are not the driver's.
            device.capabilities.native_calls = false;
            let mut strings = StringArena::default();
            raw.add.inspect(|add| add(raw.context, &device::write(&device, &mut strings)));
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn open(
    platform: *mut sx_platform,
    request: *const sx_open,
    out: *mut *mut sx_executor,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe {
        let (raw, mut options) = (sx_open::read(request), DeviceOptions::new());
        options.backend = text::options(raw.options);
        options.wait = value_of(&WAITS, raw.wait);
        options.memory_limit =
            (raw.memory_limit > 0).then_some(MemoryLimit::Bytes(raw.memory_limit));
        let (device, platform_options) =
            (read_device(raw.device)?, text::options(raw.platform_options));
        let request = OpenRequest::new(&device, &platform_options, &options);
        object(platform).open(&request).map(|executor| write_handle(executor, out))
    })
}

pub(super) unsafe extern "C" fn can_access_peer(
    platform: *mut sx_platform,
    device: *const sx_device,
    peer: *const sx_device,
    can: *mut bool,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe {
        *can = object(platform)
            .can_access_peer(&PeerRequest::new(&read_device(device)?, &read_device(peer)?))?;
        Ok(())
    })
}

pub(super) unsafe extern "C" fn reset(platform: *mut sx_platform) {
    // SAFETY: the runtime keeps to the header.
    _ = Error::catch_panic(|| unsafe { object(platform) }.reset());
}
