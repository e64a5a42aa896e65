//! cuFFT's plans: a device's most recent ones, and when each may be destroyed.

use std::collections::VecDeque;
use std::ffi::{c_int, c_longlong, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use streamexec_core::{Buffer, ErrorKind, Executor, Result};

use super::api::*;
use crate::library::addresses::addresses;
use crate::library::exit::{self, unless_exiting};

/// Each plan has tables on the device, outside the pool.
const MAX_PLANS: usize = 32;

#[derive(Clone, PartialEq)]
pub(super) struct Shape {
    pub lengths: Vec<c_longlong>,
    pub batches: c_longlong,
    pub kind: cufftType,
}

/// Streams share one, each with a work area of its own.
#[derive(Clone)]
pub(super) struct Plan {
    pub handle: Handle,
    pub work_bytes: usize,
    /// A byte that every use claims to read, and whose owner destroys the plan. So core keeps the
    /// plan for as long as queued work or a graph has it.
    pub token: Buffer<u8>,
}

#[derive(Clone)]
pub(super) struct Handle {
    api: &'static Api,
    /// It takes one call at a time.
    raw: Arc<Mutex<cufftHandle>>,
    kind: cufftType,
}

/// Destroys a plan when it is dropped.
struct Owner {
    api: &'static Api,
    raw: cufftHandle,
    executor: Executor,
}

pub(super) struct Plans {
    api: &'static Api,
    executor: Executor,
    /// The most recently used is first.
    recent: Mutex<VecDeque<(Shape, Plan)>>,
}

impl Plans {
    pub fn new(executor: &Executor) -> Result<Self> {
        let api = Api::for_device(executor.description())?;
        Ok(Self { api, executor: executor.clone(), recent: Mutex::default() })
    }

    pub fn get(&self, shape: Shape) -> Result<Plan> {
        if let Some(known) = find(&mut self.recent.lock(), &shape) {
            return Ok(known);
        }
        // Making one can take a second, so no lock is held.
        let made = self.make(&shape).or_else(|error| match error.kind() {
            ErrorKind::OutOfMemory => self.executor.trim().and_then(|_| self.make(&shape)),
            _ => Err(error),
        })?;
        let mut recent = self.recent.lock();
        if let Some(first) = find(&mut recent, &shape) {
            return Ok(first);
        }
        recent.push_front((shape, made.clone()));
        recent.truncate(MAX_PLANS);
        Ok(made)
    }

    fn make(&self, Shape { lengths, batches, kind }: &Shape) -> Result<Plan> {
        static WATCHING: Once = Once::new();
        let (api, executor, mut raw, mut work_bytes) = (self.api, &self.executor, 0, 0);
        let byte = executor.alloc::<u8>(1)?;
        let (_, found) = addresses(&executor.stream()?, vec![byte.read()])?;
        // SAFETY: the handle is written to a live value.
        enter(executor, || status("cufftCreate", unsafe { (api.cufftCreate)(&mut raw) }))?;
        let (owner, mut lengths) =
            (Owner { api, raw, executor: executor.clone() }, lengths.clone());
        // SAFETY: the handle is new. With no embeddings, the strides and distances are ignored, and
        // the arrays have no gaps.
        let made = enter(executor, || unsafe {
            status("cufftSetAutoAllocation", (api.cufftSetAutoAllocation)(raw, 0))?;
            let (rank, n, none) = (lengths.len() as c_int, lengths.as_mut_ptr(), null_mut());
            #[rustfmt::skip]
            let code = (api.cufftMakePlanMany64)(
                raw, rank, n, none, 1, 0, none, 1, 0, *kind, *batches, &mut work_bytes,
            );
            status("cufftMakePlanMany64", code)
        });
        WATCHING.call_once(exit::watch);
        made?;
        // SAFETY: the owner keeps the byte, which nothing ever touches.
        let token = unsafe { executor.adopt(found[0], 0..1, (owner, byte))? };
        Ok(Plan {
            handle: Handle { api, raw: Arc::new(raw.into()), kind: *kind },
            work_bytes,
            token,
        })
    }
}

/// Finds a plan, and makes it the most recently used.
fn find(recent: &mut VecDeque<(Shape, Plan)>, shape: &Shape) -> Option<Plan> {
    let entry = recent.remove(recent.iter().position(|(own, _)| own == shape)?)?;
    Some(recent.push_front_mut(entry).1.clone())
}

fn enter(executor: &Executor, calls: impl FnOnce() -> Result<()>) -> Result<()> {
    executor.with_native_context(|| unless_exiting(calls))
}

impl Handle {
    /// Queues the transform.
    ///
    /// # Safety
    /// The plan's context must be current, and its token be kept until the work has finished. The
    /// buffers must have the plan's sizes, be aligned for a complex number, and not be used by other
    /// work. A real inverse overwrites its input.
    pub unsafe fn execute(
        &self,
        stream: cudaStream_t,
        [from, to, work]: [*mut c_void; 3],
        is_inverse: bool,
    ) -> Result<()> {
        let (api, guard) = (self.api, self.raw.lock());
        let (raw, sign) = (*guard, if is_inverse { CUFFT_INVERSE } else { CUFFT_FORWARD });
        // SAFETY: the caller's promise, and the handle is ours for now.
        unless_exiting(|| unsafe {
            status("cufftSetStream", (api.cufftSetStream)(raw, stream))?;
            status("cufftSetWorkArea", (api.cufftSetWorkArea)(raw, work))?;
            match self.kind {
                CUFFT_C2C => {
                    status("cufftExecC2C", (api.cufftExecC2C)(raw, from.cast(), to.cast(), sign))
                }
                CUFFT_Z2Z => {
                    status("cufftExecZ2Z", (api.cufftExecZ2Z)(raw, from.cast(), to.cast(), sign))
                }
                CUFFT_R2C => {
                    status("cufftExecR2C", (api.cufftExecR2C)(raw, from.cast(), to.cast()))
                }
                CUFFT_D2Z => {
                    status("cufftExecD2Z", (api.cufftExecD2Z)(raw, from.cast(), to.cast()))
                }
                CUFFT_C2R => {
                    status("cufftExecC2R", (api.cufftExecC2R)(raw, from.cast(), to.cast()))
                }
                _ => status("cufftExecZ2D", (api.cufftExecZ2D)(raw, from.cast(), to.cast())),
            }
        })
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the plan has no work left, and is not used again.
        let destroy = || unsafe { (self.api.cufftDestroy)(self.raw) };
        _ = enter(&self.executor, || status("cufftDestroy", destroy()));
    }
}
