//! Graphs, which the driver captures from a stream of their own.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::CUgraphExec_st;
use parking_lot::Mutex;
use streamexec_core::Result;
use streamexec_core::backend::{Graph, Stream};

use crate::context::Context;
use crate::driver::Raw;
use crate::library::Status;

/// In this capture mode any thread may allocate meanwhile, as a library does to load its kernels.
/// Waiting for the whole context still fails and invalidates the capture, which is what the option
/// `graphs` is for.
const RELAXED: u32 = 2;

pub(crate) struct CudaGraph {
    /// NVIDIA's reference lets only one thread at a time use a graph.
    pub raw: Mutex<Raw<CUgraphExec_st>>,
    context: Arc<Context>,
}

impl CudaGraph {
    /// # Safety
    /// `stream` must be a new one of the context, which nothing else uses.
    pub unsafe fn capture(
        context: &Arc<Context>,
        stream: &dyn Stream,
        record: &mut dyn FnMut(&dyn Stream) -> Result<()>,
    ) -> Result<Self> {
        let (api, handle) = (context.enter_relaxed()?, stream.handle().cast());
        let (mut graph, mut raw) = (null_mut(), null_mut());
        // SAFETY: the caller's promise, and each result is written to a live pointer.
        unsafe {
            api.cuStreamBeginCapture_v2(handle, RELAXED)?;
            let recorded = record(stream);
            let ended = api.cuStreamEndCapture(handle, &mut graph);
            let made = recorded.and(ended.map_err(Into::into));
            let made = made.and_then(|()| Ok(api.cuGraphInstantiateWithFlags(&mut raw, graph, 0)?));
            if !graph.is_null() {
                api.cuGraphDestroy(graph).unwrap_or_else(Status::warn);
            }
            made.map(|()| Self { raw: Raw(raw).into(), context: context.clone() })
        }
    }
}

impl Graph for CudaGraph {}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        let raw = self.raw.get_mut().0;
        // SAFETY: it is not used again. The driver frees one that is running once it has finished.
        self.context.release(|api| unsafe { api.cuGraphExecDestroy(raw) });
    }
}
