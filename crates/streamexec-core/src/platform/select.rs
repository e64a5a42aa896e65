//! From a device spec to an executor.

use std::fmt;
use std::sync::Arc;

use super::candidates::{self, Candidate};
use super::manager::Manager;
use super::passed_over::PassedOver;
use super::spec::Spec;
use crate::device::config::{DeviceOptions, ExecutorConfig, PluginConfig};
use crate::device::description::DeviceDescription;
use crate::error::{ErrorKind, Result};
use crate::executor::Executor;
use crate::source::format::Format;

const DEVICE_VARIABLE: &str = "STREAMEXEC_DEVICE";

/// Opens a device of the global manager.
///
/// | Spec | Device |
/// |---|---|
/// | `auto` | what `STREAMEXEC_DEVICE` names, or else the best usable device |
/// | `gpu`, `gpu:1` | the best usable GPU, or the second best |
/// | `host`, `cpu`, `opencl` | the platform's first device; there is no falling back to another platform |
/// | `opencl:1` | the platform's device with that ordinal |
/// | a [`DeviceIdentity`](crate::DeviceIdentity), alone or after `opencl:` | that very device or sub-device |
///
/// Letter case and spaces around the parts don't matter.
///
/// # Errors
/// The spec is malformed, or names no usable device; the error says why each was passed over.
///
/// ```
/// assert_eq!(streamexec::open(" CPU:0 ")?.to_string(), "host:0");
/// # Ok::<(), streamexec::Error>(())
/// ```
pub fn open(spec: &str) -> Result<Executor> {
    Selector::new(spec).open()
}

impl Manager {
    /// Opens a device of this manager; see [`open`].
    ///
    /// # Errors
    /// As for [`open`].
    ///
    /// ```
    /// let manager = streamexec::Manager::with_linked();
    /// assert!(!manager.open("host")?.shares_context(&streamexec::open("host")?));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn open(&self, spec: &str) -> Result<Executor> {
        Selector::new(spec).select(self).map(|selection| selection.executor)
    }
}

type Requirement = (String, Arc<dyn Fn(&DeviceDescription) -> bool + Send + Sync>);

/// A device spec, with what the device must be able to do and how to open it.
///
/// ```
/// # use streamexec::{Format, Manager, Selector};
/// let selection = Selector::new("auto").require_format(Format::PORTABLE).select(Manager::global())?;
/// assert!(selection.executor.description().capabilities.loads(&Format::PORTABLE));
/// for other in &selection.passed_over {
///     println!("passed over {other}");
/// }
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Selector {
    spec: String,
    requirements: Vec<Requirement>,
    options: DeviceOptions,
    plugins: PluginConfig,
}

/// The executor that a [`Selector`] chose, and what it did not choose.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection {
    /// The chosen device.
    pub executor: Executor,
    /// The other platforms and devices that were considered.
    pub passed_over: Vec<PassedOver>,
}

impl Selector {
    /// Starts from a spec; see [`open`].
    pub fn new(spec: &str) -> Self {
        let (options, plugins) = Default::default();
        Self { spec: spec.to_owned(), requirements: Vec::new(), options, plugins }
    }

    /// Accepts only devices that pass `test`. Messages say that others "lack `what`".
    ///
    /// ```
    /// # use streamexec::Selector;
    /// let selector = Selector::new("host").require("1 EiB", |device| device.memory_bytes >= 1 << 60);
    /// assert!(selector.open().unwrap_err().to_string().contains("1 EiB"));
    /// ```
    pub fn require(
        mut self,
        what: &str,
        test: impl Fn(&DeviceDescription) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.requirements.push((what.to_owned(), Arc::new(test)));
        self
    }

    /// Accepts only devices that load source of this format.
    pub fn require_format(self, format: Format) -> Self {
        let what = format!("support for {format} source");
        self.require(&what, move |device| device.capabilities.loads(&format))
    }

    /// Sets the options that the device is opened with.
    pub fn with_options(mut self, options: DeviceOptions) -> Self {
        self.options = options;
        self
    }

    /// Sets the executor's plugin providers.
    pub fn with_plugins(mut self, plugins: PluginConfig) -> Self {
        self.plugins = plugins;
        self
    }

