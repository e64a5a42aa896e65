//! Operators that reduce or sum along axes.

use anyhow::{Result, ensure};

use super::Types::{All, Floats, Numbers};
use super::{Call, Operator, one, op};
use crate::kernel::Sink::{self, Max, Product, Sum};
use crate::run::Context;
use crate::tensor::Function::{Exp, Log, Sqrt};
use crate::tensor::{Tensor, Type, View, axis_of};

pub fn operators() -> Vec<Operator> {
    let reductions = [
        op("ReduceL1", 1, Numbers, |c| reduce(c, |x, axes| c.reduce(Sum, &x.abs(), axes))),
        op("ReduceL2", 1, Floats, |c| {
            reduce(c, |x, axes| Ok(c.reduce(Sum, &(x * x), axes)?.call(Sqrt)))
        }),
        op("ReduceLogSum", 1, Floats, |c| {
            reduce(c, |x, axes| Ok(c.reduce(Sum, x, axes)?.call(Log)))
        }),
        op("ReduceLogSumExp", 1, Floats, |c| reduce(c, |x, axes| log_sum_exp(c, x, axes))),
        op("ReduceMax", 1, All, |c| reduce(c, |x, axes| largest(c, x, axes))),
        op("ReduceMean", 1, Numbers, |c| reduce(c, |x, axes| mean(c, x, axes))),
        op("ReduceMin", 1, All, |c| {
            reduce(c, |x, axes| Ok(reversed(&largest(c, &reversed(x), axes)?)))
        }),
        op("ReduceProd", 1, Numbers, |c| reduce(c, |x, axes| c.reduce(Product, x, axes))),
        op("ReduceSum", 1, Numbers, |c| reduce(c, |x, axes| c.reduce(Sum, x, axes))),
        op("ReduceSumSquare", 1, Numbers, |c| reduce(c, |x, axes| c.reduce(Sum, &(x * x), axes))),
    ];
    let others = [
        op("ArgMax", 1, Numbers, |c| index_of_largest(c, &c.input(0)?.widened())),
        op("ArgMin", 1, Numbers, |c| index_of_largest(c, &reversed(&c.input(0)?.widened()))),
        op("CumSum", 11, Numbers, running_sum).with_sizes(&[1]),
        op("GlobalAveragePool", 1, Floats, |c| one(mean(c, c.input(0)?, &image_axes(c)?)?)),
        op("GlobalMaxPool", 1, Floats, |c| one(largest(c, c.input(0)?, &image_axes(c)?)?)),
    ];
    reductions.map(|it| it.with_sizes(&[1])).into_iter().chain(others).collect()
}

fn image_axes(c: &Call<'_>) -> Result<Vec<usize>> {
    Ok((2..c.input(0)?.rank()).collect())
}

fn reduce(
    c: &Call<'_>,
    reduce: impl Fn(&Tensor, &[usize]) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let (x, mut axes) = (c.input(0)?, c.list("axes", 1)?.unwrap_or_default());
    if axes.is_empty() && !c.node.flag("noop_with_empty_axes") {
        axes.extend(0..x.rank() as i64);
    }
    let mut axes =
        axes.into_iter().map(|axis| axis_of(axis, x.rank())).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    without_axes(c, &reduce(&x.widened(), &axes)?, &axes)
}

/// Drops the reduced axes, unless the node keeps them.
fn without_axes(c: &Call<'_>, reduced: &Tensor, axes: &[usize]) -> Result<Vec<Tensor>> {
    if c.node.int("keepdims", 1) != 0 {
        return one(reduced.clone());
    }
    one(axes.iter().rev().fold(c.view(reduced)?, |view, axis| view.squeezed(*axis)))
}

pub fn mean(c: &Context<'_>, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let count = axes.iter().map(|axis| x.shape()[*axis] as i64).product::<i64>();
    let wide = x.cast(if x.ty().is_float() { Type::F32 } else { Type::I64 });
    Ok(c.reduce(Sum, &wide, axes)? / Tensor::scalar(wide.ty(), count))
}

fn largest(c: &Context<'_>, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let top = c.reduce(Max, x, axes)?;
    // Without elements, it is the lowest number of the wide type.
    let top = match x.ty() {
        Type::I8 => top.max(f32::from(i8::MIN)),
        Type::U8 | Type::Bool => top.max(0.0),
        _ => top,
    };
    Ok(top.cast(x.widened().ty()))
}

/// Reverses the order of numbers, so that a maximum gives the minimum. It is its own inverse, and
/// never overflows.
fn reversed(x: &Tensor) -> Tensor {
    if x.ty().is_float() { -x } else { !x }
}

fn log_sum_exp(c: &Context<'_>, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let top = c.reduce(Max, x, axes)?;
    let top = top.abs().is_below(f32::INFINITY).select(&top, 0.0);
    Ok(c.reduce(Sum, &(x - &top).call(Exp), axes)?.call(Log) + top)
}

fn index_of_largest(c: &Call<'_>, x: &Tensor) -> Result<Vec<Tensor>> {
    let axis = c.axis(0)?;
    ensure!(x.shape()[axis] > 0, "axis {axis} is empty");
    let is_top = x.equals(largest(c, x, &[axis])?) | x.is_nan();
    let at = Tensor::from(View::positions(x.shape()[axis])?.followed_by(x.rank() - 1 - axis));
    // The first index is the largest one in reverse.
    let signed = |at: &Tensor| if c.node.flag("select_last_index") { at.clone() } else { -at };
    let found = c.reduce(Max, &is_top.select(&signed(&at), f32::NEG_INFINITY), &[axis])?;
    without_axes(c, &signed(&found), &[axis])
}

fn running_sum(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = c.view_of(0)?;
    let axis = axis_of(c.number(c.input(1)?)?.int(), x.shape.len())?;
    let (sums, len) = (c.alloc(x.ty.wide(), &x.shape)?.view, x.shape[axis]);
    let directed = |view: &View| match c.node.flag("reverse") {
        true => view.sliced(axis, len.saturating_sub(1), len, -1),
        false => view.clone(),
    };
    let sink = Sink::RunningSum { is_exclusive: c.node.flag("exclusive") };
    c.launch(sink, &Tensor::from(directed(&x)).cast(sums.ty), &directed(&sums), axis)?;
    one(sums)
}
