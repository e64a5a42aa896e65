/* A GEMM in f64, for which the dialect has neither tiles nor vectors. ROWS is COLUMNS, or 1. */
KERNEL void gemm(const A_TYPE *restrict a, const B_TYPE *restrict b, C_TYPE *c, SUM alpha, SUM beta,
                 i64 m, i64 n, i64 k, i64 a_row, i64 a_column, i64 a_batch, i64 b_row, i64 b_column, i64 b_batch,
                 i64 c_row, i64 c_column, i64 c_batch, i64 skipped) {
    START;
#if ROWS == 1
    FOR_TEAMS(column, first, MIN(first + COLUMNS, n)) {
        FOR_SUM(f64, sum, p, 0, k) sum += left[p] * right[column * b_column + p];
        ONCE STORE(out[column * c_column], sum);
    }
#else
    SHARED f64 of_a[ROWS * ROWS], of_b[ROWS * ROWS], sums[ROWS * ROWS];
    i64 cells = MIN(m - top, ROWS) * ROWS;
    FOR(at, 0, cells) sums[at] = 0;
    for (i64 done = 0; done < k; done += ROWS) {
        FOR(at, 0, ROWS * ROWS) {
            i64 down = at / ROWS, along = at % ROWS;
            int has_a = top + down < m && done + along < k, has_b = done + down < k && first + along < n;
            of_a[at] = has_a ? left[(top + down) * a_row + (done + along) * a_column] : 0;
            of_b[at] = has_b ? right[(done + down) * b_row + (first + along) * b_column] : 0;
        }
        FOR(at, 0, cells) {
            int row = (int)at / ROWS * ROWS, column = (int)at % ROWS;
            f64 sum = sums[at];
            for (int step = 0; step < ROWS; step++) sum += of_a[row + step] * of_b[step * ROWS + column];
            sums[at] = sum;
        }
    }
    FOR(at, 0, cells) if (first + at % ROWS < n) STORE(out[(top + at / ROWS) * c_row + first + at % ROWS], sums[at]);
#endif
}
