//! Scratch memory for cuBLAS. It is ours, so that core orders its uses and cuBLAS allocates nothing
//! in a graph.
//!
//! A stream keeps its workspace between GEMMs, since the pool would give it a new one each time
//! while its work is queued behind a collective. Streams never share one, which would make them
//! wait for each other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use streamexec_core::{Buffer, Result, Stream};

use super::product::Product;

/// This many streams of a device always keep their workspaces. Any other stream's goes back to the
/// pool once the device has run `IDLE_GEMMS` GEMMs without it.
const ALWAYS_KEPT: usize = 4;
const IDLE_GEMMS: u64 = 64;
const MIN_BYTES: usize = 1 << 20;
/// cuBLAS splits a GEMM with few tiles of C along k (split-K), and each split's partial sums need
/// workspace. These bound the splits that we allow for. With less workspace than it could use,
/// cuBLAS takes another algorithm.
const MAX_SPLITS: usize = 32;
const MIN_K_PER_SPLIT: usize = 64;

#[derive(Default)]
struct WorkspaceCache {
    /// The most recently used is first.
    entries: Mutex<VecDeque<Entry>>,
    gemms: AtomicU64,
}

struct Entry {
    stream: u64,
    /// The number of its latest GEMM.
    used: u64,
    bytes: Buffer<u8>,
}

/// One stream's handle to its workspace.
pub(super) struct Workspace {
    cache: Arc<WorkspaceCache>,
    stream: u64,
    max_bytes: usize,
}

impl Workspace {
    pub fn new(stream: &Stream, max_bytes: usize) -> Result<Self> {
        let cache = stream.executor().resource(|| Ok(WorkspaceCache::default()))?;
        Ok(Self { cache, stream: stream.id(), max_bytes })
    }

    /// Its length depends on the GEMM alone, so that cuBLAS gives the same bits every time.
    pub fn get(&self, stream: &Stream, product: &Product) -> Result<Buffer<u8>> {
        let Product { m, n, k, batches, output, .. } = *product;
        let sums = [m, n, batches, output.size().max(4), (k / MIN_K_PER_SPLIT).min(MAX_SPLITS)];
        let bytes = sums.into_iter().fold(1, usize::saturating_mul);
        let bytes = bytes.clamp(MIN_BYTES, self.max_bytes).next_power_of_two();
        let own = self.take().filter(|own| own.len() >= bytes);
        let own = own.map_or_else(|| stream.alloc(bytes), Ok)?;
        let mut cache = self.cache.entries.lock();
        let used = self.cache.gemms.fetch_add(1, Ordering::Relaxed);
        cache.push_front(Entry { stream: self.stream, used, bytes: own.clone() });
        let busy = cache.partition_point(|entry| used - entry.used < IDLE_GEMMS);
        cache.truncate(busy.max(ALWAYS_KEPT));
        own.view(..bytes)
    }

    fn take(&self) -> Option<Buffer<u8>> {
        let mut cache = self.cache.entries.lock();
        let at = cache.iter().position(|entry| entry.stream == self.stream)?;
        cache.remove(at).map(|entry| entry.bytes)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.take();
    }
}
