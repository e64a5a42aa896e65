//! A subgraph as one node of the runtime.

use std::ffi::c_void;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use streamexec::Buffer;

use super::status::{report, result};
use super::sys::*;
use super::value::{self, Target};
use super::{hand_over, stream};
use crate::device::StreamSlot;
use crate::run::{Location, Subgraph};

#[repr(C)]
pub struct Compute {
    table: OrtNodeComputeInfo,
    subgraph: Subgraph,
    /// For runs to which the runtime gives no stream.
    slot: Arc<StreamSlot>,
}

/// Concurrent runs share it.
const _: fn() = || {
    fn is_shared<T: Send + Sync>() {}
    is_shared::<Compute>();
};

impl Compute {
    pub fn create(subgraph: Subgraph, slot: Arc<StreamSlot>) -> *mut OrtNodeComputeInfo {
        let table = OrtNodeComputeInfo {
            ort_version_supported: ORT_API_VERSION,
            CreateState: Some(create_state),
            Compute: Some(compute),
            ReleaseState: Some(release_state),
        };
        hand_over(Self { table, subgraph, slot })
    }

    unsafe fn run(&self, context: *mut OrtKernelContext) -> Result<()> {
        // SAFETY: the caller's promise.
        let handle =
            unsafe { result(|out| (api().KernelContext_GetGPUComputeStream)(context, out)) }?;
        let slot = stream::choose(stream::by_handle(handle), &self.slot);
        let mut inputs = Vec::new();
        for (at, declared) in self.subgraph.inputs().iter().enumerate() {
            // SAFETY: the context has the subgraph's inputs, which outlive this call.
            let input = unsafe {
                result(|out| (api().KernelContext_GetInput)(context, at, out)).and_then(|tensor| {
                    ensure!(!tensor.is_null(), "it is missing");
                    value::input(tensor)
                })
            };
            inputs.push(input.with_context(|| format!("input {:?}", declared.name))?);
        }
        self.subgraph.run(&slot.stream()?, &inputs, &|at, shape, bytes: &Buffer<u8>| {
            let shape = Vec::from_iter(shape.iter().map(|size| *size as i64));
            // SAFETY: the output is ours to write until we return.
            let target = unsafe {
                let tensor = result(|out| {
                    (api().KernelContext_GetOutput)(context, at, shape.as_ptr(), shape.len(), out)
                })?;
                ensure!(!tensor.is_null(), "the runtime has no tensor for its output");
                Target::of(tensor)?
            };
            target.write(&Location::Device(bytes.clone()), &slot)
        })
    }
}

unsafe extern "C" fn create_state(
    _: *mut OrtNodeComputeInfo,
    _: *mut OrtNodeComputeContext,
    state: *mut *mut c_void,
) -> Status {
    // SAFETY: the runtime's promise.
    unsafe { *state = std::ptr::null_mut() };
    std::ptr::null_mut()
}

unsafe extern "C" fn release_state(_: *mut OrtNodeComputeInfo, _: *mut c_void) {}

unsafe extern "C" fn compute(
    this: *mut OrtNodeComputeInfo,
    _: *mut c_void,
    context: *mut OrtKernelContext,
) -> Status {
    // SAFETY: it is an object of ours.
    report(|| unsafe { (*this.cast::<Compute>()).run(context) })
}
