//! Operators that take elements by their indices.

use anyhow::{Result, bail, ensure};

use super::Types::All;
use super::call::{distinct_axes, expect_shape};
use super::{Call, Operator, one, op};
use crate::run::{Context, Rule};
use crate::tensor::Primitive::Rem;
use crate::tensor::{Lookup, Tensor, Type, View, elements, size_of_axis};

pub fn operators() -> Vec<Operator> {
    vec![
        op("Gather", 1, All, |c| one(checked_gather(c, &c.view_of(0)?, c.axis(0)?, c.input(1)?)?))
            .on_host(),
        op("GatherElements", 11, All, gather_elements),
        op("GatherND", 11, All, gather_nd),
        op("Pad", 2, All, pad).with_sizes(&[1, 3]).only("", |node| {
            ["constant", "edge", "reflect", "wrap"].contains(&node.text("mode", "constant"))
        }),
    ]
}

/// `index` is broadcast with `rest`, and each of its elements picks one along `axis`.
fn look_up(rest: View, (len, stride): (usize, i64), index: Tensor) -> Result<Tensor> {
    let gathered = Tensor::look_up(rest, vec![Lookup { index, len, stride }]);
    ensure!(len > 0 || gathered.len() == 0, "cannot take an element from an empty axis");
    Ok(gathered)
}

/// Replaces an axis with those of `indices`, which are clamped.
pub fn gather(c: &Context<'_>, data: &View, axis: usize, indices: &Tensor) -> Result<Tensor> {
    let (indices, axes) = (c.view(indices)?, Vec::from_iter(data.axes()));
    let (before, after) = (&axes[..axis], &axes[axis + 1..]);
    let rest = data.with_axes([before, &vec![(1, 0); indices.shape.len()], after].concat());
    look_up(rest, axes[axis], indices.followed_by(after.len()).into())
}

pub fn checked_gather(
    c: &Context<'_>,
    data: &View,
    axis: usize,
    indices: &Tensor,
) -> Result<Tensor> {
    c.check(Rule::Index(data.shape[axis]), indices)?;
    gather(c, data, axis, indices)
}

fn gather_elements(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (data, indices, axis) = (c.view_of(0)?, c.input(1)?, c.axis(0)?);
    let fits = |at: usize| at == axis || indices.shape()[at] <= data.shape[at];
    if indices.rank() != data.shape.len() || !(0..indices.rank()).all(fits) {
        bail!("indices of the shape {:?} don't fit data of {:?}", indices.shape(), data.shape);
    }
    c.check(Rule::Index(data.shape[axis]), indices)?;
    let mut rest = data.with_axes(indices.shape().iter().copied().zip(data.strides.clone()));
    rest.strides[axis] = 0;
    one(look_up(rest, (data.shape[axis], data.strides[axis]), indices.clone())?)
}

fn gather_nd(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (data, indices) = (c.input(0)?, c.view_of(1)?);
    let (batch, rank) = (size_of_axis(c.node.int("batch_dims", 0))?, indices.shape.len());
    let depth = indices.shape.last().copied().unwrap_or(0);
    if batch >= rank
        || depth == 0
        || batch + depth > data.rank()
        || data.shape()[..batch] != indices.shape[..batch]
    {
        bail!("indices of the shape {:?} don't fit data of {:?}", indices.shape, data.shape());
    }
    // The indexed axes become one, and each tuple one index into that.
    let (indexed, after) = data.shape()[batch..].split_at(depth);
    let mut flat = Tensor::literal(Type::I64, 0);
    for (at, len) in indexed.iter().enumerate() {
        let index =
            Tensor::from(indices.sliced(rank - 1, at, 1, 1).squeezed(rank - 1)).cast(Type::I64);
        c.check(Rule::Index(*len), &index)?;
        let len = Tensor::scalar(Type::I64, *len as i64);
        flat = c.view(&(flat * &len + index.is_below(0.0).select(&(&index + len), &index)))?.into();
    }
    let data = c.reshape(data, &[&data.shape()[..batch], &[elements(indexed)?], after].concat())?;
    let axes = Vec::from_iter(data.axes());
    let rest = data
        .with_axes([&axes[..batch], &vec![(1, 0); rank - 1 - batch], &axes[batch + 1..]].concat());
    one(look_up(rest, axes[batch], c.view(&flat)?.followed_by(after.len()).into())?)
}

fn pad(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (mut view, pads) = (c.view_of(0)?, c.required_list("pads", 1)?);
    let rank = view.shape.len();
    let axes = c.list("axes", 3)?.unwrap_or_else(|| (0..rank as i64).collect());
    expect_shape("the list of pads", &[pads.len()], &[2 * axes.len()])?;
    let mut padding = vec![[0; 2]; rank];
    for (at, axis) in distinct_axes(&axes, rank)?.into_iter().enumerate() {
        // A negative pad cuts elements off, and then the other side's padding.
        let (both, size) = ([pads[at], pads[at + axes.len()]], view.shape[axis]);
        let cut = |side: usize| size_of_axis(both[side].min(0).saturating_neg());
        let added = |side: usize| size_of_axis(both[side].max(0));
        let ([first, last], [before, after]) = ([cut(0)?, cut(1)?], [added(0)?, added(1)?]);
        let is_left = first + last <= before + size + after;
        ensure!(is_left, "the pads {both:?} cut off more than an axis of {size}");
        view = view.sliced(axis, first, size.saturating_sub(first + last), 1);
        padding[axis] = [before - last.saturating_sub(size), after - first.saturating_sub(size)];
    }
    match c.node.text("mode", "constant") {
        "constant" => {
            let value =
                c.scalar(2)?.unwrap_or(Tensor::literal(view.ty, c.node.float("value", 0.0)));
            one(padded(c, &view.into(), &padding, &value)?)
        }
        mode => {
            // Pads that vary may all be 0 in a first run, which still has to compile the kernel.
            let is_unpadded = padding.iter().all(|both| *both == [0; 2]);
            for (axis, axis_padding) in padding.into_iter().enumerate() {
                if axis_padding != [0; 2] || (is_unpadded && axis == rank - 1) {
                    let sources = sources(mode, view.shape[axis], axis_padding)?;
                    view = c.view(&gather(c, &view, axis, &sources)?)?;
                }
            }
            one(view)
        }
    }
}

/// `padding` has the elements before and after each axis.
pub fn padded(c: &Context<'_>, x: &Tensor, padding: &[[usize; 2]], value: &Tensor) -> Result<View> {
    let axes = || x.shape().iter().zip(padding);
    let shape = Vec::from_iter(axes().map(|(size, [before, after])| before + size + after));
    let whole = c.alloc(x.ty(), &shape)?.view;
    let inner = (axes().enumerate()).fold(whole.clone(), |view, (axis, (size, [before, _]))| {
        view.sliced(axis, *before, *size, 1)
    });
    c.store(value, &whole).and_then(|()| c.store(x, &inner)).map(|()| whole)
}

/// For each element of a padded axis, the index of the one that it repeats.
fn sources(mode: &str, size: usize, [before, after]: [usize; 2]) -> Result<Tensor> {
    let scalar = |n: usize| Tensor::scalar(Type::I64, n as i64);
    let at = Tensor::from(View::positions(before + size + after)?) - scalar(before);
    let within = |period: &Tensor| (at.with(Rem, period) + period).with(Rem, period);
    Ok(match mode {
        "edge" => at.max(0.0),
        "wrap" => within(&scalar(size)),
        _ => {
            let period = scalar(2 * size.saturating_sub(1));
            let at = within(&period);
            at.min(period - &at)
        }
    })
}
