//! cuBLAS, for CUDA.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use streamexec_core::{
    DeviceDescription, Error, ErrorKind, Executor, NativeCall, Provider, Result, ScalarType,
    Stream, dlpack,
};

use super::portable::Portable;
use super::product::{Blas, Matrix, Product};
use super::workspace::Workspace;
use crate::library::nvidia::{self, capability};
use crate::library::{self, check_driver, function, open};
use crate::support::invalid;

const COMPUTE_32F: i32 = 68;
const COMPUTE_64F: i32 = 70;
const COMPUTE_32F_FAST_TF32: i32 = 77;
const DEFAULT_ALGORITHM: i32 = -1;
/// Without this flag, cuBLAS may add split-K partial sums in the output's type.
const DISALLOW_REDUCED_PRECISION_REDUCTION: i32 = 16;

type Pointer = *mut c_void;

#[derive(Clone, Copy)]
struct Api {
    create: unsafe extern "C" fn(*mut Pointer) -> i32,
    /// This and `retain` are the CUDA driver's functions, not cuBLAS's.
    current_device: unsafe extern "C" fn(*mut i32) -> i32,
    retain: unsafe extern "C" fn(*mut Pointer, i32) -> i32,
    set_math_mode: unsafe extern "C" fn(Pointer, i32) -> i32,
    set_stream: unsafe extern "C" fn(Pointer, Pointer) -> i32,
    set_workspace: unsafe extern "C" fn(Pointer, Pointer, usize) -> i32,
    gemm: Gemm,
}

#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    Pointer, i32, i32, i32, i32, i32, *const c_void, Pointer, i32, i32, i64, Pointer, i32, i32, i64,
    *const c_void, Pointer, i32, i32, i64, i32, i32, i32,
) -> i32;

/// The library has to be no newer than the driver, so each major version is looked for by itself.
static APIS: [LazyLock<Result<Api>>; 2] = [LazyLock::new(|| load(12)), LazyLock::new(|| load(13))];

fn load(major: u32) -> Result<Api> {
    let (file, driver) = match cfg!(windows) {
        true => (format!("cublas64_{major}.dll"), "nvcuda.dll"),
        false => (format!("libcublas.so.{major}"), "libcuda.so.1"),
    };
    // SAFETY: the library is the system's or the user's, and these are the types in cublas_api.h.
    unsafe {
        let fix = "install cuBLAS, on the loader's path or under CUDA_HOME";
        let library = nvidia::open(&file, "cublas", fix)?;
        let driver = open([driver.into()], "install NVIDIA's driver")?;
        Ok(Api {
            create: function(library, "cublasCreate_v2")?,
            current_device: function(driver, "cuCtxGetDevice")?,
            retain: function(driver, "cuDevicePrimaryCtxRetain")?,
            set_math_mode: function(library, "cublasSetMathMode")?,
            set_stream: function(library, "cublasSetStream_v2")?,
            set_workspace: function(library, "cublasSetWorkspace_v2")?,
            gemm: function(library, "cublasGemmStridedBatchedEx")?,
        })
    }
}

fn status(call: &str, code: i32) -> Result<()> {
    const ALLOC_FAILED: i32 = 3;
    let full = || Error::new(ErrorKind::OutOfMemory, format_args!("{call} found no room"));
    if code == ALLOC_FAILED {
        Err(full().with_code(code.into()))
    } else {
        library::status(call, code)
    }
}

fn api_for(device: &DeviceDescription) -> Result<Api> {
    nvidia::newest_for(device, |toolkit| APIS[toolkit as usize - 12].clone())
}

/// The most handles of a context. Further streams share them, each with a workspace of its own.
const MAX_HANDLES: usize = 8;

/// The address of a `cublasHandle_t`, which takes one call at a time.
type Handle = Arc<Mutex<usize>>;

/// Handles are never destroyed. That would wait for the whole device, which invalidates any stream
/// capture on it, and must not happen while the process exits.
fn handle_for(api: Api, executor: &Executor) -> Result<Handle> {
    static ALL: Mutex<BTreeMap<usize, Vec<Handle>>> = Mutex::new(BTreeMap::new());
    let mut all = ALL.lock();
    let own = all.entry(executor.native_context().addr()).or_default();
    let idlest = own.iter().min_by_key(|handle| Arc::strong_count(handle));
    if let Some(handle) = idlest.filter(|it| Arc::strong_count(it) == 1 || own.len() == MAX_HANDLES)
    {
        return Ok(handle.clone());
    }
    // SAFETY: the context is current, and each result is written to a live value.
    let raw = executor.with_native_context(|| unsafe {
        let (mut device, mut raw) = (0, ptr::null_mut());
        library::status("cuCtxGetDevice", (api.current_device)(&mut device))?;
        status("cublasCreate", (api.create)(&mut raw))?;
        status(
            "cublasSetMathMode",
            (api.set_math_mode)(raw, DISALLOW_REDUCED_PRECISION_REDUCTION),
        )?;
        // The context has to last as long as the handle does.
        library::status("cuDevicePrimaryCtxRetain", (api.retain)(&mut ptr::null_mut(), device))?;
        Ok(raw.expose_provenance())
    })?;
    Ok(own.push_mut(Arc::new(raw.into())).clone())
}

