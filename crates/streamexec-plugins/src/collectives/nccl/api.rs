//! As much of `nccl.h` as the provider uses, under the header's names, and the library itself.

#![expect(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use streamexec_core::{Error, ErrorKind, Result};

use crate::library::{functions, nvidia};

pub type ncclComm_t = *mut c_void;
pub type cudaStream_t = *mut c_void;
pub type ncclResult_t = c_int;
pub type ncclDataType_t = c_int;
pub type ncclRedOp_t = c_int;

pub const ncclSuccess: ncclResult_t = 0;
pub const ncclInvalidUsage: ncclResult_t = 5;
pub const ncclRemoteError: ncclResult_t = 6;
pub const ncclInProgress: ncclResult_t = 7;

pub const ncclSum: ncclRedOp_t = 0;
pub const ncclMax: ncclRedOp_t = 2;
pub const ncclMin: ncclRedOp_t = 3;

pub const ncclInt8: ncclDataType_t = 0;
pub const ncclUint8: ncclDataType_t = 1;
pub const ncclInt32: ncclDataType_t = 2;
pub const ncclUint32: ncclDataType_t = 3;
pub const ncclInt64: ncclDataType_t = 4;
pub const ncclUint64: ncclDataType_t = 5;
pub const ncclFloat16: ncclDataType_t = 6;
pub const ncclFloat32: ncclDataType_t = 7;
pub const ncclFloat64: ncclDataType_t = 8;
pub const ncclBfloat16: ncclDataType_t = 9;

const NCCL_API_MAGIC: c_uint = 0xcafe_beef;
const NCCL_CONFIG_UNDEF_INT: c_int = -0x8000_0000;

/// The oldest release that the provider takes, as `ncclGetVersion` gives it.
const OLDEST: c_int = 21_900;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ncclUniqueId {
    pub internal: [u8; 128],
}

/// As the oldest release has it. Later ones take the fields that they have added as unset.
#[repr(C)]
pub struct ncclConfig_t {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    cgaClusterSize: c_int,
    minCTAs: c_int,
    maxCTAs: c_int,
    netName: *const c_char,
    splitShare: c_int,
    /// Later releases have a field here.
    _padding: c_int,
}

pub const NON_BLOCKING: ncclConfig_t = ncclConfig_t {
    size: size_of::<ncclConfig_t>(),
    magic: NCCL_API_MAGIC,
    version: OLDEST as c_uint,
    blocking: 0,
    cgaClusterSize: NCCL_CONFIG_UNDEF_INT,
    minCTAs: NCCL_CONFIG_UNDEF_INT,
    maxCTAs: NCCL_CONFIG_UNDEF_INT,
    netName: std::ptr::null(),
    splitShare: NCCL_CONFIG_UNDEF_INT,
    _padding: NCCL_CONFIG_UNDEF_INT,
};

functions! {
    fn ncclGetErrorString(result: ncclResult_t) -> *const c_char;
    fn ncclGetUniqueId(uniqueId: *mut ncclUniqueId) -> ncclResult_t;
    fn ncclCommInitRankConfig(
        comm: *mut ncclComm_t, nranks: c_int, commId: ncclUniqueId, rank: c_int,
        config: *mut ncclConfig_t,
    ) -> ncclResult_t;
    fn ncclCommGetAsyncError(comm: ncclComm_t, asyncError: *mut ncclResult_t) -> ncclResult_t;
    fn ncclCommFinalize(comm: ncclComm_t) -> ncclResult_t;
    fn ncclCommDestroy(comm: ncclComm_t) -> ncclResult_t;
    fn ncclCommAbort(comm: ncclComm_t) -> ncclResult_t;
    fn ncclGroupStart() -> ncclResult_t;
    fn ncclGroupEnd() -> ncclResult_t;
    fn ncclAllReduce(
        sendbuff: *const c_void, recvbuff: *mut c_void, count: usize, datatype: ncclDataType_t,
        op: ncclRedOp_t, comm: ncclComm_t, stream: cudaStream_t,
    ) -> ncclResult_t;
    fn ncclReduceScatter(
        sendbuff: *const c_void, recvbuff: *mut c_void, recvcount: usize, datatype: ncclDataType_t,
        op: ncclRedOp_t, comm: ncclComm_t, stream: cudaStream_t,
    ) -> ncclResult_t;
    fn ncclAllGather(
        sendbuff: *const c_void, recvbuff: *mut c_void, sendcount: usize, datatype: ncclDataType_t,
        comm: ncclComm_t, stream: cudaStream_t,
    ) -> ncclResult_t;
    fn ncclBroadcast(
        sendbuff: *const c_void, recvbuff: *mut c_void, count: usize, datatype: ncclDataType_t,
        root: c_int, comm: ncclComm_t, stream: cudaStream_t,
    ) -> ncclResult_t;
    fn ncclSend(
        sendbuff: *const c_void, count: usize, datatype: ncclDataType_t, peer: c_int,
        comm: ncclComm_t, stream: cudaStream_t,
    ) -> ncclResult_t;
    fn ncclRecv(
        recvbuff: *mut c_void, count: usize, datatype: ncclDataType_t, peer: c_int,
        comm: ncclComm_t, stream: cudaStream_t,
    ) -> ncclResult_t;
}

/// The version is queried first, since an old release also lacks some of the other functions.
mod version {
    use super::{c_int, functions, ncclResult_t};

    functions! {
        fn ncclGetVersion(version: *mut c_int) -> ncclResult_t;
    }
}

impl Api {
    pub fn get() -> Result<&'static Self> {
        static API: LazyLock<Result<Api>> = LazyLock::new(load);
        API.as_ref().map_err(Clone::clone)
    }

    /// Whether the call has finished. Otherwise it goes on in the background.
    pub fn status(&self, call: &str, code: ncclResult_t) -> Result<bool> {
        let (kind, fix) = match code {
            ncclSuccess | ncclInProgress => return Ok(code == ncclSuccess),
            ncclRemoteError => (ErrorKind::Failed, "look at the other ranks, and at the network"),
            ncclInvalidUsage => {
                (ErrorKind::Driver, "give each rank a GPU of its own; NCCL_DEBUG=WARN tells more")
            }
            _ => (ErrorKind::Driver, "set NCCL_DEBUG=WARN to see why"),
        };
        // SAFETY: it gives a constant C string for any code.
        let text = unsafe { std::ffi::CStr::from_ptr((self.ncclGetErrorString)(code)) };
        let cause = format!("{call} failed: {}", text.to_string_lossy());
        Err(Error::new(kind, cause).with_code(code.into()).with_fix(fix))
    }
}

fn load() -> Result<Api> {
    let fix = "install NCCL 2.19 or later, on the loader's path or under CUDA_HOME";
    let mut version = 0;
    // SAFETY: the library is the system's or the user's, and has the types of nccl.h.
    unsafe {
        let library = nvidia::open("libnccl.so.2", "nccl", fix)?;
        (version::Api::of(library)?.ncclGetVersion)(&mut version);
        if version >= OLDEST {
            return Api::of(library);
        }
    }
    // Up to 2.8 the minor number had one digit.
    let scale = if version < 10_000 { 1000 } else { 10_000 };
    let cause = format!("NCCL {}.{} is too old", version / scale, version % scale / 100);
    Err(Error::new(ErrorKind::LibraryMissing, cause).with_fix(fix))
}
