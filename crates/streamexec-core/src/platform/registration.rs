//! How a backend makes itself known.

use std::any::TypeId;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::contract::Platform;

/// A platform's id, which is the same in every process and build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PlatformId(u64);

impl PlatformId {
    /// The id that a platform of this name has, unless it chose another: the 64-bit FNV-1a hash of
    /// the name in lower case.
    ///
    /// ```
    /// use streamexec::{Manager, PlatformId};
    ///
    /// assert_eq!(Manager::global().platform("host")?.id(), PlatformId::of("host"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub const fn of(name: &str) -> Self {
        let (mut hash, mut rest) = (0xcbf2_9ce4_8422_2325_u64, name.as_bytes());
        while let [first, tail @ ..] = rest {
            hash = (hash ^ first.to_ascii_lowercase() as u64).wrapping_mul(0x0100_0000_01b3);
            rest = tail;
        }
        Self(hash)
    }

    /// An id from its number.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// Its number.
    pub const fn to_bits(self) -> u64 {
        self.0
    }
}

/// Shows 16 hexadecimal digits.
impl fmt::Display for PlatformId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A platform's name and id, and the way to make it. Registering one loads no driver.
#[derive(Clone)]
#[must_use]
pub struct Registration {
    pub(super) name: Cow<'static, str>,
    pub(super) id: PlatformId,
    pub(super) aliases: &'static [&'static str],
    factory: Factory,
}

#[derive(Clone)]
enum Factory {
    Type { make: fn() -> Box<dyn Platform>, id: TypeId, name: fn() -> &'static str },
    Closure { make: Arc<dyn Fn() -> Box<dyn Platform> + Send + Sync>, origin: Arc<str> },
}

impl Registration {
    /// The platform that `P::default()` makes. A name has letters, digits, `-` and `_`.
    pub const fn new<P: Platform + Default>(name: &'static str) -> Self {
        let factory = Factory::Type {
            make: || Box::new(P::default()),
            id: TypeId::of::<P>(),
            name: std::any::type_name::<P>,
        };
        Self { name: Cow::Borrowed(name), id: PlatformId::of(name), aliases: &[], factory }
    }

    /// The platform that a closure makes, once for each manager that it is registered with.
    pub fn from_fn<P: Platform>(name: &str, make: impl Fn() -> P + Send + Sync + 'static) -> Self {
        let factory = Factory::Closure {
            make: Arc::new(move || Box::new(make())),
            origin: std::any::type_name::<P>().into(),
        };
        Self { name: name.to_owned().into(), id: PlatformId::of(name), aliases: &[], factory }
    }

    /// Chooses the id, for instance to keep it when the name changes.
    pub const fn with_id(mut self, id: PlatformId) -> Self {
        self.id = id;
        self
    }

    /// Sets other names that find the platform.
    pub const fn with_aliases(mut self, aliases: &'static [&'static str]) -> Self {
        self.aliases = aliases;
        self
    }

    /// The same backend under another name, with that name's id and no aliases.
    ///
    /// ```
    /// let manager = streamexec::Manager::new();
    /// manager.register(streamexec::host::registration().renamed("second-host"))?;
    /// assert_eq!(manager.platform("second-host")?.name(), "second-host");
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn renamed(self, name: &str) -> Self {
        Self { name: name.to_owned().into(), id: PlatformId::of(name), aliases: &[], ..self }
    }

    /// Sets where messages say that a closure's platform comes from, such as a file.
    #[doc(hidden)]
    pub fn with_origin(mut self, place: &str) -> Self {
        if let Factory::Closure { origin, .. } = &mut self.factory {
            *origin = place.into();
        }
        self
    }

    /// The platform's id.
    pub fn id(&self) -> PlatformId {
        self.id
    }

    /// Makes the backend itself, for code that wraps it.
    ///
    /// # Safety
    /// The caller takes core's place. It must keep to all that the traits say that core does.
    #[doc(hidden)]
    pub unsafe fn make(&self) -> Box<dyn Platform> {
        match &self.factory {
            Factory::Type { make, .. } => make(),
            Factory::Closure { make, .. } => make(),
        }
    }

    /// The platform's name, and then its aliases.
    #[doc(hidden)]
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [&*self.name].into_iter().chain(self.aliases.iter().copied())
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        self.names().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub(super) fn is_duplicate_of(&self, other: &Self) -> bool {
        let same_maker = match (&self.factory, &other.factory) {
            (Factory::Type { id: a, .. }, Factory::Type { id: b, .. }) => a == b,
            (Factory::Closure { make: a, .. }, Factory::Closure { make: b, .. }) => {
                Arc::ptr_eq(a, b)
            }
            _ => false,
        };
        same_maker
            && self.name.eq_ignore_ascii_case(&other.name)
            && (self.id, self.aliases) == (other.id, other.aliases)
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = match &self.factory {
            Factory::Type { name, .. } => name(),
            Factory::Closure { origin, .. } => origin,
        };
        write!(f, "{:?} (id {}, {origin})", self.name, self.id)
    }
}
