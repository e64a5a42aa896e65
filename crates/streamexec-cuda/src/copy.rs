//! Chooses the driver's call for a copy.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::CUmemorytype::{self, CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUDA_MEMCPY3D_PEER, CUcontext, CUdeviceptr, CUstream};
use streamexec_core::Result;
use streamexec_core::backend::{CopyCommand, Side};

use crate::api::Api;
use crate::library::Status;
use crate::memory::CudaMemory;

/// The first byte of one side, in the fields that the driver's descriptions have.
#[derive(Clone, Copy)]
struct Endpoint {
    kind: CUmemorytype,
    host: *mut c_void,
    device: CUdeviceptr,
    context: CUcontext,
    pitch: usize,
}

impl Endpoint {
    fn new(side: Side<'_>, pitch: usize) -> Result<Self> {
        let (host, device, context) = (null_mut(), 0, null_mut());
        Ok(match side {
            Side::Host(host) => {
                Self { kind: CU_MEMORYTYPE_HOST, host: host.cast(), device, context, pitch }
            }
            Side::Device(region) => {
                let (device, context) = CudaMemory::locate(&region)?;
                Self { kind: CU_MEMORYTYPE_DEVICE, host, device, context: context.raw.0, pitch }
            }
        })
    }

    fn row(self, row: usize) -> Self {
        let skip = row * self.pitch;
        Self { host: self.host.wrapping_byte_add(skip), device: self.device + skip as u64, ..self }
    }
}

pub(crate) struct Transfer {
    from: Endpoint,
    to: Endpoint,
    width: usize,
    rows: usize,
}

impl Transfer {
    pub fn new(command: &CopyCommand<'_>) -> Result<Self> {
        Ok(Self {
            from: Endpoint::new(command.source, command.source_pitch)?,
            to: Endpoint::new(command.target, command.target_pitch)?,
            width: command.width,
            rows: command.rows,
        })
    }

    pub fn is_between_devices(&self) -> bool {
        self.from.kind == self.to.kind && self.from.context != self.to.context
    }

    /// Queues one row.
    ///
    /// # Safety
    /// As for `backend::Stream::copy`, with the stream's context current.
    pub unsafe fn queue_row(&self, api: &Api, stream: CUstream, row: usize) -> Result<(), Status> {
        let (from, to, bytes) = (self.from.row(row), self.to.row(row), self.width);
        // SAFETY: the caller's promise.
        unsafe {
            if from.kind == CU_MEMORYTYPE_HOST {
                api.cuMemcpyHtoDAsync_v2(to.device, from.host, bytes, stream)
            } else if to.kind == CU_MEMORYTYPE_HOST {
                api.cuMemcpyDtoHAsync_v2(to.host, from.device, bytes, stream)
            } else if self.is_between_devices() {
                api.cuMemcpyPeerAsync(
                    to.device,
                    to.context,
                    from.device,
                    from.context,
                    bytes,
                    stream,
                )
            } else {
                api.cuMemcpyDtoDAsync_v2(to.device, from.device, bytes, stream)
            }
        }
    }

    /// Queues all rows in one call.
    ///
    /// # Safety
    /// As for `queue_row`.
    pub unsafe fn queue_rows(&self, api: &Api, stream: CUstream) -> Result<(), Status> {
        let Self { from, to, width, rows } = *self;
        macro_rules! described {
            ($type:ident { $($rest:tt)* }) => {
                $type {
                    srcMemoryType: from.kind, srcHost: from.host, srcDevice: from.device,
                    srcArray: null_mut(), srcXInBytes: 0, srcY: 0, srcPitch: from.pitch,
                    dstMemoryType: to.kind, dstHost: to.host, dstDevice: to.device,
                    dstArray: null_mut(), dstXInBytes: 0, dstY: 0, dstPitch: to.pitch,
                    WidthInBytes: width, Height: rows, $($rest)*
                }
            };
        }
        if !self.is_between_devices() {
            // SAFETY: the caller's promise.
            return unsafe { api.cuMemcpy2DAsync_v2(&described!(CUDA_MEMCPY2D {}), stream) };
        }
        let copy = described!(CUDA_MEMCPY3D_PEER {
            srcContext: from.context,
            srcZ: 0,
            srcLOD: 0,
            srcHeight: rows,
            dstContext: to.context,
            dstZ: 0,
            dstLOD: 0,
            dstHeight: rows,
            Depth: 1,
        });
        // SAFETY: the caller's promise.
        unsafe { api.cuMemcpy3DPeerAsync(&copy, stream) }
    }
}
