//! The claims that are related to a request: those of its job's other ranks, and those that its
//! process runs under.
//!
//! Their holders may be waiting for this very request. So it must not queue behind a waiter, which
//! may in turn be waiting for them.

use std::sync::atomic::{AtomicBool, Ordering};

use streamexec_core::backend::env_var;
use twox_hash::XxHash3_64;

use super::record::{self, JobRank, Record};
use super::table::{Entry, Table};
use crate::launcher::Rank;
use crate::lease::request::LeaseRequest;

static HAS_HAD_LEASE: AtomicBool = AtomicBool::new(false);

/// Who makes a request: its rank in a job, and the leases that it runs under.
pub(super) struct Requester {
    pub job_rank: Option<JobRank>,
    /// Only a rank's start-up request passes waiters for its job's sake. Otherwise ranks whose
    /// leases alternate could keep a waiter out for ever.
    is_rank_startup: bool,
    job_is_unnamed: bool,
    /// Each lease of a `streamexec lease` around this process, as `PID=IDENTITY`.
    enclosing: Vec<String>,
}

/// The claims of the job's other ranks, and the leases that the process runs under.
#[derive(Default)]
pub(super) struct RelatedClaims {
    /// The holders and waiters among the job's other ranks.
    pub ranks: Vec<Entry>,
    /// The slots of the leases that the process runs under.
    pub enclosing: Vec<u64>,
    /// A related claim is a holder, so only holders block the request.
    pub passes_waiters: bool,
    /// A claim to wait for as well, since `passes_waiters` may change when it ends.
    pub to_watch: Option<Entry>,
}

impl Requester {
    pub fn of(request: &LeaseRequest) -> Self {
        let rank = Rank::own().ok().flatten();
        let enclosing = env_var("STREAMEXEC_LEASES").unwrap_or_default();
        Self {
            is_rank_startup: request.is_of_rank || !HAS_HAD_LEASE.load(Ordering::Relaxed),
            job_is_unnamed: rank.as_ref().is_some_and(|rank| rank.job.trim().is_empty()),
            job_rank: rank.map(|rank| JobRank {
                job: XxHash3_64::oneshot(rank.job.as_bytes()),
                rank: rank.local,
            }),
            enclosing: enclosing.to_string_lossy().split_whitespace().map(str::to_owned).collect(),
        }
    }

    pub fn note_lease(&self) {
        HAS_HAD_LEASE.store(true, Ordering::Relaxed);
    }

    /// Finds the related claims among `entries`, for a request with this ticket.
    pub fn related_claims(&self, table: &Table, entries: &[Entry], ticket: u64) -> RelatedClaims {
        let (mut found, job_rank) =
            (RelatedClaims::default(), self.job_rank.filter(|_| self.is_rank_startup));
        if job_rank.is_none() && self.enclosing.is_empty() {
            return found;
        }
        let (user, mut same_rank_holder) = (rustix::process::geteuid().as_raw(), None);
        for entry in entries {
            let Some(record) = record::read(table, entry) else { continue };
            let both = job_rank
                .zip(record.job_rank)
                .filter(|(own, other)| (own.job, user) == (other.job, record.user));
            match both {
                _ if entry.ticket == 0 && self.encloses(&record) => {
                    found.enclosing.push(entry.slot)
                }
                Some((own, other)) if own.rank != other.rank => found.ranks.push(*entry),
                // Unnamed jobs look alike. If another process holds a lease under our rank number,
                // we belong to a later job.
                Some(_)
                    if self.job_is_unnamed
                        && entry.ticket == 0
                        && record.process != std::process::id() =>
                {
                    same_rank_holder = Some(*entry)
                }
                _ => {}
            }
        }
        let has_begun =
            same_rank_holder.is_none() && found.ranks.iter().any(|entry| entry.ticket == 0);
        found.passes_waiters = has_begun || !found.enclosing.is_empty();
        let earlier = found.ranks.iter().filter(|entry| (1..ticket).contains(&entry.ticket));
        found.to_watch = same_rank_holder.or(earlier.max_by_key(|entry| entry.ticket).copied());
        found
    }

    fn encloses(&self, Record { process, devices, .. }: &Record) -> bool {
        devices.iter().any(|device| self.enclosing.contains(&format!("{process}={device}")))
    }
}
