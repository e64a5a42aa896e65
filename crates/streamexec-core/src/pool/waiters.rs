//! The requests that wait in a full pool, in order of arrival.
//!
//! A later request may go first while it leaves enough for the earlier ones. Each of those has a
//! fixed number of bytes to spare, so none starves. One that waits only for work that may block
//! holds nobody up, since that work may be waiting for the later request's thread.

use std::sync::Arc;

use crate::sync::Signal;

#[derive(Default)]
pub(super) struct Waiters(Vec<Waiter>);

struct Waiter {
    /// Its address also identifies the request.
    signal: Arc<Signal>,
    spare_bytes: usize,
    holds_others_up: bool,
}

impl Waiters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn position(&self, own: Option<&Arc<Signal>>) -> usize {
        let is_own = |waiter: &Waiter| own.is_some_and(|own| Arc::ptr_eq(own, &waiter.signal));
        self.0.iter().position(is_own).unwrap_or(self.0.len())
    }

    /// Whether it is a request's turn. One that has not waited comes last.
    pub fn admits(&self, own: Option<&Arc<Signal>>, size: usize) -> bool {
        self.0[..self.position(own)].iter().all(|it| !it.holds_others_up || it.spare_bytes >= size)
    }

    /// Adds a request, unless it is there.
    pub fn join(&mut self, own: &Arc<Signal>, spare_bytes: usize, holds_others_up: bool) {
        let at = self.position(Some(own));
        match self.0.get_mut(at) {
            None => self.0.push(Waiter { signal: own.clone(), spare_bytes, holds_others_up }),
            Some(waiter) if waiter.holds_others_up != holds_others_up => {
                waiter.holds_others_up = holds_others_up;
                self.0[at + 1..].iter().for_each(|later| later.signal.raise());
            }
            Some(_) => {}
        }
    }

    /// Ends a request that was given `taken` bytes, whether or not it has waited.
    pub fn leave(&mut self, own: Option<&Arc<Signal>>, taken: usize) {
        let at = self.position(own);
        self.0[..at]
            .iter_mut()
            .for_each(|it| it.spare_bytes = it.spare_bytes.saturating_sub(taken));
        if at < self.0.len() {
            self.0.remove(at);
        }
        self.wake_all();
    }

    pub fn wake_all(&self) {
        self.0.iter().for_each(|waiter| waiter.signal.raise());
    }
}
