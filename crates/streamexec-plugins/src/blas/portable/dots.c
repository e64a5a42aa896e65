/* A GEMM of a few rows, where A's rows and B's columns are contiguous. Each of a group's eight teams computes
 * ROWS rows of a few columns. At an edge it reads the last row or column again. */
#define EACH (COLUMNS / 8)
#define EACH_SUM(at) UNROLL for (int at = 0; at < ROWS * EACH; at++)
#define ROW_OF(at) (left + MIN(top + at / EACH, m - 1) * a_row)
#define COLUMN_OF(at) (right + MIN(column + at % EACH, n - 1) * b_column)

KERNEL void gemm(const A_TYPE *restrict a, const B_TYPE *restrict b, C_TYPE *c, SUM alpha, SUM beta,
                 i64 m, i64 n, i64 k, i64 a_row, i64 a_column, i64 a_batch, i64 b_row, i64 b_column, i64 b_batch,
                 i64 c_row, i64 c_column, i64 c_batch, i64 skipped) {
    START;
    FOR_TEAMS(team, 0, MIN((n - first + EACH - 1) / EACH, 8)) {
        i64 column = first + team * EACH;
        FOR_LANES_SUMS(sums, ROWS * EACH, turn, 0, k / 8) {
            EACH_SUM(at) sums[at] += JOIN(load8_, A_TYPE)(ROW_OF(at) + turn * 8) * JOIN(load8_, B_TYPE)(COLUMN_OF(at) + turn * 8);
        }
        ONCE {
            float totals[ROWS * EACH];
            EACH_SUM(at) totals[at] = sums[at];
            for (int rest = 0; rest < (int)(k % 8); rest++)
                EACH_SUM(at) totals[at] += OF_A(ROW_OF(at)[k - 1 - rest]) * OF_B(COLUMN_OF(at)[k - 1 - rest]);
            EACH_SUM(at) if (top + at / EACH < m && column + at % EACH < n)
                STORE(out[(top + at / EACH) * c_row + (column + at % EACH) * c_column], totals[at]);
        }
    }
}
