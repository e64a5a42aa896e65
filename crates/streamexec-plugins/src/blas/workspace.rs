//! Scratch memory for cuBLAS. It is ours, so that core orders its uses and cuBLAS allocates nothing
//! in a graph.
//!
//! A stream keeps its workspace between products, since behind a collective the pool would give it
//! a new one each time. Streams never share one, which would make them wait for each other.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use streamexec_core::{Buffer, Result, Stream};

use super::product::Product;

/// How many streams of a device keep one. The others' go back to the pool.
const MOST_KEPT: usize = 4;
const LEAST_BYTES: usize = 1 << 20;
/// A product with few tiles of C is split along k, and each part's sums need room. These bound the
/// parts that we leave room for. With less room than it could use, cuBLAS takes another algorithm.
const MOST_SPLITS: usize = 32;
const LEAST_TERMS: usize = 64;

/// With the id of each one's stream, the most recently used first.
#[derive(Default)]
struct Kept(Mutex<VecDeque<(u64, Buffer<u8>)>>);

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
        let mut kept = self.kept.0.lock();
        kept.push_front((self.stream, own.clone()));
        kept.truncate(MOST_KEPT);
        own.view(..bytes)
    }

    fn take(&self) -> Option<Buffer<u8>> {
        let mut kept = self.kept.0.lock();
        let at = kept.iter().position(|(stream, _)| *stream == self.stream)?;
        kept.remove(at).map(|(_, own)| own)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.take();
    }
}
