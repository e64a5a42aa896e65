//! Memory that nothing may write.

use std::sync::Arc;

use bytemuck::Pod;

use super::buffer::Buffer;
use super::guard::HostAccess;
use super::view::View;
use crate::error::Result;
use crate::order::tracker::Mode;
use crate::pool::block::Block;

impl<T: Pod> Buffer<T> {
    /// Waits for its writers, and makes it read-only for good, together with the buffer that it is
    /// a view of and all other views of that. Launches and graphs then read it with no bookkeeping,
    /// from any number of threads.
    ///
    /// Since their reads are not tracked, its memory is free once it has been dropped and every
    /// stream that ever read it has finished the work that it had by then.
    ///
    /// # Errors
    /// Work that should have written it failed, or it is mapped for writing.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let weights = stream.upload(&[1.0f32, 2.0])?;
    /// weights.freeze()?;
    /// assert!(stream.fill(&weights, 0.0).is_err());
    /// assert_eq!(stream.download(&weights)?, [1.0, 2.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn freeze(&self) -> Result<()> {
        let block: &Arc<Block> = &self.view.block;
        if !self.is_frozen() && block.span.is_some() {
            let whole = View::of(block.clone(), self.executor(), 0..block.size);
            let _writers_are_done = HostAccess::new(&whole, Mode::Read)?;
            block.tracker.lock().freeze();
            block.frozen_readers.get_or_init(Box::default);
        }
        Ok(())
    }

    /// Whether it has been [frozen](Self::freeze).
    pub fn is_frozen(&self) -> bool {
        self.view.block.is_frozen()
    }
}
