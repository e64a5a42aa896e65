//! Tensors to and from other libraries with no copy, as DLPack 1.x's `DLManagedTensorVersioned`.
//!
//! ```
//! use streamexec::dlpack::{DataType, Tensor};
//!
//! let executor = streamexec::open("host")?;
//! let buffer = executor.stream()?.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
//! let managed = Tensor::new(buffer.cast()?, DataType::F32, &[2, 2]).export()?;
//! // SAFETY: it is a managed tensor, which nobody else has.
//! let again = unsafe { Tensor::import(&executor, managed)? };
//! assert_eq!((again.strides, again.bytes.cast::<f32>()?.map()?[3]), (vec![2, 1], 4.0));
//! # Ok::<(), streamexec::Error>(())
//! ```

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::slice;

use crate::error::{Error, ErrorKind, Result, invalid};
use crate::executor::Executor;
use crate::memory::buffer::Buffer;
use crate::memory::guard::HostAccess;
use crate::order::tracker::Mode;
use crate::stream::handle::Stream;

/// The `DLDeviceType` of host memory.
pub const CPU: i32 = 1;
/// The `DLDeviceType` of a `CUdeviceptr`.
pub const CUDA: i32 = 2;
/// The `DLDeviceType` of a `cl_mem`.
pub const OPENCL: i32 = 4;

const READ_ONLY: u64 = 1;
/// Each lane of fewer than 8 bits has a byte to itself.
const PADDED: u64 = 4;
const MAX_DIMENSIONS: usize = 64;

/// A `DLDataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct DataType {
    /// 0 for signed integers, 1 for unsigned ones, 2 for floats, 4 for bfloats, and so on.
    pub code: u8,
    /// The bits of each lane.
    pub bits: u8,
    /// 1, unless it is a vector.
    pub lanes: u16,
}

macro_rules! data_types {
    ($($name:ident = $code:literal, $bits:literal;)*) => {
        impl DataType {$(
            #[doc = concat!("One lane of `", stringify!($name), "`.")]
            pub const $name: Self = Self { code: $code, bits: $bits, lanes: 1 };
        )*}
    };
}

data_types! {
    I8 = 0, 8; I16 = 0, 16; I32 = 0, 32; I64 = 0, 64; U8 = 1, 8; U16 = 1, 16; U32 = 1, 32; U64 = 1, 64;
    F16 = 2, 16; F32 = 2, 32; F64 = 2, 64; BF16 = 4, 16;
}

#[repr(C)]
struct Managed {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
    flags: u64,
    data: *mut c_void,
    /// The `DLDeviceType`, and the device's id.
    device: [i32; 2],
    dimensions: i32,
    data_type: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// The consumer gets the address of the first field.
#[repr(C)]
struct Exported(Managed, Vec<i64>, Option<Consumer>, HostAccess);

/// The stream on which a consumer may still be using the bytes when it calls the deleter.
struct Consumer(Stream, Buffer<u8>);

impl Drop for Consumer {
    fn drop(&mut self) {
        // The guard is still there, so no command comes between. This fails only on a lost device
        // or after a fork, where no memory is reused.
        _ = self.0.note_foreign_use(&self.1, true);
    }
}

/// Somebody else's tensor, which is deleted when this is dropped.
struct Imported(NonNull<Managed>);

// SAFETY: DLPack lets any thread call a deleter.
unsafe impl Send for Imported {}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours. Its deleter is at this place in every major version.
        unsafe { (*self.0.as_ptr()).deleter.inspect(|delete| delete(self.0.as_ptr())) };
    }
}

/// A buffer with a shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensor {
    /// The bytes from its first element to the end of its last. They are frozen if it is read-only.
    pub bytes: Buffer<u8>,
    /// The type of its elements.
    pub data_type: DataType,
    /// The length of each dimension.
    pub shape: Vec<usize>,
    /// The elements from one index to the next, in each dimension.
    pub strides: Vec<usize>,
}

