//! A GEMM with many rows.
//!
//! A block of B is packed into panels that are a few vectors wide, and stays in the L2 cache.
//! Strips of A stay in the L1 cache, and go through all of those panels. The accumulators of a
//! strip and a panel fill three quarters of the registers.

use std::any::TypeId;
use std::array;
use std::mem::MaybeUninit;

use pulp::Simd;
use streamexec_core::bytemuck::{self, Zeroable};

use super::block::{Block, Stored};
use super::vectors::{Sum, prefetch};

/// The rows of a strip.
const ROWS: usize = 6;
/// The limits of a packed block of B: its rows (steps along k), and the bytes of each row, which
/// any panel's width divides.
const DEPTH: usize = 384;
const BLOCK_ROW_BYTES: usize = 768;
/// The most rows whose sums are kept on the heap at a time, where C has a narrower type.
const HEAP_ROWS: usize = 80 * ROWS;

type Vector<B, S> = <<B as Stored>::Sum as Sum>::Vector<S>;

/// It is safe for any [`Block`] that is.
pub(super) unsafe fn multiply<A: Stored<Sum = B::Sum>, B: Stored, C: Stored<Sum = B::Sum>>(
    block: &Block<A, B, C>,
) {
    let &Block { sizes: [m, n, k], a, b, c, factors } = block;
    let run = |sizes, a, b, sums, factors| {
        pulp::Arch::new().dispatch(SubGemm::<A, B> { sizes, a, b, sums, factors });
    };
    if is_accumulator_type::<C>() && c.1[1] == 1 && k > 0 {
        return run([m, n, k], a, b, (c.0.cast(), c.1[0]), factors);
    }
    let most = BLOCK_ROW_BYTES / size_of::<B::Sum>();
    let mut sums = vec![B::Sum::default(); m.min(HEAP_ROWS) * n.min(most)];
    for (top, height) in runs(m, HEAP_ROWS) {
        for (first, width) in runs(n, most) {
            let (a, b) =
                ((a.0.wrapping_add(top * a.1[0]), a.1), (b.0.wrapping_add(first * b.1[1]), b.1));
            run([height, width, k], a, b, (sums.as_mut_ptr(), width), [1.0, 0.0].map(B::Sum::of));
            for (row, sums) in (top..).zip(sums.chunks(width).take(height)) {
                // SAFETY: the elements are the block's.
                (first..)
                    .zip(sums)
                    .for_each(|(column, sum)| unsafe { block.store(row, column, *sum) });
            }
        }
    }
}

fn is_accumulator_type<T: Stored>() -> bool {
    TypeId::of::<T>() == TypeId::of::<T::Sum>()
}

/// The start and the length of each run of at most `most`.
#[inline(always)]
fn runs(len: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len).step_by(most).map(move |start| (start, most.min(len - start)))
}

/// `sums = alpha a b + beta sums`, unless k is 0. Only `multiply` makes one, so each matrix has these
/// sizes. A closure would not be inlined into the function that has the processor's widest vectors.
struct SubGemm<A, B: Stored> {
    sizes: [usize; 3],
    a: (*mut A, [usize; 2]),
    b: (*mut B, [usize; 2]),
    sums: (*mut B::Sum, usize),
    factors: [B::Sum; 2],
}

impl<A: Stored<Sum = B::Sum>, B: Stored> pulp::WithSimd for SubGemm<A, B> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // SAFETY: see the type.
        unsafe {
            if S::REGISTER_COUNT >= 32 { self.run::<S, 4>(simd) } else { self.run::<S, 2>(simd) }
        }
    }
}

