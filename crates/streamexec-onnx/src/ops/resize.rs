//! `Resize`, one axis after another.

use anyhow::{Result, ensure};

use super::Types::Numbers;
use super::call::{distinct_axes, expect_shape};
use super::gathers::gather;
use super::sizes::shape_from;
use super::{Call, Operator, one, op};
use crate::model::Node;
use crate::tensor::Function::{Ceil, Floor};
use crate::tensor::{Tensor, Type, View, size_of_axis};

pub fn operators() -> Vec<Operator> {
    let limits = "Integers only with `nearest`. No `antialias`, `tf_*` coordinates or kept aspect ratio. \
        `align_corners` only with `sizes`, or with constant whole `scales`.";
    vec![op("Resize", 11, Numbers, resize).with_sizes(&[2, 3]).only(limits, is_implemented)]
}

fn coordinates(node: &Node) -> &str {
    node.text("coordinate_transformation_mode", "half_pixel")
}

fn is_implemented(node: &Node) -> bool {
    let scales = node.input(2).and_then(|scales| scales.numbers.as_ref());
    let has_coordinates = match coordinates(node) {
        "half_pixel" | "half_pixel_symmetric" | "pytorch_half_pixel" | "asymmetric" => true,
        // For other scales, ONNX's own tests and the runtime disagree.
        "align_corners" => {
            node.input(3).is_some()
                || scales.is_some_and(|all| all.iter().all(|it| it.float().fract() == 0.0))
        }
        _ => false,
    };
    let has_mode = match node.text("mode", "nearest") {
        "nearest" => ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
            .contains(&node.text("nearest_mode", "floor")),
        mode => {
            ["linear", "cubic"].contains(&mode)
                && node.input(0).and_then(|x| x.ty).is_some_and(Type::is_float)
        }
    };
    has_coordinates
        && has_mode
        && !node.flag("antialias")
        && node.text("keep_aspect_ratio_policy", "stretch") == "stretch"
}

fn resize(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let mut x = c.input(0)?.clone();
    let axes = distinct_axes(
        &c.node.ints("axes").unwrap_or_else(|| (0..x.rank() as i64).collect()),
        x.rank(),
    )?;
    let old = Vec::from_iter(axes.iter().map(|axis| x.shape()[*axis]));
    let new: Vec<(usize, f32)> = if c.optional(3).is_some_and(|sizes| sizes.len() > 0) {
        expect_shape("the list of sizes", c.input(3)?.shape(), &[old.len()])?;
        shape_from(c, 3)?
            .into_iter()
            .zip(&old)
            .map(|(new, old)| (new, new as f32 / *old as f32))
            .collect()
    } else {
        expect_shape("the list of scales", c.input(2)?.shape(), &[old.len()])?;
        let scaled = |(scale, old): (f32, &usize)| {
            ensure!(scale > 0.0, "a scale is {scale}");
            Ok((size_of_axis((*old as f32 * scale) as i64)?, scale))
        };
        c.numbers(c.input(2)?)?
            .into_iter()
            .map(|it| it.float())
            .zip(&old)
            .map(scaled)
            .collect::<Result<_>>()?
    };
    for ((axis, old), (new, scale)) in axes.into_iter().zip(old).zip(new) {
        if new != old || (scale != 1.0 && old > 0) {
            x = resize_axis(
                c,
                &c.view(&x)?,
                axis,
                &source_coordinates(c.node, [old, new], scale)?,
            )?;
        }
    }
    one(x)
}

/// Where each new element lies among the old ones.
fn source_coordinates(node: &Node, sizes: [usize; 2], scale: f32) -> Result<Tensor> {
    let at = Tensor::from(View::positions(sizes[1])?).cast(Type::F32);
    let ([old, new], scalar) =
        (sizes.map(|size| size as f32), |x: f32| Tensor::scalar(Type::F32, x));
    let centred = (&at + 0.5) / scalar(scale) - 0.5;
    Ok(match coordinates(node) {
        "asymmetric" => at / scalar(scale),
        "align_corners" => at * scalar(old - 1.0) / scalar((new - 1.0).max(1.0)),
        "pytorch_half_pixel" if new <= 1.0 => at,
        "half_pixel_symmetric" => centred + scalar(old / 2.0 * (1.0 - new / (scale * old))),
        _ => centred,
    })
}

fn resize_axis(c: &Call<'_>, x: &View, axis: usize, sources: &Tensor) -> Result<Tensor> {
    let take = |place: &Tensor| gather(c, x, axis, &place.max(0.0).cast(Type::I64));
    let below = sources.call(Floor);
    let steps: &[f32] = match c.node.text("mode", "nearest") {
        "linear" => &[0.0, 1.0],
        "cubic" => &[-1.0, 0.0, 1.0, 2.0],
        _ => {
            return take(&match c.node.text("nearest_mode", "round_prefer_floor") {
                "floor" => below,
                "ceil" => sources.call(Ceil),
                "round_prefer_ceil" => (sources + 0.5).call(Floor),
                _ => (sources - 0.5).call(Ceil),
            });
        }
    };
    let (a, size) =
        (c.node.float("cubic_coeff_a", -0.75), Tensor::scalar(Type::F32, x.shape[axis] as f32));
    let weight = |step: &f32| {
        let tap = &below + *step;
        let d = (sources - &tap).abs();
        let weight = match step {
            _ if steps.len() == 2 => -&d + 1.0,
            0.0 | 1.0 => (&d * (a + 2.0) - (a + 3.0)) * &d * &d + 1.0,
            _ => (((&d - 5.0) * &d + 8.0) * &d - 4.0) * a,
        };
        match c.node.flag("exclude_outside") {
            true => (tap.is_above(-1.0) & tap.is_below(&size)).select(&weight, 0.0),
            false => weight,
        }
    };
    let (weights, zero) =
        (Vec::from_iter(steps.iter().map(weight)), Tensor::literal(Type::F32, 0.0));
    let (total, mut sum) =
        (weights.iter().fold(zero.clone(), |total, weight| total + weight), zero);
    for (step, weight) in steps.iter().zip(&weights) {
        let weight = c.view(&(weight / &total))?.followed_by(x.shape.len() - 1 - axis);
        sum = sum + take(&(&below + *step))?.widened() * Tensor::from(weight);
    }
    Ok(sum)
}
