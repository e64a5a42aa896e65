//! The backend contract and the promises of streamexec, as named cases that run on any backend.
//!
//! In a backend's tests, [`conformance!`] makes one test of each case. A program runs them with a
//! [`Suite`], as `streamexec check` does.
//!
//! ```
//! use streamexec_conformance::{Outcome, Suite};
//!
//! let suite = Suite::new(streamexec::host::registration());
//! assert_eq!(suite.run("memory::data_round_trips"), Outcome::Passed);
//! ```
//!
//! Cases under `optional`, `kernels` and `dialect` are skipped on a device that does not declare what they
//! need. No other case ever is.

#![warn(missing_debug_implementations)]

mod busy_work;
mod fixture;

mod cases;

mod suite;

pub use crate::cases::kernels::{KERNELS, MORE_KERNELS};
pub use crate::suite::{Outcome, Suite};
