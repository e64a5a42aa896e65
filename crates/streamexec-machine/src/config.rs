//! A machine's configuration.

use streamexec_core::{DeviceOptions, Options, PluginConfig};

/// Which platform a [`Machine`](crate::Machine) is for, and how it opens the devices.
///
/// ```
/// # use streamexec::machine::{Machine, MachineConfig};
/// let one_worker = streamexec::Options::new().with("workers", "1");
/// let config = MachineConfig::new().with_platform("host").with_platform_options(one_worker);
/// let machine = Machine::new(&config.with_streams(4, 2))?;
/// assert_eq!(machine.devices()[0].compute_units, 1);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct MachineConfig {
    /// The platform's name. `auto`, the default, and `gpu` mean all of the
    /// [candidates](streamexec_core::Selector::candidates) of that spec. Where `STREAMEXEC_DEVICE`
    /// names one device, `auto` is just that, or its sub-devices.
    pub platform: String,
    /// What the platform is initialised with. With none, it is taken as it is.
    pub platform_options: Options,
    /// The options of each device.
    pub options: DeviceOptions,
    /// The plugin providers of each executor.
    pub plugins: PluginConfig,
    /// How many compute streams each device has: 1, unless set.
    pub compute_streams: usize,
    /// How many transfer streams each device has: 2, unless set.
    pub transfer_streams: usize,
}

impl Default for MachineConfig {
    fn default() -> Self {
        let (platform_options, options, plugins) = Default::default();
        let platform = "auto".into();
        Self {
            platform,
            platform_options,
            options,
            plugins,
            compute_streams: 1,
            transfer_streams: 2,
        }
    }
}

impl MachineConfig {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the platform.
    pub fn with_platform(mut self, name: &str) -> Self {
        self.platform = name.into();
        self
    }

    /// Sets what the platform is initialised with, such as `partition`.
    pub fn with_platform_options(mut self, options: Options) -> Self {
        self.platform_options = options;
        self
    }

    /// Sets the options of each device.
    pub fn with_options(mut self, options: DeviceOptions) -> Self {
        self.options = options;
        self
    }

    /// Sets the plugin providers of each executor.
    pub fn with_plugins(mut self, plugins: PluginConfig) -> Self {
        self.plugins = plugins;
        self
    }

    /// Sets how many compute and transfer streams each device has: 1 to 1,024 of each.
    pub fn with_streams(mut self, compute: usize, transfer: usize) -> Self {
        (self.compute_streams, self.transfer_streams) = (compute, transfer);
        self
    }
}
