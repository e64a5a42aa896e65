//! A GEMM with up to 16 rows. It reads B once, in place, since packing it would take longer than
//! the arithmetic does.

use std::array;
use std::mem::MaybeUninit;

use pulp::Simd;
use streamexec_core::bytemuck::Zeroable;

use super::block::{Block, Stored};
use super::vectors::{Sum, prefetch};

pub(super) const MAX_ROWS: usize = 16;

/// One thread reaches full memory bandwidth only if it reads several sequential runs at once. This
/// file calls each a read stream, which has nothing to do with a device's streams.
const READ_STREAMS: usize = 8;
/// How far ahead of a read stream to prefetch.
const PREFETCH_BYTES: usize = 256;
/// The most elements of A, and of C, that are kept on the heap at a time. Both stay in the cache.
const BLOCK_ELEMENTS: usize = 1 << 15;

/// Zeroed rows, each aligned to a cache line.
struct Rows<T> {
    storage: Vec<T>,
    start: usize,
    pitch: usize,
}

impl<T: Sum> Rows<T> {
    fn new(count: usize, len: usize) -> Self {
        // With an odd number of cache lines in each row, a column spreads over the cache's sets.
        let pitch = (len.div_ceil(16) | 1) * 16;
        let storage = vec![T::default(); count * pitch + 16];
        Self { start: storage.as_ptr().align_offset(64).min(16), storage, pitch }
    }

    #[inline(always)]
    fn at(&mut self, row: usize, column: usize) -> &mut T {
        &mut self.storage[self.start + row * self.pitch + column]
    }

    #[inline(always)]
    fn raw(&mut self) -> (*mut T, usize) {
        (self.storage.as_mut_ptr().wrapping_add(self.start), self.pitch)
    }
}

pub(super) unsafe fn multiply<A: Stored<Sum = B::Sum>, B: Stored, C: Stored<Sum = B::Sum>>(
    block: &Block<A, B, C>,
) {
    let &Block {
        sizes: [m, n, k],
        a: (a, [a_row, a_column]),
        b: (b, strides @ [b_row, b_column]),
        ..
    } = block;
    // Rows are processed in even numbers. A row that is added as padding stays zero.
    let rows = if m == 1 { 1 } else { m.next_multiple_of(2) };
    let most = (BLOCK_ELEMENTS / rows).next_multiple_of(64);
    for first in (0..n).step_by(most) {
        let width = most.min(n - first);
        let mut sums = Rows::new(rows, width);
        for top in (0..k).step_by(most) {
            let depth = most.min(k - top);
            let mut of_a = Rows::new(rows, depth);
            for row in 0..m {
                let (own, from) =
                    (of_a.start + row * of_a.pitch, a.wrapping_add(row * a_row + top * a_column));
                let mut copy = |step: usize| {
                    for (at, to) in of_a.storage[own..][..depth].iter_mut().enumerate() {
                        // SAFETY: the element is the block's.
                        *to = unsafe { *from.add(at * step) }.widen();
                    }
                };
                // With a constant stride, the loop is vectorised.
                if a_column == 1 { copy(1) } else { copy(a_column) }
            }
            let b = b.wrapping_add(top * b_row + first * b_column);
            pulp::Arch::new().dispatch(SubGemm {
                sizes: [rows, width, depth],
                a: of_a.raw(),
                b,
                strides,
                sums: sums.raw(),
            });
        }
        for row in 0..m {
            // SAFETY: the elements are the block's.
            (0..width).for_each(|column| unsafe {
                block.store(row, first + column, *sums.at(row, column))
            });
        }
    }
}

/// Adds a block of A times a block of B to the sums. Only `multiply` makes one, so each matrix has
/// these sizes, and one of B's strides is 1. A closure would not be inlined into the function that
/// has the processor's widest vectors.
struct SubGemm<B: Stored> {
    sizes: [usize; 3],
    a: (*mut B::Sum, usize),
    b: *const B,
    strides: [usize; 2],
    sums: (*mut B::Sum, usize),
}

type Vector<B, S> = <<B as Stored>::Sum as Sum>::Vector<S>;

