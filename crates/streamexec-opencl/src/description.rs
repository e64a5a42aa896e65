//! Finds the drivers' devices, and describes them.

use cl3::device::{self as raw, get_device_data};
use cl3::error_codes::CL_PLATFORM_NOT_FOUND_KHR;
use opencl3::device::Device;
use opencl3::error_codes::ClError;
use opencl3::platform::Platform;
use parking_lot::Mutex;
use streamexec_core::bytemuck::{Pod, try_pod_read_unaligned};
use streamexec_core::{
    DeviceDescription, DeviceIdentity, DeviceKind, Error, ErrorKind, Format, PciAddress, Result,
    dlpack,
};

use crate::driver::{self, checked_call};
use crate::formats;
use crate::offsets;

/// The name of PoCL's driver.
pub(crate) const POCL: &str = "Portable Computing Language";

/// Without that folder PoCL has no devices, or fails every build, and does not say why.
pub(crate) const POCL_CACHE_FIX: &str =
    "check that PoCL can write to its cache folder, which POCL_CACHE_DIR can name";

/// The attribute with the index of a device, or of its ancestor, among all that were found.
pub(crate) const LOADER_INDEX: &str = "loader_index";

/// The queries for its major and its minor version.
const COMPUTE_CAPABILITY_NV: [u32; 2] = [0x4000, 0x4001];

pub(crate) struct FoundDevice {
    pub platform: Platform,
    pub device: Device,
    pub description: DeviceDescription,
}

/// All usable devices, in the loader's order. A driver that fails is skipped.
pub(crate) fn find_all() -> Result<Vec<FoundDevice>> {
    // Some drivers report no devices to one thread while another is still starting them.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _alone = ONE_AT_A_TIME.lock();
    let (mut found, mut skipped, mut kind) = (Vec::new(), Vec::new(), ErrorKind::NoDevices);
    let mut fix =
        "install the OpenCL driver of your device's vendor, or pocl-opencl-icd for the CPU";
    for platform in platforms()? {
        let driver = platform.name().unwrap_or("a driver with no name".into());
        if driver == POCL {
            fix = POCL_CACHE_FIX;
        }
        let mut skip = |why: Error| {
            tracing::debug!(driver, %why, "passed over");
            skipped.push(format!("{driver}: {why}"));
            if why.kind() != ErrorKind::NoDevices {
                kind = ErrorKind::InitFailed;
            }
        };
        match checked_call("clGetDeviceIDs", || {
            raw::get_device_ids(platform.id(), raw::CL_DEVICE_TYPE_ALL)
        }) {
            Err(error) => skip(error),
            Ok(ids) if ids.is_empty() => skip(Error::new(ErrorKind::NoDevices, "no devices")),
            Ok(ids) => {
                let first = found.len();
                for (index, device) in ids.into_iter().map(Device::new).enumerate() {
                    match describe(&driver, index, device) {
                        Ok(mut description) => {
                            let has_same_identity = |other: &FoundDevice| {
                                other.description.identity == description.identity
                            };
                            // Some drivers give all cards of one model the same UUID.
                            if found[first..].iter().any(has_same_identity) {
                                description.identity = DeviceIdentity::indexed(&driver, index);
                            }
                            // Two `.icd` files may name one driver.
                            let is_same = |FoundDevice { description: other, .. }: &FoundDevice| {
                                (&other.identity, &other.driver, &other.driver_version)
                                    == (
                                        &description.identity,
                                        &description.driver,
                                        &description.driver_version,
                                    )
                            };
                            if found[..first].iter().any(is_same) {
                                continue;
                            }
                            description
                                .attributes
                                .insert(LOADER_INDEX.into(), found.len().to_string());
                            found.push(FoundDevice { platform, device, description });
                        }
                        Err(error) => skip(error),
                    }
                }
            }
        }
    }
    if !found.is_empty() {
        return Ok(found);
    }
    let cause = match skipped.is_empty() {
        true => "the loader is installed, but no driver is".to_owned(),
        false => format!("no driver has a usable device ({})", skipped.join("; ")),
    };
    Err(Error::new(kind, cause).with_fix(fix))
}

