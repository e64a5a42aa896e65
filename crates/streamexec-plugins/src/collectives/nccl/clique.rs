//! What the ranks of one communicator that share a process tell each other without NCCL.
//!
//! Within a process, one rank's kernel may read and write another's buffers directly. So after a
//! fault a rank's memory is in use until the kernels of all of them have ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use streamexec_core::{Buffer, DeviceIdentity, Error, Event, Result};

use super::rounds::Rounds;
use crate::collectives::kind::Seat;
use crate::collectives::sequencer::has_left;
use crate::support::invalid;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

static CLIQUES: Mutex<BTreeMap<Vec<u8>, Weak<Clique>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub(super) struct Clique {
    size: usize,
    joined: Mutex<BTreeMap<usize, DeviceIdentity>>,
    left: Mutex<BTreeSet<usize>>,
    broken: OnceLock<Error>,
    /// How many collectives each rank has begun.
    begun: Mutex<BTreeMap<usize, u64>>,
    pub rounds: Rounds,
    /// The ranks whose data is moving, each with its kernel's end once that is in a stream.
    transfers: Mutex<BTreeMap<usize, Option<Event>>>,
    /// The mailboxes of ranks that have ended after a fault.
    kept: Mutex<Vec<Buffer<u64>>>,
}

impl Clique {
    pub fn of(id: &[u8], size: usize) -> Arc<Self> {
        let mut cliques = CLIQUES.lock();
        cliques.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let clique = Arc::new(Self { size, ..Self::default() });
            cliques.retain(|_, clique| clique.strong_count() > 0);
            cliques.insert(id.into(), Arc::downgrade(&clique));
            clique
        })
    }

    /// Refuses at once what NCCL would refuse later, or wait for in vain.
    pub fn add_rank(&self, Seat { executor, rank, size, .. }: &Seat) -> Result<()> {
        let (mut joined, own) = (self.joined.lock(), &executor.description().identity);
        if *size != self.size {
            return Err(invalid(format_args!("it has {} ranks, not {size}", self.size)));
        }
        if joined.contains_key(rank) {
            return Err(invalid(format_args!("rank {rank} has joined already")));
        }
        if let Some((other, _)) = joined.iter().find(|(_, identity)| *identity == own) {
            return Err(invalid(format_args!("ranks {other} and {rank} are both on {executor}"))
                .with_fix("NCCL needs a GPU for each rank; the provider `local` does not"));
        }
        joined.insert(*rank, own.clone());
        Ok(())
    }

    /// Whether this process has one rank, and others have the rest.
    pub fn is_only_local_rank(&self) -> bool {
        self.size > 1 && self.joined.lock().len() == 1
    }

    /// Returns whether it was this process's last rank, while other processes have some.
    pub fn leave(&self, rank: usize) -> bool {
        let (joined, mut left) = (self.joined.lock().len(), self.left.lock());
        left.insert(rank);
        left.len() == joined && joined < self.size
    }

    /// Fails if a rank that is needed has left.
    pub fn check_present(&self, is_needed: impl Fn(usize) -> bool) -> Result<()> {
        self.left
            .lock()
            .iter()
            .find(|rank| is_needed(**rank))
            .map_or(Ok(()), |it| Err(has_left(*it)))
    }

    pub fn is_local(&self, rank: usize) -> bool {
        self.joined.lock().contains_key(&rank)
    }

    /// Counts a rank's collective. The result tells whether all of this process's ranks have begun
    /// as many.
    pub fn begin_collective(&self, rank: usize) -> impl Fn() -> bool {
        let count = *self.begun.lock().entry(rank).and_modify(|count| *count += 1).or_insert(1);
        move || {
            let (joined, begun) = (self.joined.lock(), self.begun.lock());
            joined.keys().all(|other| begun.get(other) >= Some(&count))
        }
    }

    /// Breaks the communicator, and returns the first cause for which it was.
    pub fn fail(&self, cause: Error) -> Error {
        self.broken.get_or_init(|| cause).clone()
    }

    pub fn check(&self) -> Result<()> {
        self.broken.get().cloned().map_or(Ok(()), Err)
    }

    /// Lets a rank launch a kernel on lent buffers, unless the communicator is broken.
    pub fn begin_transfer(&self, rank: usize) -> Result<()> {
        let mut transfers = self.transfers.lock();
        self.check().map(|()| _ = transfers.insert(rank, None))
    }

    /// `end` follows the rank's kernel. Without one, the rank has no kernel left.
    pub fn note_transfer(&self, rank: usize, end: Option<Event>) {
        match end {
            Some(end) => self.transfers.lock().insert(rank, Some(end)),
            None => self.transfers.lock().remove(&rank),
        };
    }

    /// Once the communicator is broken, this waits until no kernel uses lent buffers.
    pub fn wait_for_transfers(&self) {
        let is_running =
            |end: &Option<Event>| end.as_ref().is_none_or(|it| matches!(it.query(), Ok(false)));
        let all = || Vec::from_iter(self.transfers.lock().values().cloned());
        while all().iter().any(is_running) {
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Keeps memory for as long as any of the ranks lasts.
    pub fn keep(&self, memory: Buffer<u64>) {
        self.kept.lock().push(memory);
    }
}
