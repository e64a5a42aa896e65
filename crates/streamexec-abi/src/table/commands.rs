//! Memory, streams and their commands.

use std::ffi::c_void;

use super::{sx_kernel, sx_memory, sx_monitor};

/// `len` bytes at `value`: a scalar or a struct. They need not be aligned, so use memcpy.
pub const SX_ARGUMENT_VALUE: u64 = 0;
/// A buffer that the kernel only reads.
pub const SX_ARGUMENT_READ: u64 = 1;
/// A buffer that the kernel may read and write.
pub const SX_ARGUMENT_WRITE: u64 = 2;
/// A buffer with no elements: a null pointer.
pub const SX_ARGUMENT_EMPTY: u64 = 3;
/// `len` bytes that a group's threads share.
pub const SX_ARGUMENT_SHARED: u64 = 4;
/// A buffer that the kernel reads in some other way. These come last, and have no parameter.
pub const SX_ARGUMENT_INDIRECT_READ: u64 = 5;
/// The same, for one that it may also write.
pub const SX_ARGUMENT_INDIRECT_WRITE: u64 = 6;

/// What to allocate.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_allocate {
    pub size: usize,
    /// At least one.
    pub bytes: usize,
    /// The device's.
    pub alignment: usize,
    /// Not 0 if this thread has just been refused the same.
    pub retry: u64,
}

/// What to map.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_map {
    pub size: usize,
    pub memory: *mut sx_memory,
    pub offset: usize,
    pub len: usize,
    /// Not 0 if the host may write as well as read.
    pub write: u64,
}

/// What stream to create.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_create_stream {
    pub size: usize,
    pub monitor: *const sx_monitor,
    /// -1 for low, 0 for normal and 1 for high.
    pub priority: i64,
}

/// What an event is for.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_record {
    pub size: usize,
    /// Not 0 if `elapsed` will be asked of it.
    pub timed: u64,
}

/// A copy of one or more rows. Each side is an allocation with an offset, or else host memory. At
/// least one is the stream's own device, and no byte is on both.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_copy {
    pub size: usize,
    /// Its number for the monitor.
    pub sequence: u64,
    pub source: *mut sx_memory,
    pub source_offset: usize,
    /// If this is not NULL, it is the source. It need not be pinned.
    pub source_host: *const c_void,
    pub target: *mut sx_memory,
    pub target_offset: usize,
    /// If this is not NULL, it is the target.
    pub target_host: *mut c_void,
    /// The bytes in a row: at least one.
    pub width: usize,
    /// 1, unless the device declares SX_COPY_2D.
    pub rows: usize,
    /// The bytes from one row to the next: at least `width`.
    pub source_pitch: usize,
    pub target_pitch: usize,
    /// The allocation that the host's side lies in, if that came from this executor's `allocate_host`.
    pub pinned: *mut sx_memory,
    /// How many bytes into that the first row starts.
    pub pinned_offset: usize,
}

/// A fill with a repeated pattern.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_fill {
    pub size: usize,
    /// Its number for the monitor.
    pub sequence: u64,
    pub target: *mut sx_memory,
    pub offset: usize,
    /// At least one.
    pub len: usize,
    pub pattern: *const c_void,
    /// A power of two that divides `offset` and `len`. Those have no other alignment.
    pub pattern_len: usize,
}

/// An argument of a launch.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_argument {
    pub size: usize,
    /// One of SX_ARGUMENT_*.
    pub kind: u64,
    pub memory: *mut sx_memory,
    pub offset: usize,
    pub len: usize,
    pub value: *const c_void,
}

/// A launch, within the limits of its device and its kernel.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_launch {
    pub size: usize,
    /// Its number for the monitor.
    pub sequence: u64,
    pub kernel: *mut sx_kernel,
    /// Read them with SX_ARGUMENT.
    pub arguments: *const c_void,
    pub argument_count: usize,
    /// For each group, beyond what the kernel declares.
    pub shared_bytes: usize,
    /// At least one in each dimension.
    pub groups: [u32; 3],
    /// The threads of each group.
    pub members: [u32; 3],
}
