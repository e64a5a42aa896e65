//! Untyped views of a block, and what typed buffers share.

use std::borrow::Cow;
use std::mem::ManuallyDrop;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use super::release::release;
use crate::contract::executor::AllocateRequest;
use crate::contract::memory::Region;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::executor::Executor;
use crate::fork;
use crate::order::command::{Access, Extent, HostPointer};
use crate::order::timeline::Timeline;
use crate::order::tracker::Mode;
use crate::pool::block::{Block, Location};
use crate::pool::cache::{Request, User};
use crate::text::ByteSize;

/// Bytes of a block.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "no other crate can name it")]
pub struct View {
    pub(crate) block: ManuallyDrop<Arc<Block>>,
    executor: Executor,
    pub(crate) offset: usize,
    pub(crate) len: usize,
    /// The largest alignment of any type that this view was cast to. Its user may rely on that.
    pub(crate) alignment: usize,
}

impl Drop for View {
    #[inline]
    fn drop(&mut self) {
        if !fork::in_child() {
            // SAFETY: this is the only place that takes the block, and nothing uses it afterwards.
            let block = unsafe { ManuallyDrop::take(&mut self.block) };
            release(self.executor.context(), block);
        }
    }
}

impl View {
    /// Allocates `count` elements of `T`.
    #[inline]
    pub(crate) fn allocate<T>(
        executor: &Executor,
        location: Location,
        count: usize,
        user: User<'_>,
    ) -> Result<Self> {
        let len = check_element::<T>(executor).and_then(|()| {
            let overflow = || Error::new(ErrorKind::TooLarge, "their size in bytes overflows");
            count.checked_mul(size_of::<T>()).ok_or_else(overflow)
        });
        let len = len.map_err(|error| {
            let name = std::any::type_name::<T>();
            executor.status().report(error, format_args!("allocate {count} of {name}"))
        })?;
        executor.check()?;
        let block = match executor.context().pool(location).take_recent(len, user) {
            Some(block) => block,
            None => Self::new_block(executor, location, len, user)?,
        };
        let (block, executor) = (ManuallyDrop::new(block), executor.clone());
        Ok(Self { block, executor, offset: 0, len, alignment: align_of::<T>() })
    }

    /// The bytes must be the block's.
    pub(crate) fn of(block: Arc<Block>, executor: &Executor, bytes: Range<usize>) -> Self {
        let (block, executor) = (ManuallyDrop::new(block), executor.clone());
        Self { block, executor, offset: bytes.start, len: bytes.len(), alignment: 1 }
    }

    /// Other bytes of the same block.
    pub(crate) fn with_block_range(&self, bytes: Range<usize>) -> Self {
        Self::of(Arc::clone(&self.block), &self.executor, bytes)
    }

    /// An id that no other live block has.
    pub(crate) fn block_id(&self) -> usize {
        Arc::as_ptr(&self.block).addr()
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let end = self.range().end.min(other.range().end);
        self.block_id() == other.block_id() && self.offset.max(other.offset) < end
    }

    /// Whether a use by a stream of its own device has to go into the tracker. A read of frozen
    /// memory does not, and this adds the stream to the block's `frozen_readers` instead.
    #[inline]
    pub(crate) fn needs_access(&self, mode: Mode, stream: &Arc<Timeline>) -> bool {
        mode != Mode::Read || self.block.frozen_readers.get().map(|it| it.insert(stream)).is_none()
    }

    fn new_block(
        executor: &Executor,
        location: Location,
        bytes: usize,
        user: User<'_>,
    ) -> Result<Arc<Block>> {
        let (context, pool) = (executor.context(), executor.context().pool(location));
        let obtain = |bytes, retry| {
            tracing::debug!(device = %executor, bytes, host = location == Location::Host, "allocating");
            let request = AllocateRequest { bytes, alignment: pool.rules.alignment, retry };
            if location == Location::Device {
                return executor.obtain(&request);
            }
            let memory = context.backend.allocate_host(&request)?;
            let unreachable = || Error::new(ErrorKind::Driver, "the backend gave no host pointer");
            memory.host_pointer().map(|_| memory).ok_or_else(unreachable)
        };
        pool.take(&Request { bytes, user, clock: &context.status.clock, obtain: &obtain }).map_err(
            |error| {
                // Memory that a lost device keeps is not the cause.
                let error = context.status.lost().cloned().unwrap_or(error);
                let of = if location == Location::Host { " of host memory" } else { "" };
                context
                    .status
                    .report(error, format_args!("allocate {}{of}", ByteSize(bytes as u64)))
            },
        )
    }

