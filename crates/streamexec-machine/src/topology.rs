//! Where a machine's devices are, and which reach each other.

use streamexec_core::{Executor, Result};

use crate::error::invalid;
use crate::machine::Machine;
use crate::streams::try_all;

impl Machine {
    /// The NUMA node that a device is nearest to, if that is known.
    pub fn numa_node(&self, device: usize) -> Result<Option<u32>> {
        self.state(device).map(|_| self.devices()[device].numa_node)
    }

    /// The node of each bus.
    fn buses(&self) -> Vec<Option<u32>> {
        let mut nodes = Vec::from_iter(self.devices().iter().map(|device| device.numa_node));
        nodes.sort_unstable_by_key(|node| (node.is_none(), *node));
        nodes.dedup();
        nodes
    }

    /// A device's bus. The devices of one NUMA node share a bus, and buses are numbered from 0 in
    /// the order of their nodes, with no gaps. Devices whose node is unknown share the last.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// for device in 0..machine.device_count() {
    ///     assert!(machine.bus(device)? < machine.bus_count());
    /// }
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn bus(&self, device: usize) -> Result<usize> {
        let own = self.numa_node(device)?;
        Ok(self.buses().into_iter().take_while(|node| *node != own).count())
    }

    /// How many buses there are: at least one.
    pub fn bus_count(&self) -> usize {
        self.buses().len()
    }

    /// The executor of the first device on a [bus](Self::bus).
    ///
    /// # Errors
    /// There is no such bus, or the device does not open.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// let executor = machine.first_executor_on_bus(machine.bus(0)?)?;
    /// assert_eq!(executor, machine.executor(0)?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn first_executor_on_bus(&self, bus: usize) -> Result<Executor> {
        let buses = self.buses();
        let first = buses.get(bus).and_then(|node| self.first_on(*node));
        let absent = || invalid(format_args!("there is no bus {bus} among the {}", buses.len()));
        self.executor(first.ok_or_else(absent)?)
    }

    /// The executor of the first device on a NUMA node.
    ///
    /// # Errors
    /// No device is known to be on that node, or the device does not open.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// if let Some(node) = machine.numa_node(0)? {
    ///     let executor = machine.first_executor_on_numa_node(node)?;
    ///     assert_eq!(executor.description().numa_node, Some(node));
    /// }
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn first_executor_on_numa_node(&self, node: u32) -> Result<Executor> {
        self.executor(self.first_on(Some(node)).ok_or_else(|| {
            let known = Vec::from_iter(self.buses().into_iter().flatten());
            invalid(format_args!("no device is on NUMA node {node}; nodes with one: {known:?}"))
        })?)
    }

    fn first_on(&self, node: Option<u32>) -> Option<usize> {
        self.devices().iter().position(|device| device.numa_node == node)
    }

    /// Whether `device` could reach the memory of `peer` directly. No device is its own peer. This
    /// opens neither.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let by_node = streamexec::Options::new().with("partition", "numa");
    /// # let config = MachineConfig::new().with_platform("host").with_platform_options(by_node);
    /// # let machine = Machine::new(&config)?;
    /// // The host's NUMA nodes all reach each other.
    /// for peer in 0..machine.device_count() {
    ///     assert_eq!(machine.can_access_peer(0, peer)?, peer != 0);
    /// }
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn can_access_peer(&self, device: usize, peer: usize) -> Result<bool> {
        let ordinal = |at| self.state(at).map(|_| self.devices()[at].ordinal);
        self.platform().can_access_peer(ordinal(device)?, ordinal(peer)?)
    }

    /// [`can_access_peer`](Self::can_access_peer) for all pairs, as `map[device][peer]`.
    ///
    /// # Errors
    /// The driver does not answer.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let by_node = streamexec::Options::new().with("partition", "numa");
    /// # let config = MachineConfig::new().with_platform("host").with_platform_options(by_node);
    /// # let machine = Machine::new(&config)?;
    /// let (map, last) = (machine.peer_map()?, machine.device_count() - 1);
    /// assert_eq!(map[0][last], machine.can_access_peer(0, last)?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn peer_map(&self) -> Result<Vec<Vec<bool>>> {
        let all = || 0..self.device_count();
        all().map(|device| all().map(|peer| self.can_access_peer(device, peer)).collect()).collect()
    }

    /// Enables access for every pair in the [map](Self::peer_map). This opens just their devices.
    ///
    /// # Errors
    /// A device did not open, or the driver refused a pair. The other pairs are still enabled.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let by_node = streamexec::Options::new().with("partition", "numa");
    /// # let config = MachineConfig::new().with_platform("host").with_platform_options(by_node);
    /// # let machine = Machine::new(&config)?;
    /// machine.enable_all_peer_access()?;
    /// let first = machine.default_stream(0)?;
    /// let last = machine.default_stream(machine.device_count() - 1)?;
    /// let (source, target) = (first.upload(&[1, 2])?, last.alloc(2)?);
    /// first.copy(&source, &target)?;
    /// assert_eq!(last.download(&target)?, [1, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn enable_all_peer_access(&self) -> Result<()> {
        let (map, count) = (self.peer_map()?, self.device_count());
        let pairs = (0..count).flat_map(|device| (0..count).map(move |peer| (device, peer)));
        try_all(
            pairs.filter(|&(device, peer)| map[device][peer]).map(|(device, peer)| {
                self.opened(device)?.1.enable_peer_access(self.opened(peer)?.1)
            }),
        )
    }
}
