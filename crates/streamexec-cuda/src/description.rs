//! Describes the driver's devices, with no context.

use std::ffi::{CStr, c_char};
use std::path::Path;

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::{CUdevice, CUuuid};
use streamexec_core::{
    DeviceDescription, DeviceIdentity, DeviceKind, Format, PciAddress, Result, bytemuck, dlpack,
};

use crate::api::Api;
use crate::code::compiler::{Architecture, Compiler};
use crate::driver::{self, EXITING};
use crate::exit::DRIVER;
use crate::formats;
use crate::library::{Status, Version};

/// The driver aligns all that it allocates to this.
const ALIGNMENT: usize = 256;

/// A device of the started driver.
#[derive(Clone, Copy)]
pub(crate) struct Device {
    pub api: &'static Api,
    pub driver: Version,
    pub raw: CUdevice,
}

/// The devices in the driver's order, which follows `CUDA_VISIBLE_DEVICES`.
pub(crate) fn describe_all(nvrtc: Option<&Path>) -> Result<Vec<DeviceDescription>> {
    let ((api, _), mut count) = (driver::start()?, 0);
    let _call_guard = DRIVER.enter().ok_or(EXITING)?;
    // SAFETY: the count is written to a live integer.
    unsafe { api.cuDeviceGetCount(&mut count) }.map_err(driver::init_error)?;
    if count <= 0 {
        return Err(driver::no_devices());
    }
    let describe = |ordinal| {
        let device = Device::at(ordinal)?;
        let mut description = device.describe().map_err(driver::init_error)?;
        let compiler = match nvrtc {
            // A file that an option names is loaded only by `compile`, which is unsafe.
            Some(path) => Ok(Compiler::check_option(path).map(|()| path.display().to_string())?),
            // SAFETY: no file is named.
            None => unsafe { Compiler::find(None, device.driver, device.architecture()?) }
                .map(|compiler| compiler.to_string()),
        };
        let (can, compiled) = (&mut description.capabilities, [Format::PORTABLE, formats::CUDA_C]);
        match compiler {
            Ok(name) => {
                can.formats.extend(compiled);
                description.attributes.insert("nvrtc".into(), name);
            }
            Err(why) => can.missing_formats.extend(compiled.map(|each| (each, why.to_string()))),
        }
        Ok(description)
    };
    (0..count as usize).map(describe).collect()
}

impl Device {
    pub fn at(ordinal: usize) -> Result<Self> {
        let ((api, driver), mut raw) = (driver::start()?, 0);
        let _call_guard = DRIVER.enter().ok_or(EXITING)?;
        // SAFETY: the device is written to a live integer.
        unsafe { api.cuDeviceGet(&mut raw, ordinal as i32) }.map_err(driver::init_error)?;
        Ok(Self { api, driver, raw })
    }

    fn get(&self, attribute: CUdevice_attribute) -> Result<u32, Status> {
        let (_call_guard, mut value) = (DRIVER.enter().ok_or(EXITING)?, 0);
        // SAFETY: the value is written to a live integer.
        unsafe { self.api.cuDeviceGetAttribute(&mut value, attribute, self.raw)? };
        Ok(value.max(0) as u32)
    }

    fn get_each(&self, [x, y, z]: [CUdevice_attribute; 3]) -> Result<[u32; 3], Status> {
        Ok([self.get(x)?, self.get(y)?, self.get(z)?])
    }

    pub fn architecture(&self) -> Result<Architecture, Status> {
        let major = self.get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(Architecture(10 * major + self.get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?))
    }

    /// Its multiprocessors, if it has cooperative launches.
    pub fn cooperative_units(&self) -> Result<Option<u32>> {
        let units = self.get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok((self.get(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0).then_some(units))
    }

    /// The most threads of a group along each axis.
    pub fn max_members(&self) -> Result<[u32; 3], Status> {
        self.get_each([
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
        ])
    }

    pub fn can_access(&self, peer: CUdevice) -> Result<bool> {
        let (_call_guard, mut can) = (DRIVER.enter().ok_or(EXITING)?, 0);
        // SAFETY: the answer is written to a live integer.
        unsafe { self.api.cuDeviceCanAccessPeer(&mut can, self.raw, peer)? };
        Ok(can != 0)
    }

    fn text(
        &self,
        get: unsafe fn(&Api, *mut c_char, i32, CUdevice) -> Result<(), Status>,
    ) -> Result<String, Status> {
        let mut room = [0u8; 256];
        // SAFETY: the driver writes no more than it is told, which leaves the last byte zero.
        unsafe { get(self.api, room.as_mut_ptr().cast(), 255, self.raw)? };
        Ok(CStr::from_bytes_until_nul(&room).unwrap_or_default().to_string_lossy().into_owned())
    }

    fn describe(&self) -> Result<DeviceDescription, Status> {
        let (mut uuid, mut memory) = (CUuuid { bytes: [0; 16] }, 0);
        // SAFETY: each is written to a live value of its type.
        unsafe {
            // This version tells the MIG instances of one card apart.
            self.api.cuDeviceGetUuid_v2(&mut uuid, self.raw)?;
            self.api.cuDeviceTotalMem_v2(&mut memory, self.raw)?;
        }
        let (name, identity) =
            (self.text(Api::cuDeviceGetName)?, DeviceIdentity::uuid(bytemuck::cast(uuid.bytes)));
        let mut device = DeviceDescription::new(name, DeviceKind::Gpu, identity, memory as u64);
        device.vendor = "NVIDIA".into();
        device.driver = "CUDA".into();
        device.driver_version = self.driver.to_string();
        device.compute_units = self.get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        device.integrated = self.get(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
        device.pci_address = self.text(Api::cuDeviceGetPCIBusId).ok().and_then(|a| a.parse().ok());
        device.numa_node = device.pci_address.as_ref().and_then(PciAddress::numa_node);

        let default_shared = self.get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?;
        let max_shared = self.get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let limits = &mut device.limits;
        limits.alignment = ALIGNMENT;
        limits.max_shared_bytes = default_shared.max(max_shared) as usize;
        limits.max_members = self.get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        limits.max_groups = self.get_each([
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
        ])?;

        let can = &mut device.capabilities;
        can.formats = vec![formats::PTX, formats::CUBIN, formats::FATBIN, Format::PORTABLE_BINARY];
        can.timing =
            self.api.missing().filter(|call| call.starts_with("cuEventElapsed")).count() < 2;
        can.priorities = self.get(CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED)? != 0;
        can.max_fill_pattern = 4;
        can.copy_2d = true;
        can.concurrent_writes = true;
        can.splitting = true;
        can.cross_device_waits = true;
        can.unpinned_copies_block = true;
        (can.f64, can.atomics_64) = (true, true);
        (can.native_calls, can.dlpack_type) = (true, Some(dlpack::CUDA));

        let Architecture(number) = self.architecture()?;
        let attributes = &mut device.attributes;
        attributes.insert("compute_capability".into(), format!("{}.{}", number / 10, number % 10));
        for (name, attribute) in [
            ("static_shared_bytes", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
            ("shared_bytes_per_unit", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
            ("l2_bytes", CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
            ("warp_size", CU_DEVICE_ATTRIBUTE_WARP_SIZE),
        ] {
            attributes.insert(name.into(), self.get(attribute)?.to_string());
        }
        Ok(device)
    }
}
