//! BLAS as closures, which run on a device's own workers.

mod block;
mod few_rows;
mod tile;
mod vectors;

use std::sync::Arc;

use half::{bf16, f16};
use streamexec_core::{Arg, DeviceDescription, Grid, Module, Provider, Result, Stream};
use streamexec_host::{CLOSURES, Closures, Group};

use self::block::{Block, Stored};
use self::few_rows::MAX_ROWS;
use self::vectors::Sum;
use super::product::{Blas, CanonicalGemm, Product};
use crate::support;

const PARAMETERS: &str = "const void *a, const void *b, void *c, double alpha, double beta, \
    u64 m, u64 n, u64 k, u64 a_row, u64 a_column, u64 a_batch, u64 b_row, u64 b_column, u64 b_batch, \
    u64 c_row, u64 c_column, u64 c_batch, u64 height, u64 width";

/// Fewer multiplications than this are not worth another thread.
const MIN_WORK: usize = 1 << 16;

pub(super) struct Host(Module);

impl Provider for Host {
    type Kind = dyn Blas;
    const NAME: &str = "host";
    const RANK: i32 = 10;

    fn check(_: &str, device: &DeviceDescription) -> Result<()> {
        support::check_format(device, &CLOSURES)
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Blas>> {
        let named = |types| format!("gemm_{types}({PARAMETERS})");
        let closures = || {
            Closures::new()
                .kernel(&named("f32_f32_f32"), run::<f32, f32, f32>)
                .kernel(&named("f64_f64_f64"), run::<f64, f64, f64>)
                .kernel(&named("f16_f16_f16"), run::<f16, f16, f16>)
                .kernel(&named("f16_f16_f32"), run::<f16, f16, f32>)
                .kernel(&named("bf16_bf16_bf16"), run::<bf16, bf16, bf16>)
                .kernel(&named("bf16_bf16_f32"), run::<bf16, bf16, f32>)
                .kernel(&named("f32_f16_f32"), run::<f32, f16, f32>)
                .kernel(&named("f32_bf16_f32"), run::<f32, bf16, f32>)
                .kernel(&named("f16_f32_f32"), run::<f16, f32, f32>)
                .kernel(&named("bf16_f32_f32"), run::<bf16, f32, f32>)
        };
        // SAFETY: loading closures runs nothing.
        Ok(stream
            .executor()
            .lasting_resource(|executor| unsafe { executor.compile(closures()) }.map(Self))?)
    }
}

impl Blas for Host {
    fn gemm_mixed(&self, stream: &Stream, product: &Product) -> Result<()> {
        self.gemm(stream, product)
    }

    fn gemm(&self, stream: &Stream, product: &Product) -> Result<()> {
        let CanonicalGemm {
            sizes: sizes @ [m, n, _],
            buffers: [a, b, c],
            strides,
            types: [of_a, of_b, of_c],
        } = product.canonical();
        let workers = stream.executor().description().compute_units as usize;
        // Dot products lose nothing by being split finely, which balances the workers' load.
        let parts =
            if m <= MAX_ROWS && strides[1][0] == 1 && workers > 1 { 4 * workers } else { workers };
        let [height, width] = tile_size(sizes, parts.div_ceil(product.batches));
        let kernel = self.0.kernel(&format!("gemm_{of_a}_{of_b}_{of_c}"))?;
        let first = [a.read(), b.read(), c.write(), product.alpha.into(), product.beta.into()];
        let numbers = sizes.into_iter().chain(strides.into_iter().flatten()).chain([height, width]);
        let args = Vec::from_iter(first.into_iter().chain(numbers.map(Arg::from)));
        let groups = Grid::groups(m.div_ceil(height) * n.div_ceil(width) * product.batches);
        // SAFETY: a GEMM's elements lie within its buffers, and each of C's has one group.
        unsafe { stream.launch(&kernel, groups, args) }
    }
}

/// Cuts C into about `parts` tiles. They are taller than wide, since each packs its own columns of B.
/// A few rows stay together, so that B is read once.
fn tile_size([m, n, k]: [usize; 3], parts: usize) -> [usize; 2] {
    let parts = parts.min((m * n).saturating_mul(k) / MIN_WORK).max(1);
    let down =
        (1..=parts).filter(|down| parts.is_multiple_of(*down) && (*down == 1 || m > MAX_ROWS));
    let down =
        down.min_by_key(|down| m.div_ceil(*down) + 8 * n.div_ceil(parts / down)).unwrap_or(1);
    [m.div_ceil(down), n.div_ceil(parts / down).next_multiple_of(16)]
}

fn run<A: Stored<Sum = B::Sum>, B: Stored, C: Stored<Sum = B::Sum>>(
    group: &Group<'_>,
) -> Result<()> {
    let mut numbers = [0; 14];
    for (at, number) in numbers.iter_mut().enumerate() {
        *number = group.scalar::<u64>(5 + at)? as usize;
    }
    let [
        m,
        n,
        k,
        a_row,
        a_column,
        a_batch,
        b_row,
        b_column,
        b_batch,
        c_row,
        c_column,
        c_batch,
        height,
        width,
    ] = numbers;
    let (at, down, across) = (group.index()[0], m.div_ceil(height), n.div_ceil(width));
    let (batch, top, first) =
        (at / (down * across), at / across % down * height, at % across * width);
    let start = |argument| group.cells::<u8>(argument).map(|cells| cells.as_ptr().cast_mut());
    let block = Block::<A, B, C> {
        sizes: [height.min(m - top), width.min(n - first), k],
        a: (start(0)?.cast::<A>().wrapping_add(batch * a_batch + top * a_row), [a_row, a_column]),
        b: (
            start(1)?.cast::<B>().wrapping_add(batch * b_batch + first * b_column),
            [b_row, b_column],
        ),
        c: (
            start(2)?.cast::<C>().wrapping_add(batch * c_batch + top * c_row + first * c_column),
            [c_row, c_column],
        ),
        factors: [B::Sum::of(group.scalar(3)?), B::Sum::of(group.scalar(4)?)],
    };
    // SAFETY: the block is this group's own part of a GEMM that has been checked.
    unsafe {
        if block.sizes[0] <= MAX_ROWS { few_rows::multiply(&block) } else { tile::multiply(&block) }
    };
    Ok(())
}
