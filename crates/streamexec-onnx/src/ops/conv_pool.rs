//! Convolutions and pooling, through DNN. A 1-D input is taken as an image of one row.

use anyhow::{Result, bail, ensure};
use streamexec::plugins::dnn::{Activation, Conv, Pool, Pooling};

use super::Types::Floats;
use super::call::expect_shape;
use super::{Call, Operator, one, op, with_float};
use crate::model::Node;
use crate::tensor::{Tensor, size_of_axis};

/// DNN is slow for a larger window, so its maximum is taken along one axis and then the other.
const MAX_TAPS: usize = 64;

pub fn operators() -> Vec<Operator> {
    vec![
        op("AveragePool", 1, Floats, |c| {
            pool(
                c,
                if c.node.flag("count_include_pad") {
                    Pooling::AverageWithPadding
                } else {
                    Pooling::Average
                },
            )
        })
        .only("One or two axes", is_1d_or_2d),
        op("Conv", 1, Floats, |c| one(convolve(c, Activation::Identity)?))
            .only("One or two axes", is_1d_or_2d),
        op("ConvTranspose", 1, Floats, |c| one(convolve(c, Activation::Identity)?)).only(
            "One or two axes. No `output_shape` or `SAME_*` padding.",
            |node| {
                is_1d_or_2d(node)
                    && node.ints("output_shape").is_none()
                    && !auto_pad(node).starts_with("SAME")
            },
        ),
        op("MaxPool", 1, Floats, |c| pool(c, Pooling::Max))
            .only("One or two axes, and without its indices", |node| {
                is_1d_or_2d(node) && node.output(1).is_none()
            }),
    ]
}

fn auto_pad(node: &Node) -> &str {
    node.text("auto_pad", "NOTSET")
}

fn is_1d_or_2d(node: &Node) -> bool {
    let rank = [0, 1].into_iter().find_map(|at| node.input(at)?.rank);
    let rank = rank.or(node.ints("kernel_shape").map(|window| window.len() + 2));
    matches!(rank, Some(3 | 4))
        && ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"].contains(&auto_pad(node))
}

struct WindowParams {
    /// How many axes the node has.
    axes: usize,
    /// The batch and the channels.
    outer: [usize; 2],
    input: [usize; 2],
    stride: [usize; 2],
    dilation: [usize; 2],
    padding: [[usize; 2]; 2],
}

/// One or two sizes as two.
fn pair(sizes: &[usize], first: usize) -> [usize; 2] {
    [if sizes.len() == 2 { sizes[0] } else { first }, sizes.last().copied().unwrap_or(first)]
}

/// An attribute with `len` sizes.
fn list(node: &Node, name: &str, len: usize, default: i64) -> Result<Vec<usize>> {
    let given = node.ints(name).filter(|all| !all.is_empty()).unwrap_or(vec![default; len]);
    ensure!(given.len() == len, "`{name}` has {} numbers, but needs {len}", given.len());
    given.into_iter().map(size_of_axis).collect()
}

impl WindowParams {
    fn of(node: &Node, shape: &[usize], window: &[usize]) -> Result<Self> {
        let axes = window.len();
        if !(1..=2).contains(&axes) || shape.len() != axes + 2 {
            bail!("a window of {window:?} does not fit an input of the shape {shape:?}");
        }
        let (input, window, pads) =
            (pair(&shape[2..], 1), pair(window, 1), list(node, "pads", 2 * axes, 0)?);
        let stride = pair(&list(node, "strides", axes, 1)?, 1);
        let dilation = pair(&list(node, "dilations", axes, 1)?, 1);
        // The `SAME` padding, which gives as many outputs as there are strides in the input.
        let same = [0, 1].map(|at| {
            let span = window[at].saturating_sub(1).saturating_mul(dilation[at]).saturating_add(1);
            let last = input[at].div_ceil(stride[at].max(1)).saturating_sub(1) * stride[at];
            last.saturating_add(span).saturating_sub(input[at])
        });
        let (less, more) = (same.map(|all| all / 2), same.map(|all| all.div_ceil(2)));
        let padding = match auto_pad(node) {
            "SAME_UPPER" => [less, more],
            "SAME_LOWER" => [more, less],
            "VALID" => [[0; 2]; 2],
            _ => [pair(&pads[..axes], 0), pair(&pads[axes..], 0)],
        };
        Ok(Self { axes, outer: [shape[0], shape[1]], input, stride, dilation, padding })
    }

