//! Queues a request, and claims its devices once nothing blocks it.

use std::collections::HashSet;
use std::env;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use streamexec_core::{DeviceIdentity, Result};

use super::conflicts::{Blockers, WantedDevices};
use super::folder::CloseOnFork;
use super::overlap::DeviceHash;
use super::record;
use super::related::Requester;
use super::table::{Entry, SLOTS, Table};
use super::wakeup::{MAX_SOCKETS, listen};
use crate::lease::request::{LeaseRequest, MAX_LABEL_BYTES};

/// One request on its way to being granted.
pub(super) struct Attempt<'a> {
    table: &'a Table,
    request: &'a LeaseRequest,
    requester: Requester,
    wanted: WantedDevices<'a>,
    /// Its claim as a waiter.
    queued: Option<Entry>,
    /// The wake-up sockets of its claims.
    pub sockets: Vec<CloseOnFork<OwnedFd>>,
}

/// The devices that are now held, or else the claims that block the request. `Err(None)` means that
/// the table lock timed out.
type Progress = std::result::Result<Vec<DeviceIdentity>, Option<Blockers>>;

impl<'a> Attempt<'a> {
    pub fn new(table: &'a Table, request: &'a LeaseRequest) -> Self {
        let (requester, wanted) = (Requester::of(request), WantedDevices::new(&request.devices));
        Self { table, request, requester, wanted, queued: None, sockets: Vec::new() }
    }

    /// The devices that it may still get.
    pub fn devices(&self) -> &'a [DeviceIdentity] {
        self.wanted.devices
    }

    pub fn advance(&mut self, may_queue: bool) -> Result<Progress> {
        let table = self.table;
        // A waiter first checks without the table lock, and takes that only if it seems unblocked.
        if let Some(own) = self.queued
            && let Err(blockers) = self.choose(table.entries()?, own.ticket)
        {
            return Ok(Err(Some(blockers)));
        }
        Ok(table.with_table_lock(|| self.decide(may_queue))?.unwrap_or(Err(None)))
    }

    fn choose(
        &mut self,
        mut entries: Vec<Entry>,
        ticket: u64,
    ) -> Result<Vec<DeviceIdentity>, Blockers> {
        let (table, request) = (self.table, self.request);
        let related = self.requester.related_claims(table, &entries, ticket);
        if request.is_of_rank {
            self.wanted.keep_least_used(table, &related.ranks);
            entries.retain(|entry| !related.enclosing.contains(&entry.slot));
        }
        entries.retain(|entry| entry.ticket < if related.passes_waiters { 1 } else { ticket });
        self.wanted.choose(table, &entries, request).map_err(|mut blockers| {
            blockers.last.extend(related.to_watch);
            blockers
        })
    }

    fn decide(&mut self, may_queue: bool) -> Result<Progress> {
        let (table, request) = (self.table, self.request);
        let entries = table.entries()?;
        let taken: HashSet<u64> = entries.iter().chain(&self.queued).map(|e| e.slot).collect();
        let last = || entries.iter().map(|entry| entry.ticket).fold(0, u64::max);
        let ticket = self.queued.map_or_else(|| last() + 1, |own| own.ticket);
        // A socket would double the cost of a lease that nobody else wants.
        let max_sockets = if entries.is_empty() { 0 } else { MAX_SOCKETS };
        let chosen = self.choose(entries, ticket);

        let (mut free, mut sockets) = ((1..SLOTS).filter(|slot| !taken.contains(slot)), Vec::new());
        let label = request.label.clone().unwrap_or_else(program_name);
        let mut claim = |devices: &[DeviceIdentity], ticket| loop {
            let slot = free
                .next()
                .ok_or_else(|| table.folder_error("add to", "all its slots are taken"))?;
            if record::write(table, slot, devices, &label, self.requester.job_rank)? {
                sockets
                    .extend((sockets.len() < max_sockets).then(|| listen(table, slot)).flatten());
                let entry = Entry {
                    slot,
                    device_hash: DeviceHash::of(devices),
                    exclusive: request.exclusive,
                    ticket,
                };
                break table.publish(entry).map(|()| entry);
            }
        };
        match &chosen {
            Ok(devices) => {
                devices.chunks(1).try_for_each(|device| claim(device, 0).map(drop))?;
                self.queued.iter().try_for_each(|own| table.withdraw(own.slot))?;
                self.requester.note_lease();
                // systemd's cleaning of /tmp spares a folder that has this kind of lock.
                _ = table.folder.try_lock_shared();
            }
            Err(_) if may_queue && self.queued.is_none() => {
                self.queued = Some(claim(self.wanted.devices, ticket)?);
            }
            Err(_) => return Ok(chosen.map_err(Some)),
        }
        self.sockets = sockets;
        Ok(chosen.map_err(Some))
    }
}

fn program_name() -> String {
    let path = PathBuf::from(env::args_os().next().unwrap_or_default());
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .take(MAX_LABEL_BYTES / 4)
        .collect()
}
