//! An open device. The methods that make streams, buffers and modules are in those types' modules.

use crate::sync::atomic::Ordering;
use std::any::{Any, TypeId};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::context::{Context, saturate_to_usize};
use crate::device::config::PluginConfig;
use crate::device::description::DeviceDescription;
use crate::device::limit::MemoryLimit;
use crate::error::Result;
use crate::fork;
use crate::order::status::DeviceStatus;
use crate::order::wait::wait;
use crate::pool::stats::MemoryStats;
use crate::trace::command::CommandTrace;
use crate::trace::listeners::{Listener, ListenerRegistry};

/// An open device, on which streams, buffers and modules are made.
///
/// All executors of one device share its context and its pool, so what is made on one works with
/// the others.
///
/// ```
/// let executor = streamexec::open("host")?;
/// let buffer = executor.alloc::<f32>(1024)?;
/// assert!(executor.memory_stats()?.live_bytes >= 4096);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone)]
pub struct Executor(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    plugins: PluginConfig,
    is_for_resource: bool,
}

impl Drop for Inner {
    fn drop(&mut self) {
        let users = &self.context.user_executors;
        if !self.is_for_resource && users.fetch_sub(1, Ordering::AcqRel) == 1 && !fork::in_child() {
            self.context.release_resources();
        }
        self.context.executors.fetch_sub(1, Ordering::Release);
    }
}

