//! Operators that rearrange elements. Most only change a view's strides.

use anyhow::{Context as _, Result, ensure};

use super::Types::All;
use super::call::{distinct_axes, expect_shape, sizes};
use super::sizes::shape_from;
use super::{Call, Operator, one, op};
use crate::run::Context;
use crate::tensor::Primitive::LessOrEqual;
use crate::tensor::{Tensor, Type, View, axis_of, elements, size_of_axis};

pub fn operators() -> Vec<Operator> {
    let has_known_mode =
        |node: &crate::model::Node| ["DCR", "CRD"].contains(&node.text("mode", "DCR"));
    let all = [
        op("Concat", 4, All, |c| one(concat(c, &Vec::from_iter(c.inputs()), c.axis(0)?)?)),
        op("DepthToSpace", 1, All, depth_to_space).only("", has_known_mode),
        op("Flatten", 1, All, flatten),
        op("Reshape", 5, All, reshape).with_sizes(&[1]),
        op("Slice", 1, All, slice).with_sizes(&[1, 2, 3, 4]),
        op("SpaceToDepth", 1, All, space_to_depth).only("", has_known_mode),
        op("Split", 2, All, split).with_sizes(&[1]),
        op("Squeeze", 1, All, squeeze).with_sizes(&[1]),
        op("Tile", 6, All, tile).with_sizes(&[1]),
        op("Transpose", 1, All, transpose),
        op("Trilu", 14, All, trilu),
        op("Unsqueeze", 1, All, unsqueeze).with_sizes(&[1]),
    ];
    all.map(Operator::on_host).into()
}

pub fn concat(c: &Context<'_>, parts: &[&Tensor], axis: usize) -> Result<View> {
    let reference = parts.iter().find(|part| part.len() > 0).unwrap_or(&parts[0]);
    let (ty, mut shape, mut total) = (reference.ty(), reference.shape().to_vec(), 0usize);
    ensure!(axis < shape.len(), "the inputs differ in rank");
    // The runtime's own kernel lets an empty placeholder, such as a first cache, have any other sizes.
    let is_placeholder = |part: &Tensor| {
        let differs = |at: usize| at != axis && part.shape()[at] != reference.shape()[at];
        reference.len() > 0
            && part.len() == 0
            && part.rank() == reference.rank()
            && (0..part.rank()).any(differs)
    };
    let parts = &Vec::from_iter(parts.iter().filter(|part| !is_placeholder(part)));
    for part in parts {
        shape[axis] = part.shape().get(axis).copied().unwrap_or(0);
        expect_shape("an input", part.shape(), &shape)?;
        total = total.saturating_add(shape[axis]);
    }
    shape[axis] = total;
    if shape.len() == 1 && parts.iter().all(|part| part.is_on_host()) {
        let numbers = parts.iter().map(|part| part.evaluate()).collect::<Result<Vec<_>>>()?;
        return View::on_host(ty, &shape, numbers.concat());
    }
    let (whole, mut start) = (c.alloc(ty, &shape)?.view, 0);
    for part in parts {
        c.store(part, &whole.sliced(axis, start, part.shape()[axis], 1))?;
        start += part.shape()[axis];
    }
    Ok(whole)
}

fn flatten(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = c.input(0)?;
    let is_at_end = c.node.int("axis", 1) == x.rank() as i64;
    let (outer, inner) = x.shape().split_at(if is_at_end { x.rank() } else { c.axis(1)? });
    one(c.reshape(x, &[elements(outer)?, elements(inner)?])?)
}

fn reshape(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, asked) = (c.input(0)?, c.ints(c.input(1)?)?);
    let misfit =
        || format!("a tensor of the shape {:?} cannot take the shape {asked:?}", x.shape());
    let size = |(at, size): (usize, &i64)| match *size {
        -1 => Ok(1),
        0 if !c.node.flag("allowzero") => x.shape().get(at).copied().with_context(misfit),
        size => size_of_axis(size),
    };
    let mut shape = asked.iter().enumerate().map(size).collect::<Result<Vec<_>>>()?;
    if let Some(open) = asked.iter().position(|size| *size == -1) {
        // With a 0 in both shapes, the other sizes still tell what is meant.
        let product =
            |shape: &[usize]| elements(&Vec::from_iter(shape.iter().map(|size| (*size).max(1))));
        let (all, known) = match shape.contains(&0) {
            true => (product(x.shape())?, product(&shape)?),
            false => (x.len(), elements(&shape)?),
        };
        ensure!(all.is_multiple_of(known) && !asked[open + 1..].contains(&-1), misfit());
        shape[open] = all / known;
    }
    one(c.reshape(x, &shape)?)
}

fn slice(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (mut view, starts, ends) =
        (c.view_of(0)?, c.required_list("starts", 1)?, c.required_list("ends", 2)?);
    let axes = c.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = c.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "starts, ends, axes and steps differ in length"
    );
    for (at, axis) in distinct_axes(&axes, view.shape.len())?.into_iter().enumerate() {
        let (size, step) = (view.shape[axis] as i64, steps[at]);
        ensure!(step != 0, "a step is 0");
        let [start, end] = [starts[at], ends[at]].map(|at| if at < 0 { at + size } else { at });
        let (start, span) = match step > 0 {
            true => (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size)),
            false if size == 0 => (0, 0),
            false => (start.clamp(0, size - 1), start.clamp(0, size - 1) - end.clamp(-1, size - 1)),
        };
        let len = (span.max(0) as u64).div_ceil(step.unsigned_abs());
        view = view.sliced(axis, start as usize, len as usize, step);
    }
    one(view)
}

