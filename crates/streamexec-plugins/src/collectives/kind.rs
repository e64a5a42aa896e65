//! What a provider of collectives is asked for.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use streamexec_core::{Executor, PluginKind, Result, Stream};

use super::call::Call;
use crate::support::invalid;

/// What a provider of `collectives` implements. Users call [`Communicator`](super::Communicator).
///
/// Its methods are given all of a thread's ranks and calls at once, which is what a library such as
/// NCCL needs between the start and the end of a group.
///
/// The `streamexec` crate's example `train` has a whole provider, over TCP.
pub trait Collectives: Any + Send + Sync {
    /// Makes the bytes that name a new communicator.
    ///
    /// # Errors
    /// Its library refuses.
    fn new_id(&self) -> Result<Vec<u8>>;

    /// Joins a communicator as one rank for each seat, and returns each rank's state. It may wait
    /// for the other ranks.
    ///
    /// # Errors
    /// The id is not its own, a rank has joined already, or the others do not arrive in time.
    fn join(&self, id: &[u8], seats: &[Seat]) -> Result<Vec<RankState>>;

    /// Queues each batch as one command, after its rank's earlier ones. A batch's sends and
    /// receives and its collectives should not wait for each other. If it cannot finish, it must
    /// fail its stream.
    ///
    /// # Errors
    /// The first error that any of the streams gives. The other batches are queued even so.
    fn submit(&self, batches: &[Batch]) -> Result<()>;
}

impl PluginKind for dyn Collectives {
    const NAME: &str = "collectives";
}

/// Whatever a provider keeps for one rank. It is dropped with the communicator's last clone.
///
/// ```
/// # use std::sync::Arc;
/// # use streamexec::plugins::collectives::RankState;
/// struct Rank { port: u16 }
/// let state = RankState::new(Arc::new(Rank { port: 9000 }));
/// assert_eq!(state.downcast::<Rank>()?.port, 9000);
/// assert!(state.downcast::<String>().is_err());
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RankState(Arc<dyn Any + Send + Sync>);

impl RankState {
    /// Takes a provider's own type.
    pub fn new(state: Arc<impl Any + Send + Sync>) -> Self {
        Self(state)
    }

    /// The state, as the type that the provider made it of.
    ///
    /// # Errors
    /// It is of another type.
    pub fn downcast<T: Any + Send + Sync>(&self) -> Result<Arc<T>> {
        self.0.clone().downcast().map_err(|_| invalid("the rank is another provider's"))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What one rank joins a communicator with: its device, number, size and timeout.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Seat {
    /// The rank's device.
    pub executor: Executor,
    /// Its number, which is less than `size`.
    pub rank: usize,
    /// How many ranks there are.
    pub size: usize,
    /// The longest that it waits for the others.
    pub timeout: Duration,
}

/// One rank's calls of a group.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// What the provider made for the rank.
    pub state: RankState,
    /// A stream of the rank's device.
    pub stream: Stream,
    /// At least one call. None writes what another touches.
    pub calls: Vec<Call>,
}
