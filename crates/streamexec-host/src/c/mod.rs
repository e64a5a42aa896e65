//! Kernels in C: portable source, and plain C with the same declarations.

pub(crate) mod compiler;
pub(crate) mod library;
pub(crate) mod loaded;
mod target;
