//! Every device of every installed OpenCL driver, version 1.2 or later: the platform `opencl`.
//!
//! The loader is opened at run time, so a program starts without one. Modules come from portable
//! source, [`OPENCL_C`] or a [`BINARY`].
//!
//! | Option | Of | Meaning |
//! |---|---|---|
//! | `partition` | The platform | A [`Partition`](streamexec_core::Partition), whose sub-devices become the devices. |
//! | `svm` | A device | `on` puts its buffers in shared virtual memory; see [`svm_address`]. |
//!
//! ```
//! match streamexec::Manager::global().platform("opencl")?.devices() {
//!     Ok(devices) => devices.iter().for_each(|d| println!("{} on {}", d.name, d.driver)),
//!     Err(why) => println!("{why}"),
//! }
//! # Ok::<(), streamexec::Error>(())
//! ```

#![warn(missing_debug_implementations)]

// From the bottom up: each module uses only earlier ones.
mod driver;
mod formats;
mod offsets;
mod options;

mod description;
mod program;
mod signature;

mod context;
mod sub_devices;

mod event;
mod portable;
mod svm;

mod memory;

mod exit;
mod types;
mod views;

mod kernel;

mod module;
mod stream;

mod executor;
mod platform;

use streamexec_core::backend::Registration;

pub use crate::formats::{BINARY, OPENCL_C};
#[doc(hidden)]
pub use crate::portable::compiler_input;
pub use crate::svm::svm_address;

streamexec_core::register_platform!(Registration::new::<platform::ClPlatform>("opencl"));
