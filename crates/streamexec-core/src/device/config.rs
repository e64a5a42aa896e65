//! The settings with which an executor is opened.

use std::fmt;
use std::str::FromStr;

use super::limit::MemoryLimit;
use super::options::Options;
use crate::error::{Error, Result, invalid};
use crate::text;

/// How a thread waits for a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitMode {
    /// Sleep, and leave the core to others.
    #[default]
    Block,
    /// Poll, and offer the core to others between polls.
    Yield,
    /// Poll without pause.
    Spin,
}

impl fmt::Display for WaitMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Block => "block",
            Self::Yield => "yield",
            Self::Spin => "spin",
        })
    }
}

impl FromStr for WaitMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text::canonical_key(text).as_str() {
            "block" => Ok(Self::Block),
            "yield" => Ok(Self::Yield),
            "spin" => Ok(Self::Spin),
            other => Err(invalid!(
                "{}",
                text::unknown("way to wait", other, &["block", "spin", "yield"])
            )),
        }
    }
}

/// Options of a device's context, which all of its executors share.
///
/// An option that is left unset accepts whatever the open context has.
///
/// ```
/// # use streamexec::{DeviceOptions, ExecutorConfig, MemoryLimit, WaitMode};
/// # let platform = streamexec::Manager::with_linked().platform("host")?;
/// let options =
///     DeviceOptions::new().with_wait(WaitMode::Yield).with_memory_limit(MemoryLimit::Bytes(1 << 20));
/// let executor = platform.executor(ExecutorConfig::new(0).with_options(options))?;
/// assert_eq!(executor.memory_stats()?.limit_bytes, 1 << 20);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct DeviceOptions {
    /// How threads wait for the device.
    pub wait: Option<WaitMode>,
    /// The most memory that the device's pool may hold.
    pub memory_limit: Option<MemoryLimit>,
    /// Options that only the device's own backend knows.
    pub backend: Options,
}

impl DeviceOptions {
    pub(crate) const KEYS: [&str; 2] = ["memory_limit", "wait"];

    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    #[inline]
    pub(crate) fn are_unset(&self) -> bool {
        let Self { wait, memory_limit, backend } = self;
        wait.is_none() && memory_limit.is_none() && backend.is_empty()
    }

    /// Reads `wait` and `memory_limit` from text, and keeps the other keys for the backend.
    ///
    /// # Errors
    /// One of those two has a wrong value.
    ///
    /// ```
    /// # use streamexec::{DeviceOptions, MemoryLimit, Options, WaitMode};
    /// let options = DeviceOptions::parse(&Options::parse(["wait=spin", "memory_limit=50%"])?)?;
    /// assert_eq!(options.wait, Some(WaitMode::Spin));
    /// assert_eq!(options.memory_limit, Some(MemoryLimit::Fraction(0.5)));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn parse(options: &Options) -> Result<Self> {
        Ok(Self {
            wait: options.get("wait").map(str::parse).transpose()?,
            memory_limit: options.get("memory_limit").map(str::parse).transpose()?,
            backend: Self::KEYS.iter().fold(options.clone(), |rest, key| rest.with(key, "")),
        })
    }

    /// Sets how threads wait for the device.
    pub fn with_wait(mut self, wait: WaitMode) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Sets the most memory that the device's pool may hold.
    pub fn with_memory_limit(mut self, limit: MemoryLimit) -> Self {
        self.memory_limit = Some(limit);
        self
    }
}

/// Which provider serves each kind of plugin.
///
/// Letter case and the order of the choices don't matter, and `default` is the same as no choice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct PluginConfig(Options);

impl PluginConfig {
    /// The default provider for every kind.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the provider of one kind.
    ///
    /// ```
    /// # use streamexec::PluginConfig;
    /// let plugins = PluginConfig::new().with("BLAS", "Portable").with("rng", "default");
    /// assert_eq!((plugins.provider("blas"), plugins.provider("rng")), (Some("portable"), None));
    /// ```
    pub fn with(self, kind: &str, provider: &str) -> Self {
        let provider = text::canonical_key(provider);
        Self(self.0.with(kind, if provider == "default" { "" } else { &provider }))
    }

    #[inline]
    pub(crate) fn is_default(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn choices(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter()
    }

    /// The provider chosen for a kind, or `None` for the default.
    pub fn provider(&self, kind: &str) -> Option<&str> {
        self.0.get(kind)
    }
}

/// Which executor to get from a platform. An ordinal converts into one.
///
/// ```
/// # use streamexec::{ExecutorConfig, PluginConfig};
/// # let platform = streamexec::Manager::with_linked().platform("host")?;
/// let config = ExecutorConfig::new(0).with_plugins(PluginConfig::new().with("blas", "portable"));
/// let executor = platform.executor(config)?;
/// assert_eq!(executor.plugins().provider("blas"), Some("portable"));
/// assert!(executor.shares_context(&platform.executor(0)?));
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct ExecutorConfig {
    /// The device's index in its platform.
    pub ordinal: usize,
    /// The plugin providers. With the ordinal, this is the key of the executor cache.
    pub plugins: PluginConfig,
    /// The options of the device's context.
    pub options: DeviceOptions,
}

impl ExecutorConfig {
    /// The device at `ordinal`, with defaults for the rest.
    pub fn new(ordinal: usize) -> Self {
        Self { ordinal, ..Self::default() }
    }

    /// Sets the plugin providers.
    pub fn with_plugins(mut self, plugins: PluginConfig) -> Self {
        self.plugins = plugins;
        self
    }

    /// Sets the options of the device's context.
    pub fn with_options(mut self, options: DeviceOptions) -> Self {
        self.options = options;
        self
    }
}

impl From<usize> for ExecutorConfig {
    fn from(ordinal: usize) -> Self {
        Self::new(ordinal)
    }
}

/// Whose work a device prefers when several streams have some ready.
///
/// It is a hint: it never changes results, and a device without priorities ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// After the others.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Before the others.
    High,
}