fn split(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (view, axis, count) = (c.view_of(0)?, c.axis(0)?, c.node.outputs.len());
    let (size, part) = (view.shape[axis], view.shape[axis].div_ceil(count.max(1)));
    let lens = match c.list("split", 1)? {
        Some(lens) => lens.into_iter().map(size_of_axis).collect::<Result<Vec<_>>>()?,
        None if c.node.version < 18 => vec![part; count],
        None => (0..count).map(|at| part.min(size.saturating_sub(at * part))).collect(),
    };
    let total = lens.iter().fold(0usize, |total, len| total.saturating_add(*len));
    ensure!(
        total == size && lens.len() == count,
        "an axis of {size} cannot be split into {count} parts of {lens:?}"
    );
    let starts = lens.iter().scan(0, |next, len| Some(std::mem::replace(next, *next + len)));
    Ok(starts.zip(&lens).map(|(start, len)| view.sliced(axis, start, *len, 1).into()).collect())
}

fn squeeze(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let view = c.view_of(0)?;
    let rank = view.shape.len();
    let axes = match c.list("axes", 1)? {
        Some(axes) if !axes.is_empty() => distinct_axes(&axes, rank)?,
        _ => (0..rank).filter(|axis| view.shape[*axis] == 1).collect(),
    };
    let is_one = |axis: &usize| view.shape[*axis] == 1;
    ensure!(
        axes.iter().all(is_one),
        "the axes {axes:?} of {:?} do not all have the size 1",
        view.shape
    );
    one(view.with_axes(
        view.axes().enumerate().filter(|(at, _)| !axes.contains(at)).map(|(_, axis)| axis),
    ))
}

fn unsqueeze(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (view, axes) = (c.view_of(0)?, c.required_list("axes", 1)?);
    let mut axes = distinct_axes(&axes, view.shape.len() + axes.len())?;
    axes.sort_unstable();
    one(axes.into_iter().fold(view, |view, axis| view.unsqueezed(axis)))
}

fn transpose(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let view = c.view_of(0)?;
    let rank = view.shape.len();
    let order = c.node.ints("perm").unwrap_or_else(|| (0..rank as i64).rev().collect());
    ensure!(order.len() == rank, "the permutation {order:?} is not one of {rank} axes");
    one(view.permuted(&distinct_axes(&order, rank)?))
}

fn tile(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (view, repeats) = (c.view_of(0)?, shape_from(c, 1)?);
    expect_shape("the list of repeats", &[repeats.len()], &[view.shape.len()])?;
    let pairs = || repeats.iter().copied().zip(view.axes());
    elements(&[&repeats[..], &view.shape].concat())?;
    let repeated = view.with_axes(pairs().flat_map(|(count, axis)| [(count, 0), axis]));
    one(c.reshape(
        &repeated.into(),
        &Vec::from_iter(pairs().map(|(count, (size, _))| count * size)),
    )?)
}

fn trilu(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = c.input(0)?;
    let rows = x.shape()[axis_of(-2, x.rank())?];
    let (row, column) =
        (View::positions(rows)?.followed_by(1), View::positions(x.shape()[x.rank() - 1])?);
    let diagonal = Tensor::from(column) - Tensor::from(row);
    let k = c.scalar(1)?.unwrap_or(Tensor::literal(Type::I64, 0));
    let is_kept = match c.node.int("upper", 1) {
        0 => diagonal.with(LessOrEqual, k),
        _ => k.with(LessOrEqual, diagonal),
    };
    one(is_kept.select(x, 0.0))
}

/// The input's sizes, the side of a block, and whether a block's channels are outermost.
fn blocks(c: &Call<'_>) -> Result<([usize; 4], usize, bool)> {
    let side = size_of_axis(c.node.int("blocksize", 0))?;
    ensure!(elements(&[side, side])? > 0, "the block size is 0");
    Ok((sizes("the input", c.input(0)?.shape())?, side, c.node.text("mode", "DCR") == "CRD"))
}

fn depth_to_space(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let ([n, channels, h, w], side, is_crd) = blocks(c)?;
    let depth = channels / side / side;
    let (split, order) = match is_crd {
        true => ([n, depth, side, side, h, w], [0, 1, 4, 2, 5, 3]),
        false => ([n, side, side, depth, h, w], [0, 3, 4, 1, 5, 2]),
    };
    let moved = c.reshape(c.input(0)?, &split)?.permuted(&order);
    one(c.reshape(&moved.into(), &[n, depth, h * side, w * side])?)
}

fn space_to_depth(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let ([n, channels, h, w], side, is_crd) = blocks(c)?;
    let order = if is_crd { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let moved =
        c.reshape(c.input(0)?, &[n, channels, h / side, side, w / side, side])?.permuted(&order);
    one(c.reshape(&moved.into(), &[n, channels * side * side, h / side, w / side])?)
}
