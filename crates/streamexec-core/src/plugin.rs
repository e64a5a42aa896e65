//! Libraries such as BLAS: a kind is a trait, and a provider implements it for some devices.

use std::any::{Any, TypeId};
use std::sync::{Arc, LazyLock};

use crate::sync::RwLock;
use crate::sync::atomic::Ordering;

use crate::device::config::PluginConfig;
use crate::device::description::DeviceDescription;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::executor::Executor;
use crate::stream::handle::Stream;
use crate::{fork, text};

/// A kind of plugin. Implement it for a trait object, as in `impl PluginKind for dyn Sparse`.
///
/// Two kinds may have one name, as when a release adds one that a program has already. Each keeps
/// its own providers.
pub trait PluginKind: Send + Sync + 'static {
    /// What a [`PluginConfig`] calls it: lower case, with underscores.
    const NAME: &'static str;
}

/// One implementation of a kind, which [`register_provider!`](macro@crate::register_provider) makes known.
pub trait Provider: 'static {
    /// What it provides.
    type Kind: PluginKind + ?Sized;
    /// What a [`PluginConfig`] calls it: lower case, with underscores.
    const NAME: &'static str;
    /// A device's default is its available provider of the highest rank. Portable ones have 0, and
    /// a platform's own have 10.
    const RANK: i32;
    /// Another provider of the same kind and name replaces it, since a program may have had its own
    /// before this one was added.
    #[doc(hidden)]
    const __GIVES_WAY: bool = false;

    /// Whether it can serve a device. This may load its library, but creates no context.
    ///
    /// # Errors
    /// `Unsupported` if it is not meant for the device, or else what is missing.
    fn check(platform: &str, device: &DeviceDescription) -> Result<()>;

    /// Makes what serves one stream. The stream keeps that, so it must not keep the stream.
    ///
    /// # Errors
    /// Its library refuses. After `OutOfMemory`, the pool frees its cache and this is called again.
    fn create(stream: &Stream) -> Result<Arc<Self::Kind>>;
}

#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct __Provider {
    id: TypeId,
    kind_id: TypeId,
    kind: &'static str,
    name: &'static str,
    rank: i32,
    gives_way: bool,
    check: fn(&str, &DeviceDescription) -> Result<()>,
    create: fn(&Stream) -> Result<Box<dyn Any + Send + Sync>>,
}

impl __Provider {
    pub const fn of<P: Provider>() -> Self {
        let (id, kind, name, rank) = (TypeId::of::<P>(), P::Kind::NAME, P::NAME, P::RANK);
        Self {
            id,
            kind_id: TypeId::of::<P::Kind>(),
            kind,
            name,
            rank,
            gives_way: P::__GIVES_WAY,
            check: P::check,
            create: |stream| Ok(Box::new(P::create(stream)?)),
        }
    }

    fn clashes_with(&self, other: &Self) -> bool {
        self.id != other.id && (self.kind_id, self.name) == (other.kind_id, other.name)
    }
}

inventory::collect!(__Provider);

/// Registers a [`Provider`] when the program starts.
#[macro_export]
macro_rules! register_provider {
    ($provider:ty) => {
        $crate::backend::__submit!($crate::__Provider::of::<$provider>());
    };
}

static KNOWN: LazyLock<RwLock<Vec<__Provider>>> =
    LazyLock::new(|| RwLock::new(inventory::iter::<__Provider>.into_iter().copied().collect()));

/// Registers a provider now, for builds whose linker drops static constructors. Doing so again does
/// nothing.
///
/// # Errors
/// The process has forked.
pub fn register_provider<P: Provider>() -> Result<()> {
    fork::check().map(|()| KNOWN.write().push(__Provider::of::<P>()))
}

/// By kind, and then the best first.
fn known() -> Vec<__Provider> {
    let mut all = KNOWN.read().clone();
    all.sort_by_key(|provider| {
        (provider.kind, std::cmp::Reverse(provider.rank), provider.name, provider.id)
    });
    all.dedup_by_key(|provider| provider.id);
    let stays = |own: &__Provider| !own.gives_way || !all.iter().any(|it| it.clashes_with(own));
    all.iter().copied().filter(stays).collect()
}

