//! A pool's statistics.

/// How much memory a pool holds.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The bytes of buffers that exist, rounded up to what they occupy.
    pub live_bytes: u64,
    /// The bytes kept for reuse.
    pub cached_bytes: u64,
    /// The most that `live_bytes` has been.
    pub peak_bytes: u64,
    /// The most that live and cached bytes have been together.
    pub peak_reserved_bytes: u64,
    /// The most that they may be together.
    pub limit_bytes: u64,
    /// The device's memory.
    pub device_total_bytes: u64,
    /// How much of that the driver says is free, if it knows.
    pub device_free_bytes: Option<u64>,
}
