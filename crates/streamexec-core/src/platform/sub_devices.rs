//! Asks a backend for the sub-devices of its devices.

use super::contract::{self, PartitionRequest};
use crate::device::description::DeviceDescription;
use crate::device::identity::MAX_PARTITION_DEPTH;
use crate::device::options::Options;
use crate::device::partition::Partition;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::text::clipped;

pub(super) fn of_device(
    backend: &dyn contract::Platform,
    platform_options: &Options,
    device: &DeviceDescription,
    partition: &Partition,
) -> Result<Vec<DeviceDescription>> {
    let sub_devices = backend.partition(&PartitionRequest { device, platform_options, partition });
    let none = || Error::new(ErrorKind::Unsupported, "that gives no sub-device");
    (sub_devices
        .and_then(|sub_devices| if sub_devices.is_empty() { Err(none()) } else { Ok(sub_devices) }))
    .map_err(|error| error.during(clipped(&format!("partition by {partition}"))))
}

/// Applies each partition of the option, such as `numa/l3`, to all that the one before gave. A
/// device that does not offer it stays whole, as long as some device does.
pub(super) fn by_option(
    backend: &dyn contract::Platform,
    options: &Options,
    mut devices: Vec<DeviceDescription>,
) -> Result<Vec<DeviceDescription>> {
    let steps = options.get("partition").into_iter().flat_map(|steps| steps.split('/'));
    let steps =
        steps.map(str::parse).take(MAX_PARTITION_DEPTH + 1).collect::<Result<Vec<Partition>>>()?;
    if steps.len() > MAX_PARTITION_DEPTH {
        return Err(invalid!("a device is partitioned at most {MAX_PARTITION_DEPTH} times"));
    }
    for partition in steps {
        let (mut refusals, count) = (Vec::new(), devices.len());
        for device in std::mem::take(&mut devices) {
            match of_device(backend, options, &device, &partition) {
                Ok(sub_devices) => devices.extend(sub_devices),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    refusals.push(error);
                    devices.push(device);
                }
                Err(error) => return Err(error),
            }
        }
        if count > 0 && refusals.len() == count {
            return Err(refusals.swap_remove(0));
        }
    }
    Ok(devices)
}
