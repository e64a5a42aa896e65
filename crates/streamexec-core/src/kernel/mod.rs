//! Modules, their kernels, and the grids and arguments of launches.

pub(crate) mod args;
pub(crate) mod bind;
pub(crate) mod claims;
mod element;
pub(crate) mod globals;
pub(crate) mod grid;
pub(crate) mod list;
pub(crate) mod module;
pub(crate) mod owned;
pub(crate) mod parameter;
pub(crate) mod variable;
