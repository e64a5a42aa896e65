//! All of a machine's devices, for one program or shared among many.
//!
//! A [`Machine`] has one platform's devices, with their streams, buses and peers. An [`Inventory`]
//! counts the hardware across platforms, and [`Leases`] share it among threads and processes. A
//! [`RankDevice`] is the device of one process of a job.
//!
//! ```
//! use streamexec::machine::{Machine, MachineConfig};
//!
//! let machine = Machine::new(&MachineConfig::new())?;
//! for device in 0..machine.device_count() {
//!     machine.next_compute_stream(device)?.zeros::<f32>(1024)?;
//! }
//! machine.synchronize_all()?;
//! # Ok::<(), streamexec::Error>(())
//! ```

#![warn(missing_debug_implementations)]

// From the bottom up: each module uses only earlier ones.
mod error;

mod config;
mod inventory;
mod launcher;
mod lease;
mod rotation;

mod scope;

mod machine;
mod rank;

mod streams;
mod topology;

mod barrier;

pub use crate::config::MachineConfig;
pub use crate::inventory::{Inventory, PhysicalDevice};
pub use crate::lease::claim::Claim;
pub use crate::lease::leases::{Lease, Leases};
pub use crate::lease::request::LeaseRequest;
pub use crate::machine::Machine;
pub use crate::rank::RankDevice;
