//! Layers that exporters write as several nodes, and that DNN runs as one.
//!
//! A [`Layer`] is found before any run, and keeps its nodes. If a run's tensors don't suit it, those
//! run one by one.

mod patterns;

use std::collections::HashMap;

use anyhow::{Context as _, Result};
use streamexec::plugins::dnn::Activation;

pub use self::patterns::layers;
use super::Call;
use super::attention::{AttentionInputs, attend};
use super::conv_pool::convolve;
use super::norms::{NormParams, normalise, softmax};
use crate::model::Node;
use crate::run::Context;
use crate::tensor::{Tensor, Type, View, axis_of, broadcast};

/// Tensors are named by the ids of their values.
pub enum Layer {
    /// The index of a convolution's node.
    Conv(usize, Activation),
    Norm {
        x: usize,
        axes: Vec<i64>,
        is_rms: bool,
        epsilon: f32,
        gain: Option<usize>,
        bias: Option<usize>,
    },
    Softmax {
        x: usize,
        axes: [i64; 2],
        is_log: bool,
    },
    /// `softmax(q k) v`, with those steps between the first matmul and the softmax. `zeroed_rows`
    /// is a condition, and what replaces the weights where that holds.
    Attention {
        tensors: [usize; 3],
        steps: Vec<ScoreStep>,
        axis: i64,
        zeroed_rows: Option<[usize; 2]>,
    },
}

pub enum ScoreStep {
    Mul(usize),
    Div(usize),
    Add(usize),
    /// Replaces a score with `low` where the condition is, or is not, true.
    Mask {
        condition: usize,
        when: bool,
        low: f32,
    },
}

type Values = HashMap<usize, Tensor>;

fn get<'a>(values: &'a Values, id: &usize) -> Result<&'a Tensor> {
    values.get(id).context("nothing gives one of its inputs")
}

impl Layer {
    pub fn run(&self, c: &Context<'_>, nodes: &[Node], values: &Values) -> Result<Option<Tensor>> {
        match self {
            Self::Conv(node, activation) => {
                convolve(&Call::new(c, &nodes[*node], values)?, *activation).map(Some)
            }
            &Self::Norm { ref x, ref axes, is_rms, epsilon, gain, bias } => {
                let x = get(values, x)?;
                let [gain, bias] = [gain, bias].map(|id| id.and_then(|id| values.get(&id)));
                let (axis, mut given) =
                    (x.rank().saturating_sub(1), [gain, bias].into_iter().flatten());
                let suits =
                    axes.iter().all(|own| axis_of(*own, x.rank()).is_ok_and(|own| own == axis))
                        && given.all(|it| it.shape() == &x.shape()[axis..]);
                suits
                    .then(|| normalise(c, x, NormParams { axis, is_rms, epsilon, gain, bias }))
                    .transpose()
            }
            Self::Softmax { x, axes, is_log } => {
                let x = get(values, x)?;
                match axes.map(|axis| axis_of(axis, x.rank()).ok()) {
                    [Some(axis), Some(same)] if axis == same => {
                        softmax(c, x, axis..axis + 1, *is_log).map(Some)
                    }
                    _ => Ok(None),
                }
            }
            Self::Attention { tensors: [q, k, v], steps, axis, zeroed_rows } => {
                let tensors @ [q, ..] = [get(values, q)?, get(values, k)?, get(values, v)?];
                let Some([condition, zero]) = zeroed_rows else {
                    return attention(c, tensors, steps, *axis, values);
                };
                // Whole rows of zeros among the weights are rows of zeros in the result.
                let (condition, zero) = (get(values, condition)?, get(values, zero)?);
                let rows = [&q.shape()[..q.rank().saturating_sub(1)], &[1]].concat();
                if !broadcasts_to(condition, &rows) || host_number(zero)? != Some(0.0) {
                    return Ok(None);
                }
                Ok(attention(c, tensors, steps, *axis, values)?
                    .map(|y| (!condition).select(&y, 0.0)))
            }
        }
    }
}

/// Whether the tensor can be broadcast to the shape.
fn broadcasts_to(tensor: &Tensor, shape: &[usize]) -> bool {
    broadcast(&[shape, tensor.shape()]).is_ok_and(|all| all == shape)
}