impl Executor {
    pub(crate) fn new(context: Arc<Context>, plugins: PluginConfig) -> Self {
        context.executors.fetch_add(1, Ordering::Relaxed);
        context.user_executors.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Inner { context, plugins, is_for_resource: false }))
    }

    /// An executor for the context's lasting resources to keep. It does not count as a user's, so
    /// the resources are still dropped with the user's last executor.
    pub(crate) fn for_resource(&self) -> Self {
        self.context().executors.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Inner {
            context: self.context().clone(),
            plugins: self.plugins().clone(),
            is_for_resource: true,
        }))
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    #[inline]
    pub(crate) fn status(&self) -> &DeviceStatus {
        &self.0.context.status
    }

    /// Whether this is the only handle to the executor.
    pub(crate) fn is_unused(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// The name of its platform.
    pub fn platform_name(&self) -> &str {
        &self.status().platform
    }

    /// The device's index in its platform.
    pub fn ordinal(&self) -> usize {
        self.status().ordinal
    }

    /// What the device is.
    #[inline]
    pub fn description(&self) -> &DeviceDescription {
        &self.context().description
    }

    /// The plugin providers that it was made with.
    pub fn plugins(&self) -> &PluginConfig {
        &self.0.plugins
    }

    /// Whether the two share a context, so that each can use the other's buffers and kernels.
    ///
    /// ```
    /// # let platform = streamexec::Manager::with_linked().platform("host")?;
    /// let (cached, own) = (platform.executor(0)?, platform.uncached_executor(0)?);
    /// assert!(cached != own && cached.shares_context(&own));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn shares_context(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || Arc::ptr_eq(self.context(), other.context())
    }

    /// Whether its streams copy with that executor's memory as they do with its own.
    pub(crate) fn copies_with(&self, other: &Self) -> bool {
        self.shares_context(other) || self.context().backend.copies_with(&**other.context().backend)
    }

    /// Lets this device reach the memory of `peer` directly, so that copies between the two no
    /// longer pass through the host. It works in one direction only, and doing so again does
    /// nothing.
    ///
    /// # Errors
    /// The two are not [peers](crate::Platform::can_access_peer), or the driver refuses.
    ///
    /// ```
    /// # use streamexec::Partition;
    /// # let platform = streamexec::Manager::with_linked().platform("host")?;
    /// let cores = platform.partition(0, &Partition::Equally(1))?;
    /// let first = cores.executor(0)?;
    /// if cores.devices()?.len() > 1 && cores.can_access_peer(0, 1)? {
    ///     first.enable_peer_access(&cores.executor(1)?)?;
    /// }
    /// assert!(!cores.can_access_peer(0, 0)?); // no device is its own peer
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        self.check().and_then(|()| peer.check())?;
        (self.context().backend.enable_peer_access(&**peer.context().backend))
            .map_err(|error| self.status().report(error, format_args!("enable access to {peer}")))
    }

    /// Says whether the device can still be used.
    ///
    /// # Errors
    /// The original cause, if the device has been lost. Where its driver can recover, drop its
    /// handles and [reset](crate::Platform::reset) its platform to open it afresh.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.status().check()
    }

    /// Waits for what has been submitted to all of the device's streams, dropped ones too.
    ///
    /// # Errors
    /// The device is lost. A stream's own failure is reported only by that stream and its events.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// let (one, other) = (executor.stream()?, executor.stream()?);
    /// let _buffers = (one.zeros::<u8>(1024)?, other.zeros::<u8>(1024)?);
    /// executor.synchronize()?;
    /// assert!(one.query()? && other.query()?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn synchronize(&self) -> Result<()> {
        self.check()?;
        for tail in self.context().streams.tails() {
            wait(&tail.timeline, tail.count, None)?;
        }
        self.check()
    }

    /// How much memory the device's pool holds. Host buffers are not counted.
    ///
    /// # Errors
    /// The process has forked.
    ///
    /// ```
    /// # let manager = streamexec::Manager::new();
    /// # manager.register(streamexec::host::registration())?;
    /// let executor = manager.open("host")?;
    /// drop(executor.alloc::<u8>(4096)?);
    /// let stats = executor.memory_stats()?;
    /// assert_eq!((stats.live_bytes, stats.cached_bytes), (0, 4096));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        fork::check()?;
        let context = self.context();
        Ok(MemoryStats {
            device_total_bytes: context.description.memory_bytes,
            device_free_bytes: context.backend.free_memory(),
            ..context.device_pool.stats()
        })
    }

    /// Gives cached memory, host memory too, back to the driver, and returns the device bytes.
    ///
    /// Memory that unfinished work uses stays. Some drivers wait for the device before they free.
    ///
    /// # Errors
    /// The process has forked.
    ///
    /// ```
    /// # let manager = streamexec::Manager::new();
    /// # manager.register(streamexec::host::registration())?;
    /// let executor = manager.open("host")?;
    /// drop(executor.alloc::<u8>(4096)?);
    /// assert_eq!(executor.trim()?, 4096);
    /// assert_eq!(executor.memory_stats()?.cached_bytes, 0);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn trim(&self) -> Result<u64> {
        fork::check()?;
        self.context().host_pool.trim();
        Ok(self.context().device_pool.trim() as u64)
    }

    /// Changes the most memory that the device's pool may hold. Buffers that exist stay valid.
    ///
    /// Set it early. The pool bounds its fragmentation in proportion to the limit, so fragments
    /// that were made under a higher limit can take much of a lower one.
    ///
    /// # Errors
    /// The limit is zero, or a fraction above one.
    ///
    /// ```
    /// # use streamexec::{ErrorKind, MemoryLimit};
    /// # let manager = streamexec::Manager::new();
    /// # manager.register(streamexec::host::registration())?;
    /// let executor = manager.open("host")?;
    /// executor.set_memory_limit(MemoryLimit::Bytes(1 << 20))?;
    /// assert_eq!(executor.alloc::<u8>(2 << 20).unwrap_err().kind(), ErrorKind::TooLarge);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn set_memory_limit(&self, limit: MemoryLimit) -> Result<()> {
        fork::check()?;
        let bytes = (limit.resolve(self.description().memory_bytes))
            .map_err(|error| self.status().report(error, "set the memory limit"))?;
        self.context().device_pool.set_limit(saturate_to_usize(bytes));
        Ok(())
    }

    /// Calls `each` for every command that is submitted to the device from now on, once it has
    /// finished. While a device has a listener, each command has two timed events around it.
    ///
    /// # Errors
    /// The process has forked.
    ///
    /// ```
    /// # use streamexec::CommandKind;
    /// # let manager = streamexec::Manager::new();
    /// # manager.register(streamexec::host::registration())?;
    /// # let executor = manager.open("host")?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// let listener = executor.listen(move |command| _ = sender.send((command.kind, command.bytes)))?;
    /// executor.stream()?.zeros::<u32>(100)?;
    /// executor.synchronize()?;
    /// drop(listener);
    /// assert_eq!(receiver.try_recv(), Ok((CommandKind::Fill, 400)));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn listen(&self, each: impl Fn(&CommandTrace) + Send + Sync + 'static) -> Result<Listener> {
        let listeners = Arc::<ListenerRegistry>::default();
        listeners.add_device(&self.status().tracer);
        listeners.listen(each)
    }

    /// For tests: moves on the clock by which the device's back-pressure and full pool time out.
    #[doc(hidden)]
    pub fn advance_clock(&self, time: std::time::Duration) {
        if !fork::in_child() {
            self.status().clock.advance(time);
        }
    }

    /// The backend's extension of type `T`, if it offers one.
    pub fn extension<T: Any>(&self) -> Option<&T> {
        extension(|id| self.context().backend.extension(id))
    }
}

/// The typed half of every handle's look-up of extensions.
pub(crate) fn extension<'a, T: Any>(
    look_up: impl FnOnce(TypeId) -> Option<&'a dyn Any>,
) -> Option<&'a T> {
    fork::check().ok()?;
    look_up(TypeId::of::<T>())?.downcast_ref()
}

/// Equal handles are clones of one executor.
impl PartialEq for Executor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Executor {}

impl Hash for Executor {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

/// Shows its platform's name and its ordinal, such as `opencl:1`. For a spec that also opens a
/// sub-device, take its description's identity.
impl fmt::Display for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status().fmt(f)
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Executor({self})")
    }
}
