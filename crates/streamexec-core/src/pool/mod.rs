//! The caching pool. A device has one for its own memory, and one for host memory.
//!
//! The driver gives *allocations*. A *span* is all or part of one, and is in one of three states:
//!
//! - *live*: it is a [`Block`](block::Block), which buffers share;
//! - *pending*: its buffers are gone, but commands that use it have not been seen to finish;
//! - *idle*: nothing uses it.
//!
//! 1. An idle span may go to any request, or back to the driver if it is a whole allocation.
//! 2. A pending span goes only to a request of the one stream whose commands use it, since that
//!    stream's later work follows them anyway. The new block inherits those commands.
//! 3. If those commands [may block](crate::order::timeline), a first use of the new buffer on another
//!    stream would wait behind a callback that it has nothing to do with. So such a span goes to a
//!    request that writes the whole buffer on that stream at once, as `zeros` does. Another request
//!    of that stream gets it only in a full pool, once no other span is sure to become idle.
//! 4. Without such a span the pool grows, and never waits while there is room. A stream that keeps
//!    much memory pending meanwhile [counts as full](crate::order::pressure).
//! 5. A full pool gives back idle allocations, and then waits for pending spans. Requests are
//!    served in turn. One is refused at once if the live blocks leave it no room. Otherwise it is
//!    refused when no work that is sure to finish is left, and work that may block has used up [its
//!    timeout](crate::tuning::FULL_POOL_TIMEOUT).
//! 6. A span that a lost device may still use is leaked.
//!
//! `policy` decides which span suits a request, and `cache` carries that out.

pub(crate) mod allocator;
pub(crate) mod block;
pub(crate) mod stats;

mod free_list;
mod policy;
mod waiters;

pub(crate) mod cache;
