//! The core of streamexec: the traits that backends implement, and the safe handles above them.
//!
//! Programs use the `streamexec` crate, which re-exports this one and links the backends. Backends
//! depend on this crate alone, and start at [`backend`].
//!
//! ```
//! let executor = streamexec::open("auto")?;
//! let (one, other) = (executor.stream()?, executor.stream()?);
//! let buffer = one.zeros::<u32>(4)?;
//! other.fill(&buffer.view(2..)?, 7)?;
//! assert_eq!(one.download(&buffer)?, [0, 0, 7, 7]);
//! # Ok::<(), streamexec::Error>(())
//! ```

#![warn(missing_debug_implementations)]

// From the bottom up: each module uses only those in its own group or an earlier one.
mod error;
mod fork;
mod helpers;
mod scratch;
mod sync;
mod text;
mod tuning;

mod source;

mod device;

mod contract;

mod trace;

mod order;

mod pool;

mod context;

mod executor;

mod event;
mod memory;

mod kernel;

mod graph;

mod stream;

pub mod dlpack;
mod plugin;

mod platform;

pub mod backend;

pub use bytemuck;

pub use crate::device::config::{DeviceOptions, ExecutorConfig, PluginConfig, Priority, WaitMode};
pub use crate::device::cpus::CpuSet;
pub use crate::device::description::{Capabilities, DeviceDescription, DeviceKind, Limits};
pub use crate::device::identity::{DeviceIdentity, PciAddress};
pub use crate::device::limit::MemoryLimit;
pub use crate::device::options::Options;
pub use crate::device::partition::Partition;
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::event::Event;
pub use crate::executor::Executor;
pub use crate::graph::handle::Graph;
pub use crate::kernel::args::Arg;
pub use crate::kernel::claims::Claims;
pub use crate::kernel::grid::Grid;
pub use crate::kernel::list::Args;
pub use crate::kernel::module::{Kernel, Module};
pub use crate::kernel::variable::{Scalar, Variable};
pub use crate::memory::buffer::Buffer;
pub use crate::memory::guard::{ReadGuard, WriteGuard};
pub use crate::memory::host_buffer::HostBuffer;
pub use crate::memory::view::AnyBuffer;
pub use crate::platform::candidates::Candidate;
pub use crate::platform::handle::Platform;
pub use crate::platform::manager::Manager;
pub use crate::platform::passed_over::PassedOver;
pub use crate::platform::registration::PlatformId;
pub use crate::platform::select::{Selection, Selector, open};
pub use crate::plugin::{__Provider, PluginKind, Provider, ProviderDescription, register_provider};
pub use crate::pool::allocator::Allocator;
pub use crate::pool::stats::MemoryStats;
pub use crate::source::format::Format;
pub use crate::source::input::Source;
pub use crate::source::signature::{Parameter, ParameterKind, ResolvedType, ScalarType};
pub use crate::stream::adopt::Adopted;
pub use crate::stream::copy::Rows;
pub use crate::stream::handle::Stream;
pub use crate::stream::native::{NativeBuffer, NativeCall};
pub use crate::trace::command::{CommandId, CommandKind, CommandTrace, NamedRange};
pub use crate::trace::listeners::Listener;
pub use crate::trace::range::RangeGuard;
