//! The host's access to a buffer's elements.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::view::View;
use crate::error::{Error, ErrorKind, Result};
use crate::fork;
use crate::order::command::HostPointer;
use crate::order::tracker::{GuardId, Mode, Need};
use crate::order::wait::wait;

/// What ends a mapping, and makes the host's writes visible to the device.
pub(crate) type Unmap = Box<dyn FnOnce() -> Result<()> + Send + Sync>;

/// Keeps conflicting commands and guards away from a view. Earlier ones have finished.
pub(crate) struct HostAccess {
    view: View,
    mode: Mode,
    /// Absent if the view has no bytes.
    guard: Option<GuardId>,
    pointer: Option<HostPointer>,
    unmap: Option<Unmap>,
}

impl HostAccess {
    pub fn new(view: &View, mode: Mode) -> Result<Self> {
        fork::check()?;
        let (mut earlier, mut guard) = (SmallVec::<[_; 2]>::new(), None);
        if view.len > 0 {
            let mut tracker = view.block.tracker.lock();
            let report = |busy| view.executor().status().report(busy, "map a buffer");
            guard = Some(tracker.add_guard(&view.range(), mode).map_err(report)?);
            tracker.dependencies(&view.range(), mode, |point, need| {
                if !point.has_succeeded() {
                    earlier.push((point.clone(), need));
                }
            });
        }
        let access =
            Self { view: view.clone(), mode, guard, pointer: view.host_pointer(), unmap: None };
        for (point, need) in earlier {
            wait(&point.timeline, point.count, None)?;
            point.abandonment().map_or(Ok(()), Err)?;
            if need == Need::Data {
                point.timeline.outcome(point.count)?;
            }
        }
        if mode == Mode::Replace && view.len > 0 {
            view.block.tracker.lock().forget_writes(&view.range());
        }
        Ok(access)
    }

    /// Gives the access the address of its bytes, where they have none of their own.
    ///
    /// # Safety
    /// Until `unmap` is called or dropped, `pointer` must be valid for the view's length, for
    /// writing too unless the mode is `Read`, and nothing else may write those bytes.
    pub unsafe fn attach(&mut self, pointer: HostPointer, unmap: Unmap) {
        self.pointer = Some(pointer);
        self.unmap = Some(unmap);
    }

    fn elements<T>(&self) -> Result<NonNull<[T]>> {
        let first = match self.pointer {
            _ if self.view.len == 0 => Some(NonNull::dangling()),
            pointer => pointer.map(|pointer| pointer.0.cast::<T>()),
        };
        let first = first.filter(|first| first.is_aligned()).ok_or_else(|| {
            let error = Error::new(ErrorKind::Driver, "the backend gave a misaligned address");
            self.view.executor().status().report(error, "map a buffer")
        })?;
        Ok(NonNull::slice_from_raw_parts(first, self.view.len / size_of::<T>()))
    }

    fn unmap(&mut self) -> Result<()> {
        fork::check()?;
        self.unmap.take().map_or(Ok(()), |unmap| unmap())
    }
}

impl Drop for HostAccess {
    fn drop(&mut self) {
        // A failure has lost the device or poisoned the bytes, so their next user gets the error.
        _ = self.unmap();
        if let Some(id) = self.guard.filter(|_| !fork::in_child()) {
            self.view.block.tracker.lock().remove_guard(&self.view.range(), self.mode, id);
        }
    }
}

macro_rules! guard {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[must_use]
        pub struct $name<T> {
            elements: NonNull<[T]>,
            access: HostAccess,
            element: PhantomData<T>,
        }

        // SAFETY: the guard stands for a borrow of the elements, and the access may end anywhere.
        unsafe impl<T: Send + Sync> Send for $name<T> {}
        // SAFETY: a shared guard gives only shared access to the elements.
        unsafe impl<T: Sync> Sync for $name<T> {}

        impl<T: Pod> $name<T> {
            pub(crate) fn new(access: HostAccess) -> Result<Self> {
                Ok(Self { elements: access.elements()?, access, element: PhantomData })
            }

            /// Ends the access as dropping the guard does, but reports a failure.
            ///
            /// # Errors
            /// The device did not take the bytes back.
            pub fn unmap(mut self) -> Result<()> {
                self.access.unmap()
            }
        }

        impl<T> Deref for $name<T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: the access keeps the memory alive and other writers away. The bytes are
                // initialised and aligned, and any bytes are a valid `Pod` value.
                unsafe { self.elements.as_ref() }
            }
        }

        impl<T: fmt::Debug> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }
    };
}

guard! {
    /// A buffer's elements, for the host to read.
    ///
    /// While it lives, a command or guard that would write them fails as
    /// [`Busy`](ErrorKind::Busy).
    ReadGuard
}

guard! {
    /// A buffer's elements, for the host to read and write.
    ///
    /// While it lives, a command or guard that would touch them fails as
    /// [`Busy`](ErrorKind::Busy).
    WriteGuard
}

impl<T> DerefMut for WriteGuard<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and an access for writing keeps readers away too.
        unsafe { self.elements.as_mut() }
    }
}
