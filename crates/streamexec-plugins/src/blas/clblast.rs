//! CLBlast, for OpenCL.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use streamexec_core::{
    DeviceDescription, NativeBuffer, NativeCall, Provider, Result, ScalarType, Stream, dlpack,
};

use super::portable::Portable;
use super::product::{Blas, Product};
use crate::library::{check_driver, function, open, status};
use crate::support::invalid;

const ROW_MAJOR: i32 = 101;
const NO_TRANSPOSE: i32 = 111;
/// CLBlast indexes with 32 bits.
const ADDRESSABLE_BYTES: u64 = 1 << 32;
/// Fewer multiplications than this are not worth a call for each batch.
const MIN_WORK: usize = 1 << 18;

type Handle = *mut c_void;
#[rustfmt::skip]
type Routine<T> = unsafe extern "C" fn(
    i32, i32, i32, usize, usize, usize, T, Handle, usize, usize, Handle, usize, usize,
    T, Handle, usize, usize, *mut Handle, *mut Handle,
) -> i32;

/// The routines for `f32` and `f64`. CLBlast's batched routine is not used: for large GEMMs it
/// ignores offsets and strides.
static API: LazyLock<Result<(Routine<f32>, Routine<f64>)>> = LazyLock::new(|| {
    // SAFETY: the library is the system's, and these are the types in clblast_c.h.
    unsafe {
        let names = ["libclblast.so.1".into(), libloading::library_filename("clblast").into()];
        let library = open(names, "install CLBlast")?;
        Ok((function(library, "CLBlastSgemm")?, function(library, "CLBlastDgemm")?))
    }
});

/// It holds the portable provider, as the fallback for what CLBlast lacks.
pub(super) struct ClBlast(Arc<dyn Blas>);

impl Provider for ClBlast {
    type Kind = dyn Blas;
    const NAME: &str = "clblast";
    const RANK: i32 = 10;

    fn check(platform: &str, device: &DeviceDescription) -> Result<()> {
        check_driver(device, dlpack::OPENCL, "opencl")
            .and_then(|()| Portable::check(platform, device))?;
        API.clone().map(drop)
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Blas>> {
        Ok(Arc::new(Self(Portable::create(stream)?)))
    }
}

impl Blas for ClBlast {
    fn gemm(&self, stream: &Stream, product: &Product) -> Result<()> {
        let device = stream.executor().description();
        check_driver(device, dlpack::OPENCL, "opencl")?;
        // CLBlast sums half floats in their own type, refuses a size of 0, and has no path for one
        // row that leaves C unread. Nor can it be told to compile ahead.
        let is_addressable = |bytes: &streamexec_core::Buffer<u8>| {
            ((bytes.allocation_offset() + bytes.len()) as u64) < ADDRESSABLE_BYTES
        };
        let Product { m, n, k, batches, .. } = *product;
        let is_supported = k > 0
            && !product.any_size
            && m.min(n) > 1
            && (batches == 1 || (m * n).saturating_mul(k) >= MIN_WORK)
            && has_room_to_pad(product, device);
        let (singles, doubles) = API.clone()?;
        match product.input {
            _ if !(is_supported
                && product.matrices.iter().all(|own| is_addressable(&own.bytes))) =>
            {
                self.0.gemm(stream, product)
            }
            ScalarType::F32 => {
                run(stream, product, singles, [product.alpha as f32, product.beta as f32])
            }
            ScalarType::F64 => run(stream, product, doubles, [product.alpha, product.beta]),
            _ => self.0.gemm(stream, product),
        }
    }
}

/// CLBlast may copy all three matrices into one buffer, padded to its tiles, and indexes that with
/// an `int`.
fn has_room_to_pad(product: &Product, device: &DeviceDescription) -> bool {
    const LARGEST_TILE: u128 = 256;
    let [m, n, k] =
        [product.m, product.n, product.k].map(|len| (len as u128).next_multiple_of(LARGEST_TILE));
    let elements = (m * k).saturating_add(k * n).saturating_add(m * n);
    elements < 1 << 31
        && elements * product.input.size() as u128 <= device.limits.max_allocation.into()
}

fn run<T: Copy + Send + Sync + 'static>(
    stream: &Stream,
    product: &Product,
    routine: Routine<T>,
    [alpha, beta]: [T; 2],
) -> Result<()> {
    let (&Product { m, n, k, batches, .. }, [a, b, c]) = (product, &product.matrices);
    let [ta, tb] = [a, b].map(|own| NO_TRANSPOSE + i32::from(own.transposed));
    let [(lda, sa), (ldb, sb), (ldc, sc)] = [a, b, c].map(|own| (own.leading, own.stride));
    let call = move |call: &NativeCall<'_>| {
        // A graph may have been given other buffers.
        let locate = |at: usize| match call.buffer(at)? {
            NativeBuffer { handle, offset, len, .. }
                if ((offset + len) as u64) < ADDRESSABLE_BYTES =>
            {
                Ok((handle, offset / size_of::<T>()))
            }
            _ => Err(invalid("CLBlast reaches only 4 GiB into an allocation")),
        };
        let ((a, at_a), (b, at_b), (c, at_c), queue) =
            (locate(0)?, locate(1)?, locate(2)?, &mut call.stream());
        (0..batches).try_for_each(|batch| {
            let (at_a, at_b, at_c) = (at_a + batch * sa, at_b + batch * sb, at_c + batch * sc);
            // SAFETY: the handles are alive, and the GEMM lies within the buffers.
            #[rustfmt::skip]
            let code = unsafe {
                routine(
                    ROW_MAJOR, ta, tb, m, n, k, alpha, a, at_a, lda, b, at_b, ldb, beta, c, at_c, ldc,
                    queue, null_mut(),
                )
            };
            status("CLBlast's GEMM", code)
        })
    };
    // SAFETY: CLBlast queues on that queue alone, reads A and B, and writes the elements of C.
    unsafe {
        stream.native_nonblocking("gemm", (a.bytes.read(), b.bytes.read(), c.bytes.write()), call)
    }
}
