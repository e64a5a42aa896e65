//! Fills with a value of any size.

use bytemuck::Pod;

use super::handle::Stream;
use crate::error::{Result, invalid};
use crate::graph::node::Node;
use crate::memory::buffer::Buffer;
use crate::memory::view::View;
use crate::memory::work::fill_work;
use crate::order::command::Command;
use crate::order::tracker::Mode;
use crate::pool::cache::User;

impl Stream {
    /// Allocates `len` elements, and fills them with zeros.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc) and [`fill`](Self::fill).
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let buffer = stream.zeros::<f32>(3)?;
    /// assert_eq!(stream.download(&buffer)?, [0.0; 3]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.alloc_for(len, User::Writer(self.timeline()))?;
        self.fill_bytes(&buffer.view, &[0]).map(|()| buffer)
    }

    /// Sets every element of a buffer to `value`.
    ///
    /// # Errors
    /// The buffer is mapped, or on another device.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let pixels = stream.alloc::<[u8; 3]>(2)?;
    /// stream.fill(&pixels, [255, 128, 0])?;
    /// assert_eq!(stream.download(&pixels)?, [[255, 128, 0]; 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn fill<T: Pod>(&self, target: &Buffer<T>, value: T) -> Result<()> {
        self.fill_bytes(&target.view, shortest_period(bytemuck::bytes_of(&value)))
    }

    fn fill_bytes(&self, view: &View, period: &[u8]) -> Result<()> {
        if !view.is_on(self.executor()) {
            let error = invalid!("the buffer is on {}, which is another context", view.executor());
            return Err(self.report(error, "fill"));
        }
        if view.len == 0 {
            return self.submit_nothing();
        }
        if let Some(recorder) = self.recorder() {
            return recorder
                .add(Node::fill(view, period))
                .map_err(|error| self.report(error, "fill"));
        }
        let ((work, seed), target) = (fill_work(view, period)?, view.access(Mode::Replace));
        let Some(seed) = seed else { return self.submit(Command::new(work, &[target]))?.check() };
        self.submit(Command::new(work, &[seed.access(Mode::Read), target]))?.check()
    }
}

/// The shortest start of `value` that gives all of it when repeated, among the lengths that a
/// device might fill with.
fn shortest_period(value: &[u8]) -> &[u8] {
    let repeats =
        |len: &usize| value.len().is_multiple_of(*len) && value.starts_with(&value[*len..]);
    [1, 2, 4, 8, 16].into_iter().find(repeats).map_or(value, |len| &value[..len])
}
