//! Which devices a spec names, the best first. This creates no context.

use std::fmt;

use super::handle::{Platform, device_at};
use super::manager::Manager;
use super::passed_over::PassedOver;
use super::spec::{Spec, Which};
use crate::device::description::{DeviceDescription, DeviceKind};
use crate::device::identity::DeviceIdentity;
use crate::device::partition::Partition;
use crate::error::{Error, ErrorKind, Result, invalid};

/// A device that has not been opened, and the platform that opens it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The platform that lists the device. For a sub-device, that is a
    /// [partition](Platform::partition).
    pub platform: Platform,
    /// The device.
    pub device: DeviceDescription,
}

impl Candidate {
    /// Each device of a platform.
    ///
    /// # Errors
    /// The platform is unavailable.
    pub fn all_of(platform: &Platform) -> Result<Vec<Self>> {
        let devices = platform.devices()?.into_iter();
        Ok(devices.map(|device| Self { platform: platform.clone(), device }).collect())
    }

    /// Lower is better. Ties keep the order of platforms' names and of ordinals.
    pub(super) fn rank(&self) -> (u8, bool, bool) {
        let DeviceDescription { kind, integrated, layered, .. } = self.device;
        let order = match kind {
            DeviceKind::Gpu => 0,
            DeviceKind::Accelerator => 1,
            DeviceKind::Cpu => 2,
            DeviceKind::Simulated => 3,
        };
        (order, integrated && kind != DeviceKind::Cpu, layered)
    }

    fn is_named(&self, identity: &DeviceIdentity) -> bool {
        self.device.identity == *identity
            || self.device.pci_address.map(DeviceIdentity::pci).as_ref() == Some(identity)
    }
}

/// Shows the platform and the ordinal, such as `cuda:1`.
impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}:{}", self.platform.name(), self.device.ordinal))
    }
}

/// Says what a device lacks, if anything.
type Unmet<'a> = &'a dyn Fn(&DeviceDescription) -> Option<String>;

/// At least one candidate, and what else was considered.
pub(super) fn find(
    manager: &Manager,
    spec: &Spec,
    unmet: Unmet<'_>,
) -> Result<(Vec<Candidate>, Vec<PassedOver>)> {
    let Spec::Platform(name, which) = spec else { return ranked(manager, spec, unmet) };
    let platform = manager.platform(name)?;
    let mut named = match which {
        Which::First => Candidate::all_of(&platform)?,
        Which::Ordinal(ordinal) => {
            let locate =
                |error: Error| error.during("open the device").at(platform.name(), Some(*ordinal));
            let device = device_at(&platform.devices()?, *ordinal).map_err(locate)?.clone();
            vec![Candidate { platform, device }]
        }
        Which::Identity(identity) => {
            vec![find_by_identity(&platform, identity)?.ok_or_else(|| {
                invalid!("no device has the identity {identity}").at(platform.name(), None)
            })?]
        }
    };
    let first = named[0].clone();
    named.retain(|candidate| unmet(&candidate.device).is_none());
    match unmet(&first.device).filter(|_| named.is_empty()) {
        Some(reason) => Err(Error::new(ErrorKind::Unsupported, reason)
            .at(first.platform.name(), Some(first.device.ordinal))),
        None => Ok((named, Vec::new())),
    }
}

/// The platform's device with this identity, or else the sub-device that has it.
fn find_by_identity(platform: &Platform, identity: &DeviceIdentity) -> Result<Option<Candidate>> {
    let listed = Candidate::all_of(platform)?;
    if let Some(found) = listed.iter().find(|candidate| candidate.is_named(identity)) {
        return Ok(Some(found.clone()));
    }
    let (parent, partition, index) = match (identity.to_part(), identity.to_cpus()) {
        (Some((parent, partition, index)), _) => {
            (find_by_identity(platform, &parent)?, partition, index)
        }
        (_, Some(cpus)) => {
            let has_all =
                |c: &Candidate| c.device.cpus.as_ref().is_some_and(|own| cpus.is_subset(own));
            (listed.into_iter().find(has_all), Partition::Cpus(cpus), 0)
        }
        _ => return Ok(None),
    };
    let Some(Candidate { platform, device }) = parent else { return Ok(None) };
    Ok(Candidate::all_of(&platform.partition(device.ordinal, &partition)?)?.into_iter().nth(index))
}

/// For a spec that names no platform.
fn ranked(
    manager: &Manager,
    spec: &Spec,
    unmet: Unmet<'_>,
) -> Result<(Vec<Candidate>, Vec<PassedOver>)> {
    let (mut passed_over, mut all) = (manager.not_loaded().to_vec(), Vec::new());
    for platform in manager.platforms()? {
        let found = match spec {
            Spec::Identity(identity) => find_by_identity(&platform, identity),
            _ => Ok(None),
        };
        match found
            .and_then(|one| one.map_or_else(|| Candidate::all_of(&platform), |one| Ok(vec![one])))
        {
            Ok(candidates) => all.extend(candidates),
            Err(error) => passed_over.push(PassedOver::failed(platform.name().into(), error)),
        }
    }
    all.sort_by_key(Candidate::rank);

    let mut gpus = Vec::new();
    all.retain(|candidate| {
        let device = &candidate.device;
        if device.kind == DeviceKind::Gpu && !gpus.contains(&device.identity) {
            gpus.push(device.identity.clone());
        }
        let unsuitable = match spec {
            Spec::Identity(identity) if candidate.is_named(identity) => None,
            Spec::Identity(_) => Some(format!("it is {}", device.identity)),
            _ if device.kind == DeviceKind::Simulated => Some("it is simulated".into()),
            Spec::Gpu(_) if device.kind != DeviceKind::Gpu => Some("it is not a GPU".into()),
            Spec::Gpu(Some(place)) if gpus.get(*place) != Some(&device.identity) => {
                Some(format!("it is not GPU {place}"))
            }
            _ => None,
        };
        let Some(reason) = unsuitable.or_else(|| unmet(device)) else { return true };
        passed_over.push(PassedOver { spec: candidate.to_string(), reason, error: None });
        false
    });
    if all.is_empty() { Err(nothing_usable(spec, &passed_over)) } else { Ok((all, passed_over)) }
}

pub(super) fn nothing_usable(spec: &Spec, passed_over: &[PassedOver]) -> Error {
    let mut cause = match spec {
        Spec::Gpu(None) => "no GPU is usable".to_owned(),
        Spec::Gpu(Some(place)) => format!("there is no usable GPU {place}"),
        Spec::Identity(identity) => format!("no usable device has the identity {identity}"),
        _ => "no device is usable".to_owned(),
    };
    if passed_over.is_empty() {
        return Error::new(ErrorKind::NotLinked, cause + ", since no backend is linked").with_fix(
            "turn on a backend's feature of streamexec, or call a backend's `register()`",
        );
    }
    cause.extend(passed_over.iter().map(|other| format!("\n  {other}")));
    Error::new(ErrorKind::NoDevices, cause)
}
