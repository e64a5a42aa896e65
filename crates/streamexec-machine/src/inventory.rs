//! The hardware behind all platforms.

use streamexec_core::{Candidate, DeviceDescription, DeviceIdentity, Error, Manager, Result};

/// Each physical device that any platform reaches, counted once.
///
/// ```
/// # use streamexec::{Manager, machine::Inventory};
/// for device in Inventory::of(Manager::global())?.devices {
///     println!("{} is {}", device.routes[0], device.description().name);
/// }
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inventory {
    /// The devices.
    pub devices: Vec<PhysicalDevice>,
    /// Why each of the other platforms has none.
    pub unavailable: Vec<Error>,
}

/// One device of an [`Inventory`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PhysicalDevice {
    /// The ways to open it: at least one, and a direct backend before a layer such as OpenCL.
    pub routes: Vec<Candidate>,
}

impl PhysicalDevice {
    /// What its first route says of it.
    pub fn description(&self) -> &DeviceDescription {
        &self.routes[0].device
    }

    fn has_identity_of(&self, other: &Candidate) -> bool {
        self.routes.iter().any(|route| route.device.identity == other.device.identity)
    }

    /// Drivers disagree on UUIDs, or give none. So devices are matched by PCI address too. But two
    /// that one driver lists separately stay separate, as MIG instances do.
    fn has_address_of(&self, other: &Candidate) -> bool {
        let (address, driver) = (other.device.pci_address, &other.device.driver);
        let mut routes = self.routes.iter();
        address.is_some()
            && routes.clone().any(|route| route.device.pci_address == address)
            && routes
                .all(|route| route.platform != other.platform || route.device.driver != *driver)
    }
}

impl Inventory {
    /// Looks at all of a manager's platforms. This loads their drivers, but creates no context.
    ///
    /// # Errors
    /// As for [`Manager::platforms`].
    ///
    /// ```
    /// # use streamexec::{Manager, machine::Inventory};
    /// let manager = Manager::new();
    /// manager.register(streamexec::host::registration())?;
    /// let inventory = Inventory::of(&manager)?;
    /// assert_eq!(inventory.devices.len(), 1);
    /// assert_eq!(inventory.devices[0].routes[0].platform.name(), "host");
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn of(manager: &Manager) -> Result<Self> {
        let (mut routes, mut unavailable) = (Vec::new(), Vec::new());
        for platform in manager.platforms()? {
            match Candidate::all_of(&platform) {
                Ok(found) => routes.extend(found),
                Err(error) => unavailable.push(error),
            }
        }
        routes.sort_by_key(|route| route.device.layered);
        let mut devices: Vec<PhysicalDevice> = Vec::new();
        for route in routes {
            let known = (devices.iter().position(|device| device.has_identity_of(&route)))
                .or_else(|| devices.iter().position(|device| device.has_address_of(&route)));
            match known {
                Some(at) => devices[at].routes.push(route),
                None => devices.push(PhysicalDevice { routes: vec![route] }),
            }
        }
        Ok(Self { devices, unavailable })
    }

    /// The identity to lease each of these devices by. A layer such as OpenCL may give a card
    /// another identity than the card's own backend does. The other platforms are queried only for
    /// a device of such a layer.
    ///
    /// # Errors
    /// As for [`of`](Self::of).
    ///
    /// ```
    /// # use streamexec::{Manager, Selector, machine::Inventory};
    /// let candidates = Selector::new("host").candidates(Manager::global())?;
    /// let identities = Inventory::lease_identities(Manager::global(), &candidates)?;
    /// assert_eq!(identities, [candidates[0].device.identity.clone()]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn lease_identities(
        manager: &Manager,
        devices: &[Candidate],
    ) -> Result<Vec<DeviceIdentity>> {
        let devices = || devices.iter().map(|candidate| &candidate.device);
        let is_ambiguous = devices().any(|device| device.layered && device.pci_address.is_some());
        let inventory = is_ambiguous.then(|| Self::of(manager)).transpose()?;
        let identity = |device: &DeviceDescription| {
            let card = inventory.as_ref().and_then(|inventory| inventory.find(&device.identity));
            card.map_or(device, PhysicalDevice::description).identity.clone()
        };
        Ok(devices().map(identity).collect())
    }

    /// The device that any route knows by this identity or PCI address.
    fn find(&self, identity: &DeviceIdentity) -> Option<&PhysicalDevice> {
        let by = |name: fn(&DeviceDescription) -> Option<DeviceIdentity>| {
            let has_it = |route: &Candidate| name(&route.device).as_ref() == Some(identity);
            self.devices.iter().find(|device| device.routes.iter().any(has_it))
        };
        by(|device| Some(device.identity.clone()))
            .or_else(|| by(|device| device.pci_address.map(DeviceIdentity::pci)))
    }
}
