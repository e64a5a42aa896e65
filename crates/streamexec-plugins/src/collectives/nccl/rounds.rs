//! Decides which of a process's ranks exchange messages in one round.
//!
//! Ranks that wait for each other start together, and without any rank of their process that has
//! not arrived. So no kernel waits for a call that this process has yet to make.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Rounds {
    /// Each waiting rank, with those that it has messages with.
    waiting: Mutex<BTreeMap<usize, Vec<usize>>>,
    /// The peers of each rank whose round is settled. It is locked after `waiting`.
    settled: Mutex<BTreeMap<usize, Vec<usize>>>,
}

impl Rounds {
    pub fn offer(&self, rank: usize, peers: &[usize]) {
        self.waiting.lock().insert(rank, peers.into());
    }

    /// The peers of the rank's round, once it has one. With `may_split`, the round may leave out
    /// ranks that have not arrived, and then also those of other processes.
    pub fn take(
        &self,
        rank: usize,
        is_local: impl Fn(usize) -> bool,
        may_split: bool,
    ) -> Option<Vec<usize>> {
        let mut waiting = self.waiting.lock();
        let is_waiting_for = |peer, own| waiting.get(&peer).is_some_and(|all| all.contains(&own));
        let (mut ready, mut next) = (BTreeMap::new(), BTreeSet::from([rank]));
        let mut is_whole = true;
        while let Some((&own, peers)) = next.pop_first().and_then(|it| waiting.get_key_value(&it)) {
            let arrived =
                Vec::from_iter(peers.iter().copied().filter(|peer| is_waiting_for(*peer, own)));
            is_whole &= arrived.len() == peers.iter().filter(|peer| is_local(**peer)).count();
            next.extend(arrived.iter().filter(|peer| !ready.contains_key(*peer)));
            ready.insert(own, arrived);
        }
        let mut settled = self.settled.lock();
        if is_whole || may_split && ready.len() > 1 {
            for (own, arrived) in ready {
                settled.insert(own, waiting.remove(&own).filter(|_| is_whole).unwrap_or(arrived));
            }
        }
        settled.remove(&rank)
    }
}
