//! Attention through DNN, and rotary embeddings.

use anyhow::{Result, ensure};
use streamexec::plugins::dnn::{Attention, Mask};

use super::Types::Floats;
use super::call::{expect_shape, sizes};
use super::gathers::{checked_gather, padded};
use super::rearrange::concat;
use super::{Call, Operator, one, op, with_float};
use crate::model::Node;
use crate::run::Context;
use crate::tensor::{Tensor, Type, View, size_of_axis};

pub fn operators() -> Vec<Operator> {
    let limits = "No `softcap`, window, `nonpad_kv_seqlen` or `qk_matmul_output`. \
        The values and the mask have the queries' type, or the mask is boolean.";
    vec![
        op("Attention", 23, Floats, attention).only(limits, is_implemented),
        op("RotaryEmbedding", 23, Floats, rotary_embedding),
    ]
}

fn is_implemented(node: &Node) -> bool {
    let ty = |at| node.input(at).and_then(|value| value.ty);
    node.float("softcap", 0.0) == 0.0
        && ["left_window_size", "right_window_size"].iter().all(|side| node.int(side, -1) == -1)
        && node.input(6).or(node.output(3)).is_none()
        && ty(2) == ty(0)
        && [None, Some(Type::Bool), ty(0)].contains(&ty(3))
}

/// Queries, keys and values are `[batch, heads, tokens, features]`.
pub struct AttentionInputs {
    pub tensors: [Tensor; 3],
    /// It is broadcast to the scores.
    pub mask: Option<Tensor>,
    pub scale: Option<f32>,
    /// The keys before the first query's own, if it is causal.
    pub causal_offset: Option<usize>,
}

/// In the result's memory, heads lie within tokens. That is how the next layer takes them.
pub fn attend(
    c: &Context<'_>,
    AttentionInputs { tensors: [q, k, v], mask, scale, causal_offset }: AttentionInputs,
) -> Result<View> {
    let [batch, heads, queries, features] = sizes("the tensor of queries", q.shape())?;
    let [_, kv_heads, keys, value_features] = sizes("the tensor of values", v.shape())?;
    expect_shape("the tensor of keys", k.shape(), &[batch, kv_heads, keys, features])?;
    expect_shape("the tensor of values", v.shape(), &[batch, kv_heads, keys, value_features])?;
    let operand = |tensor| c.operand(tensor, |view| view.strides[3] == 1);
    let (q, k, v) = (operand(&q)?, operand(&k)?, operand(&v)?);
    let y = c.alloc(q.0.ty, &[batch, queries, heads, value_features])?;
    let output = y.view.swapped(1, 2);
    let [of_q, of_k, of_v, of_y] =
        [&q.0, &k.0, &v.0, &output].map(|it| [0, 1, 2].map(|at| it.strides[at] as usize));
    let mut attention = Attention::new(batch, heads, queries, keys, features)
        .with_kv_heads(kv_heads)
        .with_value_features(value_features)
        .with_strides(of_q, of_k, of_v, of_y);
    attention = scale.map_or(attention, |scale| attention.with_scale(scale));
    attention = causal_offset.map_or(attention, |causal_offset| attention.causal(causal_offset));

    let rows = |mask: Tensor| -> Result<_> {
        let spread = c.view(&mask)?.expanded(&[batch, heads, queries, keys])?;
        let lengths = [0, 1, 2].map(|at| {
            if spread.strides[at] == 0 { spread.shape[at].min(1) } else { spread.shape[at] }
        });
        let rows = spread.with_axes(lengths.into_iter().chain([keys]).zip(spread.strides.clone()));
        Ok((mask.ty(), c.dense(&rows.into())?, lengths))
    };
    let mask = mask.map(rows).transpose()?;
    with_float!(output.ty, T => {
        let added;
        let mask = match &mask {
            Some((Type::Bool, bytes, lengths)) => Some(Mask::Boolean(bytes, *lengths)),
            Some((_, bytes, lengths)) => {
                added = bytes.cast::<T>()?;
                Some(Mask::Added(&added, *lengths))
            }
            None => None,
        };
        attention.run(c.launcher.stream, &q.1.cast()?, &k.1.cast()?, &v.1.cast()?, mask, &y.bytes.cast()?)?;
    });
    Ok(output)
}

