//! Hands each `--option` to the platforms and devices that know it.

use std::{fmt, slice};

use anyhow::Result;
use streamexec::{DeviceOptions, Manager, Options, Platform, Selector};

#[derive(Debug)]
pub struct WrongUsage(String);

impl fmt::Display for WrongUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongUsage {}

#[derive(clap::Args)]
pub struct OptionArguments {
    /// An option of a platform or a device, such as memory_limit=2GiB; may be repeated
    #[arg(long = "option", value_name = "KEY=VALUE")]
    pairs: Vec<String>,
}

/// Options whose keys are all known to some platform.
pub struct KnownOptions(Options);

impl OptionArguments {
    pub fn route(&self, platforms: &[Platform]) -> Result<KnownOptions> {
        let wrong = |error: streamexec::Error| WrongUsage(error.to_string());
        let options = Options::parse(&self.pairs).map_err(wrong)?;
        _ = DeviceOptions::parse(&options).map_err(wrong)?;
        let mut known = Vec::new();
        for platform in platforms {
            known.extend(platform.option_keys()?.into_iter().chain(platform.device_option_keys()?));
        }
        known.sort_unstable();
        known.dedup();
        if let Some((key, _)) = options.iter().find(|(key, _)| !known.contains(key)) {
            return Err(
                WrongUsage(format!("unknown option {key:?}; known: {}", known.join(", "))).into()
            );
        }
        Ok(KnownOptions(options))
    }

    /// Resolves a spec with the options applied. `pick` also names the platform that it chose, and
    /// only that one has to know the options and accept them.
    pub fn choose<T>(
        &self,
        spec: &str,
        pick: impl FnOnce(Selector) -> streamexec::Result<(String, T)>,
    ) -> Result<(T, Platform, KnownOptions)> {
        let manager = Manager::global();
        let mut refusals = Vec::new();
        if let Ok(named) = manager.platform(spec.split(':').next().unwrap_or_default()) {
            self.route(slice::from_ref(&named))?.apply(&named)?;
        } else {
            let platforms = manager.platforms()?;
            let options = self.route(&platforms)?;
            refusals.extend(platforms.iter().filter_map(|platform| options.apply(platform).err()));
        }
        let (name, chosen) = pick(Selector::new(spec))?;
        if let Some(refusal) = refusals.into_iter().find(|error| error.platform() == Some(&name)) {
            return Err(refusal.into());
        }
        let platform = manager.platform(&name)?;
        self.route(slice::from_ref(&platform)).map(|options| (chosen, platform, options))
    }
}

impl KnownOptions {
    fn among(&self, keys: &[&str]) -> Options {
        let own = self.0.iter().filter(|(key, _)| keys.contains(key));
        own.fold(Options::new(), |options, (key, value)| options.with(key, value))
    }

    pub fn for_platform(&self, platform: &Platform) -> streamexec::Result<Options> {
        Ok(self.among(&platform.option_keys()?))
    }

    pub fn for_devices_of(&self, platform: &Platform) -> streamexec::Result<DeviceOptions> {
        DeviceOptions::parse(&self.among(&platform.device_option_keys()?))
    }

    /// The platform option with this key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)
    }

    /// Applies the options to each platform. The flag says whether each option has been accepted
    /// by some platform that knows it.
    pub fn apply_to_all(
        &self,
        platforms: &[Platform],
    ) -> Result<(Vec<streamexec::Result<()>>, bool)> {
        let outcomes = Vec::from_iter(platforms.iter().map(|platform| self.apply(platform)));
        let (mut accepted, mut refused) = (Vec::new(), Vec::new());
        for (platform, outcome) in platforms.iter().zip(&outcomes) {
            if outcome.is_ok() { &mut accepted } else { &mut refused }
                .extend(platform.option_keys()?);
        }
        let all_accepted = self.among(&refused).iter().all(|(key, _)| accepted.contains(&key));
        Ok((outcomes, all_accepted))
    }

    /// Initialises a platform if it has been given options.
    fn apply(&self, platform: &Platform) -> streamexec::Result<()> {
        let options = self.for_platform(platform)?;
        if options.is_empty() { Ok(()) } else { platform.initialize(&options) }
    }
}
