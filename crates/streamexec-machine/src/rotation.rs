//! A few streams of one device, handed out round-robin.

use parking_lot::Mutex;
use streamexec_core::{Executor, Result, Stream};

/// It has cache lines to itself, so threads that use different ones never slow each other.
#[repr(align(128))]
pub(crate) struct Rotation(Mutex<Ring>);

struct Ring {
    /// Each is made on first use.
    streams: Box<[Option<Stream>]>,
    next: usize,
}

impl Rotation {
    pub fn new(count: usize) -> Self {
        Self(Mutex::new(Ring { streams: vec![None; count].into(), next: 0 }))
    }

    #[inline]
    pub fn next(&self, executor: &Executor) -> Result<Stream> {
        let mut ring = self.0.lock();
        let index = ring.next;
        ring.next = if index + 1 == ring.streams.len() { 0 } else { index + 1 };
        if let Some(stream) = &ring.streams[index] {
            return Ok(stream.clone());
        }
        drop(ring);
        self.create(index, executor)
    }

    #[cold]
    fn create(&self, index: usize, executor: &Executor) -> Result<Stream> {
        let made = executor.stream()?;
        Ok(self.0.lock().streams[index].get_or_insert_with(|| made.clone()).clone())
    }

    pub fn created(&self) -> Vec<Stream> {
        self.0.lock().streams.iter().flatten().cloned().collect()
    }

    /// Removes this stream, so that a new one replaces it. Returns whether it was here.
    pub fn remove(&self, stream: &Stream) -> bool {
        let mut ring = self.0.lock();
        ring.streams.iter_mut().any(|entry| entry.take_if(|own| own == stream).is_some())
    }
}