/// An input as `[batch, heads, tokens, features]`. An input of rank 3 has its heads side by side in
/// its last axis.
fn split_heads(c: &Call<'_>, at: usize, attribute: &str) -> Result<View> {
    let x = c.input(at)?;
    let &[batch, tokens, width] = x.shape() else {
        return sizes::<4>("an input", x.shape()).and_then(|_| c.view(x));
    };
    let heads = size_of_axis(c.node.int(attribute, 0))?;
    ensure!(
        heads > 0 && width.is_multiple_of(heads),
        "`{attribute}` is {heads}, which does not divide {width}"
    );
    Ok(c.reshape(x, &[batch, tokens, heads, width / heads])?.swapped(1, 2))
}

/// Gives a result as many axes as the first input has.
fn join_heads(c: &Call<'_>, y: View) -> Result<View> {
    let [batch, heads, tokens, features] = sizes("the result", &y.shape)?;
    match c.input(0)?.rank() {
        3 => c.reshape(&y.swapped(1, 2).into(), &[batch, tokens, heads * features]),
        _ => Ok(y),
    }
}

fn attention(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let with_past = |at, past| -> Result<Tensor> {
        let new = Tensor::from(split_heads(c, at, "kv_num_heads")?);
        let Some(past) = c.optional(past) else { return Ok(new) };
        sizes::<4>("the cache", past.shape())?;
        Ok(concat(c, &[past, &new], 2)?.into())
    };
    let (q, k, v) = (split_heads(c, 0, "q_num_heads")?.into(), with_past(1, 4)?, with_past(2, 5)?);
    let mask = match c.optional(3) {
        // From opset 24, a mask that ends early masks out the other keys.
        Some(mask)
            if c.node.version >= 24
                && mask.shape().last().is_some_and(|len| *len < k.shape()[2]) =>
        {
            let mut margins = vec![[0; 2]; mask.rank()];
            margins[mask.rank() - 1][1] = k.shape()[2] - mask.shape()[mask.rank() - 1];
            let hidden = if mask.ty() == Type::Bool { 0.0 } else { f32::NEG_INFINITY };
            Some(padded(c, mask, &margins, &Tensor::literal(mask.ty(), hidden))?.into())
        }
        mask => mask.cloned(),
    };
    let scale = c.node.numbers("scale").map(|_| c.node.float("scale", 1.0));
    let causal_offset =
        c.node.flag("is_causal").then(|| c.optional(4).map_or(0, |past| past.shape()[2]));
    let y = attend(
        c,
        AttentionInputs { tensors: [q, k.clone(), v.clone()], mask, scale, causal_offset },
    )?;
    Ok(vec![join_heads(c, y)?.into(), k, v])
}

fn rotary_embedding(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = split_heads(c, 0, "num_heads")?;
    let [batch, heads, tokens, features] = sizes("the input", &x.shape)?;
    let rotary_dim = match size_of_axis(c.node.int("rotary_embedding_dim", 0))? {
        0 => features,
        some => some,
    };
    ensure!(
        rotary_dim <= features && rotary_dim.is_multiple_of(2),
        "{rotary_dim} of {features} features cannot be rotated"
    );
    let half = rotary_dim / 2;
    let angles = |at| -> Result<Tensor> {
        let mut table = c.view_of(at)?;
        if let Some(positions) = c.optional(3) {
            sizes::<2>("the cache", &table.shape)?;
            table = c.view(&checked_gather(c, &table, 0, positions)?)?;
        }
        ensure!(
            table.shape.last() == Some(&half),
            "a cache of the shape {:?} lacks rows of {half}",
            table.shape
        );
        Ok(Tensor::from(table.expanded(&[batch, tokens, half])?.unsqueezed(1)).widened())
    };
    let halves = |view: &View| match c.node.flag("interleaved") {
        true => [0, 1].map(|start| view.sliced(3, start, half, 2)),
        false => [0, half].map(|start| view.sliced(3, start, half, 1)),
    };
    let (cos, sin, [a, b]) =
        (angles(1)?, angles(2)?, halves(&x).map(|it| Tensor::from(it).widened()));
    let y = c.alloc(x.ty, &[batch, tokens, heads, features])?.view.swapped(1, 2);
    for (result, target) in [&a * &cos - &b * &sin, a * sin + b * cos].iter().zip(halves(&y)) {
        c.store(&result.cast(x.ty), &target)?;
    }
    let rest = |view: &View| view.sliced(3, rotary_dim, features - rotary_dim, 1);
    c.store(&rest(&x).into(), &rest(&y))?;
    one(join_heads(c, y)?)
}
