//! The provider on an MPI library.
//!
//! It uses the `mpi` crate's raw layer, since the safe one panics on errors and cannot give up on a
//! request. MPI never sees a user's buffer: a collective cannot be cancelled, so one that times out
//! may touch its memory at any later time, and that memory is leaked.

mod library;
mod request;

mod channel;
mod reduction;
mod staging;

mod departure;
mod header;

mod transfer;

mod freeing;
mod link;

mod rank;

mod session;

use std::sync::Arc;

use streamexec_core::{DeviceDescription, Provider, Result, Stream};

pub(super) use self::rank::OverMpi;
pub use self::session::Mpi;
use super::kind::Collectives;

impl Provider for OverMpi {
    type Kind = dyn Collectives;
    const NAME: &str = "mpi";
    /// A feature that some other crate turns on must not change the default.
    const RANK: i32 = -10;

    fn check(_: &str, _: &DeviceDescription) -> Result<()> {
        Ok(())
    }

    fn create(_: &Stream) -> Result<Arc<dyn Collectives>> {
        Ok(Arc::new(Self))
    }
}
