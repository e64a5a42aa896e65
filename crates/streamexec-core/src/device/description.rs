//! What is known of a device without opening it.

use std::collections::BTreeMap;
use std::fmt;

use super::cpus::CpuSet;
use super::identity::{DeviceIdentity, PciAddress};
use crate::source::format::Format;

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// Any other dedicated processor.
    Accelerator,
    /// The machine's own processors.
    Cpu,
    /// No hardware at all. `auto` never picks it.
    Simulated,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gpu => "gpu",
            Self::Accelerator => "accelerator",
            Self::Cpu => "cpu",
            Self::Simulated => "simulated",
        })
    }
}

/// A device, as its platform describes it without creating a context.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceDescription {
    /// Its index in its platform. Core fills this in.
    pub ordinal: usize,
    /// The product's name.
    pub name: String,
    /// Who makes it.
    pub vendor: String,
    /// What sort of hardware it is.
    pub kind: DeviceKind,
    /// Its stable identity.
    pub identity: DeviceIdentity,
    /// The driver's name.
    pub driver: String,
    /// The driver's version.
    pub driver_version: String,
    /// Its memory.
    pub memory_bytes: u64,
    /// How many groups it can run side by side: cores, or multiprocessors.
    pub compute_units: u32,
    /// The NUMA node that it is nearest to.
    pub numa_node: Option<u32>,
    /// Its place on the PCI bus.
    pub pci_address: Option<PciAddress>,
    /// The CPUs that it runs on, if it is a known set of this machine's.
    pub cpus: Option<CpuSet>,
    /// It shares the host's memory. `auto` prefers a GPU that has its own.
    pub integrated: bool,
    /// It is reached through a vendor-neutral layer. `auto` prefers a direct backend.
    pub layered: bool,
    /// The largest allocations and launches that it takes.
    pub limits: Limits,
    /// The optional things that its backend does.
    pub capabilities: Capabilities,
    /// Whatever else its backend knows, such as `instruction_sets` or `extensions`. It is for people
    /// to read: keys come and go with drivers and releases.
    pub attributes: BTreeMap<String, String>,
}

impl DeviceDescription {
    /// A device with one compute unit, default limits and no optional capability.
    pub fn new(
        name: impl Into<String>,
        kind: DeviceKind,
        identity: DeviceIdentity,
        memory_bytes: u64,
    ) -> Self {
        Self {
            ordinal: 0,
            name: name.into(),
            vendor: String::new(),
            kind,
            identity,
            driver: String::new(),
            driver_version: String::new(),
            memory_bytes,
            compute_units: 1,
            numa_node: None,
            pci_address: None,
            cpus: None,
            integrated: false,
            layered: false,
            limits: Limits {
                max_allocation: memory_bytes,
                alignment: 64,
                max_groups: [i32::MAX as u32, 65_535, 65_535],
                max_members: 1,
                max_shared_bytes: 0,
            },
            capabilities: Capabilities::default(),
            attributes: BTreeMap::new(),
        }
    }
}

/// The largest allocations and launches that a device takes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest single allocation, in bytes.
    pub max_allocation: u64,
    /// The alignment of every allocation: a power of two.
    pub alignment: usize,
    /// The most groups of a launch, in each dimension.
    pub max_groups: [u32; 3],
    /// The most threads per group.
    pub max_members: u32,
    /// The most memory that a group's threads can share, in bytes.
    pub max_shared_bytes: usize,
}

/// The optional things that a backend does. Core sends it only what it declares here.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The source formats that it loads.
    pub formats: Vec<Format>,
    /// Formats that it would load if something were installed, each with what to do about it.
    pub missing_formats: Vec<(Format, String)>,
    /// Its events tell the device time between them.
    pub timing: bool,
    /// Its streams have priorities.
    pub priorities: bool,
    /// It copies many rows in one call. Otherwise core copies row by row.
    pub copy_2d: bool,
    /// The longest fill pattern that it takes: 0, 1, 2, 4, 8 or 16. Core does other fills by copying.
    pub max_fill_pattern: usize,
    /// It maps its memory for the host. Otherwise core maps through a copy.
    pub mapping: bool,
    /// One stream may write a part of an allocation while another stream, or the host, uses
    /// another part. Otherwise core orders the uses of an allocation as if each covered all of it.
    pub concurrent_writes: bool,
    /// The pool may cut an allocation into several buffers. This needs `concurrent_writes`.
    pub splitting: bool,
    /// A copy with host memory that is not pinned blocks the thread that queues it. Core then
    /// queues it from a helper thread, once all that it has to follow has finished.
    pub unpinned_copies_block: bool,
    /// It has to know which buffers a kernel reaches through pointers in memory. Those follow a
    /// launch's other arguments, as indirect [`Argument`](crate::backend::Argument)s.
    pub indirect_arguments: bool,
    /// It never reports the device lost, and its streams and events never panic, so a wait always
    /// ends with the work finished. Core then lets it copy straight to and from a caller's slice.
    pub never_lost: bool,
    /// It runs work lazily: only when an event's `notify` or `wait` is called, or its `query` a few
    /// times. Core then asks on the caller's thread before it leaves a wait to a helper thread.
    pub on_demand: bool,
    /// Each buffer is to be a new allocation. The pool then reuses no device memory.
    pub fresh_memory: bool,
    /// Its streams and memory have handles on which other code can queue work.
    pub native_calls: bool,
    /// Its `DLDeviceType`, such as [`dlpack::CUDA`](crate::dlpack::CUDA), if its memory's handles
    /// are what DLPack expects for that type. With `native_calls`, its streams' handles are that
    /// driver's too.
    pub dlpack_type: Option<i32>,
    /// Its kernels take `f64` scalars, and compute in double precision. A backend may have that
    /// without declaring it, so core refuses no kernel on this account.
    pub f64: bool,
    /// Its kernels have 64-bit atomics: in portable source, `ATOMIC_ADD_U64`. As with `f64`, core
    /// refuses no kernel on this account.
    pub atomics_64: bool,
    /// Its streams can wait for the events of the platform's other devices that declare this, so the
    /// host does not wait for such work to finish. If that device is lost, the wait still has to end,
    /// once the device has stopped using memory, and the event's `query` then gives the error.
    pub cross_device_waits: bool,
    /// Its streams buffer commands until they are flushed, as command buffers do. Core
    /// then calls [`flush`](crate::backend::Stream::flush) soon after work has been queued.
    pub batches_commands: bool,
}

impl Capabilities {
    /// Whether the device loads source of this format.
    pub fn loads(&self, format: &Format) -> bool {
        self.formats.contains(format)
    }
}
