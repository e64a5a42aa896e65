//! Describes the host as one device, and partitions that into sub-devices.

use std::collections::HashMap;
use std::path::Path;

use streamexec_core::{
    CpuSet, DeviceDescription, DeviceIdentity, DeviceKind, Error, ErrorKind, Options, Partition,
    Result, dlpack,
};

use crate::machine::processor::{self, Processor};
use crate::machine::topology::{Cache, Node, Sysfs};
use crate::machine::{affinity, memory};
use crate::memory::ALIGNMENT;
use crate::runner::Runner;

/// The attribute that names the parent of a sub-device.
pub(crate) const PART_OF: &str = "part_of";

/// The CPUs and NUMA nodes that the platform's options let it use.
pub(crate) struct HostResources<'a> {
    options: &'a Options,
    saved: Option<&'a Path>,
    cpus: CpuSet,
    /// The identity of all available CPUs, if the option `cpus` chose among them.
    parent_identity: Option<DeviceIdentity>,
    /// How many threads can run at once on `cpus`.
    parallelism: usize,
    max_workers: usize,
    nodes: Result<Vec<Node>>,
}

impl<'a> HostResources<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let saved = options.get("sysroot").map(Path::new);
        let system = Sysfs::under(saved.unwrap_or(Path::new("/")));
        let all = if saved.is_some() { system.saved_cpus()? } else { affinity::allowed_cpus() };
        let (cpus, parent_identity) = match options.get("cpus") {
            Some(listed) => {
                (check_available(&listed.parse()?, &all)?, Some(DeviceIdentity::cpus(&all)))
            }
            None => (all, None),
        };
        let max_workers = options.get("workers").map_or(Ok(usize::MAX), |typed| {
            let wrong = || invalid(format!("workers is {typed:?}, not a whole number above 0"));
            typed.parse().ok().filter(|most| *most > 0).ok_or_else(wrong)
        })?;
        let parallelism = if saved.is_some() { cpus.len() } else { affinity::parallelism(&cpus) };
        let nodes = system.nodes(&cpus);
        Ok(Self { options, saved, cpus, parent_identity, parallelism, max_workers, nodes })
    }

    pub fn whole(&self) -> Result<DeviceDescription> {
        let (processor, memory, (key, value)) = match self.saved {
            Some(root) => {
                let memory = memory::total_under(root).unwrap_or(0);
                (Processor::under(root), memory, ("sysroot", root.display().to_string()))
            }
            None => {
                let sets = processor::instruction_sets().join(" ");
                (Processor::own(), memory::total(), ("instruction_sets", sets))
            }
        };
        let identity = DeviceIdentity::cpus(&self.cpus);
        let mut device = DeviceDescription::new(processor.name, DeviceKind::Cpu, identity, memory);
        device.vendor = processor.vendor;
        device.driver = env!("CARGO_PKG_NAME").into();
        device.driver_version = env!("CARGO_PKG_VERSION").into();
        device.integrated = true;
        device.limits.alignment = ALIGNMENT;
        device.attributes.insert(key.into(), value);

        let can = &mut device.capabilities;
        (can.timing, can.priorities, can.copy_2d, can.max_fill_pattern) = (true, true, true, 16);
        (can.concurrent_writes, can.splitting, can.never_lost) = (true, true, true);
        can.dlpack_type = Some(dlpack::CPU);
        Runner::new(self.options)?.declare(&mut device);
        Ok(self.restricted_to(&device, self.cpus.clone(), self.parent_identity.as_ref()))
    }

    pub fn sub_devices(
        &self,
        parent: &DeviceDescription,
        partition: &Partition,
    ) -> Result<Vec<DeviceDescription>> {
        if !cfg!(target_os = "linux") && self.saved.is_none() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "only Linux has sub-devices of the host",
            ));
        }
        let cpus = parent.cpus.as_ref().unwrap_or(&self.cpus);
        let system = Sysfs::under(self.saved.unwrap_or(Path::new("/")));
        let (sets, lacking): (Vec<CpuSet>, _) = match (partition, partition.sizes(cpus.len())?) {
            (_, Some(sizes)) => {
                let mut next = self.sorted_by_locality(cpus, &system.caches(cpus).0).into_iter();
                (sizes.into_iter().map(|size| next.by_ref().take(size).collect()).collect(), "")
            }
            (Partition::Cpus(listed), _) => (vec![check_available(listed, cpus)?], ""),
            (Partition::Numa, _) => {
                let nodes = self.nodes.as_ref().map_err(Clone::clone)?.iter();
                (nodes.map(|node| node.cpus.intersection(cpus)).collect(), "NUMA node")
            }
            (Partition::L3, _) => (system.cpus_per_cache(cpus, 3)?, "L3 cache"),
            (Partition::L2, _) => (system.cpus_per_cache(cpus, 2)?, "L2 cache"),
            _ => (Vec::new(), "such domain"),
        };
        let sets = sets.into_iter().filter(|set| !set.is_empty());
        let sub_devices =
            Vec::from_iter(sets.map(|set| self.restricted_to(parent, set, Some(&parent.identity))));
        if sub_devices.is_empty() {
            let cause = format!("the system lists no {lacking} for CPUs {cpus}");
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        Ok(sub_devices)
    }

    /// Puts the CPUs of each node, and within that of each cache, side by side.
    fn sorted_by_locality(&self, cpus: &CpuSet, caches: &[Cache]) -> Vec<usize> {
        fn indices<'s>(sets: impl Iterator<Item = &'s CpuSet>) -> HashMap<usize, usize> {
            sets.enumerate().flat_map(|(at, set)| set.iter().map(move |cpu| (cpu, at))).collect()
        }
        let nodes = indices(self.nodes.iter().flatten().map(|node| &node.cpus));
        let domains = [nodes, indices(of_level(caches, 3)), indices(of_level(caches, 2))];
        let mut order = Vec::from_iter(cpus.iter());
        order.sort_by_cached_key(|cpu| {
            domains.each_ref().map(|domain| domain.get(cpu).copied().unwrap_or(usize::MAX))
        });
        order
    }

    fn restricted_to(
        &self,
        like: &DeviceDescription,
        cpus: CpuSet,
        parent: Option<&DeviceIdentity>,
    ) -> DeviceDescription {
        let mut sub_device = like.clone();
        sub_device.attributes.extend(parent.map(|parent| (PART_OF.into(), parent.to_string())));
        // Sub-devices share the CPU quota in proportion to their sizes.
        let workers = self.parallelism * cpus.len() / self.cpus.len();
        sub_device.compute_units = workers.clamp(1, self.max_workers) as u32;
        let node = self.nodes.iter().flatten().find(|node| cpus.is_subset(&node.cpus));
        sub_device.numa_node = node.map(|node| node.number);
        (sub_device.identity, sub_device.cpus) = (DeviceIdentity::cpus(&cpus), Some(cpus));
        sub_device
    }
}

fn of_level(caches: &[Cache], level: u8) -> impl Iterator<Item = &CpuSet> {
    caches.iter().filter(move |cache| cache.level == level).map(|cache| &cache.cpus)
}

/// Checks that a list has CPUs, and only such as are `available`.
pub(crate) fn check_available(listed: &CpuSet, available: &CpuSet) -> Result<CpuSet> {
    match listed.iter().find(|cpu| !available.contains(*cpu)) {
        Some(cpu) => Err(invalid(format!("CPU {cpu} is not among those available, {available}"))),
        None if listed.is_empty() => Err(invalid("the list of CPUs is empty".into())),
        None => Ok(listed.clone()),
    }
}

fn invalid(cause: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, cause)
}
