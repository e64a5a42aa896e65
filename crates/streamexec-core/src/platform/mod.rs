//! Finding platforms, and getting executors from them.

pub(crate) mod cache;
pub(crate) mod candidates;
pub(crate) mod contract;
pub(crate) mod handle;
pub(crate) mod linked;
pub(crate) mod manager;
mod once_map;
pub(crate) mod passed_over;
pub(crate) mod registration;
pub(crate) mod select;
mod spec;
mod sub_devices;
