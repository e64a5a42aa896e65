//! Matrix multiplication, through BLAS.

use anyhow::{Result, ensure};
use streamexec::Buffer;
use streamexec::plugins::blas::Gemm;

use super::Types::Floats;
use super::call::sizes;
use super::{Call, Operator, one, op, with_float};
use crate::run::Context;
use crate::tensor::{Tensor, View, broadcast, elements};

pub fn operators() -> Vec<Operator> {
    vec![op("Gemm", 7, Floats, gemm), op("MatMul", 1, Floats, matmul)]
}

fn gemm(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let matrix = |at, name, flag| -> Result<View> {
        let view = c.view_of(at)?;
        sizes::<2>(name, &view.shape)?;
        Ok(if c.node.flag(flag) { view.swapped(0, 1) } else { view })
    };
    let (a, b) = (matrix(0, "A", "transA")?, matrix(1, "B", "transB")?);
    let product = multiply(c, &a, &b, c.node.float("alpha", 1.0))?;
    match (c.optional(2), c.node.float("beta", 1.0)) {
        (None, _) | (_, 0.0) => one(product),
        (Some(addend), beta) => {
            let addend = Tensor::from(c.view(addend)?.expanded(&product.shape)?).widened();
            one(Tensor::from(product).widened() + if beta == 1.0 { addend } else { addend * beta })
        }
    }
}

fn matmul(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    ensure!(a.rank() > 0 && b.rank() > 0, "an operand is a scalar");
    let (rows, k) = (&a.shape()[..a.rank() - 1], a.shape()[a.rank() - 1]);
    let right = if b.rank() == 1 { c.reshape(b, &[b.len(), 1])? } else { c.view(b)? };
    // If one matrix serves all batches, their rows make one tall matrix.
    let is_folded = a.rank() == 1 || (a.rank() > 2 && b.rank() <= 2);
    let left = if is_folded { c.reshape(a, &[elements(rows)?, k])? } else { c.view(a)? };
    let product = multiply(c, &left, &right, 1.0)?;
    let mut shape = product.shape.clone();
    let n = shape.pop().filter(|_| b.rank() > 1);
    if is_folded {
        shape.splice(shape.len() - 1.., rows.iter().copied());
    }
    shape.extend(n);
    one(c.reshape(&product.into(), &shape)?)
}

/// Both have at least two axes, and those before the last two are broadcast.
fn multiply(c: &Context<'_>, a: &View, b: &View, alpha: f32) -> Result<View> {
    let [(of_a, [m, k]), (of_b, [depth, n])] = [a, b].map(|view| {
        let (batch, matrix) = view.shape.split_at(view.shape.len() - 2);
        (batch, [matrix[0], matrix[1]])
    });
    ensure!(k == depth, "the shapes {:?} and {:?} cannot be multiplied", a.shape, b.shape);
    let batch = broadcast(&[of_a, of_b])?;
    let output = c.alloc(a.ty, &[&batch[..], &[m, n]].concat())?;
    let (a, b) = (Matrices::of(c, a, &batch)?, Matrices::of(c, b, &batch)?);
    let mut gemm = (Gemm::new(m, n, k).any_size().with_alpha(alpha.into()))
        .with_leading(a.layout.leading, b.layout.leading, n)
        .with_batches(elements(&batch)?)
        .with_strides(a.layout.stride, b.layout.stride, m * n);
    if a.layout.is_transposed {
        gemm = gemm.transpose_a();
    }
    if b.layout.is_transposed {
        gemm = gemm.transpose_b();
    }
    with_float!(output.view.ty, T => {
        gemm.run::<T, T>(c.launcher.stream, &a.bytes.cast()?, &b.bytes.cast()?, &output.bytes.cast()?)?;
    });
    Ok(output.view)
}

struct Matrices {
    bytes: Buffer<u8>,
    layout: Layout,
}

#[derive(Default)]
struct Layout {
    is_transposed: bool,
    leading: usize,
    stride: usize,
}

impl Matrices {
    /// It copies them only if BLAS could not follow their strides.
    fn of(c: &Context<'_>, view: &View, batch: &[usize]) -> Result<Self> {
        let all = view.expanded(&[batch, &view.shape[view.shape.len() - 2..]].concat())?;
        // A copy keeps their orientation, so that the same kernels serve with and without one.
        let last = all.shape.len() - 1;
        let is_transposed = all.strides[last - 1] == 1 && all.strides[last] > 1;
        let by_rows = |view: View| if is_transposed { view.swapped(last - 1, last) } else { view };
        let (view, bytes) = c.operand(&by_rows(all).into(), |view| Layout::of(view).is_some())?;
        let layout = Layout::of(&view).unwrap_or_default();
        Ok(Self { bytes, layout: Layout { is_transposed, ..layout } })
    }
}

impl Layout {
    /// The layout of matrices which are stored row by row.
    fn of(view: &View) -> Option<Self> {
        let axes = Vec::from_iter(view.axes());
        let (batch, [(_, down), (columns, along)]) = axes.split_last_chunk()?;
        let batch = view.with_axes(batch.iter().copied());
        let stride = batch.reshaped(&[batch.len()])?.strides[0] as usize;
        let is_by_rows = *along == 1 && *down >= *columns as i64;
        is_by_rows.then_some(Self { is_transposed: false, leading: *down as usize, stride })
    }
}
