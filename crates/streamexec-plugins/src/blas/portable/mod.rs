//! BLAS for any device that compiles portable source.

mod plan;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use streamexec_core::{
    Arg, DeviceDescription, Executor, Format, Grid, Kernel, Provider, Result, ScalarType, Stream,
};

use self::plan::Plan;
use super::product::{Blas, CanonicalGemm, Product};
use crate::poison::poison_output;
use crate::support;

/// A device's kernels. Each is compiled when it is first needed.
pub(super) struct Portable(Mutex<HashMap<Plan, Kernel>>, Executor);

impl Provider for Portable {
    type Kind = dyn Blas;
    const NAME: &str = "portable";
    const RANK: i32 = 0;

    fn check(_: &str, device: &DeviceDescription) -> Result<()> {
        support::check_format(device, &Format::PORTABLE)
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Blas>> {
        Ok(stream
            .executor()
            .lasting_resource(|executor| Ok(Self(Mutex::default(), executor.clone())))?)
    }
}

impl Portable {
    fn kernel(&self, plan: Plan) -> Result<Kernel> {
        if let Some(known) = self.0.lock().get(&plan) {
            return Ok(known.clone());
        }
        // SAFETY: the source is our own.
        let kernel = unsafe { self.1.compile(plan.source())? }.kernel("gemm")?;
        Ok(self.0.lock().entry(plan).or_insert(kernel).clone())
    }
}

impl Blas for Portable {
    fn gemm_mixed(&self, stream: &Stream, product: &Product) -> Result<()> {
        self.gemm(stream, product)
    }

    fn gemm(&self, stream: &Stream, product: &Product) -> Result<()> {
        let CanonicalGemm { sizes: sizes @ [m, n, _], buffers: [a, b, c], strides, types } =
            product.canonical();
        let device = stream.executor().description();
        let plan = match product.any_size {
            true => {
                let plan = |sizes, batches| Plan::by_layout(device, product, sizes, batches);
                let mut samples = Plan::SAMPLE_SIZES.into_iter();
                samples.try_for_each(|sizes| self.kernel(plan(sizes, 1)).map(drop))?;
                plan([product.m, product.n], product.batches)
            }
            false => Plan::by_strides(device, [m, n], product.batches, types, strides),
        };
        let (kernel, groups) =
            (self.kernel(plan)?, m.div_ceil(plan.block[0]) * n.div_ceil(plan.block[1]));
        let factors = [product.alpha, product.beta].map(|factor| match product.input {
            ScalarType::F64 => Arg::from(factor),
            _ => Arg::from(factor as f32),
        });
        let numbers = sizes.into_iter().chain(strides.into_iter().flatten()).map(Arg::from);
        let args = [a.read(), b.read(), c.write()]
            .map(Arg::untyped)
            .into_iter()
            .chain(factors)
            .chain(numbers);
        let (all, most) = (
            groups * product.batches,
            stream.executor().description().limits.max_groups[0].max(1) as usize,
        );
        (0..all).step_by(most).try_for_each(|skipped| {
            let (grid, args) =
                (Grid::groups(most.min(all - skipped)), args.clone().chain([skipped.into()]));
            // SAFETY: a GEMM's elements lie within its buffers, and each of C's has one group.
            let launched = unsafe { stream.launch(&kernel, grid, Vec::from_iter(args)) };
            launched.inspect_err(|cause| {
                if skipped > 0 {
                    poison_output(stream, &product.matrices[2].bytes, cause);
                }
            })
        })
    }
}
