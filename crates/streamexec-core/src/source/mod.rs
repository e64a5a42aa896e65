//! Kernel source: its formats, its declarations, and the cache of what it compiles to.

mod analysis;
pub(crate) mod binary;
pub(crate) mod cache;
pub(crate) mod declaration;
mod define;
mod files;
mod folder;
pub(crate) mod format;
pub(crate) mod input;
mod jumps;
pub(crate) mod portable;
mod shared;
pub(crate) mod signature;
mod tokens;
mod version;
