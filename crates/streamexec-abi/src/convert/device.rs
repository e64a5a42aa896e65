//! Descriptions of devices.

use streamexec_core::{
    DeviceDescription, DeviceIdentity, DeviceKind, Error, ErrorKind, Format, Result, WaitMode,
};

use super::sized::{SizePrefixed, code_of, value_of};
use super::text::{self, StringArena};
use crate::table::*;

const KINDS: [(u32, DeviceKind); 4] = [
    (SX_KIND_ACCELERATOR, DeviceKind::Accelerator),
    (SX_KIND_GPU, DeviceKind::Gpu),
    (SX_KIND_CPU, DeviceKind::Cpu),
    (SX_KIND_SIMULATED, DeviceKind::Simulated),
];

pub(crate) const WAITS: [(u64, WaitMode); 3] = [
    (SX_WAIT_BLOCK, WaitMode::Block),
    (SX_WAIT_YIELD, WaitMode::Yield),
    (SX_WAIT_SPIN, WaitMode::Spin),
];

fn flags(device: &mut DeviceDescription) -> [(u64, &mut bool); 18] {
    let can = &mut device.capabilities;
    [
        (SX_INTEGRATED, &mut device.integrated),
        (SX_LAYERED, &mut device.layered),
        (SX_TIMING, &mut can.timing),
        (SX_PRIORITIES, &mut can.priorities),
        (SX_COPY_2D, &mut can.copy_2d),
        (SX_MAPPING, &mut can.mapping),
        (SX_CONCURRENT_WRITES, &mut can.concurrent_writes),
        (SX_SPLITTING, &mut can.splitting),
        (SX_UNPINNED_COPIES_BLOCK, &mut can.unpinned_copies_block),
        (SX_INDIRECT_ARGUMENTS, &mut can.indirect_arguments),
        (SX_NEVER_LOST, &mut can.never_lost),
        (SX_ON_DEMAND, &mut can.on_demand),
        (SX_NATIVE_CALLS, &mut can.native_calls),
        (SX_FRESH_MEMORY, &mut can.fresh_memory),
        (SX_CROSS_DEVICE_WAITS, &mut can.cross_device_waits),
        (SX_BATCHES_COMMANDS, &mut can.batches_commands),
        (SX_HAS_F64, &mut can.f64),
        (SX_HAS_ATOMICS_64, &mut can.atomics_64),
    ]
}

pub(crate) fn write(device: &DeviceDescription, strings: &mut StringArena) -> sx_device {
    let (limits, can) = (&device.limits, &device.capabilities);
    let set = |(flag, is_set): (u64, &mut bool)| if *is_set { flag } else { 0 };
    let flags: u64 = flags(&mut device.clone()).into_iter().map(set).sum();
    let formats = can.formats.iter().filter(|format| !format.is_of_objects());
    let missing = can.missing_formats.iter().map(|(format, fix)| (format.name(), fix.as_str()));
    sx_device {
        size: size_of::<sx_device>(),
        name: strings.one(&device.name),
        memory_bytes: device.memory_bytes,
        flags: flags | device.numa_node.map_or(0, |_| SX_NUMA_NODE_KNOWN),
        ordinal: device.ordinal,
        identity: strings.one(device.identity.as_str()),
        vendor: strings.one(&device.vendor),
        driver: strings.one(&device.driver),
        driver_version: strings.one(&device.driver_version),
        pci_address: strings.optional(device.pci_address.map(|address| address.to_string())),
        cpus: strings.optional(device.cpus.as_ref().map(ToString::to_string)),
        formats: strings.list(formats.map(Format::name)),
        missing_formats: strings.pairs(missing),
        attributes: strings.pairs(&device.attributes),
        max_allocation: limits.max_allocation,
        alignment: limits.alignment,
        max_shared_bytes: limits.max_shared_bytes,
        kind: code_of(&KINDS, &device.kind),
        numa_node: device.numa_node.unwrap_or(0),
        compute_units: device.compute_units,
        max_fill_pattern: can.max_fill_pattern.min(16) as u32,
        max_groups: limits.max_groups,
        max_members: limits.max_members,
    }
}

/// `otherwise` is the identity of a device that has neither one nor a PCI address.
pub(crate) unsafe fn read(
    theirs: *const sx_device,
    otherwise: DeviceIdentity,
) -> Result<DeviceDescription> {
    fn set<T: Default + PartialEq>(field: &mut T, given: T) {
        if given != T::default() {
            *field = given;
        }
    }
    // SAFETY: the caller's promise.
    let (raw, [name, vendor, driver, version], [identity, address, cpus], formats, pairs) = unsafe {
        let raw = sx_device::read(theirs);
        (
            raw,
            [raw.name, raw.vendor, raw.driver, raw.driver_version].map(|at| text::one(at)),
            [raw.identity, raw.pci_address, raw.cpus].map(|at| text::optional(at)),
            text::list(raw.formats),
            [raw.missing_formats, raw.attributes].map(|at| text::pairs(at)),
        )
    };
    if raw.size < std::mem::offset_of!(sx_device, flags) {
        return Err(Error::new(ErrorKind::InitFailed, "a device's size is not set"));
    }
    let address = address.map(|text| text.parse()).transpose()?;
    let identity = identity.map(|text| text.parse()).transpose();
    let identity =
        identity.map_err(|error: Error| error.with_fix("use a form that the header lists"))?;
    let identity = identity.or(address.map(DeviceIdentity::pci)).unwrap_or(otherwise);
    let kind = value_of(&KINDS, raw.kind).unwrap_or(DeviceKind::Accelerator);

    let mut device = DeviceDescription::new(name, kind, identity, raw.memory_bytes);
    (device.vendor, device.driver, device.driver_version) = (vendor, driver, version);
    (device.ordinal, device.pci_address) = (raw.ordinal, address);
    device.cpus = cpus.map(|text| text.parse()).transpose()?;
    device.numa_node = (raw.flags & SX_NUMA_NODE_KNOWN != 0).then_some(raw.numa_node);
    flags(&mut device).into_iter().for_each(|(flag, field)| *field = raw.flags & flag != 0);
    set(&mut device.compute_units, raw.compute_units);

    let (limits, can, [missing, attributes]) =
        (&mut device.limits, &mut device.capabilities, pairs);
    set(&mut limits.max_allocation, raw.max_allocation);
    set(&mut limits.alignment, raw.alignment);
    set(&mut limits.max_members, raw.max_members);
    limits.max_groups.iter_mut().zip(raw.max_groups).for_each(|(most, given)| set(most, given));
    limits.max_shared_bytes = raw.max_shared_bytes;
    can.max_fill_pattern = raw.max_fill_pattern as usize;
    can.formats = formats.into_iter().map(Format::from).collect();
    can.missing_formats = missing.map(|(format, fix)| (format.into(), fix)).collect();
    device.attributes = attributes.collect();
    Ok(device)
}
