//! The backend's side of an event.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind, Result};
use crate::tuning::{BACKUP_POLL_INTERVAL, MAX_POLL_INTERVAL, MIN_POLL_INTERVAL};

/// A point in a stream's work. It keeps alive whatever it needs of its stream and executor.
///
/// # Safety
/// Once an event reports completion, core frees memory and hands it to the host. An event must not
/// report completion until the device has stopped running all that came before it, failed or not,
/// and the effects are visible to the thread that asks. Each method must do as its documentation
/// says.
pub unsafe trait Event: Any + Send + Sync {
    /// Whether the work before the event has finished. This must not block.
    ///
    /// An error means that the device is lost. A command that merely failed is reported to the
    /// stream's [`Monitor`](crate::backend::Monitor), and its events complete as usual.
    fn query(&self) -> Result<bool>;

    /// Blocks, without using a core, until the work has finished or the device is lost.
    fn wait(&self) -> Result<()> {
        wait_by_polling(self)
    }

    /// Asks for `waker` to be woken on completion, from any thread, and says whether it will be.
    ///
    /// Core still polls now and then, so a wake-up that a failing driver loses only costs time.
    fn notify(&self, waker: &Waker) -> bool {
        _ = waker;
        false
    }

    /// The device time from `earlier` to this event.
    ///
    /// Both are complete, timed events of one executor that declares `timing`.
    fn elapsed_since(&self, earlier: &dyn Event) -> Result<Duration> {
        _ = earlier;
        Err(Error::new(ErrorKind::Unsupported, "the device does not time its events"))
    }

    /// The extension whose type has this id, if the event offers it.
    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        _ = id;
        None
    }
}

/// How long to wait before polling an unfinished event again.
pub(crate) fn poll_interval(notifies: bool, waited: Duration) -> Duration {
    if notifies {
        BACKUP_POLL_INTERVAL
    } else {
        (waited / 8).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)
    }
}

/// Waits for an event with only its `query` and `notify`, sleeping in between.
///
/// # Errors
/// Those of `query`.
pub fn wait_by_polling(event: &(impl Event + ?Sized)) -> Result<()> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    if event.query()? {
        return Ok(());
    }
    let start = Instant::now();
    let notifies = event.notify(&Arc::new(Unpark(thread::current())).into());
    while !event.query()? {
        thread::park_timeout(poll_interval(notifies, start.elapsed()));
    }
    Ok(())
}

/// The event of a stream whose calls finish their work before they return.
pub fn finished_event() -> Arc<dyn Event> {
    Arc::new(Finished(Instant::now()))
}

struct Finished(Instant);

// SAFETY: it is only recorded by streams that have no unfinished work, as `Stream` requires.
unsafe impl Event for Finished {
    fn query(&self) -> Result<bool> {
        Ok(true)
    }

    fn elapsed_since(&self, earlier: &dyn Event) -> Result<Duration> {
        Ok(self.0.saturating_duration_since(earlier.downcast::<Self>()?.0))
    }
}

/// Gives a trait object `Debug`, and a way back to the backend's own type.
macro_rules! downcast {
    ($object:ident) => {
        impl std::fmt::Debug for dyn $object {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({self:p})", stringify!($object))
            }
        }

        impl dyn $object {
            /// This object as the backend's own type.
            ///
            /// # Errors
            /// It is of another type.
            #[inline]
            pub fn downcast<T: $object>(&self) -> $crate::error::Result<&T> {
                (self as &dyn std::any::Any).downcast_ref().ok_or_else(|| {
                    $crate::error::invalid!("expected a {}", std::any::type_name::<T>())
                })
            }
        }
    };
}
pub(super) use downcast;

downcast!(Event);
