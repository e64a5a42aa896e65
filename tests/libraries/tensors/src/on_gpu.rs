//! What `with_torch.py` calls. A failure ends the process.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::mpsc::channel;
use std::sync::{LazyLock, Mutex};

use streamexec_core::dlpack::{DataType, Tensor};
use streamexec_core::{Buffer, Stream};

/// The first is for our work, and the second is the one that a producer is asked to make wait.
static OWN: LazyLock<[Stream; 2]> = LazyLock::new(|| {
    streamexec_cuda::register().unwrap();
    [(); 2].map(|()| streamexec_core::open("cuda").unwrap().stream().unwrap())
});

static EXPORTED: Mutex<Option<Buffer<i32>>> = Mutex::new(None);

/// # Safety
/// It has to be a stream of the first device that is never destroyed, as PyTorch's are.
unsafe fn borrow(stream: *mut c_void) -> Stream {
    // SAFETY: the caller's promise.
    unsafe { OWN[0].executor().borrow_stream(stream, ()) }.unwrap()
}

/// The `CUstream` of a stream of ours.
#[unsafe(no_mangle)]
pub extern "C" fn own_stream() -> usize {
    let (sender, receiver) = channel();
    // SAFETY: it queues nothing.
    let asked = unsafe {
        OWN[1].native("ask", (), move |call| {
            _ = sender.send(call.stream().addr());
            Ok(())
        })
    };
    asked.map(|()| receiver.recv().unwrap()).unwrap()
}

/// Exports so many copies of a value.
///
/// # Safety
/// As for `borrow`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn export_to(
    consumer: *mut c_void,
    len: usize,
    value: i32,
) -> NonNull<c_void> {
    let numbers = OWN[0].alloc(len).unwrap();
    OWN[0].fill(&numbers, value).unwrap();
    let tensor = Tensor::new(numbers.cast().unwrap(), DataType::I32, &[len]);
    *EXPORTED.lock().unwrap() = Some(numbers);
    // SAFETY: the caller's promise.
    tensor.export_to(&unsafe { borrow(consumer) }).unwrap()
}

/// Fills what was exported with -1, or else frees it and fills a new buffer of its size.
#[unsafe(no_mangle)]
pub extern "C" fn overwrite(is_freed: bool) {
    let mut numbers = EXPORTED.lock().unwrap().take().unwrap();
    if is_freed {
        let len = numbers.len();
        drop(numbers);
        numbers = OWN[0].alloc(len).unwrap();
    }
    OWN[0].fill(&numbers, -1).unwrap();
}

/// Imports a vector, counts its copies of `value`, and fills it with the next value. What `theirs`
/// is given afterwards follows that. The producer has made `own_stream` wait, if `has_waited`.
///
/// # Safety
/// It has to be a managed tensor, which this takes over, and the stream as for `borrow`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn count_and_raise(
    managed: NonNull<c_void>,
    theirs: *mut c_void,
    has_waited: bool,
    value: i32,
) -> usize {
    let [own, waiting] = &*OWN;
    // SAFETY: the caller's promises.
    let (tensor, theirs) = unsafe {
        let theirs = borrow(theirs);
        (Tensor::import_from(if has_waited { waiting } else { &theirs }, managed), theirs)
    };
    let numbers = tensor.unwrap().bytes.cast::<i32>().unwrap();
    let count = own.download(&numbers).unwrap().iter().filter(|it| **it == value).count();
    // Without the wait below, the other stream would get far ahead of these.
    let busy_work = own.alloc::<u8>(256 << 20).unwrap();
    (0..200).try_for_each(|_| own.fill(&busy_work, 0)).unwrap();
    own.fill(&numbers, value + 1).unwrap();
    theirs.wait(&own.record().unwrap()).unwrap();
    count
}