fn platforms() -> Result<Vec<Platform>> {
    let api = cl3::load_library().as_ref().map_err(|error| {
        Error::new(ErrorKind::LibraryMissing, format_args!("the loader is missing: {error}"))
            .with_fix("install it (ocl-icd-libopencl1 on Debian and Ubuntu) and a driver")
    })?;
    if !api.has_clEnqueueMarkerWithWaitList() {
        let status = cl3::error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE;
        return Err(driver::error("clEnqueueMarkerWithWaitList", status));
    }
    match cl3::platform::get_platform_ids() {
        Ok(ids) => Ok(ids.into_iter().map(Platform::new).collect()),
        Err(CL_PLATFORM_NOT_FOUND_KHR) => Ok(Vec::new()),
        Err(status) => {
            let cause = driver::error("clGetPlatformIDs", status);
            Err(Error::new(ErrorKind::InitFailed, cause.reason()).with_code(status.into()))
        }
    }
}

pub(crate) fn describe(driver: &str, index: usize, device: Device) -> Result<DeviceDescription> {
    let query = |ClError(status)| driver::error("clGetDeviceInfo", status);
    let (name, version) = (device.name().map_err(query)?, device.version().map_err(query)?);
    let unusable = |why: &str| Err(Error::new(ErrorKind::NoDevices, format_args!("{name} {why}")));
    if version_number(&version).is_none_or(|number| number < (1, 2)) {
        return unusable(&format!("has {version}, and 1.2 is needed"));
    }
    if !device.available().map_err(query)? {
        return unusable("is not available");
    }
    if device.endian_little().map_err(query)? != cfg!(target_endian = "little") {
        return unusable("has another byte order than the host");
    }
    read(driver, index, device, name.trim(), version).map_err(query)
}

/// Reads `OpenCL 1.2 anything`.
pub(crate) fn version_number(version: &str) -> Option<(u32, u32)> {
    let (major, minor) = version.split_whitespace().nth(1)?.split_once('.')?;
    major.parse().ok().zip(minor.parse().ok())
}

