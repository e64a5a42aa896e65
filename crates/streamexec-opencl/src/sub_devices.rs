//! The drivers' sub-devices.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::LazyLock;

use cl3::device::{self as raw, get_device_data};
use opencl3::device::Device;
use parking_lot::Mutex;
use streamexec_core::bytemuck::pod_collect_to_vec;
use streamexec_core::{DeviceDescription, DeviceIdentity, Error, ErrorKind, Partition, Result};

use crate::description::{FoundDevice, LOADER_INDEX, describe, find_all, value};
use crate::driver::call;

/// The device or sub-device that was described in this way.
pub(crate) fn find(device: &DeviceDescription) -> Result<FoundDevice> {
    fn follow(identity: &DeviceIdentity, loader_index: usize) -> Result<Option<FoundDevice>> {
        let Some((parent, partition, index)) = identity.to_part() else {
            return Ok(find_all()?.into_iter().nth(loader_index));
        };
        let sub_devices =
            follow(&parent, loader_index)?.map(|parent| of(&parent, &partition)).transpose()?;
        Ok(sub_devices.into_iter().flatten().nth(index))
    }
    let loader_index =
        device.attributes.get(LOADER_INDEX).and_then(|loader_index| loader_index.parse().ok());
    (follow(&device.identity, loader_index.unwrap_or(usize::MAX))?)
        .filter(|found| found.description.identity == device.identity)
        .ok_or_else(|| {
            Error::new(ErrorKind::NoDevices, "the drivers' devices have changed")
                .with_fix("reset the platform")
        })
}

pub(crate) fn of(parent: &FoundDevice, partition: &Partition) -> Result<Vec<FoundDevice>> {
    let (platform, whole) = (parent.platform, &parent.description);
    let describe_one = |(index, device)| {
        let mut description = describe(&whole.driver, index, device)?;
        description.identity = whole.identity.part(partition, index);
        // The address names the whole card.
        description.pci_address = None;
        description.attributes.insert("part_of".into(), whole.identity.to_string());
        description.attributes.insert(LOADER_INDEX.into(), whole.attributes[LOADER_INDEX].clone());
        Ok(FoundDevice { platform, device, description })
    };
    create(parent.device, request(parent, partition)?)?
        .into_iter()
        .enumerate()
        .map(describe_one)
        .collect()
}

/// What to ask of the driver. Some crash if asked for what they have not declared.
fn request(parent: &FoundDevice, partition: &Partition) -> Result<Vec<isize>> {
    let device = parent.device;
    let undeclared = || {
        let cause = format!("the driver does not offer that for {}", parent.description.name);
        Error::new(ErrorKind::Unsupported, cause)
    };
    let (scheme, domain) = match partition {
        Partition::Equally(_) => (raw::CL_DEVICE_PARTITION_EQUALLY, 0),
        Partition::Counts(_) => (raw::CL_DEVICE_PARTITION_BY_COUNTS, 0),
        Partition::Numa => {
            (raw::CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN, raw::CL_DEVICE_AFFINITY_DOMAIN_NUMA)
        }
        Partition::L3 => {
            (raw::CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN, raw::CL_DEVICE_AFFINITY_DOMAIN_L3_CACHE)
        }
        Partition::L2 => {
            (raw::CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN, raw::CL_DEVICE_AFFINITY_DOMAIN_L2_CACHE)
        }
        _ => return Err(undeclared()),
    };
    let schemes =
        get_device_data(device.id(), raw::CL_DEVICE_PARTITION_PROPERTIES).unwrap_or_default();
    let domains: u64 = value(device, raw::CL_DEVICE_PARTITION_AFFINITY_DOMAIN).unwrap_or(0);
    if !pod_collect_to_vec::<u8, isize>(&schemes).contains(&scheme) || domains & domain != domain {
        return Err(undeclared());
    }
    let mut request = vec![scheme];
    match (partition, partition.sizes(parent.description.compute_units as usize)?) {
        (Partition::Equally(each), _) => request.push(*each as isize),
        (_, Some(sizes)) => request.extend(sizes.into_iter().map(|size| size as isize).chain([0])),
        (_, None) => request.push(domain as isize),
    }
    request.push(0);
    Ok(request)
}

/// Sub-devices are made once and kept, since any manager's descriptions may name them.
fn create(parent: Device, request: Vec<isize>) -> Result<Vec<Device>> {
    type Made = HashMap<(usize, Vec<isize>), Vec<Device>>;
    static MADE: LazyLock<Mutex<Made>> = LazyLock::new(Mutex::default);
    let (mut made, key) = (MADE.lock(), (parent.id().addr(), request));
    if let Some(known) = made.get(&key) {
        return Ok(known.clone());
    }
    // `cl3`'s wrapper tells the driver of more room than there is.
    let (parent, request, mut count) = (parent.id(), key.1.as_ptr(), 0);
    call!(clCreateSubDevices(parent, request, 0, null_mut(), &raw mut count))?;
    let mut ids = vec![null_mut(); count as usize];
    call!(clCreateSubDevices(parent, request, count, ids.as_mut_ptr(), null_mut()))?;
    Ok(made.entry(key).or_insert(ids.into_iter().map(Device::new).collect()).clone())
}
