//! The host's processors as an asynchronous streamexec device: the platform `host`, or `cpu`.
//!
//! Streams are queues over one set of workers. Kernels are [`Closures`], which need no compiler,
//! or portable source or [`C`], which the system's compiler vectorises for this processor.
//!
//! | Option | Meaning |
//! |---|---|
//! | `cc` | The C compiler. The default is `$CC`, or else the first of `cc`, `gcc` and `clang`. |
//! | `cpus` | The CPUs to use, such as `0-3,8`. The default is all that the process may. |
//! | `partition` | A [`Partition`](streamexec_core::Partition), whose sub-devices become the devices. |
//! | `workers` | The most workers of each device. |
//! | `sysroot` | Describes the machine whose `sys/` and `proc/` were saved in this folder. |
//!
//! ```
//! let executor = streamexec::open("host")?;
//! println!("{}", executor.description().attributes["instruction_sets"]);
//! # Ok::<(), streamexec::Error>(())
//! ```

#![warn(missing_debug_implementations)]

// From the bottom up: each module uses only earlier ones.
mod formats;
mod machine;

mod copy;
mod group;
mod memory;

mod kernel;

mod module;

mod c;
mod closures;

mod runner;
mod scheduler;

mod commands;
mod description;
mod event;

mod graph;

mod stream;

mod executor;
mod platform;

use streamexec_core::backend::Registration;

pub use crate::closures::Closures;
pub use crate::formats::{C, CLOSURES};
pub use crate::group::Group;
pub use crate::machine::topology::{Cache, Node, Topology};

/// For authors of backends whose memory the CPU can reach: the host's kernels, apart from its streams.
pub mod backend {
    pub use crate::runner::{Launch, Runner};
}

streamexec_core::register_platform!(
    Registration::new::<platform::HostPlatform>("host").with_aliases(&["cpu"])
);
