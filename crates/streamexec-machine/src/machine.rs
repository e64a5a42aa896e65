//! A platform's devices, each opened on first use.

use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use streamexec_core::backend::check_not_forked;
use streamexec_core::{
    DeviceDescription, DeviceIdentity, Error, ErrorKind, Event, Executor, ExecutorConfig, Platform,
    Result,
};

use crate::config::MachineConfig;
use crate::error::invalid;
use crate::rotation::Rotation;
use crate::scope::Scope;

const MAX_STREAMS: usize = 1024;

static SINGLETON: OnceLock<Machine> = OnceLock::new();

/// The devices of one platform, named by their indices in [`devices`](Self::devices). Any thread
/// may use it.
///
/// # Errors
/// Each method that takes a device fails if there is no such device. One that opens a device fails
/// as [`Platform::executor`] does, and tries again when it is next called.
///
/// ```
/// # use streamexec::machine::{Machine, MachineConfig};
/// # use streamexec::Options;
/// let by_node = Options::new().with("partition", "numa");
/// let config = MachineConfig::new().with_platform("host").with_platform_options(by_node);
/// let machine = Machine::new(&config)?;
/// let near = machine.first_executor_on_bus(0)?;
/// assert_eq!(near.description().numa_node, machine.numa_node(0)?);
/// # Ok::<(), streamexec::Error>(())
/// ```
pub struct Machine {
    scope: Scope,
    config: MachineConfig,
    descriptions: Vec<DeviceDescription>,
    pub(crate) states: Vec<DeviceState>,
    /// What the raised barrier waits for.
    pub(crate) barrier: Mutex<Option<Arc<[Result<Event>]>>>,
}

pub(crate) struct DeviceState {
    pub executor: OnceLock<Executor>,
    pub default: Rotation,
    pub compute: Rotation,
    pub transfer: Rotation,
}

