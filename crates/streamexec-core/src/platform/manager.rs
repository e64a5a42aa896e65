//! The set of known platforms.

use std::fmt;
use std::sync::OnceLock;

use crate::sync::RwLock;

use super::handle::Platform;
use super::passed_over::PassedOver;
use super::registration::{PlatformId, Registration};
use super::{linked, spec};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::{fork, text};

/// A set of platforms, found by name or id.
///
/// The global manager knows every backend that is linked into the program, and with the
/// feature `abi` those in `STREAMEXEC_PLUGIN_PATH`. A private one has
/// platforms of its own, with their own options, executors and pools.
///
/// ```
/// # use streamexec::{Manager, PlatformId};
/// let manager = Manager::new();
/// manager.register(streamexec::host::registration())?;
/// assert_eq!(manager.platform_by_id(PlatformId::of("host"))?.name(), "host");
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Default)]
pub struct Manager {
    /// Sorted by name.
    platforms: RwLock<Vec<Platform>>,
    /// Linked backends that could not be registered. There was no caller to tell at the time.
    refused: Vec<(Registration, Error)>,
    not_loaded: Vec<PassedOver>,
}

impl Manager {
    /// A private manager with no platforms.
    pub fn new() -> Self {
        Self::default()
    }

    /// A private manager with every backend that the global one starts with.
    ///
    /// ```
    /// # use streamexec::Manager;
    /// let own = Manager::with_linked().platform("host")?;
    /// assert_ne!(own, Manager::global().platform("host")?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_linked() -> Self {
        let mut manager = Self::new();
        for registration in linked::all() {
            if let Err(error) = manager.register(registration.clone()) {
                manager.refused.push((registration.clone(), error));
            }
        }
        for (place, found) in linked::found() {
            if let Err(error) = found.and_then(|registration| manager.register(registration)) {
                tracing::warn!(%error, "a backend's library was not loaded");
                manager.not_loaded.push(PassedOver::failed(place, error));
            }
        }
        manager
    }

    /// The libraries in `STREAMEXEC_PLUGIN_PATH` that gave no platform, and why.
    pub fn not_loaded(&self) -> &[PassedOver] {
        &self.not_loaded
    }

    /// The process's manager. It is never dropped, so no driver's destructor runs at exit.
    pub fn global() -> &'static Self {
        static GLOBAL: OnceLock<Manager> = OnceLock::new();
        GLOBAL.get_or_init(Self::with_linked)
    }

    /// Adds a platform. An identical repeat is ignored.
    ///
    /// # Errors
    /// Its name is not allowed, or another platform has its name or id.
    ///
    /// ```
    /// # use streamexec::Manager;
    /// let manager = Manager::new();
    /// manager.register(streamexec::host::registration().renamed("decoder"))?;
    /// assert_eq!(manager.open("decoder")?.to_string(), "decoder:0");
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn register(&self, registration: Registration) -> Result<()> {
        fork::check()?;
        let allowed = |name: &str| {
            let plain = name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
            plain && !spec::is_reserved(name)
        };
        if let Some(name) = registration.names().find(|name| !allowed(name)) {
            return Err(invalid!("{name:?} cannot name a platform, as in {registration:?}")
                .with_fix("use letters, digits, - and _, and no word that device specs use"));
        }
        let mut platforms = self.platforms.write();
        let clash = platforms.iter().map(Platform::registration).find(|known| {
            known.id == registration.id || registration.names().any(|name| known.has_name(name))
        });
        match clash {
            Some(known) if known.is_duplicate_of(&registration) => {}
            Some(known) => {
                let cause = format!("platform {registration:?} clashes with {known:?}");
                return Err(Error::new(ErrorKind::Conflict, cause));
            }
            None => {
                platforms.push(Platform::new(registration));
                platforms.sort_by(|a, b| a.name().cmp(b.name()));
            }
        }
        Ok(())
    }

    /// All its platforms, available or not, sorted by name. This loads no driver.
    ///
    /// # Errors
    /// Two linked backends clash, or the process has forked.
    ///
    /// ```
    /// let platforms = streamexec::Manager::global().platforms()?;
    /// assert!(platforms.iter().any(|platform| platform.name() == "host"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn platforms(&self) -> Result<Vec<Platform>> {
        self.check(|_| true)?;
        Ok(self.platforms.read().clone())
    }

    /// The platforms that `filter` accepts. It runs with no lock held, so it may probe them.
    ///
    /// # Errors
    /// As for [`platforms`](Self::platforms).
    ///
    /// ```
    /// # let manager = streamexec::Manager::new();
    /// # manager.register(streamexec::host::registration())?;
    /// let available = manager.platforms_where(|platform| platform.devices().is_ok())?;
    /// assert_eq!(available[0].name(), "host");
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn platforms_where(&self, filter: impl FnMut(&Platform) -> bool) -> Result<Vec<Platform>> {
        Ok(self.platforms()?.into_iter().filter(filter).collect())
    }

    /// The platform with this name or alias, in any letter case. This loads no driver.
    ///
    /// # Errors
    /// There is none; the error lists the known ones. Or two linked backends claim the name.
    ///
    /// ```
    /// # use streamexec::{ErrorKind, Manager};
    /// assert_eq!(Manager::global().platform("CPU")?.name(), "host");
    /// assert_eq!(Manager::global().platform("hots").unwrap_err().kind(), ErrorKind::NotLinked);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn platform(&self, name: &str) -> Result<Platform> {
        let name = name.trim();
        self.find(|known| known.has_name(name), |known| text::unknown("platform", name, known))
    }

    /// The platform with this id. This loads no driver.
    ///
    /// # Errors
    /// There is none, or two linked backends claim the id.
    pub fn platform_by_id(&self, id: PlatformId) -> Result<Platform> {
        let unknown =
            |known: &[&str]| format!("no platform has id {id}; known: {}", known.join(", "));
        self.find(|known| known.id == id, unknown)
    }

    fn check(&self, concerns: impl Fn(&Registration) -> bool) -> Result<()> {
        fork::check()?;
        let refused = self.refused.iter().find(|(registration, _)| concerns(registration));
        refused.map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    fn find(
        &self,
        wanted: impl Fn(&Registration) -> bool,
        unknown: impl FnOnce(&[&str]) -> String,
    ) -> Result<Platform> {
        self.check(&wanted)?;
        let platforms = self.platforms.read();
        let found = platforms.iter().find(|platform| wanted(platform.registration()));
        found.cloned().ok_or_else(|| {
            let known: Vec<&str> = platforms.iter().map(Platform::name).collect();
            let mut cause = unknown(&known);
            cause.extend(self.not_loaded.iter().map(|library| format!("; {}", library.reason)));
            Error::new(ErrorKind::NotLinked, cause).with_fix(
                "to link a backend, turn on its feature of streamexec, or depend on its crate \
                 and call that crate's `register()`",
            )
        })
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Manager").field(&self.platforms().unwrap_or_default()).finish()
    }
}

/// Registers a backend with the global manager when the program starts.
///
/// It takes a constant [`Registration`], and also defines two functions: `registration()`, for
/// private managers, and `register()`, for builds whose linker drops static constructors.
#[macro_export]
macro_rules! register_platform {
    ($registration:expr) => {
        $crate::backend::__submit!(registration());

        /// This backend, for a private manager.
        pub const fn registration() -> $crate::backend::Registration {
            $registration
        }

        /// Registers this backend with the global manager, for builds whose linker drops static
        /// constructors.
        ///
        /// # Errors
        /// Another backend has its name or id. Registering this one again is no error.
        pub fn register() -> $crate::Result<()> {
            $crate::Manager::global().register(registration())
        }
    };
}