/// A provider that is meant for some device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProviderDescription {
    /// The name of its kind.
    pub kind: String,
    /// Its own name.
    pub name: String,
    /// Why it cannot be used, if it cannot.
    pub unavailable: Option<Error>,
}

/// Within a kind, the first that is available is the default.
pub(crate) fn describe(platform: &str, device: &DeviceDescription) -> Vec<ProviderDescription> {
    let describe = |__Provider { kind, name, check, .. }| {
        let unavailable = Error::catch_panic(|| check(platform, device)).flatten().err();
        let is_meant = unavailable.as_ref().is_none_or(|why| why.kind() != ErrorKind::Unsupported);
        is_meant.then(|| ProviderDescription { kind: kind.into(), name: name.into(), unavailable })
    };
    known().into_iter().filter_map(describe).collect()
}

/// Refuses a kind or a provider that is not linked. This loads no library.
pub(crate) fn check_names(config: &PluginConfig) -> Result<()> {
    config.choices().try_for_each(|(kind, name)| of_kind(kind, None, Some(name)).map(drop))
}

/// Without `kind_id`, it takes every kind of that name.
fn of_kind(kind: &str, kind_id: Option<TypeId>, name: Option<&str>) -> Result<Vec<__Provider>> {
    let is_own = |it: &__Provider| it.kind == kind && kind_id.is_none_or(|id| it.kind_id == id);
    let (mut own, others): (Vec<_>, Vec<_>) = known().into_iter().partition(is_own);
    let not_linked = |cause| Error::new(ErrorKind::NotLinked, cause);
    if own.is_empty() {
        let mut kinds = Vec::from_iter(others.iter().map(|other| other.kind));
        kinds.dedup();
        return Err(not_linked(text::unknown("kind of plugin", kind, &kinds)));
    }
    let names = Vec::from_iter(own.iter().map(|provider| provider.name));
    let Some(name) = name else { return Ok(own) };
    own.retain(|provider| provider.name == name);
    if own.is_empty() {
        return Err(not_linked(text::unknown(&format!("provider of {kind}"), name, &names)));
    }
    if own.iter().any(|one| own.iter().any(|other| one.clashes_with(other))) {
        let cause = format!("two providers of {kind} are named {name}");
        return Err(Error::new(ErrorKind::Conflict, cause));
    }
    Ok(own)
}

fn choose(executor: &Executor, kind: &str, kind_id: TypeId) -> Result<__Provider> {
    let (platform, device, mut refusals) =
        (executor.platform_name(), executor.description(), Vec::new());
    for provider in of_kind(kind, Some(kind_id), executor.plugins().provider(kind))? {
        match Error::catch_panic(|| (provider.check)(platform, device)).flatten() {
            Ok(()) => return Ok(provider),
            Err(why) => refusals.push((why.kind(), format!("{}: {why}", provider.name))),
        }
    }
    let present = describe(platform, device)
        .into_iter()
        .filter(|p| p.kind == kind && p.unavailable.is_none());
    let present = Vec::from_iter(present.map(|provider| provider.name));
    let (kinds, causes): (Vec<_>, Vec<_>) = refusals.into_iter().unzip();
    let cause = format!("{}; the device has [{}]", causes.join("; "), present.join(", "));
    Err(Error::new(kinds.first().copied().unwrap_or(ErrorKind::Unsupported), cause))
}

