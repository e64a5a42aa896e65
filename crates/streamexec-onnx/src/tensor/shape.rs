//! Arithmetic on shapes and axes that a model gives.

use anyhow::{Context, Result, ensure};

/// No device holds more, and sums of a few offsets this large cannot overflow.
const MAX_ELEMENTS: usize = 1 << 48;

/// The product of the sizes. Those that are not 0 must not multiply to too many either.
pub fn elements(shape: &[usize]) -> Result<usize> {
    let product = shape.iter().try_fold(1usize, |all, size| all.checked_mul((*size).max(1)));
    let product = product.filter(|all| *all <= MAX_ELEMENTS);
    let product = product.with_context(|| format!("the shape {shape:?} is too large"))?;
    Ok(if shape.contains(&0) { 0 } else { product })
}

pub fn size_of_axis(size: i64) -> Result<usize> {
    let size = usize::try_from(size).ok().with_context(|| format!("a size is {size}"))?;
    elements(&[size])
}

/// A negative axis counts from the end.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&from_start), "there is no axis {axis} among {rank}");
    Ok(from_start as usize)
}

/// What the shapes broadcast to, if they do.
pub(super) fn broadcast_unchecked<'a>(shapes: impl Iterator<Item = &'a [usize]>) -> Vec<usize> {
    let mut reversed = Vec::new();
    for shape in shapes {
        reversed.resize(reversed.len().max(shape.len()), 1);
        let pairs = reversed.iter_mut().zip(shape.iter().rev());
        pairs.filter(|(all, _)| **all == 1).for_each(|(all, own)| *all = *own);
    }
    reversed.into_iter().rev().collect()
}

pub fn broadcast(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let all = broadcast_unchecked(shapes.iter().copied());
    let fits = |own: &&[usize]| {
        own.iter().rev().zip(all.iter().rev()).all(|(own, all)| [1, *all].contains(own))
    };
    ensure!(shapes.iter().all(fits), "the shapes {shapes:?} cannot be broadcast together");
    elements(&all).map(|_| all)
}
