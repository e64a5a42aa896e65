//! DNN for any device that compiles portable source. Each call is one launch, and needs no scratch.

mod conv_pool;
mod kernels;

use std::sync::Arc;

use streamexec_core::{
    DeviceDescription, DeviceKind, Format, Provider, Result, ScalarType, Stream,
};

use self::kernels::{Kernels, Plan, file_of};
use super::provider::{
    AttentionShape, Call, ConvShape, Dnn, MaskKind, NormShape, PoolShape, SoftmaxShape,
};
use crate::support;

/// On a GPU, a row of this many elements gets a whole group. On a CPU, a group has at least this
/// many.
const LONG_ROW: usize = 2048;
/// The rows of a task of softmax that lie side by side, and the fewest that are worth it.
const COLUMNS: [usize; 2] = [256, 16];
/// Up to this many queries, or this many scores of a head, most of a tile would be empty.
const FEW_QUERIES: usize = 4;
const FEW_SCORES: usize = 1024;

pub(super) struct Portable(Kernels);

impl Provider for Portable {
    type Kind = dyn Dnn;
    const NAME: &str = "portable";
    const RANK: i32 = 0;

    fn check(_: &str, device: &DeviceDescription) -> Result<()> {
        support::check_format(device, &Format::PORTABLE)
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Dnn>> {
        Ok(stream.executor().lasting_resource(|executor| Ok(Self(Kernels::new(executor))))?)
    }
}

/// Which of the two kernels of `rows.h` suits such rows, and its tasks.
fn row_kernel(
    stream: &Stream,
    [short, long]: [&'static str; 2],
    rows: usize,
    len: usize,
) -> (&'static str, usize) {
    match stream.executor().description().kind {
        DeviceKind::Cpu => (short, rows.div_ceil(LONG_ROW.div_ceil(len))),
        _ if len >= LONG_ROW => (long, rows),
        _ => (short, rows.div_ceil(8)),
    }
}

impl Dnn for Portable {
    fn conv(&self, stream: &Stream, call: &Call<ConvShape, 3>) -> Result<()> {
        let (plan, floats, sizes) =
            conv_pool::for_conv(stream.executor().description(), &call.shape, call.element)?;
        // SAFETY: the tensors have that shape.
        unsafe { self.0.launch(stream, plan, call, &floats, &sizes) }
    }

    fn pool(&self, stream: &Stream, call: &Call<PoolShape, 1>) -> Result<()> {
        let (plan, floats, sizes) = conv_pool::for_pool(&call.shape)?;
        let Call { element, inputs: [x], output, .. } = call;
        let inputs = [x.clone(), x.view(..0)?, x.view(..0)?];
        let call = &Call { shape: (), element: *element, inputs, output: output.clone() };
        // SAFETY: the tensors have that shape, and pooling reads no weight or bias.
        unsafe { self.0.launch(stream, plan, call, &floats, &sizes) }
    }

    fn softmax(&self, stream: &Stream, call: &Call<SoftmaxShape, 1>) -> Result<()> {
        let (&SoftmaxShape { outer, len, inner, log }, [columns, fewest]) = (&call.shape, COLUMNS);
        let (kernel, tasks) = match inner >= fewest && len < LONG_ROW {
            true => ("softmax_columns", outer * inner.div_ceil(columns)),
            false => row_kernel(stream, ["softmax_rows", "softmax_long_rows"], outer * inner, len),
        };
        let plan = Plan::new(file_of!("softmax.c", "rows.h"), kernel, tasks)
            .define("LOG", log)
            .define("DENSE", inner == 1)
            .define("FLOATS", call.element == ScalarType::F32)
            .define("COLUMNS", columns);
        // SAFETY: the tensors have that shape.
        unsafe { self.0.launch(stream, plan, call, &[], &[outer, len, inner]) }
    }

    fn norm(&self, stream: &Stream, call: &Call<NormShape, 3>) -> Result<()> {
        let &NormShape { rows, width, epsilon, rms } = &call.shape;
        let ((kernel, tasks), [_, gain, bias]) =
            (row_kernel(stream, ["norm_rows", "norm_long_rows"], rows, width), &call.inputs);
        let plan = Plan::new(file_of!("norm.c", "rows.h"), kernel, tasks)
            .define("RMS", rms)
            .define("HAS_GAIN", !gain.is_empty())
            .define("HAS_BIAS", !bias.is_empty());
        // SAFETY: the tensors have that shape.
        unsafe { self.0.launch(stream, plan, call, &[epsilon], &[rows, width]) }
    }

    fn attention(&self, stream: &Stream, call: &Call<AttentionShape, 4>) -> Result<()> {
        let shape = &call.shape;
        let &AttentionShape { batch, heads, queries, keys, features, value_features, .. } = shape;
        let side = value_features.min(128).next_multiple_of(32);
        let (kernel, blocks) =
            match queries <= FEW_QUERIES || queries.saturating_mul(keys) <= FEW_SCORES {
                true => ("attention_few", queries),
                false => ("attention_tiles", queries.div_ceil(64)),
            };
        let (mask, mask_strides) = shape.mask.unzip();
        let tasks = batch * heads * blocks * value_features.div_ceil(side);
        let plan = Plan::new(file_of!("attention.c"), kernel, tasks)
            .define("ADDED_MASK", mask == Some(MaskKind::Added))
            .define("BOOLEAN_MASK", mask == Some(MaskKind::Boolean))
            .define("OUT_FEATURES", side)
            .define("FITS", value_features.is_multiple_of(side));
        let (heads_per_kv_head, earlier) =
            (heads / shape.kv_heads, shape.causal.unwrap_or(keys).min(keys));
        let sizes =
            [batch, heads, heads_per_kv_head, queries, keys, features, value_features, earlier];
        let sizes = [&sizes, shape.strides.as_flattened(), &mask_strides.unwrap_or_default()];
        // SAFETY: the tensors have that shape.
        unsafe { self.0.launch(stream, plan, call, &[shape.scale], &sizes.concat()) }
    }
}
