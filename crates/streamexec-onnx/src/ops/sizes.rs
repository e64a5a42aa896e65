//! Operators that read a shape, or make a tensor from one.

use anyhow::{Result, ensure};

use super::Types::{All, Numbers};
use super::{Call, Operator, one, op};
use crate::tensor::{Number, Tensor, Type, View, broadcast, size_of_axis};

pub fn operators() -> Vec<Operator> {
    vec![
        op("ConstantOfShape", 9, All, |c| {
            let value =
                c.node.numbers("value").and_then(<[_]>::first).copied().unwrap_or(0.0.into());
            let ty = c.node.output(0).and_then(|output| output.ty).unwrap_or(Type::F32);
            one(c.view(&Tensor::literal(ty, value))?.expanded(&shape_from(c, 0)?)?)
        })
        .with_sizes(&[0]),
        op("Expand", 8, All, |c| {
            let shape = broadcast(&[c.input(0)?.shape(), &shape_from(c, 1)?])?;
            one(c.view_of(0)?.expanded(&shape)?)
        })
        .with_sizes(&[1])
        .on_host(),
        op("Range", 11, Numbers, range).with_sizes(&[0, 1, 2]),
        op("Shape", 1, All, shape),
        op("Size", 1, All, |c| one(Tensor::scalar(Type::I64, c.input(0)?.len() as i64))),
    ]
}

pub fn shape_from(c: &Call<'_>, at: usize) -> Result<Vec<usize>> {
    c.ints(c.input(at)?)?.into_iter().map(size_of_axis).collect()
}

fn shape(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let shape = c.input(0)?.shape();
    let rank = shape.len() as i64;
    let [start, end] = [c.node.int("start", 0), c.node.int("end", rank)]
        .map(|at| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize);
    one(View::list(shape[start..end.max(start)].iter().map(|size| *size as i64))?)
}

fn range(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let number = |at| c.number(c.input(at)?);
    let (start, limit, delta) = (number(0)?, number(1)?, number(2)?);
    ensure!(delta.float() != 0.0, "the step is 0");
    let len = match delta {
        Number::Float(delta) => {
            (f64::from(limit.float() - start.float()) / f64::from(delta)).ceil() as i64
        }
        Number::Int(delta) => {
            let (span, delta) =
                (i128::from(limit.int()) - i128::from(start.int()), i128::from(delta));
            ((span + delta - delta.signum()) / delta).clamp(0, i64::MAX.into()) as i64
        }
    };
    let ty = c.input(0)?.ty().wide();
    let positions = Tensor::from(View::positions(size_of_axis(len.max(0))?)?).cast(ty);
    one(positions * Tensor::scalar(ty, delta) + Tensor::scalar(ty, start))
}
