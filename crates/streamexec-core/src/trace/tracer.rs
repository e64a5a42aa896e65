//! Keeps one device's traced commands until they have finished, and then passes them to its listeners.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::clock::Anchor;
use super::command::CommandTrace;
use super::subscription::{Sink, Subscription, is_listening};
use crate::contract::event::Event;
use crate::contract::monitor::Monitor;
use crate::contract::stream::Stream;
use crate::helpers;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::sync::{Mutex, rank};
use crate::tuning::{MAX_PENDING_TRACES, TRACE_INTERVAL};

type NewStream = Box<dyn Fn() -> Option<Box<dyn Stream>> + Send + Sync>;

pub(crate) struct Pending {
    pub trace: CommandTrace,
    pub monitor: Monitor,
    /// Present if it is timed.
    pub start: Option<Arc<dyn Event>>,
    /// Absent if it has finished.
    pub end: Option<Arc<dyn Event>>,
}

#[derive(Default)]
pub(crate) struct Tracer {
    is_on: AtomicBool,
    /// The pool's live and reserved bytes.
    pub memory: [AtomicU64; 2],
    /// Makes an idle stream, for as long as the device is open.
    pub new_stream: OnceLock<NewStream>,
    state: Mutex<State, { rank::TRACER }>,
    /// Held while finished commands are collected, to keep their order. No listener runs under it.
    anchor: Mutex<Option<Anchor>, { rank::COLLECTOR }>,
}

#[derive(Default)]
struct State {
    subscriptions: Vec<Arc<Subscription>>,
    by_stream: BTreeMap<u64, VecDeque<Pending>>,
    pending: usize,
    is_scheduled: bool,
}

impl Tracer {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn add_sink(&self, sink: &Sink) {
        let mut state = self.state.lock();
        state.subscriptions.push(Subscription::new(sink.clone()));
        self.is_on.store(true, Relaxed);
    }

    /// Delivers all finished commands to the sink.
    pub fn flush(&self, sink: &Sink) {
        if !is_listening() {
            let own = self.collect().into_iter().find(|it| it.is_for(sink));
            own.inspect(|own| own.flush());
        }
    }

    pub fn remove_sink(&self, sink: &Sink) {
        let own = self.collect().into_iter().find(|it| it.is_for(sink));
        // Under the first lock, so that no collector gives it more.
        let (anchor, mut state) = (self.anchor.lock(), self.state.lock());
        state.subscriptions.retain(|it| !it.is_for(sink));
        self.is_on.store(!state.subscriptions.is_empty(), Relaxed);
        drop((state, anchor));
        own.inspect(|own| own.flush());
    }

    /// When too many commands are pending, this one replaces its stream's latest, which counts as
    /// missed. So some later command always reports those that were missed.
    pub fn push(self: &Arc<Self>, mut pending: Pending) {
        let mut state = self.state.lock();
        let is_full = state.pending >= MAX_PENDING_TRACES;
        let queue = state.by_stream.entry(pending.trace.stream).or_default();
        let missed = queue.pop_back_if(|_| is_full);
        pending.trace.missed = missed.as_ref().map_or(0, |missed| missed.trace.missed + 1);
        queue.push_back(pending);
        state.pending += usize::from(missed.is_none());
        self.schedule(&mut state);
    }

    fn schedule(self: &Arc<Self>, state: &mut State) {
        if state.pending > 0 && !std::mem::replace(&mut state.is_scheduled, true) {
            let tracer = self.clone();
            let collect_again = move || {
                tracer.collect();
                let mut state = tracer.state.lock();
                state.is_scheduled = false;
                tracer.schedule(&mut state);
            };
            helpers::run_at(Instant::now() + TRACE_INTERVAL, Box::new(collect_again));
        }
    }

    /// Passes on all that has finished, and returns who got it.
    fn collect(&self) -> Vec<Arc<Subscription>> {
        let mut anchor = self.anchor.lock();
        let (mut waiting, mut finished) =
            (std::mem::take(&mut self.state.lock().by_stream), Vec::new());
        for queue in waiting.values_mut() {
            while let Some(next) = queue.front() {
                let reached = next.end.as_ref().map_or(Ok(true), |end| end.query());
                let Some(next) = queue.pop_front_if(|_| !matches!(reached, Ok(false))) else {
                    break;
                };
                finished.push(self.finish_trace(next, reached.is_ok(), &mut anchor));
            }
        }
        let mut state = self.state.lock();
        for (stream, mut earlier) in waiting.into_iter().filter(|(_, left)| !left.is_empty()) {
            let later = state.by_stream.entry(stream).or_default();
            earlier.append(later);
            *later = earlier;
        }
        state.pending -= finished.len();
        let subscriptions = state.subscriptions.clone();
        drop(state);
        subscriptions.iter().for_each(|it| it.receive(&finished));
        subscriptions
    }

    fn finish_trace(
        &self,
        pending: Pending,
        ended: bool,
        anchor: &mut Option<Anchor>,
    ) -> CommandTrace {
        let Pending { mut trace, monitor, start, end } = pending;
        trace.failed = !ended || !monitor.admits(trace.sequence);
        if let Some((start, end)) = start.zip(end).filter(|_| ended) {
            if anchor.as_ref().is_none_or(Anchor::is_stale) {
                let stream = self.new_stream.get().and_then(|make| make());
                *anchor = stream.and_then(|stream| Anchor::on(&*stream)).or(anchor.take());
            }
            trace.ran = anchor.as_ref().and_then(|anchor| anchor.host_times(&*start, &*end));
        }
        trace
    }
}
