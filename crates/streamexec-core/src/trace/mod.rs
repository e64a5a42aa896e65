//! Commands with their device times, for listeners and for `STREAMEXEC_TRACE`.

pub(crate) mod command;

mod clock;

pub(crate) mod range;

mod subscription;

pub(crate) mod tracer;

pub(crate) mod listeners;

mod events;

pub(crate) mod file;