/// Each pair of numbers is a start and a length, which the caller keeps within the sizes. A pointer to
/// panels has room for that many steps of them.
impl<A: Stored<Sum = B::Sum>, B: Stored> SubGemm<A, B> {
    /// With panels of `V` vectors.
    #[inline(always)]
    unsafe fn run<S: Simd, const V: usize>(&self, simd: S) {
        let ([m, n, k], panel_width) = (self.sizes, V * B::Sum::lanes::<S>());
        let max_width = BLOCK_ROW_BYTES / size_of::<B::Sum>();
        // Blocks of equal depth, so that none is too shallow to be worth its pass over the sums.
        let max_depth = k.div_ceil(k.div_ceil(DEPTH).max(1)).max(1);
        let len = max_depth * n.min(max_width).div_ceil(panel_width);
        let mut packed = Vec::<[Vector<B, S>; V]>::with_capacity(len + 1);
        // Vectors that cross a line of the cache would load at half the speed.
        let unaligned = packed.as_mut_ptr().cast::<B::Sum>();
        let skipped = unaligned.align_offset(size_of::<Vector<B, S>>().next_power_of_two());
        let packed = unaligned.wrapping_add(skipped.min(panel_width));
        let mut copy = [[MaybeUninit::<B::Sum>::uninit(); DEPTH]; ROWS];
        for (first, width) in runs(n, max_width) {
            for (from, depth) in runs(k, max_depth) {
                let beta = if from == 0 { self.factors[1] } else { B::Sum::of(1.0) };
                // SAFETY: the rows, columns and steps are within the sizes, and `packed` has room
                // for the block.
                unsafe {
                    self.pack::<S, V>(packed, [from, depth], [first, width]);
                    for (top, height) in runs(m, ROWS) {
                        let strip = self.strip(&mut copy, [top, height], [from, depth]);
                        for (at, (left, columns)) in runs(width, panel_width).enumerate() {
                            let place = self.sums.0.add(top * self.sums.1 + first + left);
                            for row in 0..height {
                                prefetch::<1>(place.add(row * self.sums.1 + columns - 1));
                            }
                            let sums = Self::sums::<S, V>(
                                simd,
                                strip,
                                packed.add(at * depth * panel_width),
                                depth,
                            );
                            self.store::<S, V>(simd, place, [height, columns], sums, beta);
                        }
                    }
                }
            }
        }
    }

    /// Packs a block of B. Each panel has its steps along k one after another, and zeros past the
    /// last column.
    #[inline(always)]
    unsafe fn pack<S: Simd, const V: usize>(
        &self,
        to: *mut B::Sum,
        [from, depth]: [usize; 2],
        [first, width]: [usize; 2],
    ) {
        let ((b, [down, along]), lanes) = (self.b, B::Sum::lanes::<S>());
        let panel_width = V * lanes;
        let whole = if along == 1 { width / panel_width } else { 0 };
        // SAFETY: the caller's promise.
        unsafe {
            let b = b.add(from * down + first * along);
            for step in 0..if whole > 0 { depth } else { 0 } {
                for panel in 0..whole {
                    let row = b.add(step * down + panel * panel_width);
                    prefetch::<2>(row.wrapping_add(8 * down));
                    let to = to.add((panel * depth + step) * panel_width).cast::<Vector<B, S>>();
                    for vector in 0..V {
                        to.add(vector).write_unaligned(B::load::<S>(row.add(vector * lanes)));
                    }
                }
            }
            for (left, columns) in runs(width, panel_width).skip(whole) {
                let to = to.add(left * depth);
                if columns < panel_width {
                    to.write_bytes(0, depth * panel_width);
                }
                // Four columns at a time, since more that are a power of two apart would evict each other.
                for (column, count) in runs(columns, 4) {
                    let starts: [_; 4] =
                        array::from_fn(|at| b.add((left + column + at.min(count - 1)) * along));
                    for step in 0..depth {
                        let to = to.add(step * panel_width + column);
                        match count {
                            4 => to
                                .cast::<[B::Sum; 4]>()
                                .write(starts.map(|it| (*it.add(step * down)).widen())),
                            _ => (0..count).for_each(|at| {
                                *to.add(at) = (*starts[at].add(step * down)).widen()
                            }),
                        }
                    }
                }
            }
        }
    }

    /// Pointers to a strip's rows as contiguous values of the accumulator's type: in A itself if it
    /// is stored so, and else in `copy`. Pointers past the last row repeat that row.
    #[inline(always)]
    unsafe fn strip(
        &self,
        copy: &mut [[MaybeUninit<B::Sum>; DEPTH]; ROWS],
        [top, height]: [usize; 2],
        [from, depth]: [usize; 2],
    ) -> [*const B::Sum; ROWS] {
        let (a, [down, along]) = self.a;
        let rows: [_; ROWS] =
            array::from_fn(|row| a.wrapping_add((top + row.min(height - 1)) * down + from * along));
        if is_accumulator_type::<A>() && along == 1 {
            return rows.map(|row| row.cast_const().cast());
        }
        // SAFETY: the caller's promise.
        unsafe {
            if along == 1 {
                for (row, copy) in rows.iter().zip(&mut *copy) {
                    for (step, to) in copy[..depth].iter_mut().enumerate() {
                        to.write((*row.add(step)).widen());
                    }
                }
            } else {
                for step in 0..depth {
                    for (row, copy) in rows.iter().zip(&mut *copy) {
                        copy[step].write((*row.add(step * along)).widen());
                    }
                }
            }
        }
        array::from_fn(|row| copy[row].as_ptr().cast())
    }

