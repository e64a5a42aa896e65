/* A GEMM of many rows. DOT is the form of TILE_DOT for the operands' layouts.
 *
 * With FITS, C is at least as large as a group's part. A tile at an edge then moves back to lie within C, and
 * needs no bounds check as it reads. Otherwise it reads the last row or column again. */
#define TILE_ROWS MIN(ROWS, MAX_TILE_SIDE)
#define TILE_COLUMNS MIN(COLUMNS, MAX_TILE_SIDE)
#if FITS
#define ROW(i) (from_row + i)
#define COLUMN(j) (from_column + j)
#else
#define ROW(i) MIN(from_row + i, m - 1)
#define COLUMN(j) MIN(from_column + j, n - 1)
#endif

KERNEL void gemm(const A_TYPE *restrict a, const B_TYPE *restrict b, C_TYPE *c, SUM alpha, SUM beta,
                 i64 m, i64 n, i64 k, i64 a_row, i64 a_column, i64 a_batch, i64 b_row, i64 b_column, i64 b_batch,
                 i64 c_row, i64 c_column, i64 c_batch, i64 skipped) {
    TILE_F32(sums, TILE_ROWS, TILE_COLUMNS);
    START;
    for (i64 down = 0; down < ROWS; down += TILE_ROWS)
        for (i64 along = 0; along < COLUMNS; along += TILE_COLUMNS) {
            i64 row = top + down, column = first + along;
            i64 from_row = FITS ? MIN(row, m - TILE_ROWS) : row, from_column = FITS ? MIN(column, n - TILE_COLUMNS) : column;
            DOT(sums, i, j, p, k, OF_A(left[ROW(i) * A_ROW + p * A_COLUMN]), OF_B(right[p * B_ROW + COLUMN(j) * B_COLUMN]));
            FOR_TILE(sums, i, j) {
                i64 y = from_row + i, x = from_column + j;
                if (y >= row && y < m && x >= column && x < n) STORE(out[y * c_row + x], TILE_AT(sums));
                TILE_AT(sums) = 0;
            }
        }
}
