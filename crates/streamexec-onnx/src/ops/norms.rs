//! Norms and softmax, through DNN.

use std::ops::Range;

use anyhow::{Result, ensure};
use streamexec::plugins::dnn::{Norm, Softmax};

use super::Types::Floats;
use super::call::expect_shape;
use super::reductions::mean;
use super::{Call, Operator, one, op, with_float};
use crate::kernel::Sink;
use crate::model::Node;
use crate::run::Context;
use crate::tensor::Function::Sqrt;
use crate::tensor::{Tensor, axis_of, elements, size_of_axis};

pub fn operators() -> Vec<Operator> {
    vec![
        op("BatchNormalization", 7, Floats, batch_norm).only("Not in training", |node| {
            !node.flag("training_mode")
                && node.int("spatial", 1) == 1
                && node.output_ids().count() == 1
        }),
        op("GroupNormalization", 21, Floats, |c| {
            group_norm(c, size_of_axis(c.node.int("num_groups", 1))?)
        }),
        op("InstanceNormalization", 6, Floats, |c| group_norm(c, channels(c)?)),
        op("LayerNormalization", 1, Floats, layer_norm),
        op("LogSoftmax", 1, Floats, |c| softmax_node(c, true)),
        op("LpNormalization", 1, Floats, lp_norm)
            .only("", |node| [1, 2].contains(&node.int("p", 2))),
        op("RMSNormalization", 23, Floats, layer_norm),
        op("Softmax", 1, Floats, |c| softmax_node(c, false)),
    ]
}

/// A norm over all axes from `axis` on.
pub struct NormParams<'a> {
    pub axis: usize,
    pub is_rms: bool,
    pub epsilon: f32,
    pub gain: Option<&'a Tensor>,
    pub bias: Option<&'a Tensor>,
}

pub fn normalise(
    c: &Context<'_>,
    x: &Tensor,
    NormParams { axis, is_rms, epsilon, gain, bias }: NormParams<'_>,
) -> Result<Tensor> {
    let (outer, inner) = x.shape().split_at(axis);
    let norm = if is_rms { Norm::rms } else { Norm::layer }(elements(outer)?, elements(inner)?);
    let fits = [gain, bias].iter().flatten().all(|it| it.shape() == inner && it.ty() == x.ty());
    let dense = |given: Option<&Tensor>| given.filter(|_| fits).map(|it| c.dense(it)).transpose();
    let (input, given, y) =
        (c.dense(x)?, [dense(gain)?, dense(bias)?], c.alloc(x.ty(), x.shape())?);
    with_float!(x.ty(), T => {
        let [gain, bias] = given.map(|given| given.map(|it| it.cast::<T>()).transpose());
        let norm = norm.with_epsilon(epsilon);
        norm.run(c.launcher.stream, &input.cast()?, gain?.as_ref(), bias?.as_ref(), &y.bytes.cast()?)?;
    });
    let mut y = Tensor::from(y);
    let spread = |given: &Tensor| c.view(given)?.expanded(x.shape()).map(Tensor::from);
    if let Some(gain) = gain.filter(|_| !fits) {
        y = y.widened() * spread(gain)?;
    }
    if let Some(bias) = bias.filter(|_| !fits) {
        y = y.widened() + spread(bias)?;
    }
    Ok(y)
}

fn epsilon(c: &Call<'_>) -> f32 {
    c.node.float("epsilon", 1e-5)
}

fn layer_norm(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, axis, is_rms) = (c.input(0)?, c.axis(-1)?, c.node.op == "RMSNormalization");
    let rows =
        NormParams { axis, is_rms, epsilon: epsilon(c), gain: c.optional(1), bias: c.optional(2) };
    let mut outputs = vec![normalise(c, x, rows)?];
    if c.node.output(1).or(c.node.output(2)).is_some() {
        let axes = Vec::from_iter(axis..x.rank());
        let centre = mean(c, x, &axes)?;
        let offset = x.widened() - &centre;
        let variance = mean(c, &(&offset * &offset), &axes)?;
        outputs.extend([centre, (variance + epsilon(c)).call(Sqrt).reciprocal()]);
    }
    Ok(outputs)
}

fn channels(c: &Call<'_>) -> Result<usize> {
    let x = c.input(0)?;
    Ok(x.shape()[axis_of(1, x.rank())?])
}

/// An input with a number for each channel, in a shape that is broadcast with the first input.
fn per_channel(c: &Call<'_>, at: usize) -> Result<Tensor> {
    let rank = c.input(0)?.rank();
    let channels = if rank == 1 { 1 } else { channels(c)? };
    expect_shape(&format!("input {at}"), c.input(at)?.shape(), &[channels])?;
    Ok(Tensor::from(c.view_of(at)?.followed_by(rank.saturating_sub(2))).widened())
}

fn batch_norm(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let factor = per_channel(c, 1)? / (per_channel(c, 4)? + epsilon(c)).call(Sqrt);
    one((c.input(0)?.widened() - per_channel(c, 3)?) * factor + per_channel(c, 2)?)
}

fn group_norm(c: &Call<'_>, groups: usize) -> Result<Vec<Tensor>> {
    let (x, channels) = (c.input(0)?, channels(c)?);
    ensure!(channels.is_multiple_of(groups), "{groups} groups don't divide {channels} channels");
    let width = channels / groups.max(1) * elements(&x.shape()[2..])?;
    let grouped = c.reshape(x, &[x.shape()[0], groups, width])?.into();
    let rows = NormParams { axis: 2, is_rms: false, epsilon: epsilon(c), gain: None, bias: None };
    let y = Tensor::from(c.reshape(&normalise(c, &grouped, rows)?, x.shape())?);
    one(y.widened() * per_channel(c, 1)? + per_channel(c, 2)?)
}

fn lp_norm(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, axes) = (&c.input(0)?.widened(), [c.axis(-1)?]);
    let norm = match c.node.int("p", 2) {
        1 => c.reduce(Sink::Sum, &x.abs(), &axes)?,
        _ => c.reduce(Sink::Sum, &(x * x), &axes)?.call(Sqrt),
    };
    one((!&norm.equals(0.0)).select(&(x / norm), 0.0))
}

/// Before opset 13, it spans all axes from `axis` on, and that is 1 by default.
pub fn softmax_axis(node: &Node) -> i64 {
    node.int("axis", if node.version < 13 { 1 } else { -1 })
}

fn softmax_node(c: &Call<'_>, is_log: bool) -> Result<Vec<Tensor>> {
    let x = c.input(0)?;
    let axis = axis_of(softmax_axis(c.node), x.rank())?;
    one(softmax(c, x, axis..if c.node.version < 13 { x.rank() } else { axis + 1 }, is_log)?)
}

pub fn softmax(c: &Context<'_>, x: &Tensor, axes: Range<usize>, is_log: bool) -> Result<Tensor> {
    let (outer, inner) = (&x.shape()[..axes.start], &x.shape()[axes.end..]);
    let softmax =
        Softmax::new(elements(outer)?, elements(&x.shape()[axes])?).with_inner(elements(inner)?);
    let softmax = if is_log { softmax.log() } else { softmax };
    let (input, y) = (c.dense(x)?, c.alloc(x.ty(), x.shape())?);
    with_float!(x.ty(), T => softmax.run::<T>(c.launcher.stream, &input.cast()?, &y.bytes.cast()?)?);
    Ok(y.into())
}
