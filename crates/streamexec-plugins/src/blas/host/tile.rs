//! A product with many rows, through the `gemm` crate.

use std::any::TypeId;

use super::block::{Block, Stored};
use super::vectors::Sum;

/// Half floats are widened in squares of this size.
const SIDE: usize = 256;

type Operand<T> = (*mut T, [usize; 2]);

/// `c = alpha a b + beta c`.
unsafe fn gemm<T: Copy + Default + PartialEq + 'static>(
    [m, n, k]: [usize; 3],
    operands: [Operand<T>; 3],
    [alpha, beta]: [T; 2],
) {
    let [a, b, c] = operands.map(|(start, [row, column])| (start, column as isize, row as isize));
    // SAFETY: the caller's promise. The crate's `alpha` is the factor of C.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, k, c.0, c.1, c.2, beta != T::default(), a.0, a.1, a.2, b.0, b.1, b.2, beta, alpha,
            false, false, false, gemm::Parallelism::None,
        );
    };
}

/// A square of a matrix as sums, in the same layout. Each side is a start and a length.
unsafe fn widen<T: Stored>(
    (start, steps): Operand<T>,
    rows: (usize, usize),
    columns: (usize, usize),
    to: &mut Vec<T::Sum>,
) -> Operand<T::Sum> {
    let is_turned = steps[1] != 1;
    let ((top, count), (first, len), pitch) =
        if is_turned { (columns, rows, steps[1]) } else { (rows, columns, steps[0]) };
    to.clear();
    for run in top..top + count {
        // SAFETY: the caller's promise, and one of a matrix's steps is 1.
        to.extend(
            unsafe { std::slice::from_raw_parts(start.add(run * pitch + first), len) }
                .iter()
                .map(|it| it.widen()),
        );
    }
    (to.as_mut_ptr(), if is_turned { [1, len] } else { [len, 1] })
}

pub(super) unsafe fn multiply<A: Stored<Sum = B::Sum>, B: Stored, C: Stored<Sum = B::Sum>>(
    block: &Block<A, B, C>,
) {
    let Block { sizes: [m, n, k], a, b, c, factors } = *block;
    if [TypeId::of::<A>(), TypeId::of::<B>()] == [TypeId::of::<B::Sum>(); 2] && k > 0 {
        // SAFETY: the elements are the block's, and all are of this type.
        return unsafe {
            gemm([m, n, k], [(a.0.cast(), a.1), (b.0.cast(), b.1), (c.0.cast(), c.1)], factors)
        };
    }
    let squares =
        |len: usize| (0..len).step_by(SIDE).map(move |start| (start, SIDE.min(len - start)));
    let (mut of_a, mut of_b) = (Vec::new(), Vec::new());
    for (rows, columns) in
        squares(m).flat_map(|rows| squares(n).map(move |columns| (rows, columns)))
    {
        let mut sums = vec![B::Sum::default(); rows.1 * columns.1];
        for inner in squares(k) {
            // SAFETY: the squares are the block's.
            let (a, b) =
                unsafe { (widen(a, rows, inner, &mut of_a), widen(b, inner, columns, &mut of_b)) };
            let c = (sums.as_mut_ptr(), [columns.1, 1]);
            // SAFETY: the three vectors have these sizes.
            unsafe { gemm([rows.1, columns.1, inner.1], [a, b, c], [B::Sum::of(1.0); 2]) };
        }
        for (at, sum) in sums.into_iter().enumerate() {
            // SAFETY: the element is the block's.
            unsafe { block.store(rows.0 + at / columns.1, columns.0 + at % columns.1, sum) };
        }
    }
}
