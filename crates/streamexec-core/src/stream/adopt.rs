//! Constant host memory as a buffer, with no copy where the device allows.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::handle::Stream;
use crate::contract::foreign::{AdoptRequest, Owner};
use crate::error::{Error, Result, invalid};
use crate::memory::buffer::Buffer;

/// Constant host memory as a buffer, from [`Stream::adopt_host`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Adopted<T: Pod> {
    /// It is frozen.
    pub buffer: Buffer<T>,
    /// Why it is a copy, or `None` if it is the memory itself.
    pub copied_because: Option<Error>,
}

impl Stream {
    /// Makes a frozen buffer from a range of `owner`'s bytes, such as a memory map's. It is that
    /// very memory where the device and the alignment allow, and otherwise a copy.
    ///
    /// # Errors
    /// The range is not a whole number of elements within the bytes, or a copy does not fit.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// let file: Arc<Vec<u8>> = Arc::new(vec![7; 100]);
    /// let adopted = streamexec::open("host")?.stream()?.adopt_host::<u8>(file.clone(), 10..20)?;
    /// assert_eq!(adopted.buffer.map()?.as_ptr(), &raw const file[10]);
    /// assert!(adopted.copied_because.is_none());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn adopt_host<T: Pod>(
        &self,
        owner: Arc<impl AsRef<[u8]> + Send + Sync + ?Sized + 'static>,
        bytes: Range<usize>,
    ) -> Result<Adopted<T>> {
        let (all, range) = ((*owner).as_ref(), bytes);
        let bytes =
            all.get(range.clone()).filter(|bytes| bytes.len().is_multiple_of(size_of::<T>()));
        let bytes = bytes.ok_or_else(|| {
            let (name, len) = (std::any::type_name::<T>(), all.len());
            self.report(
                invalid!("{range:?} is no whole number of {name} in {len} bytes"),
                "adopt memory",
            )
        })?;
        let (handle, keeper) = (bytes.as_ptr().cast_mut().cast(), Owner::new(owner.clone()));
        let request =
            AdoptRequest { handle, bytes: bytes.len(), constant_host: true, owner: keeper };
        let adopted = match bytes.as_ptr().cast::<T>().is_aligned() || bytes.is_empty() {
            // SAFETY: the bytes are borrowed from an owner that stays shared, so they stay as they
            // are, and the buffer is frozen before anybody has it.
            true => unsafe { self.executor().adopt_bytes(&request) },
            false => Err(invalid!("it is not aligned for {}", std::any::type_name::<T>())),
        };
        let (buffer, copied_because) = match adopted {
            Ok(view) => (Buffer::from_view(view.cast::<T>()?), None),
            Err(why) => {
                // A graph would copy only when it is replayed.
                let own = self.recorder().map(|_| self.executor().stream()).transpose()?;
                (own.as_ref().unwrap_or(self).upload(bytes)?.cast()?, Some(why))
            }
        };
        buffer.freeze().map(|()| Adopted { buffer, copied_because })
    }
}
