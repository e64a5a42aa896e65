//! A module's variables, as buffers.
//!
//! Nothing tells which kernels use which variable. So each one that has been handed out is an
//! indirect argument of every launch of the module's kernels.

use crate::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;

use crate::sync::{Mutex, rank};

use super::args::Arg;
use crate::contract::foreign::{AdoptRequest, Owner};
use crate::contract::module::{Global, Module};
use crate::error::{Result, invalid};
use crate::executor::Executor;
use crate::memory::buffer::Buffer;
use crate::order::stream_set::StreamSet;
use crate::order::tracker::Tracker;

#[derive(Default)]
pub(crate) struct Globals {
    has_any: AtomicBool,
    /// A graph has one of the module's kernels, with the variables that there were by then.
    is_recorded: AtomicBool,
    handed_out: Mutex<Vec<GlobalBuffer>, { rank::HANDLE }>,
}

#[derive(Clone)]
pub(crate) struct GlobalBuffer {
    address: usize,
    is_constant: bool,
    bytes: Buffer<u8>,
}

impl GlobalBuffer {
    pub fn as_arg(&self) -> Arg<'_> {
        let is_written = !self.is_constant && !self.bytes.is_frozen();
        if is_written { self.bytes.write() } else { self.bytes.read() }.indirect()
    }
}

impl Globals {
    pub fn get(
        &self,
        executor: &Executor,
        module: &Arc<dyn Module>,
        launching_streams: &StreamSet,
        name: &str,
    ) -> Result<Buffer<u8>> {
        let Global { handle, bytes, is_constant } = module.global(name)?;
        let mut handed_out = self.handed_out.lock();
        if let Some(known) = handed_out.iter().find(|known| known.address == handle.addr()) {
            return Ok(known.bytes.clone());
        }
        if self.is_recorded.load(Ordering::Acquire) {
            let error = invalid!("a graph with the module's kernels would not be ordered with it");
            return Err(error.with_fix("get the variable before you record the graph"));
        }
        let request = AdoptRequest::new(handle, bytes, Owner::new(module.clone()));
        // SAFETY: the backend has vouched for the memory while the module lives. From now on each
        // launch is ordered with the buffer, and the buffer's uses follow all earlier ones.
        let view = unsafe { executor.adopt_bytes(&request)? };
        let (context, block) = (executor.context(), &view.block);
        let tracker =
            Tracker::new(context.device_pool.rules.indivisible, launching_streams.tails());
        *block.tracker.lock() = tracker;
        let bytes = Buffer::from_view(view);
        handed_out.push(GlobalBuffer { address: handle.addr(), is_constant, bytes: bytes.clone() });
        self.has_any.store(true, Ordering::Release);
        Ok(bytes)
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Acquire)
    }

    pub fn handed_out(&self) -> Vec<GlobalBuffer> {
        self.handed_out.lock().clone()
    }

    pub fn note_recording(&self) {
        self.is_recorded.store(true, Ordering::Release);
    }
}
