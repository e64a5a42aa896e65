/* A GEMM of one row, where the rows of B are contiguous. Each of TEAMS teams adds up a share of those, eight
 * at a time. */
KERNEL void gemm(const A_TYPE *restrict a, const B_TYPE *restrict b, C_TYPE *c, SUM alpha, SUM beta,
                 i64 m, i64 n, i64 k, i64 a_row, i64 a_column, i64 a_batch, i64 b_row, i64 b_column, i64 b_batch,
                 i64 c_row, i64 c_column, i64 c_batch, i64 skipped) {
    SHARED SUM sums[TEAMS][COLUMNS];
    START;
    i64 count = MIN(n - first, COLUMNS), share = (k + 8 * TEAMS - 1) / (8 * TEAMS) * 8;
    FOR_TEAMS(team, 0, TEAMS) {
        i64 p = team * share, end = MIN(p + share, k);
        FOR(j, 0, count) sums[team][j] = 0;
        for (; p + 8 <= end; p += 8) FOR(j, 0, count) {
            SUM sum = sums[team][j];
            UNROLL for (int at = 0; at < 8; at++)
                sum += OF_A(left[(p + at) * a_column]) * OF_B(right[(p + at) * b_row + (first + j) * B_COLUMN]);
            sums[team][j] = sum;
        }
        for (; p < end; p++)
            FOR(j, 0, count) sums[team][j] += OF_A(left[p * a_column]) * OF_B(right[p * b_row + (first + j) * B_COLUMN]);
    }
    FOR(j, 0, count) {
        SUM sum = 0;
        UNROLL for (int team = 0; team < TEAMS; team++) sum += sums[team][j];
        STORE(out[(first + j) * c_column], sum);
    }
}