impl Tensor {
    /// A row-major tensor with no gaps.
    ///
    /// ```
    /// # use streamexec::dlpack::{DataType, Tensor};
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let tensor = Tensor::new(stream.zeros::<f32>(6)?.cast()?, DataType::F32, &[2, 3]);
    /// assert_eq!(tensor.strides, [3, 1]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn new(bytes: Buffer<u8>, data_type: DataType, shape: &[usize]) -> Self {
        Self { bytes, data_type, shape: shape.into(), strides: row_major(shape) }
    }

    /// Waits for the buffer's work, and gives a `DLManagedTensorVersioned *` for a consumer to own.
    ///
    /// Until its deleter is called it counts as a guard for writing, so our own commands on these
    /// bytes fail as `Busy`. A frozen buffer is exported read-only, and can still be read. The
    /// consumer has to finish its own work before it calls the deleter. On a GPU most do not, so use
    /// [`export_to`](Self::export_to) there.
    ///
    /// # Errors
    /// DLPack does not know the device, the shape overruns the buffer, or the buffer is mapped.
    ///
    /// ```
    /// # use streamexec::{ErrorKind, dlpack::{DataType, Tensor}};
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let buffer = stream.upload(&[1u8, 2])?;
    /// let managed = Tensor::new(buffer.clone(), DataType::U8, &[2]).export()?;
    /// // The consumer has the bytes until it calls the deleter.
    /// assert_eq!(stream.fill(&buffer, 0).unwrap_err().kind(), ErrorKind::Busy);
    /// # // SAFETY: it is a managed tensor, which nobody else has.
    /// # drop(unsafe { Tensor::import(&executor, managed)? });
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn export(&self) -> Result<NonNull<c_void>> {
        self.export_for(None)
    }

    /// Like [`export`](Self::export), for a consumer that works on this [borrowed](Executor::borrow_stream)
    /// stream: the one that Python's `__dlpack__` is given.
    ///
    /// The consumer may call the deleter while its work still runs there, as PyTorch does. Our
    /// later commands on these bytes, and any reuse of them, are ordered after all the work that
    /// the stream had by then. Unless they are frozen, that counts as a write: if the stream has
    /// failed, before this call or after it, the bytes are poisoned with its error. Like `export`,
    /// this waits for the buffer's work.
    ///
    /// # Errors
    /// As for `export`, or the stream is of another device or records a graph.
    ///
    /// ```
    /// # use streamexec::dlpack::{DataType, Tensor};
    /// # let executor = streamexec::open("host")?;
    /// # let consumer = executor.stream()?;
    /// let tensor = Tensor::new(executor.stream()?.upload(&[1u8, 2])?, DataType::U8, &[2]);
    /// let managed = tensor.export_to(&consumer)?;
    /// // SAFETY: it is a managed tensor, which nobody else has.
    /// let received = unsafe { Tensor::import(&executor, managed)? };
    /// assert_eq!(consumer.download(&received.bytes)?, [1, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn export_to(&self, consumer: &Stream) -> Result<NonNull<c_void>> {
        consumer.check_foreign_use(self.bytes.executor(), "export a tensor")?;
        self.export_for(Some(consumer))
    }

    fn export_for(&self, consumer: Option<&Stream>) -> Result<NonNull<c_void>> {
        unsafe extern "C" fn delete(managed: *mut Managed) {
            // SAFETY: it is the first field of the box below, and is deleted once.
            drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
        }
        let (view, executor, is_frozen) =
            (&self.bytes.view, self.bytes.executor(), self.bytes.is_frozen());
        let report = |error| executor.status().report(error, "export a tensor");
        let device = device_of(executor).map_err(report)?;
        let needed = span(self.data_type, &self.shape, &self.strides).map_err(report)?;
        if needed > view.len {
            return Err(report(invalid!(
                "its shape spans {needed} bytes, and the buffer has {}",
                view.len
            )));
        }
        let access = HostAccess::new(view, if is_frozen { Mode::Read } else { Mode::Update })?;
        // DLPack asks for null where there are no elements.
        let region = view.region().filter(|_| needed > 0);
        let (handle, offset) =
            region.map_or((ptr::null_mut(), 0), |at| (at.memory.handle(), at.offset));
        // Many consumers ignore the offset, so only an opaque handle has one.
        let (data, offset) = if device[0] == OPENCL {
            (handle, offset)
        } else {
            (handle.wrapping_byte_add(offset), 0)
        };
        let numbers =
            Vec::from_iter(self.shape.iter().chain(&self.strides).map(|number| *number as i64));
        let managed = Managed {
            version: [1, 0],
            context: ptr::null_mut(),
            deleter: Some(delete),
            flags: if is_frozen { READ_ONLY } else { 0 },
            data,
            device,
            dimensions: self.shape.len() as i32,
            data_type: self.data_type,
            shape: numbers.as_ptr(),
            strides: numbers[self.shape.len()..].as_ptr(),
            byte_offset: offset as u64,
        };
        let consumer = consumer.map(|stream| Consumer(stream.clone(), self.bytes.clone()));
        Ok(NonNull::from(Box::leak(Box::new(Exported(managed, numbers, consumer, access)))).cast())
    }

    /// Takes over a `DLManagedTensorVersioned *`. Its deleter is called, on a helper thread, once the
    /// buffer and its work are gone, or if this fails.
    ///
    /// # Errors
    /// It is of another major version or another device, or has a negative stride or padded lanes.
    ///
    /// # Safety
    /// It must be such a tensor, whose producer has finished writing it. Its bytes, gaps included,
    /// must be as [`Executor::adopt`] asks.
    ///
    /// ```
    /// # use streamexec::dlpack::{DataType, Tensor};
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// # let managed = Tensor::new(stream.upload(&[1.0f32, 2.0])?.cast()?, DataType::F32, &[2]).export()?;
    /// // SAFETY: `managed` is a finished tensor that its producer has handed over.
    /// let tensor = unsafe { Tensor::import(&executor, managed)? };
    /// assert_eq!((tensor.data_type, &tensor.shape[..]), (DataType::F32, &[2][..]));
    /// assert_eq!(stream.download(&tensor.bytes.cast::<f32>()?)?, [1.0, 2.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub unsafe fn import(executor: &Executor, managed: NonNull<c_void>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::import_for(executor, None, managed) }
    }

    /// Like [`import`](Self::import), from a producer that may still be writing it on this
    /// [borrowed](Executor::borrow_stream) stream, or has made the stream wait for its own. Our
    /// commands on any stream follow that. If the tensor is read-only, this waits for it.
    ///
    /// # Errors
    /// As for `import`, or the stream has failed or records a graph.
    ///
    /// # Safety
    /// As for `import`, once all that the stream has now is finished.
    ///
    /// ```
    /// # use streamexec::dlpack::{DataType, Tensor};
    /// # let executor = streamexec::open("host")?;
    /// # let producer = executor.stream()?;
    /// # let managed = Tensor::new(producer.upload(&[1u8, 2])?, DataType::U8, &[2]).export()?;
    /// // SAFETY: `managed` has been handed over, and only work on `producer` writes it.
    /// let tensor = unsafe { Tensor::import_from(&producer, managed)? };
    /// assert_eq!(executor.stream()?.download(&tensor.bytes)?, [1, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub unsafe fn import_from(producer: &Stream, managed: NonNull<c_void>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::import_for(producer.executor(), Some(producer), managed) }
    }

    unsafe fn import_for(
        executor: &Executor,
        producer: Option<&Stream>,
        managed: NonNull<c_void>,
    ) -> Result<Self> {
        let (owner, report) =
            (Imported(managed.cast()), |error| executor.status().report(error, "import a tensor"));
        // SAFETY: every version starts with its number.
        let major = unsafe { managed.cast::<u32>().read() };
        if major != 1 {
            return Err(report(invalid!("it is of DLPack {major}.x, not 1.x")));
        }
        // SAFETY: the caller's promise, and nothing is read after the owner has been given away.
        let raw = unsafe { owner.0.as_ref() };
        let own = device_of(executor).map_err(report)?;
        if raw.device != own {
            return Err(report(invalid!(
                "it is on DLPack's device {:?}, and this is {own:?}",
                raw.device
            )));
        }
        if raw.flags & PADDED != 0 && raw.data_type.bits < 8 {
            return Err(report(invalid!("its lanes of {} bits are padded", raw.data_type.bits)));
        }
        let numbers = |start: *const i64| match usize::try_from(raw.dimensions) {
            Ok(0) => Ok(Vec::new()),
            Ok(count @ ..=MAX_DIMENSIONS) if !start.is_null() => {
                // SAFETY: the caller's promise.
                let all = unsafe { slice::from_raw_parts(start, count) }.iter();
                let negative = |_| invalid!("it has a negative length or stride");
                all.map(|number| usize::try_from(*number).map_err(negative)).collect()
            }
            _ => Err(invalid!("it has {} dimensions, or no shape", raw.dimensions)),
        };
        let shape = numbers(raw.shape).map_err(report)?;
        let strides = if raw.strides.is_null() {
            row_major(&shape)
        } else {
            numbers(raw.strides).map_err(report)?
        };
        let len = span(raw.data_type, &shape, &strides).map_err(report)?;
        let start = if len == 0 { 0 } else { raw.byte_offset as usize };
        let (data, data_type, flags) = (raw.data, raw.data_type, raw.flags);
        // SAFETY: the caller's promise.
        let bytes = unsafe { executor.adopt(data, start..start.saturating_add(len), owner)? };
        if let Some(stream) = producer {
            stream.check_foreign_use(executor, "import a tensor")?;
            stream.note_foreign_use(&bytes, false)?;
        }
        if flags & READ_ONLY != 0 {
            bytes.freeze()?;
        }
        Ok(Self { bytes, data_type, shape, strides })
    }
}