    /// Opens the chosen device of the global manager.
    ///
    /// # Errors
    /// As for [`open`].
    ///
    /// ```
    /// # use streamexec::{PluginConfig, Selector};
    /// let plugins = PluginConfig::new().with("blas", "portable");
    /// let executor = Selector::new("host").with_plugins(plugins.clone()).open()?;
    /// assert_eq!(*executor.plugins(), plugins);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn open(&self) -> Result<Executor> {
        self.select(Manager::global()).map(|selection| selection.executor)
    }

    /// Opens the chosen device of a manager, and says what was passed over.
    ///
    /// # Errors
    /// As for [`open`].
    ///
    /// ```
    /// # use streamexec::{Manager, Selector};
    /// let selection = Selector::new("host").select(Manager::global())?;
    /// assert_eq!(selection.executor.platform_name(), "host");
    /// assert!(selection.passed_over.is_empty()); // the spec names its platform
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn select(&self, manager: &Manager) -> Result<Selection> {
        self.with_spec(|spec| {
            let (found, mut passed_over) = candidates::find(manager, spec, &|d| self.unmet(d))?;
            if let Spec::Platform(..) = spec {
                return Ok(Selection { executor: self.open_candidate(&found[0])?, passed_over });
            }
            let mut chosen: Option<Executor> = None;
            for candidate in &found {
                let spec = candidate.to_string();
                if let Some(reason) = chosen.as_ref().map(|better| format!("{better} ranks higher"))
                {
                    passed_over.push(PassedOver { spec, reason, error: None });
                    continue;
                }
                match self.open_candidate(candidate).and_then(|e| e.check().map(|()| e)) {
                    Ok(executor) => chosen = Some(executor),
                    // The caller's own mistake must not send the work to a slower device unnoticed.
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::InvalidArgument | ErrorKind::Conflict
                        ) =>
                    {
                        return Err(error);
                    }
                    Err(error) => passed_over.push(PassedOver::failed(spec, error)),
                }
            }
            let executor = chosen.ok_or_else(|| candidates::nothing_usable(spec, &passed_over))?;
            Ok(Selection { executor, passed_over })
        })
    }

    /// The devices that would do equally well, of which there is at least one, and all of one
    /// platform. This creates no context.
    ///
    /// A platform's name gives all of its devices. `auto` and `gpu` give the best device and those
    /// of its platform that rank the same, and any other spec the one device that it names.
    ///
    /// # Errors
    /// As for [`open`].
    ///
    /// ```
    /// # use streamexec::{Manager, Selector};
    /// let selector = Selector::new("host");
    /// let candidates = selector.candidates(Manager::global())?;
    /// assert_eq!(selector.open_candidate(&candidates[0])?.to_string(), "host:0");
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn candidates(&self, manager: &Manager) -> Result<Vec<Candidate>> {
        self.with_spec(|spec| {
            let (mut found, _) = candidates::find(manager, spec, &|device| self.unmet(device))?;
            let (platform, rank) = (found[0].platform.clone(), found[0].rank());
            if !matches!(spec, Spec::Platform(..)) {
                found.retain(|other| other.platform == platform && other.rank() == rank);
            }
            Ok(found)
        })
    }

    /// Gives `resolve` the spec, or what the variable says that `auto` means.
    fn with_spec<T>(&self, resolve: impl FnOnce(&Spec) -> Result<T>) -> Result<T> {
        let spec = Spec::parse(&self.spec)?;
        match crate::text::env_var(DEVICE_VARIABLE).filter(|_| spec == Spec::Auto) {
            Some(value) => {
                let value = value.to_string_lossy();
                Spec::parse(&value).and_then(|spec| resolve(&spec)).map_err(|error| {
                    let fix = error.fix().map(|fix| format!("{fix}; ")).unwrap_or_default();
                    error.with_fix(format_args!("{fix}the device was chosen by {DEVICE_VARIABLE}"))
                })
            }
            None => resolve(&spec),
        }
    }

    fn unmet(&self, device: &DeviceDescription) -> Option<String> {
        let (what, _) = self.requirements.iter().find(|(_, test)| !test(device))?;
        let missing = device.capabilities.missing_formats.iter();
        let fix = missing.filter(|(format, _)| what.contains(format.name())).map(|(_, fix)| fix);
        Some(fix.fold(format!("it lacks {what}"), |reason, fix| format!("{reason}; {fix}")))
    }

    /// Opens one of the [`candidates`](Self::candidates), with this selector's options and plugins.
    ///
    /// # Errors
    /// As for [`Platform::executor`](crate::Platform::executor).
    pub fn open_candidate(&self, Candidate { platform, device }: &Candidate) -> Result<Executor> {
        let config = ExecutorConfig::new(device.ordinal).with_plugins(self.plugins.clone());
        platform.executor(config.with_options(self.options.clone()))
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Selector({:?})", self.spec)
    }
}
