//! Scratch memory for cuBLAS. It is ours, so that core orders its uses and cuBLAS allocates nothing
//! in a graph.
//!
//! A stream keeps its workspace between products, since behind a collective the pool would give it
//! a new one each time. Streams never share one, which would make them wait for each other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use streamexec_core::{Buffer, Result, Stream};

use super::product::Product;

/// So many streams of a device always keep theirs. Another's goes back to the pool once the device
/// has had `IDLE_PRODUCTS` without it.
const ALWAYS_KEPT: usize = 4;
const IDLE_PRODUCTS: u64 = 64;
const LEAST_BYTES: usize = 1 << 20;
/// A product with few tiles of C is split along k, and each part's sums need room. These bound the
/// parts that we leave room for. With less room than it could use, cuBLAS takes another algorithm.
const MOST_SPLITS: usize = 32;
const LEAST_TERMS: usize = 64;

#[derive(Default)]
struct Kept {
    /// The most recently used is first.
    entries: Mutex<VecDeque<Entry>>,
    products: AtomicU64,
}

struct Entry {
    stream: u64,
    /// The number of its latest product.
    used: u64,
    bytes: Buffer<u8>,
}

/// One stream's way to its workspace.
pub(super) struct Workspace {
    kept: Arc<Kept>,
    stream: u64,
    most_bytes: usize,
}

impl Workspace {
    pub fn new(stream: &Stream, most_bytes: usize) -> Result<Self> {
        let kept = stream.executor().resource(|| Ok(Kept::default()))?;
        Ok(Self { kept, stream: stream.id(), most_bytes })
    }

    /// Its length depends on the product alone, so that cuBLAS gives the same bits every time.
    pub fn get(&self, stream: &Stream, product: &Product) -> Result<Buffer<u8>> {
        let Product { m, n, k, batches, output, .. } = *product;
        let sums = [m, n, batches, output.size().max(4), (k / LEAST_TERMS).min(MOST_SPLITS)];
        let bytes = sums.into_iter().fold(1, usize::saturating_mul);
        let bytes = bytes.clamp(LEAST_BYTES, self.most_bytes).next_power_of_two();
        let own = self.take().filter(|own| own.len() >= bytes);
        let own = own.map_or_else(|| stream.alloc(bytes), Ok)?;
        let mut kept = self.kept.entries.lock();
        let used = self.kept.products.fetch_add(1, Ordering::Relaxed);
        kept.push_front(Entry { stream: self.stream, used, bytes: own.clone() });
        let busy = kept.partition_point(|entry| used - entry.used < IDLE_PRODUCTS);
        kept.truncate(busy.max(ALWAYS_KEPT));
        own.view(..bytes)
    }

    fn take(&self) -> Option<Buffer<u8>> {
        let mut kept = self.kept.entries.lock();
        let at = kept.iter().position(|entry| entry.stream == self.stream)?;
        kept.remove(at).map(|entry| entry.bytes)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.take();
    }
}
