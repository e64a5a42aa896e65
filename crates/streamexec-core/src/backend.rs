//! For authors of backends: the traits to implement, and what core hands them.
//!
//! A backend does what its driver does and nothing else. Validation, pooling, ordering, failure
//! and futures are core's, above these traits. A device that finishes each call before it returns
//! needs six methods: three of [`Platform`], two of [`Executor`], and [`Stream::copy`].
//!
//! Each descriptor that core passes has a `new`, so that a backend's unit tests can call it directly.

#[doc(hidden)]
pub use crate::platform::linked::__Finder;
#[doc(hidden)]
pub use inventory::submit as __submit;

pub use crate::contract::event::{Event, finished_event, wait_by_polling};
pub use crate::contract::executor::{
    AllocateRequest, Executor, LoadRequest, MapRequest, StreamRequest,
};
pub use crate::contract::foreign::{AdoptRequest, BorrowRequest, Owner};
pub use crate::contract::memory::{HeapMemory, Memory, Region};
pub use crate::contract::module::{Argument, Global, Kernel, KernelInfo, LaunchCommand, Module};
pub use crate::contract::monitor::Monitor;
pub use crate::contract::stream::{
    CopyCommand, FillCommand, Graph, RecordRequest, ReplayCommand, Side, Stream,
};
pub use crate::fork::check as check_not_forked;
pub use crate::platform::cache::ExecutorCache;
pub use crate::platform::contract::{OpenRequest, PartitionRequest, PeerRequest, Platform};
pub use crate::platform::registration::Registration;
pub use crate::source::binary::PortableBinary;
pub use crate::source::cache::{is_cacheable, load_cached, load_or_build};
pub use crate::source::declaration::Declaration;
pub use crate::source::portable::Program;
pub use crate::text::{ByteSize, env_var};
