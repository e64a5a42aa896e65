//! cuFFT, for CUDA.
//!
//! A transform is up to three commands: a copy of the input, cuFFT's own work, and a pass that scales
//! the result or moves it. The copies are for buffers that are not aligned for a complex number, and
//! for a real inverse, whose input cuFFT overwrites.

mod api;
mod kernels;

mod plan;

use std::sync::Arc;

use streamexec_core::{
    Buffer, DeviceDescription, Executor, NativeCall, Provider, Result, ScalarType, Stream, dlpack,
};

use self::api::{Api, CUFFT_C2C, CUFFT_C2R, CUFFT_D2Z, CUFFT_R2C, CUFFT_Z2D, CUFFT_Z2Z};
use self::kernels::Kernels;
use self::plan::{Plans, Shape};
use super::portable::Portable;
use super::transform::{Fourier, Transform};
use crate::library::check_driver;
use crate::poison::poison_output;
use crate::support::invalid;

/// What a device's streams share.
struct Shared {
    plans: Plans,
    kernels: Kernels,
}

pub(super) struct CuFft {
    shared: Arc<Shared>,
    /// The executor in whose context the plans are made.
    executor: Executor,
    /// The fallback for shapes that leave cuFFT a length of 1.
    portable: Arc<dyn Fourier>,
}

impl Provider for CuFft {
    type Kind = dyn Fourier;
    const NAME: &str = "cufft";
    /// It has not run on a GPU. It needs all that `portable` does, and so is never a default.
    const RANK: i32 = -10;

    fn check(platform: &str, device: &DeviceDescription) -> Result<()> {
        check_driver(device, dlpack::CUDA, "cuda")?;
        Api::for_device(device).and_then(|_| Portable::check(platform, device))
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Fourier>> {
        let executor = stream.executor().clone();
        let shared = executor.lasting_resource(|own| {
            Ok(Shared { plans: Plans::new(own)?, kernels: Kernels::new(own) })
        })?;
        Ok(Arc::new(Self { shared, executor, portable: Portable::create(stream)? }))
    }
}

/// It leaves out lengths of 1, which change nothing. `None` if one would have to stay.
fn shape_of(transform: &Transform) -> Option<Shape> {
    let Transform { ref lengths, batches, is_real, is_inverse, precision, .. } = *transform;
    let kinds = match precision {
        ScalarType::F64 => [CUFFT_Z2Z, CUFFT_D2Z, CUFFT_Z2D],
        _ => [CUFFT_C2C, CUFFT_R2C, CUFFT_C2R],
    };
    let kind = kinds[if is_real { 1 + usize::from(is_inverse) } else { 0 }];
    let kept =
        Vec::from_iter(lengths.iter().filter(|length| **length > 1).map(|length| *length as _));
    let is_plain = !(kept.is_empty() || is_real && lengths.last() == Some(&1));
    is_plain.then_some(Shape { lengths: kept, batches: batches as _, kind })
}

/// The buffer's first complex number, if it is aligned for one. With this among a command's
/// arguments, a graph refuses to bind a buffer that is not.
fn aligned_start(buffer: &Buffer<u8>, precision: ScalarType) -> Option<Buffer<u8>> {
    let start = buffer.view(..2 * precision.size()).ok()?;
    match precision {
        ScalarType::F64 => start.cast::<u128>().and_then(|it| it.cast()).ok(),
        _ => start.cast::<u64>().and_then(|it| it.cast()).ok(),
    }
}

impl Fourier for CuFft {
    fn transform(&self, stream: &Stream, transform: &Transform) -> Result<()> {
        if !stream.executor().shares_context(&self.executor) {
            let own = &self.executor;
            return Err(invalid(format_args!("this cuFFT is of {own}, which is another context")));
        }
        let Some(shape) = shape_of(transform) else {
            return self.portable.transform(stream, transform);
        };
        let Transform { ref input, ref output, is_inverse, precision, .. } = *transform;
        let Shared { plans, kernels } = &*self.shared;

        // Whatever can fail comes before the first command.
        let plan = plans.get(shape).map_err(|error| error.during("plan an FFT"))?;
        let is_to_real = transform.is_real && is_inverse;
        let input_start = aligned_start(input, precision).filter(|_| !is_to_real);
        let output_start = aligned_start(output, precision);
        let scratch =
            |len: usize| stream.alloc::<u128>(len.div_ceil(16))?.cast::<u8>()?.view(..len);
        let from = if input_start.is_some() { input.clone() } else { scratch(input.len())? };
        let to = match &output_start {
            Some(_) => output.clone(),
            None if !transform.is_real && input_start.is_none() => from.clone(),
            None => scratch(output.len())?,
        };
        // Even a plan that needs none gets an address.
        let work = scratch(plan.work_bytes.max(1))?;
        let before = is_to_real.then(|| kernels.symmetrize(transform)).transpose()?;
        let after = (!is_to_real && transform.scale != 1.0).then(|| kernels.scale(transform));
        let after = after.transpose()?;

        match before {
            // SAFETY: both are as long as the input.
            Some(pass) => unsafe { pass.queue(stream, input, &from)? },
            None if input_start.is_none() => stream.copy(input, &from)?,
            None => {}
        }
        let handle = plan.handle;
        let call = move |call: &NativeCall<'_>| {
            let address = |at| call.buffer(at).map(|own| own.handle.wrapping_byte_add(own.offset));
            // SAFETY: the command has the token, and buffers of the plan's sizes that are aligned.
            unsafe {
                handle.execute(call.stream(), [address(0)?, address(1)?, address(2)?], is_inverse)
            }
        };
        let source = if is_to_real { from.write() } else { from.read() };
        let mut args = vec![source, to.write(), work.write(), plan.token.read()];
        args.extend(
            input_start.iter().map(Buffer::read).chain(output_start.iter().map(Buffer::write)),
        );
        // SAFETY: cuFFT queues on that stream alone. It writes its output and its work area, and the
        // input only of a real inverse.
        unsafe { stream.native_nonblocking("cuFFT", args, call)? };
        match after {
            // SAFETY: both are as long as the output.
            Some(pass) => unsafe { pass.queue(stream, &to, output) }.inspect_err(|cause| {
                if output_start.is_some() {
                    poison_output(stream, output, cause);
                }
            }),
            None if output_start.is_none() => stream.copy(&to, output),
            None => Ok(()),
        }
    }
}