impl<B: Stored> pulp::WithSimd for SubGemm<B> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // SAFETY: see the type.
        unsafe {
            match (self.strides[0] == 1, self.sizes[0]) {
                (true, 1) => self.dots::<S, 1, READ_STREAMS>(simd),
                (true, 2) => self.dots::<S, 2, 4>(simd),
                (true, _) => self.dots::<S, 4, 3>(simd),
                (false, 1) => self.rows::<S, 1, 2, READ_STREAMS>(simd),
                (false, 2) => self.rows::<S, 2, 4, READ_STREAMS>(simd),
                (false, _) => self.rows::<S, 6, 2, 16>(simd),
            }
        }
    }
}

impl<B: Stored> SubGemm<B> {
    #[inline(always)]
    unsafe fn of_a(&self, row: usize, at: usize) -> *mut B::Sum {
        // SAFETY: the caller's promise.
        unsafe { self.a.0.add(row * self.a.1 + at) }
    }

    #[inline(always)]
    unsafe fn sum(&self, row: usize, column: usize) -> *mut B::Sum {
        // SAFETY: the caller's promise.
        unsafe { self.sums.0.add(row * self.sums.1 + column) }
    }

    /// For a B whose columns are contiguous. Each of `C` read streams goes through consecutive
    /// columns.
    #[inline(always)]
    unsafe fn dots<S: Simd, const R: usize, const C: usize>(&self, simd: S) {
        let [rows, n, _] = self.sizes;
        let (each, passes) = (n.div_ceil(C), rows.div_ceil(R));
        for iteration in 0..each {
            let column_indices = array::from_fn(|stream| stream * each + iteration);
            for (pass, row) in (0..rows).step_by(R).enumerate() {
                // SAFETY: the rows are A's, whose number is even unless it is 1.
                unsafe {
                    match R > 2 && rows - row < R {
                        true => {
                            self.dot_block::<S, 2, C>(simd, row, column_indices, [pass, passes])
                        }
                        false => {
                            self.dot_block::<S, R, C>(simd, row, column_indices, [pass, passes])
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn dot_block<S: Simd, const R: usize, const C: usize>(
        &self,
        simd: S,
        top: usize,
        column_indices: [usize; C],
        [pass, passes]: [usize; 2],
    ) {
        let ([_, n, k], lanes) = (self.sizes, B::Sum::lanes::<S>());
        // SAFETY: a read stream that has run out reads the last column again. Nothing is read past
        // `k`.
        unsafe {
            let columns =
                column_indices.map(|place| self.b.add(place.min(n - 1) * self.strides[1]));
            // With several passes over these columns, each prefetches its share of the next
            // columns.
            let mut ahead = match passes {
                1 => PREFETCH_BYTES,
                _ => (self.strides[1] + pass * k / passes) * size_of::<B>(),
            };
            let (mut sums, stride) =
                ([[Vector::<B, S>::zeroed(); C]; R], lanes * size_of::<B>() / passes);
            for at in (0..k / lanes).map(|vector| vector * lanes) {
                let mut from_b = [Vector::<B, S>::zeroed(); C];
                for stream in 0..C {
                    prefetch::<1>(columns[stream].wrapping_byte_add(ahead));
                    from_b[stream] = B::load::<S>(columns[stream].add(at));
                }
                ahead += stride;
                for (row, sums) in sums.iter_mut().enumerate() {
                    let own = self.of_a(top + row, at).cast::<Vector<B, S>>().read_unaligned();
                    for stream in 0..C {
                        sums[stream] = B::Sum::mul_add(simd, [own, from_b[stream], sums[stream]]);
                    }
                }
            }
            let mut totals = [[B::Sum::default(); C]; R];
            for row in 0..R {
                for stream in 0..C {
                    totals[row][stream] = B::Sum::total(simd, sums[row][stream]);
                }
            }
            for (row, totals) in (top..).zip(totals) {
                for stream in (0..C).filter(|stream| column_indices[*stream] < n) {
                    let rest = (k / lanes * lanes..k)
                        .map(|at| *self.of_a(row, at) * (*columns[stream].add(at)).widen());
                    let sum = self.sum(row, column_indices[stream]);
                    *sum = rest.fold(*sum + totals[stream], |sum, term| sum + term);
                }
            }
        }
    }

    /// For a B whose rows are contiguous. It takes `D` of them at a time.
    #[inline(always)]
    unsafe fn rows<S: Simd, const R: usize, const V: usize, const D: usize>(&self, simd: S) {
        let ([rows, n, k], lanes) = (self.sizes, B::Sum::lanes::<S>());
        let (in_strips, in_vectors) = (n / (V * lanes) * V * lanes, n / lanes * lanes);
        // SAFETY: every row, column and step is within the sizes.
        unsafe {
            for from in (0..k / D).map(|block| block * D) {
                for column in (0..in_strips).step_by(V * lanes) {
                    self.strip::<S, R, V, D>(simd, column, from);
                }
                for column in (in_strips..in_vectors).step_by(lanes) {
                    self.strip::<S, R, 1, D>(simd, column, from);
                }
            }
            for from in k / D * D..k {
                for column in (0..in_vectors).step_by(lanes) {
                    self.strip::<S, R, 1, 1>(simd, column, from);
                }
            }
            for (at, row) in
                (0..k).filter(|_| in_vectors < n).flat_map(|at| (0..rows).map(move |row| (at, row)))
            {
                for column in in_vectors..n {
                    let (sum, from_b) =
                        (self.sum(row, column), *self.b.add(at * self.strides[0] + column));
                    *sum = *sum + *self.of_a(row, at) * from_b.widen();
                }
            }
        }
    }

    /// Adds `D` steps along k to all rows of `V` vectors of sums.
    #[inline(always)]
    unsafe fn strip<S: Simd, const R: usize, const V: usize, const D: usize>(
        &self,
        simd: S,
        column: usize,
        from: usize,
    ) {
        let ([rows, n, _], [pitch, _], lanes) = (self.sizes, self.strides, B::Sum::lanes::<S>());
        let first = self.b.wrapping_add(from * pitch + column);
        // SAFETY: the caller's promise. Past two, the number of rows is even.
        unsafe {
            if R <= 2 {
                return self.row_block::<S, B, R, V, D>(simd, [0, column], from, first, pitch);
            }
            // Near the end of these rows, what comes next is the start of the following ones.
            let ahead = PREFETCH_BYTES / size_of::<B>();
            let ahead =
                if column + ahead < n { ahead } else { (D * pitch + ahead).wrapping_sub(n) };
            // B's rows often share a set of the cache, so several passes over them would miss it.
            let mut copy = [[MaybeUninit::<Vector<B, S>>::uninit(); V]; D];
            for (at, copy) in copy.iter_mut().enumerate() {
                let row = first.add(at * pitch);
                for line in (0..V * lanes * size_of::<B>()).step_by(64) {
                    prefetch::<2>(row.wrapping_add(ahead).wrapping_byte_add(line));
                }
                for (vector, copy) in copy.iter_mut().enumerate() {
                    copy.write(B::load::<S>(row.add(vector * lanes)));
                }
            }
            let copy = copy.as_ptr().cast::<B::Sum>();
            // A block of only two rows would stall on the multiply-adds' latency, so eight rows run
            // as four and four, not six and two.
            let in_sixes = rows - if rows % R == 2 { R + 2 } else { rows % R };
            for top in (0..in_sixes).step_by(R) {
                self.row_block::<S, B::Sum, R, V, D>(simd, [top, column], from, copy, V * lanes);
            }
            for top in (in_sixes..rows).step_by(4) {
                self.row_block::<S, B::Sum, 4, V, D>(simd, [top, column], from, copy, V * lanes);
            }
        }
    }

    #[inline(always)]
    unsafe fn row_block<
        S: Simd,
        T: Stored<Sum = B::Sum>,
        const R: usize,
        const V: usize,
        const D: usize,
    >(
        &self,
        simd: S,
        [top, column]: [usize; 2],
        from: usize,
        b: *const T,
        pitch: usize,
    ) {
        let (lanes, mut sums) = (B::Sum::lanes::<S>(), [[Vector::<B, S>::zeroed(); V]; R]);
        // SAFETY: the caller's promise.
        unsafe {
            let place = |row: usize| self.sum(top + row, column).cast::<[Vector<B, S>; V]>();
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = place(row).read_unaligned();
            }
            for at in 0..D {
                let mut from_b = [Vector::<B, S>::zeroed(); V];
                for (vector, from_b) in from_b.iter_mut().enumerate() {
                    *from_b = T::load::<S>(b.add(at * pitch + vector * lanes));
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let own = (*self.of_a(top + row, from + at)).splat(simd);
                    for vector in 0..V {
                        sums[vector] = B::Sum::mul_add(simd, [own, from_b[vector], sums[vector]]);
                    }
                }
            }
            for (row, sums) in sums.into_iter().enumerate() {
                place(row).write_unaligned(sums);
            }
        }
    }
}
