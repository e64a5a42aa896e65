//! A stream's handle, its events and its waits.

use crate::sync::atomic::Ordering;
use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::order::wait::wait_for_room;
use crate::sync::{Mutex, rank};
use bytemuck::Pod;

use super::owned::{MakeStream, OwnedQueue};
use crate::contract;
use crate::device::config::Priority;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::event::Event;
use crate::executor::{Executor, extension};
use crate::fork::{self, ParentOwned};
use crate::graph::recorder::Recorder;
use crate::memory::buffer::Buffer;
use crate::memory::view::View;
use crate::order::command::{Command, EventSlot, Work};
use crate::order::point::Point;
use crate::order::queue::{Accepted, Queue};
use crate::order::timeline::Timeline;
use crate::pool::block::Location;
use crate::pool::cache::User;
use crate::trace::range::RangeGuard;

/// A first-in, first-out queue of work on one device.
///
/// Wherever two commands touch the same bytes and one of them writes, they take effect in the
/// order of their submission, on whichever streams, threads and devices they are.
///
/// # Errors
/// A wrong argument is refused at once, and the stream goes on. The first failure of running work
/// is sticky: the stream skips all later work, and its calls and waits give that cause. The bytes
/// that the work should have written are poisoned: reading them gives that cause too, until a copy
/// or fill on another stream replaces them.
///
/// A call waits for the device once the stream has about 131,072 unfinished commands, or keeps 1 GiB
/// of staged transfers or freed buffers from being reused. Behind a callback it waits in ever longer
/// pauses instead, since the callback may be waiting for the caller.
///
/// ```
/// let executor = streamexec::open("host")?;
/// let (one, other) = (executor.stream()?, executor.stream()?);
/// let buffer = one.upload(&[1.5f32, 2.5])?;
/// assert_eq!(other.download(&buffer)?, [1.5, 2.5]); // ordered, with no event
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

// Threads that clone the handles of different streams must not share a cache line.
#[repr(align(128))]
struct Inner {
    queue: OwnedQueue,
    native: ParentOwned<Arc<dyn contract::stream::Stream>>,
    executor: Executor,
    priority: Priority,
    is_borrowed: bool,
    /// Its auxiliary queue on each device that has run a copy for it. They hold no executor, so
    /// they don't keep those platforms from being reset.
    auxiliary_queues: Mutex<Vec<OwnedQueue>, { rank::HANDLE }>,
    /// The count and the event of the latest `record` that found the stream full.
    record_when_full: Mutex<(u64, EventSlot), { rank::HANDLE }>,
    /// Where its commands go instead, if it is for a graph.
    recorder: Option<Arc<Recorder>>,
    plugins: ParentOwned<Plugins>,
}

/// Each is an `Arc<K>` for one plugin kind `K`.
type Plugins = Mutex<Vec<Box<dyn Any + Send + Sync>>>;

impl Stream {
    pub(super) fn new(
        executor: &Executor,
        priority: Priority,
        make: Option<MakeStream<'_>>,
        recorder: Option<Arc<Recorder>>,
    ) -> Result<Self> {
        let (queue, native) = executor.queue(priority, make)?;
        Ok(Self(Arc::new(Inner {
            queue,
            native: ParentOwned::new(native),
            executor: executor.clone(),
            priority,
            is_borrowed: make.is_some(),
            auxiliary_queues: Mutex::default(),
            record_when_full: Mutex::default(),
            recorder,
            plugins: ParentOwned::new(Mutex::default()),
        })))
    }

    pub(super) fn submit(&self, command: Command<'_>) -> Result<Accepted> {
        self.admit(self.timeline(), command.work.operation())?;
        self.queue().submit(command)
    }

    /// Submitting directly to the queue skips the checks of [`submit`](Self::submit), which most
    /// commands need.
    #[inline]
    pub(super) fn queue(&self) -> &Arc<Queue> {
        &self.0.queue.0
    }

    /// Precedes each command, on this stream's timeline or that of an auxiliary queue.
    fn admit(&self, timeline: &Arc<Timeline>, operation: &str) -> Result<()> {
        let may_be_full = timeline.pressure.needs_check(&timeline.counts);
        if may_be_full || self.0.recorder.is_some() || timeline.device.tracer.is_on() {
            return self.submit_slow_checks(may_be_full.then_some(timeline), operation);
        }
        Ok(())
    }

    /// Refuses what a graph cannot record, waits for room, and gives the tracer the pool's
    /// statistics.
    #[cold]
    fn submit_slow_checks(
        &self,
        may_be_full: Option<&Arc<Timeline>>,
        operation: &str,
    ) -> Result<()> {
        self.executor().check()?;
        if self.0.recorder.is_some() {
            return Err(self.report(only_records(), operation));
        }
        may_be_full.map_or(Ok(()), wait_for_room).map_err(|error| self.report(error, operation))?;
        let (stats, [live, reserved]) =
            (self.executor().context().device_pool.stats(), &self.timeline().device.tracer.memory);
        live.store(stats.live_bytes, Ordering::Relaxed);
        reserved.store(stats.live_bytes + stats.cached_bytes, Ordering::Relaxed);
        Ok(())
    }