    fn output_shape(&self, channels: usize, size: [usize; 2]) -> Vec<usize> {
        [&[self.outer[0], channels], &size[2 - self.axes..]].concat()
    }
}

pub fn convolve(c: &Call<'_>, activation: Activation) -> Result<Tensor> {
    let (x, weights, bias) = (c.input(0)?, c.input(1)?, c.optional(2));
    let window = weights.shape().get(2..).unwrap_or_default();
    let params @ WindowParams { outer: [batch, channels], padding: [before, after], .. } =
        WindowParams::of(c.node, x.shape(), window)?;
    let (groups, [first, second]) =
        (size_of_axis(c.node.int("group", 1))?, [0, 1].map(|at| weights.shape()[at]));
    let is_transposed = c.node.op == "ConvTranspose";
    let (filters, inputs) = match is_transposed {
        true => (second.saturating_mul(groups), first),
        false => (first, second.saturating_mul(groups)),
    };
    ensure!(
        inputs == channels,
        "the input has {channels} channels, but the weights are for {inputs}"
    );
    if c.node.ints("kernel_shape").is_some() {
        expect_shape(
            "the weights' window",
            window,
            &list(c.node, "kernel_shape", params.axes, 1)?,
        )?;
    }
    bias.iter().try_for_each(|bias| expect_shape("the bias", bias.shape(), &[filters]))?;

    let mut conv = Conv::new(batch, channels, filters, params.input, pair(window, 1))
        .with_stride(params.stride)
        .with_dilation(params.dilation)
        .with_padding(before, after)
        .with_groups(groups)
        .with_activation(activation);
    if is_transposed {
        conv = conv.transposed(pair(&list(c.node, "output_padding", params.axes, 0)?, 0));
    }
    let (x, weights, bias) =
        (c.dense(x)?, c.dense(weights)?, bias.map(|it| c.dense(it)).transpose()?);
    let y = c.alloc(c.input(0)?.ty(), &params.output_shape(filters, conv.output_size()?))?;
    with_float!(y.view.ty, T => {
        let bias = bias.map(|bias| bias.cast::<T>()).transpose()?;
        conv.run(c.launcher.stream, &x.cast()?, &weights.cast()?, bias.as_ref(), &y.bytes.cast()?)?;
    });
    Ok(y.into())
}

fn pool(c: &Call<'_>, pooling: Pooling) -> Result<Vec<Tensor>> {
    let x = c.input(0)?;
    let window = list(c.node, "kernel_shape", x.rank().saturating_sub(2), 0)?;
    let params @ WindowParams { outer: [batch, channels], padding: [before, after], .. } =
        WindowParams::of(c.node, x.shape(), &window)?;
    let (window, mut size, mut y) = (pair(&window, 1), params.input, x.clone());
    let is_large = pooling == Pooling::Max && window[0].saturating_mul(window[1]) > MAX_TAPS;
    let passes: &[[bool; 2]] =
        if is_large { &[[true, false], [false, true]] } else { &[[true; 2]] };
    for is_pooled in passes {
        let only =
            |both: [usize; 2], other| [0, 1].map(|at| if is_pooled[at] { both[at] } else { other });
        let mut pool = Pool::new(pooling, batch, channels, size, only(window, 1))
            .with_stride(only(params.stride, 1))
            .with_dilation(only(params.dilation, 1))
            .with_padding(only(before, 0), only(after, 0));
        if c.node.flag("ceil_mode") && auto_pad(c.node) == "NOTSET" {
            pool = pool.ceil_mode();
        }
        size = pool.output_size()?;
        let (input, output) =
            (c.dense(&y)?, c.alloc(x.ty(), &params.output_shape(channels, size))?);
        with_float!(x.ty(), T => pool.run::<T>(c.launcher.stream, &input.cast()?, &output.bytes.cast()?)?);
        y = output.into();
    }
    one(y)
}