pub(super) struct CuBlas {
    api: Api,
    /// The executor in whose context the handle was made.
    executor: Executor,
    handle: Handle,
    workspace: Workspace,
    /// The fallback for what cuBLAS lacks, if the device compiles source.
    portable: Option<Arc<dyn Blas>>,
}

impl Provider for CuBlas {
    type Kind = dyn Blas;
    const NAME: &str = "cublas";
    const RANK: i32 = 10;

    fn check(_: &str, device: &DeviceDescription) -> Result<()> {
        check_driver(device, dlpack::CUDA, "cuda").and_then(|()| api_for(device)).map(drop)
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Blas>> {
        let (executor, device) = (stream.executor(), stream.executor().description());
        // The sizes that NVIDIA recommends.
        let is_hopper = capability(device) >= 9.0;
        let workspace = Workspace::new(stream, if is_hopper { 32 << 20 } else { 4 << 20 })?;
        let api = api_for(device)?;
        let handle = handle_for(api, executor)?;
        let portable = Portable::check("", device).and_then(|()| Portable::create(stream)).ok();
        Ok(Arc::new(Self { api, executor: executor.clone(), handle, workspace, portable }))
    }
}

impl Blas for CuBlas {
    fn gemm(&self, stream: &Stream, product: &Product) -> Result<()> {
        let (&Product { m, n, k, batches, alpha, beta, .. }, [a, b, c]) =
            (product, &product.matrices);
        let executor = stream.executor();
        if !executor.shares_context(&self.executor) {
            let own = &self.executor;
            return Err(invalid(format_args!("this cuBLAS is of {own}, which is another context")));
        }
        // cuBLAS's documentation does not say that it scales C when k is 0.
        let needs_fallback =
            k == 0 || product.input == ScalarType::Bf16 && capability(executor.description()) < 8.0;
        if let Some(portable) = self.portable.as_ref().filter(|_| needs_fallback) {
            return portable.gemm(stream, product);
        }
        let numbers = [m, n, k, batches, a.leading, b.leading, c.leading];
        if numbers.iter().any(|number| i32::try_from(*number).is_err()) {
            return Err(Error::new(ErrorKind::Unsupported, "cuBLAS takes no size past 2^31 - 1"));
        }
        let [m, n, k, batches, lda, ldb, ldc] = numbers.map(|number| number as i32);
        // cuBLAS's documentation forbids the matrices of C to overlap, and makes no exception for a
        // batch of one.
        let stride = |own: &Matrix| if batches == 1 { own.bytes.len() } else { own.stride } as i64;
        let ([sa, sb, sc], [ta, tb]) =
            ([a, b, c].map(stride), [a, b].map(|own| own.transposed.into()));
        let [input, output] = [product.input, product.output].map(|scalar| match scalar {
            ScalarType::F64 => 1,
            ScalarType::F16 => 2,
            ScalarType::Bf16 => 14,
            _ => 0,
        });
        let compute = match product.input {
            ScalarType::F64 => COMPUTE_64F,
            ScalarType::F32 if product.allow_tf32 => COMPUTE_32F_FAST_TF32,
            _ => COMPUTE_32F,
        };
        let workspace = self.workspace.get(stream, product)?;
        let (api, handle, workspace_bytes) = (self.api, self.handle.clone(), workspace.len());
        let call = move |call: &NativeCall<'_>| {
            let address = |at| call.buffer(at).map(|own| own.handle.wrapping_byte_add(own.offset));
            // Inputs that are never read still need an address.
            let (c, workspace) = (address(2)?, address(3)?);
            let (a, b) = if k == 0 { (workspace, workspace) } else { (address(0)?, address(1)?) };
            let (doubles, singles) = ([alpha, beta], [alpha as f32, beta as f32]);
            let [alpha, beta]: [*const c_void; 2] = [0, 1].map(|at| match compute {
                COMPUTE_64F => ptr::from_ref(&doubles[at]).cast(),
                _ => ptr::from_ref(&singles[at]).cast(),
            });
            let guard = handle.lock();
            let raw = ptr::with_exposed_provenance_mut(*guard);
            // SAFETY: the handle is ours for now, and of the stream's context. The GEMM lies within
            // the buffers.
            unsafe {
                // In this order, since a new stream resets the workspace.
                status("cublasSetStream", (api.set_stream)(raw, call.stream()))?;
                status("cublasSetWorkspace", (api.set_workspace)(raw, workspace, workspace_bytes))?;
                // cuBLAS is column-major, so it is given the transposed GEMM: Cᵀ = Bᵀ Aᵀ.
                #[rustfmt::skip]
                let code = (api.gemm)(
                    raw, tb, ta, n, m, k, alpha, b, input, ldb, sb, a, input, lda, sa, beta,
                    c, output, ldc, sc, batches, compute, DEFAULT_ALGORITHM,
                );
                status("cublasGemmStridedBatchedEx", code)
            }
        };
        let args = (a.bytes.read(), b.bytes.read(), c.bytes.write(), workspace.write());
        // SAFETY: cuBLAS queues on that stream alone, and writes the elements of C and its workspace.
        unsafe { stream.native_nonblocking("gemm", args, call) }
    }
}
