//! The two operations on a lease folder: acquiring a lease, and listing the claims.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::slice;
use std::time::{Duration, Instant};

use streamexec_core::{DeviceIdentity, Error, Result};

use super::attempt::Attempt;
use super::conflicts::{Blockers, WantedDevices};
use super::folder::CloseOnFork;
use super::table::{Entry, Table};
use super::{record, wakeup};
use crate::lease::claim::Claim;
use crate::lease::request::LeaseRequest;

/// A request's locks, until it is dropped.
pub(in crate::lease) struct HeldLocks {
    _table: Table,
    /// They close after the locks have gone, which wakes the waiters.
    _sockets: Vec<CloseOnFork<OwnedFd>>,
}

pub(in crate::lease) fn acquire(
    folder: &Path,
    request: &LeaseRequest,
    timeout: Duration,
    give_up: impl FnOnce(String) -> Error,
) -> Result<(Vec<DeviceIdentity>, HeldLocks)> {
    let (table, start) = (Table::create(folder)?, Instant::now());
    let mut attempt = Attempt::new(&table, request);
    loop {
        let blockers = match attempt.advance(!timeout.is_zero())? {
            Ok(devices) => {
                return Ok((devices, HeldLocks { _sockets: attempt.sockets, _table: table }));
            }
            Err(blockers) => blockers,
        };
        let Some(left) = timeout.checked_sub(start.elapsed()).filter(|left| !left.is_zero()) else {
            let stuck = || format!("a stopped process has locked {}", folder.display());
            let why = blockers.map_or_else(stuck, |it| claim(&table, &it.first).to_string());
            return Err(give_up(why).during(match attempt.devices() {
                [device] => format!("lease {device}"),
                all => format!("lease {} of {} devices", request.count, all.len()),
            }));
        };
        if let Some(Blockers { last, waiters_ahead, .. }) = blockers {
            wakeup::until_one_ends(&table, &last, waiters_ahead, left)?;
        }
    }
}

/// All claims, or else the holders of what overlaps a device.
pub(in crate::lease) fn list(folder: &Path, device: Option<&DeviceIdentity>) -> Result<Vec<Claim>> {
    let mut wanted = device.map(|device| WantedDevices::new(slice::from_ref(device)));
    let Some(table) = Table::open(folder)? else { return Ok(Vec::new()) };
    let mut read = || {
        let mut entries = table.entries()?;
        if let Some(wanted) = &mut wanted {
            entries.retain(|entry| {
                entry.ticket == 0 && !wanted.overlapped_by(&table, entry).is_empty()
            });
        }
        entries.sort_by_key(|entry| entry.ticket);
        Ok(entries.iter().map(|entry| claim(&table, entry)).collect())
    };
    // While a stopped process has the table lock nothing new is claimed, so reading is safe then
    // too.
    table.with_table_lock(&mut read)?.map_or_else(read, Ok)
}

fn claim(table: &Table, entry: &Entry) -> Claim {
    let record = record::read(table, entry);
    Claim {
        exclusive: entry.exclusive,
        waiting: entry.ticket > 0,
        pid: record.as_ref().map(|record| record.process),
        uid: record.as_ref().map(|record| record.user),
        since: record.as_ref().map(|record| record.since),
        label: record.as_ref().map(|record| record.label.clone()),
        devices: record.map_or_else(Vec::new, |record| record.devices),
    }
}