impl Machine {
    /// Makes a machine on the global manager, separate from the [singleton](Self::singleton). This
    /// initialises the platform, but opens no device.
    ///
    /// # Errors
    /// The platform is unavailable or has other options, or the config is wrong.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// assert_eq!((machine.platform().name(), machine.device_count()), ("host", 1));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn new(config: &MachineConfig) -> Result<Self> {
        Self::with_scope(Scope::of(config)?, config)
    }

    /// Like [`new`](Self::new), for this platform instead of the config's: one of a private
    /// manager, or a [partition](Platform::partition).
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// let manager = streamexec::Manager::new();
    /// manager.register(streamexec::host::registration())?;
    /// let machine = Machine::on(&manager.platform("host")?, &MachineConfig::new())?;
    /// assert_eq!(machine.platform().name(), "host");
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn on(platform: &Platform, config: &MachineConfig) -> Result<Self> {
        Self::with_scope(Scope::whole(platform.clone()), config)
    }

    fn with_scope(scope: Scope, config: &MachineConfig) -> Result<Self> {
        let platform = &scope.platform;
        for count in [config.compute_streams, config.transfer_streams] {
            if !(1..=MAX_STREAMS).contains(&count) {
                return Err(invalid(format_args!(
                    "a device has 1 to {MAX_STREAMS} streams of each kind, not {count}"
                )));
            }
        }
        match platform.initialize(&config.platform_options) {
            Err(error)
                if error.kind() == ErrorKind::Conflict && config.platform_options.is_empty() => {}
            other => other?,
        }
        let descriptions = scope.devices()?;
        let state = |_| DeviceState {
            executor: OnceLock::new(),
            default: Rotation::new(1),
            compute: Rotation::new(config.compute_streams),
            transfer: Rotation::new(config.transfer_streams),
        };
        Ok(Self {
            config: config.clone().with_platform(platform.name()),
            states: descriptions.iter().map(state).collect(),
            descriptions,
            barrier: Mutex::default(),
            scope,
        })
    }

    /// The process's one machine, which the first successful call creates.
    ///
    /// # Errors
    /// As for [`new`](Self::new), or [`Conflict`](ErrorKind::Conflict) if it exists with another
    /// config.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// let config = MachineConfig::new().with_platform("host");
    /// let machine = Machine::singleton(&config)?;
    /// assert!(std::ptr::eq(machine, Machine::singleton(&config)?));
    /// assert!(Machine::existing_singleton().is_some());
    /// assert!(Machine::singleton(&config.with_streams(4, 4)).is_err());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn singleton(config: &MachineConfig) -> Result<&'static Self> {
        static CREATING: Mutex<()> = Mutex::new(());
        let scope = Scope::of(config)?;
        let _alone = CREATING.lock();
        let Some(known) = SINGLETON.get() else {
            return Self::with_scope(scope, config).map(|made| SINGLETON.get_or_init(|| made));
        };
        let (has, asked) = (&known.config, &config.clone().with_platform(scope.platform.name()));
        let difference = match () {
            () if has.platform != asked.platform => format!("is for {}", has.platform),
            () if has.platform_options != asked.platform_options => {
                format!("has the platform options {}", has.platform_options)
            }
            () if known.scope != scope => "has other devices".into(),
            () if has.options != asked.options => "has other device options".into(),
            () if has.plugins != asked.plugins => "has other plugins".into(),
            () if has != asked => "has other numbers of streams".into(),
            () => return Ok(known),
        };
        Err(Error::new(ErrorKind::Conflict, format_args!("the process's machine {difference}"))
            .with_fix(
                "take it with Machine::existing_singleton, or make your own with Machine::new",
            ))
    }

    /// The process's one machine, if that has been created.
    pub fn existing_singleton() -> Option<&'static Self> {
        SINGLETON.get()
    }

    /// Its platform.
    pub fn platform(&self) -> &Platform {
        &self.scope.platform
    }

    /// How many devices it has: at least one.
    pub fn device_count(&self) -> usize {
        self.descriptions.len()
    }

    /// Its devices. Their indices are their ordinals, unless `auto` has picked only some.
    pub fn devices(&self) -> &[DeviceDescription] {
        &self.descriptions
    }

    /// The index of the device with this identity, such as a [`Lease`](crate::Lease) gives.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// let identity = &machine.devices()[0].identity;
    /// assert_eq!(machine.place_of(identity), Some(0));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn place_of(&self, identity: &DeviceIdentity) -> Option<usize> {
        self.descriptions.iter().position(|device| device.identity == *identity)
    }

    /// A device's executor. This opens the device.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// assert_eq!(machine.executor(0)?.description().identity, machine.devices()[0].identity);
    /// assert!(machine.executor(machine.device_count()).is_err());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn executor(&self, device: usize) -> Result<Executor> {
        self.opened(device).map(|(_, executor)| executor.clone())
    }

    /// Checks the index, and that the process has not forked. Call it before taking any lock.
    #[inline]
    pub(crate) fn state(&self, device: usize) -> Result<&DeviceState> {
        check_not_forked()?;
        self.states.get(device).ok_or_else(|| self.no_device(device))
    }

    #[cold]
    fn no_device(&self, device: usize) -> Error {
        let (name, count) = (self.platform().name(), self.device_count());
        invalid(format_args!("there is no device {device} among the {count} of {name}"))
    }

    #[inline]
    pub(crate) fn opened(&self, device: usize) -> Result<(&DeviceState, &Executor)> {
        let state = self.state(device)?;
        Ok((state, state.executor.get().map_or_else(|| self.open(device), Ok)?))
    }

    #[cold]
    fn open(&self, device: usize) -> Result<&Executor> {
        let MachineConfig { plugins, options, .. } = self.config.clone();
        let config = ExecutorConfig::new(self.descriptions[device].ordinal)
            .with_plugins(plugins)
            .with_options(options);
        let executor = self.platform().executor(config)?;
        if executor.description().identity != self.descriptions[device].identity {
            let cause = format!("{executor} is another device since its platform was reset");
            return Err(Error::new(ErrorKind::Conflict, cause).with_fix("make a new machine"));
        }
        Ok(self.states[device].executor.get_or_init(|| executor))
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Machine({} of {})", self.device_count(), self.platform().name())
    }
}
