//! The generator for any device that compiles portable source.

use std::sync::Arc;

use streamexec_core::{DeviceDescription, Executor, Format, Provider, Result, Source, Stream};

use super::philox::{Launcher, Rng};
use crate::support;

pub(super) struct Portable;

impl Provider for Portable {
    type Kind = dyn Rng;
    const NAME: &str = "portable";
    const RANK: i32 = 0;

    fn check(_: &str, device: &DeviceDescription) -> Result<()> {
        support::check_format(device, &Format::PORTABLE)
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Rng>> {
        let source = || Source::portable(include_str!("portable.c")).with_name("philox.c");
        let compile = |executor: &Executor| {
            // SAFETY: the source is our own.
            unsafe { executor.compile(source()) }?.kernel("philox").map(Launcher::<true>)
        };
        Ok(stream.executor().lasting_resource(compile)?)
    }
}
