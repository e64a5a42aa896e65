//! Fourier transforms by `rustfft` and `realfft`, as closures that run on a device's own workers.
//!
//! Each axis is one launch, whose groups share its lines.

mod lines;
mod plans;

use std::sync::Arc;

use streamexec_core::{
    Arg, Buffer, DeviceDescription, Grid, Kernel, Provider, Result, ScalarType, Stream,
};
use streamexec_host::CLOSURES;

use self::lines::COLUMNS;
use self::plans::{Key, Plans};
use super::axis::Axis;
use super::transform::{Fourier, Transform};
use crate::poison::poison_output;
use crate::support;

/// Fewer numbers than this are not worth another thread.
const MIN_WORK: usize = 1 << 13;
/// Several groups for each worker balance their load. Each has scratch, so long lines get only one.
const GROUPS_PER_WORKER: usize = 4;
const LONG_LINE: usize = 1 << 16;

pub(super) struct Host(Plans);

/// The launch for one axis.
struct Step {
    kernel: Kernel,
    axis: Axis,
    scale: f64,
    groups: usize,
    /// The lines that a group has.
    share: usize,
    /// The complex numbers of scratch that all groups need.
    scratch_len: usize,
}

impl Provider for Host {
    type Kind = dyn Fourier;
    const NAME: &str = "host";
    const RANK: i32 = 10;

    fn check(_: &str, device: &DeviceDescription) -> Result<()> {
        support::check_format(device, &CLOSURES)
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Fourier>> {
        Ok(stream.executor().lasting_resource(|executor| Ok(Self(Plans::new(executor))))?)
    }
}

impl Fourier for Host {
    fn transform(&self, stream: &Stream, transform: &Transform) -> Result<()> {
        let Transform { is_real, is_inverse, precision, ref input, ref output, .. } = *transform;
        let device = stream.executor().description();
        let step = |axis: Axis, is_real, scale| {
            self.step(
                device,
                Key { length: axis.length, precision, is_real, is_inverse },
                axis,
                scale,
            )
        };
        let rows = step(transform.rows(), is_real, transform.scale)?;
        let columns = transform.columns().map(|axis| step(axis, false, 1.0));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let most = columns.iter().fold(rows.scratch_len, |most, step| most.max(step.scratch_len));
        let scratch = transform.scratch(stream, most)?;
        let launch = |step: &Step, from, to| step.launch(stream, precision, [from, to, &scratch]);
        match columns.split_first() {
            // Its columns come first, and their results fit neither of the caller's buffers.
            Some((first, others)) if is_real && is_inverse => {
                let spectrum = transform.scratch(stream, first.axis.count())?;
                launch(first, input, &spectrum)?;
                others.iter().try_for_each(|step| launch(step, &spectrum, &spectrum))?;
                launch(&rows, &spectrum, output)
            }
            _ => {
                launch(&rows, input, output)?;
                let rest = columns.iter().try_for_each(|step| launch(step, output, output));
                rest.inspect_err(|cause| poison_output(stream, output, cause))
            }
        }
    }
}

impl Host {
    fn step(&self, device: &DeviceDescription, key: Key, axis: Axis, scale: f64) -> Result<Step> {
        let (plan, lines) = (self.0.get(key)?, axis.outer * axis.inner);
        let each = if axis.length < LONG_LINE { GROUPS_PER_WORKER } else { 1 };
        let most = (each * device.compute_units as usize).min(device.limits.max_groups[0] as usize);
        let parts = most.min(axis.count() / MIN_WORK).max(1);
        let gathered = if axis.inner > 1 { COLUMNS.min(axis.inner) } else { 0 };
        let share = lines.div_ceil(parts).next_multiple_of(gathered.max(1));
        let groups = lines.div_ceil(share);
        // Whole cache lines, so that neighbours share none.
        let room = (gathered * lines::pitch(axis.length) + plan.scratch_len).max(1);
        let scratch_len = room.next_multiple_of(8).saturating_mul(groups);
        Ok(Step { kernel: plan.kernel, axis, scale, groups, share, scratch_len })
    }
}

impl Step {
    fn launch(
        &self,
        stream: &Stream,
        precision: ScalarType,
        [from, to, scratch]: [&Buffer<u8>; 3],
    ) -> Result<()> {
        let scratch = scratch.view(..self.scratch_len * 2 * precision.size())?;
        let scale = match precision {
            ScalarType::F64 => Arg::from(self.scale),
            _ => Arg::from(self.scale as f32),
        };
        let Axis { outer, inner, .. } = self.axis;
        let args =
            (from.read(), to.write(), scratch.write(), outer * inner, self.share, inner, scale);
        // SAFETY: both arrays have the axis's lines and are aligned. They are disjoint, or the same
        // for a complex transform. Each group has its own lines and its own part of the scratch.
        unsafe { stream.launch(&self.kernel, Grid::groups(self.groups), args) }
    }
}
