//! The CUDA backend beside the raw driver, on the same device and in the same context.

mod calls;
mod kernels;
mod transfers;

use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, sys};
use streamexec::{DeviceOptions, Executor, Module, Selector, Source, WaitMode};

pub use self::calls::{allocation, launch, replay, safe_launch};
pub use self::kernels::{mat_vec, sgemm};
pub use self::transfers::{download, pipeline, upload};
use crate::row::{Measured, Skipped, compare, open};

const KERNELS: &str = r#"
    extern "C" __global__ void empty(const float *a, const float *b, float *c) { c[0] += 1; }
    extern "C" __global__ void triple(const unsigned *x, unsigned *y) {
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
        y[i] = 3 * x[i] + 1;
    }"#;

/// Calls the driver through cudarc's raw layer.
macro_rules! raw {
    ($call:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: raw objects are never freed, each row waits for its work, and every length is
        // that of the memory which it goes with.
        unsafe { cudarc::driver::sys::$call($($argument),*) }.result()?
    };
}
use raw;

struct Rig {
    executor: Executor,
    /// It is current on this thread, as the raw calls need.
    context: Arc<CudaContext>,
}

impl Rig {
    fn new() -> Result<Self> {
        let executor = open(spinning())?;
        Ok(Self { executor, context: CudaContext::new(0)? })
    }

    fn is_stand_in(&self) -> bool {
        self.executor.description().name.contains("not a GPU")
    }

    fn module(&self) -> Result<Module> {
        // SAFETY: the source is our own.
        Ok(unsafe { self.executor.compile(source())? })
    }

    /// From the very same cubin as ours.
    fn raw_function(&self, name: &std::ffi::CStr) -> Result<sys::CUfunction> {
        let (cubin, mut module, mut function) = (self.module()?.binary()?, null_mut(), null_mut());
        let code = cubin.as_binary()?.as_ptr();
        raw!(cuModuleLoadData(&mut module, code.cast()));
        raw!(cuModuleGetFunction(&mut function, module, name.as_ptr()));
        Ok(function)
    }

    /// On the stand-in, each side only runs once. `check` looks at what they did.
    fn compare(
        &self,
        peer_name: &str,
        operations: usize,
        mut ours: impl FnMut() -> Result<()>,
        mut peer: impl FnMut() -> Result<()>,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<Measured> {
        if self.is_stand_in() {
            ours().and_then(|()| peer()).and_then(|()| check())?;
            return Err(Skipped("it ran on the stand-in, whose times mean nothing".into()).into());
        }
        let peer_name = format!("{peer_name} on {}", self.executor.description().name);
        compare(&peer_name, operations, ours, peer).and_then(|measured| check().map(|()| measured))
    }
}

/// The raw driver spins too, wherever there are more cores than contexts.
fn spinning() -> Selector {
    let selector = Selector::new("cuda:0").require_format(streamexec::cuda::CUDA_C);
    selector.with_options(DeviceOptions::new().with_wait(WaitMode::Spin))
}

fn source() -> Source {
    Source::text(streamexec::cuda::CUDA_C, KERNELS)
}

fn raw_stream() -> Result<sys::CUstream> {
    let mut stream = null_mut();
    raw!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32));
    Ok(stream)
}

fn raw_memory(bytes: usize) -> Result<sys::CUdeviceptr> {
    let mut address = 0;
    raw!(cuMemAlloc_v2(&mut address, bytes));
    Ok(address)
}
