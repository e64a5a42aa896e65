//! Which of a stream's commands have failed, by themselves or because they read poisoned bytes.

use crate::sync::atomic::{AtomicU64, Ordering};
use std::collections::VecDeque;
use std::sync::Arc;

use crate::sync::Mutex;

use crate::error::Error;

const NEVER: u64 = u64::MAX;

/// A stream's record of failure, which core shares with the stream's backend.
///
/// A backend whose commands can fail one by one reports that here. If it can also skip work
/// that is queued already, it asks here before each command. A backend whose only failure is the
/// loss of the device needs neither.
#[derive(Clone)]
pub struct Monitor(Arc<Shared>);

crate::text::debug_as_name!(Monitor);

// A backend's thread reads this for each command, so it shares no cache line with other data.
#[repr(align(64))]
struct Shared {
    first_failed: AtomicU64,
    /// The `consumer` of the first input.
    next_input: AtomicU64,
    relay: Option<Relay>,
    platform: Arc<str>,
    ordinal: usize,
    state: Mutex<State>,
}

/// The closures that a relaying monitor forwards to, instead of keeping the record itself.
struct Relay {
    admits: Box<dyn Fn(u64) -> bool + Send + Sync>,
    fail: Box<dyn Fn(u64, Error) + Send + Sync>,
}

#[derive(Default)]
struct State {
    cause: Option<Error>,
    /// Sorted by `consumer`.
    inputs: VecDeque<Input>,
    inputs_settled: u64,
}

/// Command `consumer` of this stream reads what command `produced` of another stream wrote.
#[derive(Clone)]
struct Input {
    consumer: u64,
    producer: Monitor,
    produced: u64,
    loss_check: Option<LossCheck>,
}

/// Gives the cause if another device was lost before it had done what a stream waited for.
pub(crate) type LossCheck = Arc<dyn Fn() -> Option<Error> + Send + Sync>;

impl Monitor {
    /// The record of a stream of this platform and device, in which nothing has failed.
    pub fn new(platform: Arc<str>, ordinal: usize) -> Self {
        Self::with_relay(platform, ordinal, None)
    }

    /// A monitor that passes both calls on, for code that stands between core and a backend.
    #[doc(hidden)]
    pub fn relaying(
        admits: impl Fn(u64) -> bool + Send + Sync + 'static,
        fail: impl Fn(u64, Error) + Send + Sync + 'static,
    ) -> Self {
        Self::with_relay(
            "".into(),
            0,
            Some(Relay { admits: Box::new(admits), fail: Box::new(fail) }),
        )
    }

    fn with_relay(platform: Arc<str>, ordinal: usize, relay: Option<Relay>) -> Self {
        Self(Arc::new(Shared {
            relay,
            first_failed: AtomicU64::new(NEVER),
            next_input: AtomicU64::new(NEVER),
            platform,
            ordinal,
            state: Mutex::default(),
        }))
    }

    /// Whether to run the command with this sequence number, or to skip it.
    ///
    /// Ask only once everything before it on the stream has finished, waits included. On a device with
    /// `cross_device_waits`, this may query the events of other devices that the stream waited for.
    #[inline]
    pub fn admits(&self, sequence: u64) -> bool {
        if let Some(relay) = &self.0.relay {
            return (relay.admits)(sequence);
        }
        self.settle(sequence);
        !self.has_failed(sequence)
    }

    /// Reports that a command failed. Do so before any event behind that command completes.
    ///
    /// ```
    /// use streamexec::{Error, ErrorKind, backend::Monitor};
    ///
    /// let monitor = Monitor::new("npu".into(), 0);
    /// assert!(monitor.admits(1));
    /// monitor.fail(1, Error::new(ErrorKind::Failed, "a stray access"));
    /// assert!(!monitor.admits(2));
    /// ```
    #[cold]
    pub fn fail(&self, sequence: u64, error: Error) {
        if let Some(relay) = &self.0.relay {
            return (relay.fail)(sequence, error);
        }
        let error = error.at(&self.0.platform, Some(self.0.ordinal));
        let mut state = self.0.state.lock();
        if !self.has_failed(sequence) {
            let later = state.cause.replace(error.clone());
            self.0.first_failed.store(sequence, Ordering::Release);
            drop((state, later));
            tracing::debug!(%error, sequence, "a stream failed");
        }
    }