    #[inline]
    pub(crate) fn executor(&self) -> &Executor {
        &self.executor
    }

    /// Whether it is device memory of that executor's device.
    #[inline]
    pub(crate) fn is_on(&self, executor: &Executor) -> bool {
        self.block.location == Location::Device && self.executor.shares_context(executor)
    }

    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.len
    }

    #[inline]
    pub(crate) fn access(&self, mode: Mode) -> Access<'_> {
        Access { tracker: &self.block.tracker, range: self.range(), mode }
    }

    /// Where its bytes are, if it has any.
    #[inline]
    pub(crate) fn extent(&self) -> Option<Extent<'_>> {
        let span = self.block.span.as_ref().filter(|_| self.len > 0)?;
        let allocation = Cow::Borrowed(&span.allocation);
        Some(Extent { allocation, offset: span.offset + self.offset, len: self.len })
    }

    /// Its bytes as a backend gets them, if it has any.
    #[inline]
    pub(crate) fn region(&self) -> Option<Region<'_>> {
        let span = self.block.span.as_ref().filter(|_| self.len > 0)?;
        let memory = &**span.allocation.memory;
        Some(Region { memory, offset: span.offset + self.offset, len: self.len })
    }

    /// Its first byte, if it has one and the host can reach that with no mapping.
    pub(crate) fn host_pointer(&self) -> Option<HostPointer> {
        let extent = self.extent()?;
        // Adopted memory can start after its allocation does.
        let start = extent.allocation.host?.0.as_ptr().wrapping_add(extent.offset);
        std::ptr::NonNull::new(start).map(HostPointer)
    }

    /// `len` of its bytes, which the caller has checked to be in bounds.
    pub(crate) fn part(&self, start: usize, len: usize) -> Self {
        debug_assert!(start + len <= self.len);
        let (block, executor) = (self.block.clone(), self.executor.clone());
        Self { block, executor, offset: self.offset + start, len, alignment: self.alignment }
    }

    pub(crate) fn elements<T>(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let count = self.len / size_of::<T>();
        // Wider than `usize`, so that no bound can overflow.
        let start = match range.start_bound() {
            Bound::Included(start) => *start as u128,
            Bound::Excluded(start) => *start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => *end as u128 + 1,
            Bound::Excluded(end) => *end as u128,
            Bound::Unbounded => count as u128,
        };
        if start > end || end > count as u128 {
            let error = invalid!("the range {start}..{end} is not within its {count} elements");
            return Err(self.executor().status().report(error, "view a buffer"));
        }
        Ok(self.part(start as usize * size_of::<T>(), (end - start) as usize * size_of::<T>()))
    }

    pub(crate) fn cast<T>(&self) -> Result<Self> {
        let (size, alignment) = (size_of::<T>(), align_of::<T>());
        let checked = check_element::<T>(self.executor()).and_then(|()| {
            if !self.len.is_multiple_of(size) {
                Err(invalid!("its {} bytes are not a multiple of {size}", self.len))
            } else if !self.offset.is_multiple_of(alignment) && self.len > 0 {
                Err(invalid!("it starts at byte {}, not aligned to {alignment}", self.offset))
            } else {
                let mut view = self.clone();
                view.alignment = alignment.max(self.alignment);
                Ok(view)
            }
        });
        checked.map_err(|error| {
            let name = std::any::type_name::<T>();
            self.executor().status().report(error, format_args!("cast a buffer to {name}"))
        })
    }
}

#[inline]
fn check_element<T>(executor: &Executor) -> Result<()> {
    let most = executor.description().limits.alignment;
    if size_of::<T>() == 0 {
        Err(invalid!("the type has no size"))
    } else if align_of::<T>() > most {
        Err(invalid!("the type needs alignment {}, and the device gives {most}", align_of::<T>()))
    } else {
        Ok(())
    }
}

