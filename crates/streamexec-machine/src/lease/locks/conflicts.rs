//! Whether a request may go ahead, and with which devices.
//!
//! Two claims conflict if their devices overlap and either is exclusive. A request is blocked by
//! the holders that it conflicts with, and by such waiters with lower tickets. So the first waiter
//! depends only on holders, and nobody starves.

use std::collections::HashMap;
use std::slice;

use streamexec_core::DeviceIdentity;

use super::overlap::{DeviceHash, Hardware};
use super::record;
use super::table::{Entry, Table};
use crate::lease::request::LeaseRequest;

/// Why a request has to wait.
pub(super) struct Blockers {
    /// A holder that is in its way, or else the first waiter that is.
    pub first: Entry,
    /// For each device that it cannot have, the last claim in the way. Nothing changes for the
    /// request until one of these ends. The waiter just ahead of it is among them too, since that
    /// one polls more often.
    pub last: Vec<Entry>,
    pub waiters_ahead: usize,
}

/// Some devices, and which of them others' claims overlap.
pub(super) struct WantedDevices<'a> {
    pub devices: &'a [DeviceIdentity],
    /// These are worked out only if there is another claim.
    own: Vec<(DeviceHash, Hardware)>,
    known: HashMap<DeviceHash, Vec<usize>>,
}

impl<'a> WantedDevices<'a> {
    pub fn new(devices: &'a [DeviceIdentity]) -> Self {
        Self { devices, own: Vec::new(), known: HashMap::new() }
    }

    /// The indices of the devices that a claim overlaps.
    pub fn overlapped_by(&mut self, table: &Table, entry: &Entry) -> Vec<usize> {
        if let Some(known) = self.known.get(&entry.device_hash) {
            return known.clone();
        }
        if self.own.is_empty() {
            let describe = |device| (DeviceHash::of(slice::from_ref(device)), Hardware::of(device));
            self.own = self.devices.iter().map(describe).collect();
        }
        let indices = |test: &dyn Fn(&DeviceHash, &Hardware) -> bool| {
            Vec::from_iter(
                (0..self.own.len()).filter(|at| test(&self.own[*at].0, &self.own[*at].1)),
            )
        };
        let theirs = match (
            record::read(table, entry),
            self.own.iter().position(|(device_hash, _)| *device_hash == entry.device_hash),
        ) {
            (Some(record), _) => record.devices,
            (None, Some(same)) => vec![self.devices[same].clone()],
            // A holder whose record is lost could have any sub-device of its root.
            (None, None) => {
                return indices(&|device_hash, _| device_hash.has_same_root(entry.device_hash));
            }
        };
        let theirs = Vec::from_iter(theirs.iter().map(Hardware::of));
        let overlapped = indices(&|_, own| theirs.iter().any(|other| own.overlaps(other)));
        self.known.entry(entry.device_hash).or_insert(overlapped).clone()
    }

    /// Keeps one device: the first of those that the fewest of the claims overlap.
    pub fn keep_least_used(&mut self, table: &Table, claims: &[Entry]) {
        let mut uses = vec![0usize; self.devices.len()];
        claims
            .iter()
            .flat_map(|claim| self.overlapped_by(table, claim))
            .for_each(|at| uses[at] += 1);
        if let Some(least) = (0..uses.len()).min_by_key(|at| uses[*at]).filter(|_| uses.len() > 1) {
            *self = Self::new(&self.devices[least..=least]);
        }
    }

    /// The devices that a request gets now, if these are the claims that may block it.
    pub fn choose(
        &mut self,
        table: &Table,
        entries: &[Entry],
        request: &LeaseRequest,
    ) -> Result<Vec<DeviceIdentity>, Blockers> {
        let (mut loads, mut last) =
            (vec![0usize; self.devices.len()], vec![None::<Entry>; self.devices.len()]);
        let (mut first, mut ahead) = (None::<Entry>, Vec::new());
        for entry in entries {
            let overlapped = self.overlapped_by(table, entry);
            ahead.extend((entry.ticket > 0 && !overlapped.is_empty()).then_some(*entry));
            for at in overlapped {
                loads[at] += usize::from(entry.ticket == 0);
                if request.exclusive || entry.exclusive {
                    first = first.filter(|known| known.ticket <= entry.ticket).or(Some(*entry));
                    last[at] =
                        last[at].filter(|known| known.ticket >= entry.ticket).or(Some(*entry));
                }
            }
        }
        let mut open = Vec::from_iter((0..loads.len()).filter(|at| last[*at].is_none()));
        if let Some(first) = first.filter(|_| open.len() < request.count) {
            let mut last = Vec::from_iter(last.into_iter().flatten());
            last.extend(ahead.iter().max_by_key(|entry| entry.ticket));
            last.sort_unstable_by_key(|entry| entry.slot);
            last.dedup();
            return Err(Blockers { first, last, waiters_ahead: ahead.len() });
        }
        open.sort_by_key(|at| loads[*at]);
        open.truncate(request.count);
        open.sort_unstable();
        Ok(open.into_iter().map(|at| self.devices[at].clone()).collect())
    }
}
