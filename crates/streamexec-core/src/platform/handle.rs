//! A registered platform: its initialisation, its devices and its executors.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Mutex, rank};

use super::contract::{self, OpenRequest, PeerRequest};
use super::registration::{PlatformId, Registration};
use super::sub_devices;
use crate::context::Context;
use crate::device::config::{DeviceOptions, ExecutorConfig};
use crate::device::description::DeviceDescription;
use crate::device::options::Options;
use crate::device::partition::Partition;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::executor::{Executor, extension};
use crate::fork::{self, ParentOwned};
use crate::plugin::{self, ProviderDescription};
use crate::trace::command::CommandTrace;
use crate::trace::listeners::{Listener, ListenerRegistry};

/// A family of devices behind one driver, such as `host` or `opencl`.
///
/// It is initialised once: with [`initialize`](Self::initialize), or with no options when its first
/// executor is made.
///
/// ```
/// let platform = streamexec::Manager::global().platform("Host")?;
/// for device in platform.devices()? {
///     println!("{}: {} with {} cores", device.ordinal, device.name, device.compute_units);
/// }
/// assert_eq!(platform.executor(0)?, platform.executor(0)?);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone)]
pub struct Platform(Arc<Inner>);

struct Inner {
    name: Arc<str>,
    /// An id that no other platform of the process has, even of the same backend.
    instance: u64,
    registration: Registration,
    backend: OnceLock<ParentOwned<Box<dyn contract::Platform>>>,
    /// Its fixed options and devices, if those are sub-devices of another platform's device.
    fixed: Option<Setup>,
    state: Mutex<State, { rank::PLATFORM }>,
    /// Shared with the platforms of its sub-devices.
    listeners: Arc<ListenerRegistry>,
}

#[derive(Default)]
struct State {
    /// Shared with each thread that is making an executor, which keeps `reset` away.
    setup: Option<Arc<Setup>>,
    /// The devices with no options, once they have been looked at.
    probed: Option<Devices>,
    /// What `partition` has given.
    sub_devices: HashMap<(usize, Partition), Platform>,
}

#[derive(Clone)]
struct Setup {
    options: Options,
    devices: Devices,
}

type Devices = Arc<[DeviceDescription]>;

impl Platform {
    pub(super) fn new(registration: Registration) -> Self {
        Self::fixed_to(registration, None, Arc::default())
    }

