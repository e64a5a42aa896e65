//! What `with_numpy.py` calls. A failure ends the process.

use std::ffi::c_void;
use std::ptr::NonNull;

use streamexec_core::Stream;
use streamexec_core::dlpack::{DataType, Tensor};

fn stream() -> Stream {
    streamexec_host::register().unwrap();
    streamexec_core::open("host").unwrap().stream().unwrap()
}

/// Exports `[[1, 2, 3], [4, 5, 6]]`, and tells its address.
#[unsafe(no_mangle)]
pub extern "C" fn export(is_frozen: bool, address: &mut usize) -> NonNull<c_void> {
    let numbers =
        stream().upload(&[0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap().view(1..).unwrap();
    *address = numbers.map().unwrap().as_ptr().addr();
    if is_frozen {
        numbers.freeze().unwrap();
    }
    Tensor::new(numbers.cast().unwrap(), DataType::F32, &[2, 3]).export().unwrap()
}

/// The bytes of all live buffers.
#[unsafe(no_mangle)]
pub extern "C" fn live_bytes() -> u64 {
    stream().executor().memory_stats().unwrap().live_bytes
}

/// Fills the last row of a matrix of `i64` with its number of columns, and says whether it could.
///
/// # Safety
/// It has to be a managed tensor, which this takes over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fill_last_row(managed: NonNull<c_void>) -> bool {
    let stream = stream();
    // SAFETY: the caller's promise.
    let filled = unsafe { Tensor::import(stream.executor(), managed) }.and_then(|tensor| {
        assert_eq!((tensor.data_type, tensor.strides[1]), (DataType::I64, 1));
        let row = tensor.bytes.cast()?.view((tensor.shape[0] - 1) * tensor.strides[0]..)?;
        stream.fill(&row, tensor.shape[1] as i64)
    });
    filled.and_then(|()| stream.synchronize()).is_ok()
}