fn device_of(executor: &Executor) -> Result<[i32; 2]> {
    match executor.description().capabilities.dlpack_type {
        Some(CPU) => Ok([CPU, 0]),
        Some(kind) => Ok([kind, executor.ordinal() as i32]),
        None => Err(Error::new(ErrorKind::Unsupported, "DLPack has no type for the device")),
    }
}

fn row_major(shape: &[usize]) -> Vec<usize> {
    let next =
        |step: &mut usize, len: &usize| Some(std::mem::replace(step, step.saturating_mul(*len)));
    let mut strides = Vec::from_iter(shape.iter().rev().scan(1, next));
    strides.reverse();
    strides
}

/// The bytes from the first element to the end of the last.
fn span(data_type: DataType, shape: &[usize], strides: &[usize]) -> Result<usize> {
    let bits = usize::from(data_type.bits) * usize::from(data_type.lanes);
    if bits == 0 || bits % 8 != 0 {
        return Err(invalid!("its elements have {bits} bits, which is no whole number of bytes"));
    }
    if shape.len() != strides.len() || shape.len() > MAX_DIMENSIONS {
        return Err(invalid!(
            "it needs one stride for each of at most {MAX_DIMENSIONS} dimensions"
        ));
    }
    let add_dimension = |sum: usize, (len, stride): (&usize, &usize)| {
        sum.checked_add((len - 1).checked_mul(*stride)?)
    };
    let elements = if shape.contains(&0) {
        Some(0)
    } else {
        shape.iter().zip(strides).try_fold(1, add_dimension)
    };
    let fits = shape.iter().chain(strides).all(|number| i64::try_from(*number).is_ok());
    elements
        .and_then(|n| n.checked_mul(bits / 8))
        .filter(|_| fits)
        .ok_or_else(|| invalid!("its size overflows"))
}
