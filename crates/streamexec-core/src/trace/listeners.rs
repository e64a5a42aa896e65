//! Connects listeners to the devices whose commands they receive.

use std::fmt;
use std::sync::{Arc, Weak};

use crate::sync::{Mutex, rank};

use super::command::CommandTrace;
use super::subscription::Sink;
use super::tracer::Tracer;
use crate::error::Result;
use crate::fork;

/// A set of listeners and a set of devices. Each listener receives the commands of each device,
/// whichever of the two was added first.
#[derive(Default)]
pub(crate) struct ListenerRegistry(Mutex<(Vec<Sink>, Vec<Weak<Tracer>>), { rank::LISTENERS }>);

impl ListenerRegistry {
    pub fn add_device(&self, tracer: &Arc<Tracer>) {
        let (sinks, tracers) = &mut *self.0.lock();
        sinks.iter().for_each(|sink| tracer.add_sink(sink));
        tracers.retain(|tracer| tracer.strong_count() > 0);
        tracers.push(Arc::downgrade(tracer));
    }

    pub fn add_sink(&self, sink: &Sink) {
        let (sinks, tracers) = &mut *self.0.lock();
        sinks.push(sink.clone());
        tracers.iter().filter_map(Weak::upgrade).for_each(|tracer| tracer.add_sink(sink));
    }

    pub fn listen(
        self: Arc<Self>,
        each: impl Fn(&CommandTrace) + Send + Sync + 'static,
    ) -> Result<Listener> {
        fork::check()?;
        let sink: Sink = Arc::new(move |traces| traces.iter().for_each(&each));
        self.add_sink(&sink);
        Ok(Listener { listeners: self, sink })
    }

    fn tracers(&self) -> Vec<Arc<Tracer>> {
        self.0.lock().1.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn flush(&self, sink: &Sink) {
        if !fork::in_child() {
            self.tracers().iter().for_each(|tracer| tracer.flush(sink));
        }
    }
}

/// Keeps a closure subscribed to finished commands, until this is dropped.
///
/// The closure runs on a helper thread every 50 ms, or in [`flush`](Self::flush). It receives a
/// stream's commands in their order, and may use this library. Dropping this flushes it. Unless a
/// listener or a callback drops it, the closure has then run for the last time.
///
/// ```
/// let executor = streamexec::open("host")?;
/// let listener = executor.listen(|command| println!("{}: {:?}", command.name, command.ran))?;
/// executor.stream()?.zeros::<u8>(1 << 20)?;
/// executor.synchronize()?;
/// drop(listener);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[must_use = "a listener is removed when it is dropped"]
pub struct Listener {
    listeners: Arc<ListenerRegistry>,
    sink: Sink,
}

impl Listener {
    /// Delivers all finished commands to the closure now. Within a listener, this does nothing.
    /// Within a callback it does not wait for a listener that is running, which may be waiting for it.
    ///
    /// ```
    /// # let manager = streamexec::Manager::new();
    /// # manager.register(streamexec::host::registration())?;
    /// # let executor = manager.open("host")?;
    /// let (sender, names) = std::sync::mpsc::channel();
    /// let listener = executor.listen(move |command| _ = sender.send(command.name.to_string()))?;
    /// executor.stream()?.zeros::<u8>(16)?;
    /// executor.synchronize()?;
    /// listener.flush();
    /// assert_eq!(names.try_recv().as_deref(), Ok("fill"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn flush(&self) {
        self.listeners.flush(&self.sink);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if !fork::in_child() {
            self.listeners.0.lock().0.retain(|other| !Arc::ptr_eq(other, &self.sink));
            self.listeners.tracers().iter().for_each(|tracer| tracer.remove_sink(&self.sink));
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}
