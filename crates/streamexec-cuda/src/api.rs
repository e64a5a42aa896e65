//! The driver's entry points that the backend uses.

use std::ffi::{c_char, c_void};

use cudarc::driver::sys::{
    self, CUDA_MEMCPY2D, CUDA_MEMCPY3D_PEER, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr,
    CUevent, CUfunc_cache, CUfunction, CUfunction_attribute, CUgraph, CUgraphExec, CUjit_option,
    CUmodule, CUstream, CUuuid,
};

use crate::library::entry_points;

/// The entry points that a driver may lack. Each has the version of CUDA from which drivers have
/// it.
pub(crate) const OPTIONAL: [(&str, &str); 18] = [
    ("cuCtxEnablePeerAccess", "4.0"),
    ("cuCtxSetCacheConfig", "3.2"),
    ("cuCtxSetSharedMemConfig", "4.2"),
    ("cuDeviceCanAccessPeer", "4.0"),
    ("cuEventElapsedTime", "2.0"),
    ("cuEventElapsedTime_v2", "12.8"),
    ("cuFuncGetName", "12.3"),
    ("cuFuncGetParamInfo", "12.4"),
    ("cuFuncLoad", "12.4"),
    ("cuGetErrorName", "6.0"),
    ("cuGetErrorString", "6.0"),
    ("cuLaunchCooperativeKernel", "9.0"),
    ("cuMemcpy3DPeerAsync", "4.0"),
    ("cuModuleEnumerateFunctions", "12.4"),
    ("cuModuleGetFunctionCount", "12.4"),
    ("cuModuleGetGlobal_v2", "3.2"),
    ("cuOccupancyMaxActiveBlocksPerMultiprocessor", "6.5"),
    ("cuThreadExchangeStreamCaptureMode", "10.1"),
];

entry_points! {
    Api, sys;
    checked {
        cuInit(flags: u32);
        cuDriverGetVersion(version: *mut i32);

        cuDeviceGetCount(count: *mut i32);
        cuDeviceGet(device: *mut CUdevice, ordinal: i32);
        cuDeviceGetName(name: *mut c_char, room: i32, device: CUdevice);
        cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
        cuDeviceGetPCIBusId(address: *mut c_char, room: i32, device: CUdevice);
        cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
        cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice);
        cuDeviceCanAccessPeer(can: *mut i32, device: CUdevice, peer: CUdevice);

        cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        cuDevicePrimaryCtxRelease_v2(device: CUdevice);
        cuCtxGetCurrent(context: *mut CUcontext);
        cuCtxSetCurrent(context: CUcontext);
        cuCtxPushCurrent_v2(context: CUcontext);
        cuCtxPopCurrent_v2(context: *mut CUcontext);
        cuCtxSetCacheConfig(preference: CUfunc_cache);
        cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32);
        cuCtxEnablePeerAccess(peer: CUcontext, flags: u32);

        cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
        cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
        cuMemFree_v2(address: CUdeviceptr);
        cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: u32);
        cuMemFreeHost(pointer: *mut c_void);

        cuStreamCreateWithPriority(stream: *mut CUstream, flags: u32, priority: i32);
        cuStreamDestroy_v2(stream: CUstream);
        cuStreamQuery(stream: CUstream);
        cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);

        cuEventCreate(event: *mut CUevent, flags: u32);
        cuEventDestroy_v2(event: CUevent);
        cuEventRecord(event: CUevent, stream: CUstream);
        cuEventQuery(event: CUevent);
        cuEventSynchronize(event: CUevent);

        cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
        cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemcpyPeerAsync(
            to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext,
            bytes: usize, stream: CUstream
        );
        cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
        cuMemcpy3DPeerAsync(copy: *const CUDA_MEMCPY3D_PEER, stream: CUstream);
        cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: CUstream);
        cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: CUstream);
        cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: CUstream);

        cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
        cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
        cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
        cuGraphDestroy(graph: CUgraph);
        cuGraphExecDestroy(executable: CUgraphExec);

        cuModuleLoadDataEx(
            module: *mut CUmodule, image: *const c_void,
            count: u32, options: *mut CUjit_option, values: *mut *mut c_void
        );
        cuModuleUnload(module: CUmodule);
        cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        cuModuleGetGlobal_v2(
            address: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char
        );
        cuOccupancyMaxActiveBlocksPerMultiprocessor(
            blocks: *mut i32, function: CUfunction, threads: i32, shared_bytes: usize
        );
        cuLaunchCooperativeKernel(
            function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
            shared_bytes: u32, stream: CUstream, each: *mut *mut c_void
        );
        cuFuncGetAttribute(value: *mut i32, attribute: CUfunction_attribute, function: CUfunction);
        cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: i32);
        cuLaunchKernel(
            function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
            shared_bytes: u32, stream: CUstream, each: *mut *mut c_void, extra: *mut *mut c_void
        );
    }
    unchecked {
        cuGetErrorName(code: u32, name: *mut *const c_char);
        cuGetErrorString(code: u32, text: *mut *const c_char);
        cuCtxSetSharedMemConfig(banks: u32);
        cuThreadExchangeStreamCaptureMode(mode: *mut u32);
        cuStreamBeginCapture_v2(stream: CUstream, mode: u32);
        cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
        cuEventElapsedTime_v2(milliseconds: *mut f32, start: CUevent, end: CUevent);
        cuModuleGetFunctionCount(count: *mut u32, module: CUmodule);
        cuModuleEnumerateFunctions(functions: *mut CUfunction, count: u32, module: CUmodule);
        cuFuncLoad(function: CUfunction);
        cuFuncGetName(name: *mut *const c_char, function: CUfunction);
        cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, size: *mut usize);
    }
}