    #[inline(always)]
    unsafe fn sums<S: Simd, const V: usize>(
        simd: S,
        strip: [*const B::Sum; ROWS],
        panel: *const B::Sum,
        depth: usize,
    ) -> [[Vector<B, S>; V]; ROWS] {
        let (mut sums, panel) =
            ([[Vector::<B, S>::zeroed(); V]; ROWS], panel.cast::<[Vector<B, S>; V]>());
        macro_rules! add {
            ($step:expr) => {
                // SAFETY: the caller's promise.
                let from_b = unsafe { panel.add($step).read_unaligned() };
                for row in 0..ROWS {
                    // SAFETY: as above.
                    let own = unsafe { *strip[row].add($step) }.splat(simd);
                    for vector in 0..V {
                        sums[row][vector] =
                            B::Sum::mul_add(simd, [own, from_b[vector], sums[row][vector]]);
                    }
                }
            };
        }
        for pair in 0..depth / 2 {
            add!(2 * pair);
            add!(2 * pair + 1);
        }
        if depth % 2 == 1 {
            add!(depth - 1);
        }
        sums
    }

    #[inline(always)]
    unsafe fn store<S: Simd, const V: usize>(
        &self,
        simd: S,
        first: *mut B::Sum,
        [height, columns]: [usize; 2],
        sums: [[Vector<B, S>; V]; ROWS],
        beta: B::Sum,
    ) {
        let (alpha, is_beta_zero, panel_width) =
            (self.factors[0], beta == B::Sum::default(), V * B::Sum::lanes::<S>());
        // SAFETY: the caller's promise.
        unsafe {
            if [height, columns] == [ROWS, panel_width] {
                for (row, sums) in sums.into_iter().enumerate() {
                    for (vector, sum) in sums.into_iter().enumerate() {
                        let place = first.add(row * self.sums.1).cast::<Vector<B, S>>().add(vector);
                        let scaled =
                            B::Sum::mul_add(simd, [alpha.splat(simd), sum, Zeroable::zeroed()]);
                        place.write_unaligned(match is_beta_zero {
                            true => scaled,
                            false => B::Sum::mul_add(
                                simd,
                                [beta.splat(simd), place.read_unaligned(), scaled],
                            ),
                        });
                    }
                }
                return;
            }
            let copy = sums;
            let rows = bytemuck::cast_slice::<_, B::Sum>(copy.as_flattened()).chunks(panel_width);
            for (row, sums) in rows.take(height).enumerate() {
                for (column, sum) in sums[..columns].iter().enumerate() {
                    let place = first.add(row * self.sums.1 + column);
                    *place = if is_beta_zero { alpha * *sum } else { alpha * *sum + beta * *place };
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Most machines that run the tests have too few registers to choose these themselves.
    #[test]
    fn panels_of_four_vectors_multiply_correctly() {
        let [m, n, k] = [13, 203, DEPTH + 3];
        let numbers = |len, period| Vec::from_iter((0..len).map(|at: usize| (at % period) as f32));
        let (mut a, mut b) = (numbers(m * k, 7), numbers(k * n, 5));
        for strides @ [down, along] in [[n, 1], [1, k]] {
            let mut c = vec![1.0; m * n];
            let (a_at, b_at, sums) =
                ((a.as_mut_ptr(), [k, 1]), (b.as_mut_ptr(), strides), (c.as_mut_ptr(), n));
            let part = SubGemm::<f32, f32> {
                sizes: [m, n, k],
                a: a_at,
                b: b_at,
                sums,
                factors: [2.0, 3.0],
            };
            // SAFETY: the matrices have those sizes.
            unsafe { part.run::<_, 4>(pulp::Scalar::new()) };
            let sum = |at: usize| {
                (0..k).map(|p| a[at / n * k + p] * b[p * down + at % n * along]).sum::<f32>()
            };
            assert_eq!(c, Vec::from_iter((0..m * n).map(|at| 2.0 * sum(at) + 3.0)));
        }
    }
}