    fn fixed_to(
        registration: Registration,
        fixed: Option<Setup>,
        listeners: Arc<ListenerRegistry>,
    ) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let name = registration.name.to_ascii_lowercase().into();
        Self(Arc::new(Inner {
            name,
            instance: MADE.fetch_add(1, Ordering::Relaxed),
            registration,
            backend: OnceLock::new(),
            fixed,
            listeners,
            state: Mutex::default(),
        }))
    }

    #[inline]
    fn backend(&self) -> &dyn contract::Platform {
        &***self.0.backend.get_or_init(|| {
            fork::watch();
            // SAFETY: this is core.
            ParentOwned::new(unsafe { self.0.registration.make() })
        })
    }

    /// Its name, in lower case.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its id.
    pub fn id(&self) -> PlatformId {
        self.0.registration.id
    }

    /// What it was registered with. Another manager makes an independent platform from that.
    pub fn registration(&self) -> &Registration {
        &self.0.registration
    }

    /// The keys of the options that [`initialize`](Self::initialize) takes.
    ///
    /// # Errors
    /// The process has forked.
    pub fn option_keys(&self) -> Result<Vec<&str>> {
        fork::check().map(|()| self.backend().option_keys())
    }

    /// The keys of the options that its devices take.
    ///
    /// # Errors
    /// The process has forked.
    pub fn device_option_keys(&self) -> Result<Vec<&str>> {
        fork::check()?;
        Ok([&DeviceOptions::KEYS[..], &self.backend().device_option_keys()].concat())
    }

    /// Describes its devices, of which there is at least one. This loads the driver, but creates
    /// no context and does not initialise the platform.
    ///
    /// # Errors
    /// Why the platform is unavailable: its library is missing, it did not start, or it has no
    /// devices.
    ///
    /// ```
    /// # let platform = streamexec::Manager::with_linked().platform("host")?;
    /// let devices = platform.devices()?;
    /// assert_eq!(devices[0].kind, streamexec::DeviceKind::Cpu);
    /// assert!(!platform.is_initialized());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn devices(&self) -> Result<Vec<DeviceDescription>> {
        Ok(self.listed()?.to_vec())
    }

    fn listed(&self) -> Result<Devices> {
        fork::check()?;
        let mut state = self.0.state.lock();
        match state.setup.as_deref().or(self.0.fixed.as_ref()) {
            Some(setup) => Ok(setup.devices.clone()),
            None => self.describe(&mut state, &Options::new()),
        }
    }

    fn describe(&self, state: &mut State, options: &Options) -> Result<Devices> {
        if let Some(probed) = state.probed.as_ref().filter(|_| options.is_empty()) {
            return Ok(probed.clone());
        }
        let describe = || {
            options.check_keys("option", &self.backend().option_keys())?;
            let devices = self.backend().devices(options)?;
            numbered(sub_devices::by_option(self.backend(), options, devices)?)
        };
        let devices = describe().map_err(|error| error.at(self.name(), None))?;
        if options.is_empty() {
            state.probed = Some(devices.clone());
        }
        Ok(devices)
    }

    /// Whether [`Executor::enable_peer_access`] can let one of its devices reach another's memory.
    /// No device is its own peer. This creates no context.
    ///
    /// # Errors
    /// The platform is unavailable, or has no such device.
    pub fn can_access_peer(&self, device: usize, peer: usize) -> Result<bool> {
        let devices = self.listed()?;
        let locate = |error: Error, at| error.during("look for peers").at(self.name(), Some(at));
        let [from, to] =
            [device, peer].map(|at| device_at(&devices, at).map_err(|e| locate(e, at)));
        let request = PeerRequest::new(from?, to?);
        Ok(device != peer
            && self.backend().can_access_peer(&request).map_err(|e| locate(e, device))?)
    }

    /// Divides one of its devices into sub-devices, and returns a platform whose devices those are.
    /// They can be divided again. The same request gives the same platform, until this one is
    /// reset.
    ///
    /// This initialises the platform, but creates no context.
    ///
    /// # Errors
    /// There is no such device, or it cannot be divided in this way.
    ///
    /// ```
    /// # use streamexec::{Manager, Partition};
    /// let cores = Manager::global().platform("host")?.partition(0, &Partition::Equally(1))?;
    /// assert_eq!(cores.executor(0)?.description().compute_units, 1);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn partition(&self, ordinal: usize, partition: &Partition) -> Result<Self> {
        fork::check()?;
        let (setup, key) = (self.set_up(&Options::new())?, (ordinal, partition.clone()));
        if let Some(known) = self.0.state.lock().sub_devices.get(&key) {
            return Ok(known.clone());
        }
        let devices = device_at(&setup.devices, ordinal)
            .and_then(|device| {
                sub_devices::of_device(self.backend(), &setup.options, device, partition)
            })
            .and_then(numbered)
            .map_err(|error| error.at(self.name(), Some(ordinal)))?;
        let fixed = Some(Setup { options: setup.options.clone(), devices });
        let made = Self::fixed_to(self.0.registration.clone(), fixed, self.0.listeners.clone());
        Ok(self.0.state.lock().sub_devices.entry(key).or_insert(made).clone())
    }

    /// Initialises the platform. Doing so again with the same options does nothing.
    ///
    /// # Errors
    /// An option is unknown or wrong, the platform is unavailable, or it is initialised already
    /// with other options. A failure leaves it as it was.
    ///
    /// ```
    /// # use streamexec::{ErrorKind, Options};
    /// # let platform = streamexec::Manager::with_linked().platform("host")?;
    /// platform.initialize(&Options::new().with("workers", "1"))?;
    /// let error = platform.initialize(&Options::new()).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Conflict);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn initialize(&self, options: &Options) -> Result<()> {
        fork::check()?;
        (options.check_keys("option", &self.backend().option_keys()))
            .map_err(|error| error.at(self.name(), None))?;
        let setup = self.set_up(options)?;
        if setup.options == *options {
            return Ok(());
        }
        let cause = format!("it is initialised with {}, not {options}", setup.options);
        Err(Error::new(ErrorKind::Conflict, cause)
            .with_fix("give the options before its first use, or reset it")
            .during("initialise")
            .at(self.name(), None))
    }

    fn set_up(&self, options: &Options) -> Result<Arc<Setup>> {
        let mut state = self.0.state.lock();
        if let Some(setup) = &state.setup {
            return Ok(setup.clone());
        }
        if let Some(fixed) = &self.0.fixed {
            return Ok(state.setup.insert(Arc::new(fixed.clone())).clone());
        }
        let devices = self.describe(&mut state, options)?;
        tracing::debug!(platform = self.name(), %options, devices = devices.len(), "initialised");
        Ok(state.setup.insert(Arc::new(Setup { options: options.clone(), devices })).clone())
    }

    /// Whether it has been initialised, and not reset since.
    pub fn is_initialized(&self) -> bool {
        !fork::in_child() && self.0.state.lock().setup.is_some()
    }

    /// Evicts its executors, and allows a new initialisation.
    ///
    /// # Errors
    /// [`Busy`](ErrorKind::Busy) while an executor of it or of its sub-devices, or anything made on
    /// one, is alive.
    ///
    /// ```
    /// # let platform = streamexec::Manager::with_linked().platform("host")?;
    /// let executor = platform.executor(0)?;
    /// assert!(platform.reset().is_err());
    /// drop(executor);
    /// platform.reset()?;
    /// assert!(!platform.is_initialized());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn reset(&self) -> Result<()> {
        fork::check()?;
        let busy = |cause: &str, device| {
            Error::new(ErrorKind::Busy, cause).during("reset the platform").at(self.name(), device)
        };
        let mut state = self.0.state.lock();
        if state.setup.as_ref().is_some_and(|setup| Arc::strong_count(setup) > 1) {
            return Err(busy("a device is being opened", None));
        }
        state.sub_devices.values().try_for_each(Self::reset)?;
        let contexts = self.backend().executor_cache().evict().map_err(|ordinal| {
            busy("handles to the device are alive", Some(ordinal))
                .with_fix("drop its executors, streams, events, buffers and modules first, and give its callbacks and collectives time to end")
        })?;
        drop(contexts);
        *state = State::default();
        self.backend().reset();
        Ok(())
    }

    /// The cached executor for an ordinal or an [`ExecutorConfig`], made on first use.
    ///
    /// # Errors
    /// The platform is unavailable, it has no such device, or the device options are unknown or
    /// conflict with those that the device is open with.
    ///
    /// ```
    /// # let platform = streamexec::Manager::with_linked().platform("host")?;
    /// assert!(platform.existing_executor(0).is_none());
    /// let executor = platform.executor(0)?;
    /// assert_eq!(platform.executor(0)?, executor);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn executor(&self, config: impl Into<ExecutorConfig>) -> Result<Executor> {
        let config = config.into();
        fork::check()?;
        let cache = self.backend().executor_cache();
        let executor = match cache.get(&config) {
            Some(executor) => executor,
            None => self.build(&config, |open| cache.get_or_build(&config, open))?,
        };
        if !config.options.are_unset() {
            (self
                .check_keys(&config)
                .and_then(|()| executor.context().check_options(&config.options)))
            .map_err(|error| executor.status().report(error, "open the device"))?;
        }
        Ok(executor)
    }

    /// A new executor that is not cached. It shares the device's context and pool with the others.
    ///
    /// # Errors
    /// As for [`executor`](Self::executor).
    ///
    /// ```
    /// # let platform = streamexec::Manager::with_linked().platform("host")?;
    /// let executor = platform.uncached_executor(0)?;
    /// assert_ne!(platform.executor(0)?, executor);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn uncached_executor(&self, config: impl Into<ExecutorConfig>) -> Result<Executor> {
        let config = config.into();
        fork::check()?;
        self.build(&config, |open| self.backend().executor_cache().build(&config, open))
    }

    /// The cached executor for that ordinal and plugin config, if there is one. This creates
    /// nothing and loads no driver.
    pub fn existing_executor(&self, config: impl Into<ExecutorConfig>) -> Option<Executor> {
        fork::check().ok()?;
        self.0.backend.get()?.executor_cache().get(&config.into())
    }

    fn check_keys(&self, config: &ExecutorConfig) -> Result<()> {
        config.options.backend.check_keys("device option", &self.device_option_keys()?)?;
        match DeviceOptions::KEYS.iter().find(|key| config.options.backend.get(key).is_some()) {
            Some(key) => Err(invalid!("{key} is not a backend's option")
                .with_fix("read options from text with DeviceOptions::parse")),
            None => Ok(()),
        }
    }

    /// No lock is held while `build` runs, so opening one device may ask for another.
    fn build(
        &self,
        config: &ExecutorConfig,
        build: impl FnOnce(&dyn Fn() -> Result<Arc<Context>>) -> Result<Executor>,
    ) -> Result<Executor> {
        let locate =
            |error: Error| error.during("open the device").at(self.name(), Some(config.ordinal));
        self.check_keys(config)
            .and_then(|()| plugin::check_names(&config.plugins))
            .map_err(locate)?;
        let setup = self.set_up(&Options::new())?;
        let device = device_at(&setup.devices, config.ordinal).map_err(locate)?;
        let request =
            OpenRequest { device, platform_options: &setup.options, options: &config.options };
        let open = || self.backend().open(&request);
        let attach_listeners =
            |context: &Arc<Context>| self.0.listeners.add_device(&context.status.tracer);
        build(&|| {
            Context::new(
                self.0.name.clone(),
                self.0.instance,
                device.clone(),
                &config.options,
                open,
            )
            .inspect(attach_listeners)
        })
        .map_err(locate)
    }

    /// The plugin providers that are meant for a device. Within a kind, the first that is available
    /// is the default. This loads their libraries, but creates no context.
    ///
    /// # Errors
    /// The platform is unavailable, or has no such device.
    ///
    /// ```
    /// # let platform = streamexec::Manager::with_linked().platform("host")?;
    /// let providers = platform.providers(0)?;
    /// assert!(providers.iter().any(|it| it.kind == "blas" && it.unavailable.is_none()));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn providers(&self, ordinal: usize) -> Result<Vec<ProviderDescription>> {
        let devices = self.listed()?;
        let device = device_at(&devices, ordinal).map_err(|error| error.at(self.name(), None))?;
        Ok(plugin::describe(self.name(), device))
    }

    /// Like [`Executor::listen`], for all of its devices and their sub-devices, whenever they are
    /// opened.
    ///
    /// # Errors
    /// The process has forked.
    ///
    /// ```
    /// # let platform = streamexec::Manager::with_linked().platform("host")?;
    /// let (sender, ordinals) = std::sync::mpsc::channel();
    /// let listener = platform.listen(move |command| _ = sender.send(command.ordinal))?;
    /// let executor = platform.executor(0)?;
    /// executor.stream()?.zeros::<u8>(16)?;
    /// executor.synchronize()?;
    /// listener.flush();
    /// assert_eq!(ordinals.try_recv(), Ok(0));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn listen(&self, each: impl Fn(&CommandTrace) + Send + Sync + 'static) -> Result<Listener> {
        self.0.listeners.clone().listen(each)
    }

    /// The backend's extension of type `T`, if it offers one.
    pub fn extension<T: Any>(&self) -> Option<&T> {
        extension(|id| self.backend().extension(id))
    }
}

/// Checks a backend's descriptions, and gives them their ordinals.
fn numbered(mut devices: Vec<DeviceDescription>) -> Result<Devices> {
    for (ordinal, device) in devices.iter_mut().enumerate() {
        device.ordinal = ordinal;
        if !device.limits.alignment.is_power_of_two() {
            let cause = format!("the alignment of device {ordinal} is not a power of two");
            return Err(Error::new(ErrorKind::InitFailed, cause));
        }
    }
    let none = || Error::new(ErrorKind::NoDevices, "it has no devices");
    if devices.is_empty() { Err(none()) } else { Ok(devices.into()) }
}

pub(super) fn device_at(
    devices: &[DeviceDescription],
    ordinal: usize,
) -> Result<&DeviceDescription> {
    devices.get(ordinal).ok_or_else(|| match devices.len() {
        1 => invalid!("the platform has only device 0"),
        count => invalid!("the platform has only devices 0 to {}", count - 1),
    })
}

/// Equal handles are clones of one platform.
impl PartialEq for Platform {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Platform {}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Platform({})", self.name())
    }
}