fn read(
    driver: &str,
    index: usize,
    device: Device,
    name: &str,
    version: String,
) -> Result<DeviceDescription, ClError> {
    let kind = match device.dev_type()? {
        // A simulator claims to be every kind at once.
        bits if bits & raw::CL_DEVICE_TYPE_CPU != 0 && bits & raw::CL_DEVICE_TYPE_GPU != 0 => {
            DeviceKind::Simulated
        }
        bits if bits & raw::CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        bits if bits & raw::CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        _ => DeviceKind::Accelerator,
    };
    let extensions = device.extensions()?;
    let extensions: Vec<&str> = extensions.split_whitespace().collect();
    let pci = pci_address(device, &extensions);
    let has_uuid = extensions.contains(&"cl_khr_device_uuid");
    let uuid = has_uuid.then(|| value::<[u8; 16]>(device, raw::CL_DEVICE_UUID_KHR)).flatten();
    let identity = (uuid.filter(|uuid| *uuid != [0; 16]).map(DeviceIdentity::uuid))
        .or(pci.map(DeviceIdentity::pci))
        .unwrap_or_else(|| DeviceIdentity::indexed(driver, index));

    let mut description = DeviceDescription::new(name, kind, identity, device.global_mem_size()?);
    description.vendor = device.vendor()?;
    description.driver = driver.to_owned();
    description.driver_version = device.driver_version()?;
    description.compute_units = device.max_compute_units()?;
    description.pci_address = pci;
    description.numa_node = pci.and_then(|address| address.numa_node());
    // Later versions deprecate this query, and may refuse it.
    description.integrated = device.host_unified_memory().unwrap_or(kind == DeviceKind::Cpu);
    description.layered = true;
    description.attributes.insert("extensions".into(), extensions.join(" "));
    if let Some(grain) = svm_grain(device, &version) {
        description.attributes.insert("svm".into(), grain.into());
        description.capabilities.indirect_arguments = true;
    }
    description.attributes.insert("opencl_version".into(), version);
    if extensions.contains(&"cl_nv_device_attribute_query") {
        let [major, minor] =
            COMPUTE_CAPABILITY_NV.map(|name| value::<u32>(device, name).unwrap_or(0));
        description.attributes.insert("compute_capability".into(), format!("{major}.{minor}"));
    }

    let limits = &mut description.limits;
    limits.max_allocation = device.max_mem_alloc_size()?.min(offsets::LIMIT);
    limits.alignment = (device.mem_base_addr_align()? as usize / 8).max(64).next_power_of_two();
    limits.max_members = device.max_work_group_size()?.try_into().unwrap_or(u32::MAX);
    limits.max_shared_bytes = device.local_mem_size()?.try_into().unwrap_or(usize::MAX);

    // OpenCL leaves it undefined to write a buffer on one queue while another uses any part of it,
    // so `concurrent_writes` and `splitting` stay off.
    // OpenCL promises no progress without a flush. PoCL starts each command at once all the same.
    description.capabilities.batches_commands = description.driver != POCL;
    let can = &mut description.capabilities;
    (can.copy_2d, can.mapping, can.max_fill_pattern) = (true, true, 16);
    (can.native_calls, can.dlpack_type) = (true, Some(dlpack::OPENCL));
    // The prelude tests for the same two extensions.
    can.f64 = extensions.contains(&"cl_khr_fp64");
    can.atomics_64 = extensions.contains(&"cl_khr_int64_base_atomics");
    // A driver with no clock says so here, and still gives timestamps.
    can.timing = device.profiling_timer_resolution().is_ok_and(|nanoseconds| nanoseconds > 0);
    can.formats.push(formats::BINARY);
    let compiled = [Format::PORTABLE, formats::OPENCL_C];
    if device.compiler_available()? {
        can.formats.extend(compiled);
    } else {
        can.missing_formats.extend(compiled.map(|f| (f, "install the driver's compiler".into())));
    }
    can.formats.push(Format::PORTABLE_BINARY);
    Ok(description)
}

/// The finest kind of shared virtual memory that the device has.
fn svm_grain(device: Device, version: &str) -> Option<&'static str> {
    version_number(version).filter(|number| *number >= (2, 0))?;
    let bits: u64 = value(device, raw::CL_DEVICE_SVM_CAPABILITIES)?;
    let grains = [
        (raw::CL_DEVICE_SVM_FINE_GRAIN_SYSTEM, "fine-grain system"),
        (raw::CL_DEVICE_SVM_FINE_GRAIN_BUFFER, "fine-grain buffer"),
        (raw::CL_DEVICE_SVM_COARSE_GRAIN_BUFFER, "coarse-grain buffer"),
    ];
    grains.into_iter().find(|(bit, _)| bits & bit != 0).map(|(_, name)| name)
}

/// `opencl3`'s own queries for these panic if the driver's answer has another size.
pub(crate) fn value<T: Pod>(device: Device, name: u32) -> Option<T> {
    try_pod_read_unaligned(&get_device_data(device.id(), name).ok()?).ok()
}

fn pci_address(device: Device, extensions: &[&str]) -> Option<PciAddress> {
    let [domain, bus, slot, function]: [u32; 4] = if extensions.contains(&"cl_khr_pci_bus_info") {
        value(device, raw::CL_DEVICE_PCI_BUS_INFO_KHR)?
    } else if extensions.contains(&"cl_amd_device_attribute_query") {
        let [kind, .., bus, slot, function]: [u8; 24] = value(device, raw::CL_DEVICE_TOPOLOGY_AMD)?;
        (kind == 1).then(|| [0, bus, slot, function].map(u32::from))?
    } else {
        return None;
    };
    Some(PciAddress::new(
        domain,
        bus.try_into().ok()?,
        slot.try_into().ok()?,
        function.try_into().ok()?,
    ))
}