    /// Whether the command is known to have failed or to be skipped.
    #[inline]
    pub(crate) fn has_failed(&self, count: u64) -> bool {
        self.0.first_failed.load(Ordering::Acquire) <= count
    }

    #[inline]
    pub(crate) fn failure(&self, count: u64) -> Option<Error> {
        if self.has_failed(count) { self.0.state.lock().cause.clone() } else { None }
    }

    /// Makes command `consumer` fail if command `produced` of `producer` turns out to have failed.
    pub(crate) fn add_input(
        &self,
        consumer: u64,
        producer: &Self,
        produced: u64,
        loss_check: Option<LossCheck>,
    ) {
        let mut state = self.0.state.lock();
        state.inputs.push_back(Input {
            consumer,
            producer: producer.clone(),
            produced,
            loss_check,
        });
        self.publish_next_input(&state);
    }

    /// Forgets the inputs of commands from `count` on, which will never be settled.
    pub(crate) fn drop_inputs(&self, count: u64) {
        let mut state = self.0.state.lock();
        let kept = state.inputs.partition_point(|input| input.consumer < count);
        let dropped = state.inputs.split_off(kept);
        self.publish_next_input(&state);
        drop((state, dropped));
    }

    fn publish_next_input(&self, state: &State) {
        let next = state.inputs.front().map_or(NEVER, |input| input.consumer);
        self.0.next_input.store(next, Ordering::Release);
    }

    /// Makes `has_failed(count)` final. The producers of the inputs up to `count` must be finished.
    #[inline]
    pub(crate) fn settle(&self, count: u64) {
        if !self.is_settled(count) {
            self.settle_inputs(count);
        }
    }

    #[inline]
    fn is_settled(&self, count: u64) -> bool {
        count < self.0.next_input.load(Ordering::Acquire)
    }

    /// Inputs always point at earlier submissions, so this ends. A chain can pass through any
    /// number of streams, hence the explicit stack. It holds one lock at a time.
    fn settle_inputs(&self, count: u64) {
        let mut stack: Vec<(Self, u64)> = Vec::new();
        loop {
            let (monitor, count) = stack.last().map_or((self, count), |(top, count)| (top, *count));
            let (input, settled) = {
                let state = monitor.0.state.lock();
                let due = state.inputs.front().filter(|input| input.consumer <= count);
                (due.cloned(), state.inputs_settled)
            };
            match input {
                None if stack.is_empty() => return,
                None => _ = stack.pop(),
                Some(input) if !input.producer.is_settled(input.produced) => {
                    stack.push((input.producer, input.produced));
                }
                Some(input) => {
                    let loss = || input.loss_check.as_ref().and_then(|check| check());
                    if let Some(cause) = input.producer.failure(input.produced).or_else(loss) {
                        monitor.fail(input.consumer, cause);
                    }
                    let mut state = monitor.0.state.lock();
                    // Another thread may have settled the same input meanwhile.
                    if state.inputs_settled == settled {
                        state.inputs.pop_front();
                        state.inputs_settled += 1;
                        monitor.publish_next_input(&state);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_failure_passes_down_a_long_chain_to_the_commands_that_read_it() {
        let chain: Vec<Monitor> = (0..100_000).map(|_| Monitor::new("test".into(), 0)).collect();
        for pair in chain.windows(2) {
            pair[1].add_input(1, &pair[0], 1, None);
            pair[1].add_input(2, &pair[0], 2, None);
        }
        chain[0].fail(2, Error::new(ErrorKind::Failed, "the cause"));
        let last = chain.last().unwrap();
        assert!(last.admits(1) && !last.admits(2));
        assert_eq!(last.failure(2).unwrap().reason(), "the cause");
    }
}