impl Stream {
    /// This stream's plugin of a kind, from the provider that its executor's [`PluginConfig`] names,
    /// or else the device's default. It is made on first use, and kept with the stream.
    ///
    /// # Errors
    /// The provider is not available for the device; the error lists those that are.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use streamexec::{DeviceDescription, PluginKind, Provider, Result, Stream};
    /// trait Sparse: Send + Sync {
    ///     fn block_size(&self) -> usize;
    /// }
    /// impl PluginKind for dyn Sparse {
    ///     const NAME: &str = "sparse";
    /// }
    ///
    /// struct Simple;
    /// impl Sparse for Simple {
    ///     fn block_size(&self) -> usize { 4 }
    /// }
    /// impl Provider for Simple {
    ///     type Kind = dyn Sparse;
    ///     const NAME: &str = "simple";
    ///     const RANK: i32 = 0;
    ///     fn check(_platform: &str, _: &DeviceDescription) -> Result<()> { Ok(()) }
    ///     fn create(_: &Stream) -> Result<Arc<dyn Sparse>> { Ok(Arc::new(Simple)) }
    /// }
    ///
    /// streamexec::register_provider::<Simple>()?;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// assert_eq!(stream.plugin::<dyn Sparse>()?.block_size(), 4);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn plugin<K: PluginKind + ?Sized>(&self) -> Result<Arc<K>> {
        self.executor().check()?;
        let find = |all: &[Box<dyn Any + Send + Sync>]| {
            all.iter().find_map(|own| own.downcast_ref().cloned())
        };
        if let Some(plugin) = find(&self.plugins().lock()) {
            return Ok(plugin);
        }
        let report =
            |error| self.executor().status().report(error, format_args!("use {}", K::NAME));
        let provider = choose(self.executor(), K::NAME, TypeId::of::<K>()).map_err(report)?;
        tracing::debug!(device = %self.executor(), kind = K::NAME, provider = provider.name, "a plugin");
        let create = || Error::catch_panic(|| (provider.create)(self)).flatten();
        let made = self.executor().context().with_oom_retry(create).map_err(report)?;
        let mut plugins = self.plugins().lock();
        plugins.push(made);
        find(&plugins).ok_or_else(|| report(invalid!("the provider made another kind")))
    }
}

impl Executor {
    /// The device's one `T`, such as a provider's compiled kernels, for as long as anybody keeps it.
    /// Racing callers may each `make` one.
    ///
    /// # Errors
    /// Those of `make`.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// struct Table(u32);
    /// let first = executor.resource(|| Ok(Table(1)))?;
    /// assert_eq!(executor.resource(|| Ok(Table(2)))?.0, 1);
    /// drop(first);
    /// assert_eq!(executor.resource(|| Ok(Table(3)))?.0, 3);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn resource<T: Any + Send + Sync>(
        &self,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        fork::check()?;
        let (all, id) = (&self.context().resources, TypeId::of::<T>());
        let known = all.lock().get(&id).and_then(std::sync::Weak::upgrade);
        if let Some(known) = known.and_then(|known| known.downcast().ok()) {
            return Ok(known);
        }
        let made = Arc::new(make()?);
        // All racing callers go on with the first one that was made.
        let mut all = all.lock();
        let first =
            all.get(&id).and_then(std::sync::Weak::upgrade).and_then(|it| it.downcast().ok());
        all.insert(id, Arc::downgrade(first.as_ref().unwrap_or(&made)) as _);
        drop(all);
        Ok(first.unwrap_or(made))
    }

    /// Like [`resource`](Self::resource), but the device keeps it for as long as it is open. So a
    /// program that makes a stream for each request loads a provider's kernels once.
    ///
    /// The resource should keep only the executor that `make` is given, and what is made on that.
    /// Any other would keep the device open for good.
    ///
    /// # Errors
    /// Those of `make`.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// struct Scratch(streamexec::Buffer<u8>);
    /// drop(executor.lasting_resource(|own| own.alloc(64).map(Scratch))?);
    /// let again = executor.lasting_resource(|own| own.alloc(128).map(Scratch))?;
    /// assert_eq!(again.0.len(), 64);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn lasting_resource<T: Any + Send + Sync>(
        &self,
        make: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Arc<T>> {
        let (resource, context) = (self.resource(|| make(&self.for_resource()))?, self.context());
        let mut kept = context.lasting_resources.lock();
        if context.user_executors.load(Ordering::Acquire) > 0 && !kept.iter().any(|it| it.is::<T>())
        {
            kept.push(resource.clone());
        }
        Ok(resource)
    }
}
