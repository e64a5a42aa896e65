//! Fourier transforms for any device that compiles portable source.
//!
//! Each axis takes a few passes of Stockham's algorithm (`pass.c`), or a convolution made of such
//! passes if its length has a large prime factor (`bluestein.c`). Nothing but code is kept between calls.

mod factors;
mod kernels;
mod plan;

use std::sync::Arc;

use streamexec_core::{
    Arg, DeviceDescription, DeviceKind, Format, Grid, Provider, Result, ScalarType, Stream,
};

use self::kernels::{Kernels, tile_lines};
use self::plan::{BUFFER_IDS, BufferId, Work};
use super::transform::{Fourier, Transform};
use crate::poison::poison_output;
use crate::support;

/// A group gets at least about this many numbers, on a CPU and on any other device.
const CPU_SHARE: usize = 16_384;
const GPU_SHARE: usize = 1024;

pub(super) struct Portable(Kernels);

impl Provider for Portable {
    type Kind = dyn Fourier;
    const NAME: &str = "portable";
    const RANK: i32 = 0;

    fn check(_: &str, device: &DeviceDescription) -> Result<()> {
        support::check_format(device, &Format::PORTABLE)
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Fourier>> {
        Ok(stream.executor().lasting_resource(|executor| Ok(Self(Kernels::new(executor))))?)
    }
}

impl Fourier for Portable {
    fn transform(&self, stream: &Stream, transform: &Transform) -> Result<()> {
        let (launches, precision) = (plan::launches(transform)?, transform.precision);
        // Whatever can fail comes before the first launch.
        let kernels = launches.iter().map(|launch| self.0.get(launch.kernel, precision));
        let kernels = kernels.collect::<Result<Vec<_>>>()?;
        let mut counts = [0; BUFFER_IDS];
        for &(id, count) in launches.iter().flat_map(|launch| &launch.writes) {
            counts[id as usize] = count.max(counts[id as usize]);
        }
        let buffers = counts.into_iter().enumerate().map(|(id, count)| match id {
            _ if id == BufferId::Input as usize => Ok(transform.input.clone()),
            _ if id == BufferId::Output as usize => Ok(transform.output.clone()),
            _ => transform.scratch(stream, count),
        });
        let buffers = buffers.collect::<Result<Vec<_>>>()?;

        let (device, mut is_written) = (stream.executor().description(), false);
        let queued = launches.iter().zip(&kernels).try_for_each(|(launch, kernel)| {
            let reads = launch.reads.iter().map(|id| buffers[*id as usize].read());
            let writes = launch.writes.iter().map(|(id, _)| buffers[*id as usize].write());
            let integers = launch.integers.iter().map(|integer| Arg::from(*integer));
            let reals = launch.reals.iter().map(|real| match precision {
                ScalarType::F64 => Arg::from(*real),
                _ => Arg::from(*real as f32),
            });
            let args =
                Vec::from_iter(reads.chain(writes).map(Arg::untyped).chain(integers).chain(reals));
            // SAFETY: the input and the output have the transform's shape, and each scratch buffer
            // has room for the most that is written to it. Groups write separate elements, and in
            // place a group reads only its own.
            unsafe { stream.launch(kernel, grid(device, launch.work, precision), args)? };
            is_written |= launch.writes.iter().any(|(id, _)| *id == BufferId::Output);
            Ok(())
        });
        queued.inspect_err(|cause| {
            if is_written {
                poison_output(stream, &transform.output, cause);
            }
        })
    }
}

/// Every kernel shares its work among however many groups it gets.
fn grid(device: &DeviceDescription, work: Work, precision: ScalarType) -> Grid {
    let share = if device.kind == DeviceKind::Cpu { CPU_SHARE } else { GPU_SHARE };
    let groups = match work {
        Work::Elements(count) => count.div_ceil(share),
        Work::Lines { count, length } => {
            count.div_ceil((share / length).next_multiple_of(tile_lines(precision)))
        }
    };
    Grid::groups(groups.min(device.limits.max_groups[0].max(1) as usize))
}