/// The one element of a tensor that has fewer axes than any scores, if the host knows it.
fn host_number(tensor: &Tensor) -> Result<Option<f32>> {
    let is_known = tensor.len() == 1 && tensor.rank() <= 3 && tensor.is_on_host();
    is_known.then(|| Ok(tensor.evaluate()?[0].float())).transpose()
}

fn attention(
    c: &Context<'_>,
    [q, k, v]: [&Tensor; 3],
    steps: &[ScoreStep],
    axis: i64,
    values: &Values,
) -> Result<Option<Tensor>> {
    let rank = q.rank();
    if !(3..=4).contains(&rank)
        || [k.rank(), v.rank()] != [rank; 2]
        || ![-1, rank as i64 - 1].contains(&axis)
    {
        return Ok(None);
    }
    let (outer, features, keys) =
        (&q.shape()[..rank - 2], q.shape()[rank - 1], k.shape()[rank - 1]);
    let scores = [&q.shape()[..rank - 1], &[keys]].concat();
    let fits = |tensor: &Tensor, rows| {
        let (own, matrix) = tensor.shape().split_at(rank - 2);
        tensor.ty() == q.ty()
            && matrix[0] == rows
            && broadcast(&[outer, own]).is_ok_and(|all| all == outer)
    };
    let Some((scale, mask)) = scale_and_mask(steps, values)? else { return Ok(None) };
    let mask_fits =
        |mask: &Tensor| [q.ty(), Type::Bool].contains(&mask.ty()) && broadcasts_to(mask, &scores);
    if !fits(k, features) || !fits(v, keys) || !mask.iter().all(mask_fits) {
        return Ok(None);
    }

    // Keys that still have to be computed are stored transposed at once, as attention needs them.
    if k.as_view().is_none() {
        let shape = [&k.shape()[..rank - 2], &[keys, features]].concat();
        let transposed = c.alloc(k.ty(), &shape)?.view.swapped(rank - 2, rank - 1);
        c.store(k, &transposed)?;
        k.resolve(&transposed);
    }
    let with_heads = |view: View| -> Result<Tensor> {
        let view = view.expanded(&[outer, &view.shape[rank - 2..]].concat())?;
        Ok(if rank == 3 { view.unsqueezed(0) } else { view }.into())
    };
    let keys = c.view(k)?.swapped(rank - 2, rank - 1);
    let tensors = [with_heads(c.view(q)?)?, with_heads(keys)?, with_heads(c.view(v)?)?];
    let y = attend(c, AttentionInputs { tensors, mask, scale: Some(scale), causal_offset: None })?;
    Ok(Some(if rank == 3 { y.squeezed(0) } else { y }.into()))
}

/// The steps as one factor and one mask, if they can be expressed so.
fn scale_and_mask(steps: &[ScoreStep], values: &Values) -> Result<Option<(f32, Option<Tensor>)>> {
    let (mut scale, mut mask) = (1.0, None::<Tensor>);
    for (at, step) in steps.iter().enumerate() {
        let added = match *step {
            ScoreStep::Mul(ref id) | ScoreStep::Div(ref id) => {
                let (Some(factor), None) = (host_number(get(values, id)?)?, &mask) else {
                    return Ok(None);
                };
                scale =
                    if matches!(step, ScoreStep::Mul(_)) { scale * factor } else { scale / factor };
                continue;
            }
            ScoreStep::Add(ref id) => get(values, id)?.clone(),
            ScoreStep::Mask { ref condition, when, low: f32::NEG_INFINITY }
                if mask.is_none() && at + 1 == steps.len() =>
            {
                let condition = get(values, condition)?;
                if when { !condition } else { condition.clone() }
            }
            // So low a number absorbs any finite score, so adding it is the same as replacing the score.
            ScoreStep::Mask { ref condition, when, low } => {
                let (condition, low) = (get(values, condition)?, Tensor::literal(Type::F32, low));
                let is_hidden = if when { condition.clone() } else { !condition };
                match mask.take() {
                    Some(earlier) if broadcast(&[earlier.shape(), is_hidden.shape()]).is_err() => {
                        return Ok(None);
                    }
                    Some(earlier) => is_hidden.select(&low, earlier),
                    None => is_hidden.select(&low, 0.0),
                }
            }
        };
        mask = Some(match mask {
            Some(earlier) if broadcast(&[earlier.shape(), added.shape()]).is_err() => {
                return Ok(None);
            }
            Some(earlier) => earlier + added,
            None => added,
        });
    }
    Ok(Some((scale, mask)))
}