/// The sealed half of [`AnyBuffer`]. It names `T` too, or another crate could declare a buffer of
/// any type to be one of its own.
pub trait HasView<T> {
    /// Its bytes.
    fn as_view(&self) -> &View;
}

/// A [`Buffer`](crate::Buffer) or a [`HostBuffer`](crate::HostBuffer) of `T`.
pub trait AnyBuffer<T>: HasView<T> {}

/// The methods and traits that both kinds of buffer have. `$alloc` is the method of `Executor` that
/// allocates one, for the examples.
macro_rules! buffer_basics {
    ($name:ident, $alloc:literal) => {
        impl<T: Pod> $name<T> {
            /// The view must be a whole number of aligned elements.
            #[inline]
            pub(crate) fn from_view(view: View) -> Self {
                Self { view, element: PhantomData }
            }

            /// The number of its elements.
            pub fn len(&self) -> usize {
                self.view.len / size_of::<T>()
            }

            /// Whether it has no elements.
            pub fn is_empty(&self) -> bool {
                self.view.len == 0
            }

            /// The executor that it was allocated on.
            pub fn executor(&self) -> &Executor {
                self.view.executor()
            }

            /// A handle to some of its elements, which shares their memory.
            ///
            /// # Errors
            /// The range is not within the buffer.
            ///
            /// ```
            /// # let executor = streamexec::open("host")?;
            #[doc = concat!("let buffer = executor.", $alloc, "::<u32>(4)?;")]
            /// buffer.view(2..)?.map_mut()?.fill(7);
            /// assert_eq!(buffer.map()?[2..], [7, 7]);
            /// assert!(buffer.view(2..5).is_err());
            /// # Ok::<(), streamexec::Error>(())
            /// ```
            pub fn view(&self, range: impl std::ops::RangeBounds<usize>) -> Result<Self> {
                self.view.elements::<T>(range).map(Self::from_view)
            }

            /// A handle to the same bytes as elements of another type.
            ///
            /// # Errors
            /// The bytes are not a whole number of aligned elements of `U`.
            ///
            /// ```
            /// # let executor = streamexec::open("host")?;
            #[doc = concat!("let buffer = executor.", $alloc, "::<f32>(2)?;")]
            /// buffer.map_mut()?.fill(1.0);
            /// assert_eq!(*buffer.cast::<u32>()?.map()?, [1f32.to_bits(); 2]);
            /// assert_eq!(buffer.cast::<u8>()?.len(), 8);
            /// # Ok::<(), streamexec::Error>(())
            /// ```
            pub fn cast<U: Pod>(&self) -> Result<$name<U>> {
                self.view.cast::<U>().map($name::from_view)
            }

            /// Whether the two share any byte.
            ///
            /// ```
            /// # let executor = streamexec::open("host")?;
            #[doc = concat!("let buffer = executor.", $alloc, "::<u32>(4)?;")]
            /// let (front, back) = (buffer.view(..2)?, buffer.view(2..)?);
            /// assert!(buffer.overlaps(&front) && !front.overlaps(&back));
            /// # Ok::<(), streamexec::Error>(())
            /// ```
            pub fn overlaps<U>(&self, other: &$name<U>) -> bool {
                self.view.overlaps(&other.view)
            }

            /// The extension of type `E` of the backend's allocation, if it offers one.
            pub fn extension<E: std::any::Any>(&self) -> Option<&E> {
                $crate::executor::extension(|id| self.view.region()?.memory.extension(id))
            }

            /// How many bytes into the backend's allocation it starts.
            pub fn allocation_offset(&self) -> usize {
                self.view.region().map_or(0, |region| region.offset)
            }
        }

        impl<T> $crate::memory::view::HasView<T> for $name<T> {
            fn as_view(&self) -> &View {
                &self.view
            }
        }

        impl<T: Pod> $crate::memory::view::AnyBuffer<T> for $name<T> {}

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                Self { view: self.view.clone(), element: PhantomData }
            }
        }

        impl<T: Pod> std::fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let (name, element) = (stringify!($name), std::any::type_name::<T>());
                write!(f, "{name}({} of {element} on {})", self.len(), self.executor())
            }
        }
    };
}
pub(super) use buffer_basics;
