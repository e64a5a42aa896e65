//! Which devices a config's `platform` means.

use streamexec_core::{
    DeviceDescription, DeviceIdentity, Error, ErrorKind, Manager, Platform, Result, Selector,
};

use crate::config::MachineConfig;

#[derive(Clone, PartialEq)]
pub(crate) struct Scope {
    pub platform: Platform,
    /// What `auto` picks, if that is less than the whole platform, as it is under a lease.
    within: Option<Vec<DeviceIdentity>>,
}

impl Scope {
    pub fn whole(platform: Platform) -> Self {
        Self { platform, within: None }
    }

    pub fn of(config: &MachineConfig) -> Result<Self> {
        let (spec, global) = (config.platform.trim().to_lowercase(), Manager::global());
        if !["auto", "gpu"].contains(&&*spec) {
            return global.platform(&spec).map(Self::whole);
        }
        // Finding a sub-device initialises its platform, which must not happen before the options
        // come.
        let (has_options, scratch) = (!config.platform_options.is_empty(), Manager::new());
        for platform in global.platforms()? {
            scratch.register(platform.registration().clone())?;
        }
        let manager = if has_options { &scratch } else { global };
        let found = Selector::new(&spec).candidates(manager)?;
        let picked = Vec::from_iter(found.iter().map(|found| found.device.identity.clone()));
        let chosen = &found[0].platform;
        let all = manager.platform(chosen.name())?.devices()?;
        Ok(Self {
            platform: if has_options { global.platform(chosen.name())? } else { chosen.clone() },
            within: all.iter().map(|device| &device.identity).ne(&picked).then_some(picked),
        })
    }

    /// At least one device.
    pub fn devices(&self) -> Result<Vec<DeviceDescription>> {
        let mut devices = self.platform.devices()?;
        let Some(within) = &self.within else { return Ok(devices) };
        devices.retain(|device| within.iter().any(|whole| is_within(&device.identity, whole)));
        if devices.is_empty() {
            let cause = format!("with these options, no device lies within {}", within[0]);
            return Err(Error::new(ErrorKind::Conflict, cause).with_fix("name the platform"));
        }
        Ok(devices)
    }
}

fn is_within(device: &DeviceIdentity, whole: &DeviceIdentity) -> bool {
    device == whole
        || device.to_part().is_some_and(|(parent, ..)| is_within(&parent, whole))
        || device.to_cpus().zip(whole.to_cpus()).is_some_and(|(own, all)| own.is_subset(&all))
}
