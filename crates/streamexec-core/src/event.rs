//! A point in a stream's work.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::Weak;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::error::{Result, invalid};
use crate::executor::{Executor, extension};
use crate::fork;
use crate::order::command::EventSlot;
use crate::order::point::Point;
use crate::order::queue::Queue;
use crate::order::timeline::WatchId;
use crate::order::wait::{check_can_wait, wait};

/// The moment at which a stream finishes what had been submitted when the event was recorded.
///
/// Every way of waiting gives the original cause if that work failed. An event is also a
/// [`Future`], under any async runtime.
///
/// ```
/// # use std::time::Duration;
/// let stream = streamexec::open("host")?.stream()?;
/// let start = stream.record_timed()?;
/// let zeros = stream.zeros::<f32>(1 << 20)?;
/// let end = stream.record_timed()?;
/// assert!(end.wait_timeout(Duration::from_secs(60))?);
/// println!("the fill took {:?}", end.elapsed_since(&start)?);
/// # Ok::<(), streamexec::Error>(())
/// ```
pub struct Event {
    pub(crate) point: Point,
    /// Lets a waiting thread run the stream's held-back commands.
    queue: Weak<Queue>,
    native: EventSlot,
    timed: bool,
    executor: Executor,
    /// This handle's waker, while it is being awaited.
    watch: Option<WatchId>,
}

impl Event {
    pub(crate) fn new(
        point: Point,
        queue: Weak<Queue>,
        native: EventSlot,
        timed: bool,
        executor: Executor,
    ) -> Self {
        Self { point, queue, native, timed, executor, watch: None }
    }

    /// Whether the work has finished. This never blocks.
    ///
    /// # Errors
    /// The work has finished, and failed.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (release, gate) = std::sync::mpsc::channel();
    /// stream.callback(move || Ok(gate.recv()?))?;
    /// let event = stream.record()?;
    /// assert!(!event.query()?);
    /// release.send(()).unwrap();
    /// event.wait()?;
    /// assert!(event.query()?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn query(&self) -> Result<bool> {
        fork::check()?;
        self.outcome(self.point.timeline.poll(self.point.count))
    }

    /// Blocks until the work has finished.
    ///
    /// # Errors
    /// The work failed.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let _zeros = stream.zeros::<f32>(1024)?;
    /// let event = stream.record()?;
    /// event.wait()?;
    /// assert!(event.query()?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX).map(drop)
    }

    /// Blocks until the work has finished, or returns `false` when `timeout` has passed.
    ///
    /// # Errors
    /// The work failed.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (release, gate) = std::sync::mpsc::channel();
    /// stream.callback(move || Ok(gate.recv()?))?;
    /// let event = stream.record()?;
    /// assert!(!event.wait_timeout(Duration::from_millis(1))?);
    /// release.send(()).unwrap();
    /// assert!(event.wait_timeout(Duration::from_secs(60))?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        fork::check()?;
        let deadline = Instant::now().checked_add(timeout);
        let Point { timeline, count } = &self.point;
        match self.queue.upgrade().filter(|_| deadline.is_none()) {
            Some(queue) => queue.wait(*count).and_then(|()| self.outcome(true)),
            None => self.outcome(wait(timeline, *count, deadline)?),
        }
    }

    fn outcome(&self, over: bool) -> Result<bool> {
        if over { self.point.timeline.outcome(self.point.count).map(|()| true) } else { Ok(false) }
    }

    /// Waits for both events, and returns the device's time from `earlier` to this one. That is
    /// zero if this one came first.
    ///
    /// # Errors
    /// They are not both from [`Stream::record_timed`](crate::Stream::record_timed) on one device,
    /// or their work failed.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let start = stream.record_timed()?;
    /// let _zeros = stream.zeros::<f32>(1 << 20)?;
    /// let end = stream.record_timed()?;
    /// println!("the fill took {:?}", end.elapsed_since(&start)?);
    /// assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn elapsed_since(&self, earlier: &Self) -> Result<Duration> {
        let report = |error| self.executor.status().report(error, "time two events");
        if !self.executor.shares_context(&earlier.executor) {
            return Err(report(invalid!("the earlier event is on {}", earlier.executor)));
        }
        let untimed = || invalid!("an event is not timed").with_fix("make both with record_timed");
        if !(self.timed && earlier.timed) {
            return Err(report(untimed()));
        }
        earlier.wait().and_then(|()| self.wait())?;
        let (end, start) = self.native.get().zip(earlier.native.get()).ok_or_else(untimed)?;
        end.elapsed_since(&***start).map_err(report)
    }

    /// The executor of the stream that recorded it.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// The backend's extension of type `T`, if it offers one and the event has been submitted.
    pub fn extension<T: Any>(&self) -> Option<&T> {
        extension(|id| self.native.get()?.extension(id))
    }

    fn unwatch(&mut self) {
        if let Some(watch) = self.watch.take().filter(|_| !fork::in_child()) {
            self.point.timeline.unwatch(watch);
        }
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.unwatch();
        if self.query()? {
            return Poll::Ready(Ok(()));
        }
        let Point { timeline, count } = &self.point;
        check_can_wait(timeline, *count)?;
        let waker = context.waker().clone();
        self.watch = Some(timeline.watch(*count, Box::new(move || waker.wake())));
        Poll::Pending
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.unwatch();
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        Self::new(
            self.point.clone(),
            self.queue.clone(),
            self.native.clone(),
            self.timed,
            self.executor.clone(),
        )
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Point { timeline, count } = &self.point;
        write!(f, "Event({}, stream {}, command {count})", self.executor, timeline.id)
    }
}
