//! Delivers one device's commands to one listener, in order and with no lock held.
//!
//! Each has an inbox of its own, so a listener that waits holds up no other.

use std::cell::Cell;
use std::sync::Arc;

use super::command::CommandTrace;
use crate::error::Error;
use crate::helpers;
use crate::sync::{Condvar, Mutex};
use crate::tuning::MAX_PENDING_TRACES;

thread_local! {
    static IS_LISTENING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) type Sink = Arc<dyn Fn(&[CommandTrace]) + Send + Sync>;

pub(super) struct Subscription {
    sink: Sink,
    state: Mutex<State>,
    has_returned: Condvar,
}

#[derive(Default)]
struct State {
    inbox: Vec<CommandTrace>,
    /// How many batches have been received, and how many of those the sink has been given.
    received: u64,
    delivered: u64,
    is_running: bool,
}

/// Whether this thread is running a listener.
pub(super) fn is_listening() -> bool {
    IS_LISTENING.get()
}

impl Subscription {
    pub fn new(sink: Sink) -> Arc<Self> {
        Arc::new(Self { sink, state: Mutex::default(), has_returned: Condvar::new() })
    }

    pub fn is_for(&self, sink: &Sink) -> bool {
        Arc::ptr_eq(&self.sink, sink)
    }

    /// Queues the traces, for a helper thread to deliver to the sink.
    pub fn receive(self: &Arc<Self>, traces: &[CommandTrace]) {
        let mut state = self.state.lock();
        let is_behind = state.inbox.len() >= MAX_PENDING_TRACES;
        for trace in traces {
            let missed = state.inbox.pop_if(|_| is_behind).map_or(0, |missed| missed.missed + 1);
            state.inbox.push(CommandTrace { missed: trace.missed + missed, ..trace.clone() });
        }
        state.received += u64::from(!traces.is_empty());
        self.schedule_delivery(&state);
    }

    fn schedule_delivery(self: &Arc<Self>, state: &State) {
        if !state.is_running && state.delivered < state.received {
            // A job must not keep the sink once its listener has been dropped.
            let own = Arc::downgrade(self);
            helpers::run(Box::new(move || _ = own.upgrade().inspect(|own| own.deliver(false))));
        }
    }

    /// Delivers all that has been received. A running sink may be waiting for a callback or
    /// for another listener, so neither waits for it: it gets the rest when it has returned.
    pub fn flush(self: &Arc<Self>) {
        self.deliver(!is_listening() && helpers::current_task().is_none());
    }

    fn deliver(self: &Arc<Self>, may_wait: bool) {
        let mut state = self.state.lock();
        let goal = state.received;
        while state.is_running && may_wait && state.delivered < goal {
            self.has_returned.wait(&mut state, None);
        }
        if state.is_running || state.delivered >= goal {
            return;
        }
        let (traces, received) = (std::mem::take(&mut state.inbox), state.received);
        state.is_running = true;
        state.unlocked(|| {
            let was_listening = IS_LISTENING.replace(true);
            if let Err(error) = Error::catch_panic(|| (self.sink)(&{ traces })) {
                tracing::warn!(%error, "a listener panicked");
            }
            IS_LISTENING.set(was_listening);
        });
        (state.is_running, state.delivered) = (false, received);
        self.has_returned.notify_all();
        if state.delivered < state.received {
            let own = self.clone();
            helpers::run(Box::new(move || own.deliver(false)));
        }
    }
}
