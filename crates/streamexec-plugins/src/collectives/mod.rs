//! Reductions and exchanges among devices: the plugin kind `collectives`. Start at
//! [`Communicator`].

// From the bottom up: each module uses only earlier ones.
mod call;
mod element;
mod kind;
#[cfg(any(feature = "mpi", feature = "nccl"))]
mod signature;

mod group;
mod sequencer;

mod communicator;

mod local;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "nccl")]
mod nccl;

pub use self::call::{Call, Operation, Reduction};
pub use self::communicator::{Communicator, CommunicatorId};
pub use self::element::Reducible;
pub use self::group::{CallGroup, On};
pub use self::kind::{Batch, Collectives, RankState, Seat};
#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;

crate::support::providers! {
    local::Local;
    #[cfg(feature = "mpi")] mpi::OverMpi;
    #[cfg(feature = "nccl")] nccl::Nccl;
}
