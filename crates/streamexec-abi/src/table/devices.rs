//! Describing and opening devices.

use std::ffi::{c_char, c_void};

/// Any dedicated processor but a GPU. This is also what an unknown kind means.
pub const SX_KIND_ACCELERATOR: u32 = 0;
pub const SX_KIND_GPU: u32 = 1;
pub const SX_KIND_CPU: u32 = 2;
/// No hardware at all. `auto` never picks it.
pub const SX_KIND_SIMULATED: u32 = 3;

/// `numa_node` is known.
pub const SX_NUMA_NODE_KNOWN: u64 = 0x1;
/// The device shares the host's memory.
pub const SX_INTEGRATED: u64 = 0x2;
/// It is reached through a vendor-neutral layer.
pub const SX_LAYERED: u64 = 0x4;
/// Its events tell the time between them.
pub const SX_TIMING: u64 = 0x8;
/// Its streams have priorities.
pub const SX_PRIORITIES: u64 = 0x10;
/// It copies many rows in one call.
pub const SX_COPY_2D: u64 = 0x20;
/// It has `map`.
pub const SX_MAPPING: u64 = 0x40;
/// One stream may write a part of an allocation while another, or the host, uses another part.
pub const SX_CONCURRENT_WRITES: u64 = 0x80;
/// An allocation may be cut into several buffers. This needs SX_CONCURRENT_WRITES.
pub const SX_SPLITTING: u64 = 0x100;
/// A copy with host memory that is not from `allocate_host` blocks the thread that queues it.
pub const SX_UNPINNED_COPIES_BLOCK: u64 = 0x200;
/// It has to be given the indirect arguments too.
pub const SX_INDIRECT_ARGUMENTS: u64 = 0x400;
/// It never reports SX_ERROR_LOST, so it may copy straight to and from a caller's memory.
pub const SX_NEVER_LOST: u64 = 0x800;
/// It puts work off until `notify_event` or `wait_event` asks for it, or a few queries have.
pub const SX_ON_DEMAND: u64 = 0x1000;
/// Each buffer is to be a new allocation.
pub const SX_FRESH_MEMORY: u64 = 0x2000;
/// Users may be given its handles of executors, streams and memory, to call its own functions with.
pub const SX_NATIVE_CALLS: u64 = 0x4000;
/// Its kernels take 64-bit floats, and compute with them. No kernel is refused for lack of this flag.
pub const SX_HAS_F64: u64 = 0x8000;
/// Its kernels have 64-bit atomics. No kernel is refused for lack of this flag.
pub const SX_HAS_ATOMICS_64: u64 = 0x10000;
/// `wait` takes the events of the library's other devices that have this flag. If that device is
/// lost, the wait still ends, once the device has stopped using memory, and `query` gives the error.
pub const SX_CROSS_DEVICE_WAITS: u64 = 0x20000;
/// Its streams start nothing until `record`. The runtime then calls that soon after queueing work.
pub const SX_BATCHES_COMMANDS: u64 = 0x40000;

pub const SX_WAIT_BLOCK: u64 = 1;
pub const SX_WAIT_YIELD: u64 = 2;
pub const SX_WAIT_SPIN: u64 = 3;

/// A device, described without a context. The runtime sends it only what it declares here.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_device {
    pub size: usize,
    /// The product's name.
    pub name: *const c_char,
    pub memory_bytes: u64,
    /// Any of the flags from SX_NUMA_NODE_KNOWN on.
    pub flags: u64,
    /// Its place in its list. The runtime fills this in.
    pub ordinal: usize,
    /// One of `uuid:` and 32 hexadecimal digits, `pci:0000:3b:00.0`, `cpus:0-3` and `driver:name/0`.
    /// The default is the PCI address, or else the platform's name and the ordinal.
    pub identity: *const c_char,
    pub vendor: *const c_char,
    pub driver: *const c_char,
    pub driver_version: *const c_char,
    /// Such as `0000:3b:00.0`.
    pub pci_address: *const c_char,
    /// Such as `0-3,8`, if it is a set of the machine's CPUs.
    pub cpus: *const c_char,
    /// The list of formats that `load` takes. `portable` is the kernel dialect.
    pub formats: *const *const c_char,
    /// Pairs of a format that it would take if something were installed, and what to do.
    pub missing_formats: *const *const c_char,
    /// Pairs of whatever else is known. They come back in `open`.
    pub attributes: *const *const c_char,
    /// The default is all of the memory.
    pub max_allocation: u64,
    /// Of every allocation: a power of two, and 64 by default.
    pub alignment: usize,
    /// The most that a group's threads can share. 0 means none.
    pub max_shared_bytes: usize,
    /// One of SX_KIND_*.
    pub kind: u32,
    pub numa_node: u32,
    /// The default is 1.
    pub compute_units: u32,
    /// The longest pattern that `fill` takes: 0, 1, 2, 4, 8 or 16. It gets the shorter ones too.
    pub max_fill_pattern: u32,
    /// The defaults are 2^31 - 1, 65,535 and 65,535.
    pub max_groups: [u32; 3],
    /// The most threads of a group. The default is 1.
    pub max_members: u32,
}

/// Which devices to describe.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_describe {
    pub size: usize,
    /// Pairs of the platform's options.
    pub options: *const *const c_char,
    /// Call this for each device, on this thread.
    pub add: Option<unsafe extern "C" fn(context: *mut c_void, device: *const sx_device)>,
    pub context: *mut c_void,
    /// For `partition`: the device to split.
    pub parent: *const sx_device,
    /// For `partition`: how, such as `equally:4`, `counts:2,6` or `numa`.
    pub partition: *const c_char,
}

/// Which device to open, and how.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_open {
    pub size: usize,
    /// As it was described.
    pub device: *const sx_device,
    /// Pairs of the platform's options.
    pub platform_options: *const *const c_char,
    /// Pairs of the device's options.
    pub options: *const *const c_char,
    /// The most bytes that the runtime will allocate, unless the user changes that later. The
    /// runtime keeps to it by itself.
    pub memory_limit: u64,
    /// One of SX_WAIT_*, if the user has chosen. The runtime applies it by itself.
    pub wait: u64,
}