    #[inline]
    pub(super) fn recorder(&self) -> Option<&Recorder> {
        self.0.recorder.as_deref()
    }

    pub(crate) fn plugins(&self) -> &Plugins {
        &self.0.plugins
    }

    #[inline]
    pub(super) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.queue.0.timeline
    }

    #[cold]
    pub(super) fn report(&self, error: Error, operation: impl fmt::Display) -> Error {
        self.executor().status().report(error, operation)
    }

    /// What a command with nothing to do does, so that it reports a failed stream like any other.
    pub(super) fn submit_nothing(&self) -> Result<()> {
        if self.recorder().is_some() {
            return Ok(());
        }
        self.submit(Command::new(Work::Nothing, &[]))?.check()
    }

    /// Runs a command on another device as if it were this stream's next.
    pub(super) fn delegate(&self, executor: &Executor, command: Command<'_>) -> Result<Accepted> {
        self.executor()
            .check()
            .and_then(|()| self.admit(self.timeline(), command.work.operation()))?;
        let queue = self.auxiliary_queue(executor)?;
        self.admit(&queue.timeline, command.work.operation())?;
        let count =
            queue.submit(Command { after: Some(&Point::tail(self.timeline())), ..command })?.count;
        self.0
            .queue
            .0
            .submit(Command::following(&Point { timeline: queue.timeline.clone(), count }))
    }

    /// This stream's auxiliary queue on a device. It fails only together with this stream.
    pub(super) fn auxiliary_queue(&self, executor: &Executor) -> Result<Arc<Queue>> {
        let mut queues = self.0.auxiliary_queues.lock();
        if let Some(queue) =
            queues.iter().find(|it| std::ptr::eq(&*it.0.timeline.device, executor.status()))
        {
            return Ok(queue.0.clone());
        }
        Ok(queues.push_mut(executor.queue(self.priority(), None)?.0).0.clone())
    }

    /// The executor that created it.
    #[inline]
    pub fn executor(&self) -> &Executor {
        &self.0.executor
    }

    /// A number that no other stream of the process has.
    pub fn id(&self) -> u64 {
        self.timeline().id
    }

    /// Sets what traces call it.
    pub fn set_name(&self, name: &str) {
        if !fork::in_child() {
            *self.timeline().name.lock() = Some(name.into());
        }
    }

    /// Names the commands that this thread gives the stream until the guard is dropped, for the
    /// timeline and for listeners. Ranges nest, and a graph keeps those that it was recorded in.
    ///
    /// While nobody listens and no graph is being recorded, the name is not even formatted.
    ///
    /// ```
    /// # let manager = streamexec::Manager::with_linked();
    /// # let stream = manager.open("host")?.stream()?;
    /// let (sender, ranges) = std::sync::mpsc::channel();
    /// let listener = stream.executor().listen(move |command| {
    ///     command.ranges.iter().for_each(|range| _ = sender.send(range.name.to_string()));
    /// })?;
    /// for layer in 0..2 {
    ///     let _range = stream.range(format_args!("layer {layer}"));
    ///     stream.zeros::<f32>(1024)?;
    /// }
    /// # stream.record()?.wait()?;
    /// drop(listener);
    /// assert_eq!(Vec::from_iter(ranges.try_iter()), ["layer 0", "layer 1"]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn range(&self, name: impl fmt::Display) -> RangeGuard {
        let (name, timeline) = (|| name.to_string().into(), self.timeline());
        match &self.0.recorder {
            Some(recorder) => RangeGuard::open(recorder, Some(name())),
            None => RangeGuard::open(timeline, timeline.device.tracer.is_on().then(name)),
        }
    }

    /// The priority that it was created with.
    pub fn priority(&self) -> Priority {
        self.0.priority
    }

    /// Allocates `len` elements with unspecified contents, for any stream to use.
    ///
    /// Like `cudaMallocAsync`, it may give memory that this stream's unfinished work still uses, and
    /// the buffer's first use then follows that work. If that is behind a callback, a loan or a
    /// [native call](Self::native), it does so only when a full pool has nothing else to wait for.
    ///
    /// # Errors
    /// As for [`Executor::alloc`].
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let buffer = stream.alloc::<u32>(2)?;
    /// stream.fill(&buffer, 7)?;
    /// assert_eq!(stream.download(&buffer)?, [7, 7]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_for(len, User::Stream(self.timeline()))
    }

    #[inline]
    pub(super) fn alloc_for<T: Pod>(&self, len: usize, user: User<'_>) -> Result<Buffer<T>> {
        match self.recorder() {
            None => View::allocate::<T>(self.executor(), Location::Device, len, user),
            Some(recorder) => recorder.allocate::<T>(len),
        }
        .map(Buffer::from_view)
    }

    /// Returns an event that completes when all that has been submitted so far has finished.
    /// It never waits, even if the stream is full.
    ///
    /// # Errors
    /// The device is lost. A failed stream still records, and the event gives the cause.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let _zeros = stream.zeros::<u8>(1024)?;
    /// stream.record()?.wait()?;
    /// assert!(stream.query()?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn record(&self) -> Result<Event> {
        let (timeline, counts) = (self.timeline(), &self.timeline().counts);
        self.executor().check()?;
        if self.recorder().is_some() {
            return Err(self.report(only_records(), "record an event"));
        }
        let record = || {
            let slot = EventSlot::default();
            let work = Work::Record { timed: false, slot: slot.clone() };
            self.queue().submit(Command::new(work, &[])).map(|accepted| (accepted.count, slot))
        };
        if !timeline.pressure.needs_check(counts) || timeline.pressure.check(counts).is_none() {
            return record().map(|(count, slot)| self.event(count, slot, false));
        }
        // Records in a row share one command, so they cannot take a full stream far past its limit.
        // Others may have put work on a borrowed stream in between.
        let (count, slot) = &mut *self.0.record_when_full.lock();
        if *count != counts.accepted() || self.0.is_borrowed {
            (*count, *slot) = record()?;
        }
        Ok(self.event(*count, slot.clone(), false))
    }

    /// Like [`record`](Self::record), for [`Event::elapsed_since`]. It costs the device more.
    ///
    /// # Errors
    /// The device is lost, or does not time its events.
    pub fn record_timed(&self) -> Result<Event> {
        if !self.executor().description().capabilities.timing {
            let error = Error::new(ErrorKind::Unsupported, "the device does not time its events");
            return Err(self.report(error, "record a timed event"));
        }
        let slot = EventSlot::default();
        let work = Work::Record { timed: true, slot: slot.clone() };
        Ok(self.event(self.submit(Command::new(work, &[]))?.count, slot, true))
    }

    fn event(&self, count: u64, slot: EventSlot, timed: bool) -> Event {
        let point = Point { timeline: self.timeline().clone(), count };
        Event::new(point, Arc::downgrade(self.queue()), slot, timed, self.executor().clone())
    }

    /// Makes later work wait for an event of any stream of any platform, and share its failure.
    /// The caller does not wait for the event.
    ///
    /// # Errors
    /// This stream has failed. A failure of the event's work is returned here if it is already
    /// known, and otherwise by a later call on this stream.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// let (first, second) = (executor.stream()?, executor.stream()?);
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// first.callback(move || Ok(sender.send("first")?))?;
    /// second.wait(&first.record()?)?;
    /// second.synchronize()?;
    /// assert_eq!(receiver.try_recv(), Ok("first"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.submit(Command::following(&event.point))?.check()
    }

    /// Says whether the stream can still run work, as far as is known now. Unlike [`query`](Self::query),
    /// it reports a failure while later commands are still unfinished. It never blocks.
    ///
    /// # Errors
    /// The original cause, if some of its work has failed or its device has been lost.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// stream.check()?;
    /// let failed = stream.callback(|| Err("bad input".into())).and_then(|()| stream.synchronize());
    /// assert!(failed.is_err());
    /// assert_eq!(stream.check().unwrap_err().reason(), "bad input");
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn check(&self) -> Result<()> {
        self.executor().check()?;
        self.timeline().outcome(self.timeline().counts.accepted())
    }

    /// Whether all that has been submitted has finished. This never blocks.
    ///
    /// # Errors
    /// It has finished, and some of it failed.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (release, gate) = std::sync::mpsc::channel();
    /// stream.callback(move || Ok(gate.recv()?))?;
    /// assert!(!stream.query()?);
    /// release.send(()).unwrap();
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn query(&self) -> Result<bool> {
        self.executor().check()?;
        let (timeline, count) = (self.timeline(), self.timeline().counts.accepted());
        if timeline.poll(count) { timeline.outcome(count).map(|()| true) } else { Ok(false) }
    }

    /// Blocks until all that has been submitted has finished.
    ///
    /// # Errors
    /// Some of it failed.
    ///
    /// ```
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let _zeros = stream.zeros::<u8>(1024)?;
    /// stream.synchronize()?;
    /// assert!(stream.query()?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn synchronize(&self) -> Result<()> {
        self.executor().check()?;
        if self.recorder().is_some() {
            self.submit_slow_checks(None, "wait")?;
        }
        self.finish(self.timeline().counts.accepted())
    }

    pub(super) fn finish(&self, count: u64) -> Result<()> {
        self.queue().wait(count)?;
        self.timeline().outcome(count)
    }

    /// The backend's extension of type `T`, if it offers one.
    pub fn extension<T: Any>(&self) -> Option<&T> {
        extension(|id| self.0.native.extension(id))
    }
}

/// Why a stream that records a graph refuses what cannot be recorded.
pub(super) fn only_records() -> Error {
    invalid!("the stream only records a graph")
        .with_fix("do this on an ordinary stream, before or after a replay")
}

/// Equal handles are clones of one stream.
impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id().hash(hasher);
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({} on {})", self.timeline().id, self.executor())
    }
}
