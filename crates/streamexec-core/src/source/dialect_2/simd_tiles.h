/* Version 2: tiles for a CPU, which SX_SIMD asks for too.
 *
 * A tile is an array on the stack. A product takes SX_DEPTH values of `p` at a time: it evaluates
 * both operands into panels, and multiplies those in blocks that fill the vector registers.
 */
#ifdef SX_SIMD
#define SX_DEPTH 64
#define SX_BLOCK_ROWS 6
#if defined __AVX512F__
#define SX_WIDTH 16
#define SX_BLOCK_VECTORS 4
#elif defined __AVX__
#define SX_WIDTH 8
#define SX_BLOCK_VECTORS 2
#elif defined __aarch64__
#define SX_WIDTH 4
#define SX_BLOCK_VECTORS 4
#else
#define SX_WIDTH 4
#define SX_BLOCK_VECTORS 2
#endif
typedef float sx_floats __attribute__((vector_size(4 * SX_WIDTH), may_alias));
typedef float sx_four_floats __attribute__((vector_size(16), may_alias));
#define SX_ALIGNED __attribute__((__aligned__(64)))
/* Rows of a panel are a cache line longer than they need be, so that a column spreads over the cache's sets. */
#define SX_PITCH(side) (side + 16)

#if defined __clang__ && defined __AVX512F__
/* It would split each vector in two otherwise. */
__attribute__((min_vector_width(512)))
#endif
SX_INLINE void sx_multiply_block(float *sums, int columns, int rows, int vectors, const float *a, int a_row, int a_step,
                                 const float *b, i64 depth) {
    sx_floats block[SX_BLOCK_ROWS][SX_BLOCK_VECTORS];
#define SX_EACH_OF_BLOCK \
    SX_UNROLL for (int row = 0; row < SX_BLOCK_ROWS; row++) \
    SX_UNROLL for (int at = 0; at < SX_BLOCK_VECTORS; at++) if (row < rows && at < vectors)
    SX_EACH_OF_BLOCK block[row][at] = ((sx_floats *)(sums + row * columns))[at];
    _Pragma("GCC unroll 4")
    for (i64 p = 0; p < depth; p++, a += a_step, b += SX_PITCH(columns))
        SX_EACH_OF_BLOCK block[row][at] += a[row * a_row] * ((const sx_floats *)b)[at];
    SX_EACH_OF_BLOCK ((sx_floats *)(sums + row * columns))[at] = block[row][at];
}

/* Every argument but the pointers and `depth` is a constant. The last rows go in blocks of four,
 * since two would leave the multipliers waiting for each other. */
SX_INLINE void sx_multiply(float *sums, int rows, int columns, const float *a, int a_row, int a_step, const float *b,
                           i64 depth) {
    const int across = columns / SX_WIDTH, in_sixes = rows - (rows % 6 == 2 ? 8 : rows % 6);
    const int vectors = across % SX_BLOCK_VECTORS == 0 ? SX_BLOCK_VECTORS : across % 2 == 0 ? 2 : 1;
    for (int j = 0; j < columns; j += vectors * SX_WIDTH) {
        for (int i = 0; i < in_sixes; i += 6)
            sx_multiply_block(sums + i * columns + j, columns, 6, vectors, a + i * a_row, a_row, a_step, b + j, depth);
        for (int i = in_sixes; i < rows; i += 4)
            sx_multiply_block(sums + i * columns + j, columns, 4, vectors, a + i * a_row, a_row, a_step, b + j, depth);
    }
}

/* Turns four rows of SX_DEPTH into four columns of a panel. */
#define SX_PICK(a, b, w, x, y, z) ((sx_four_floats){a[w], b[x], a[y], b[z]})
#define SX_JOIN(a, b, from) ((sx_four_floats){a[from], a[from + 1], b[from], b[from + 1]})
SX_INLINE void sx_transpose(float *to, int pitch, const float *from, i64 depth) {
    for (i64 p = 0; p < depth; p += 4) {
        sx_four_floats rows[4];
        SX_UNROLL for (int row = 0; row < 4; row++) rows[row] = *(const sx_four_floats *)(from + row * SX_DEPTH + p);
        sx_four_floats low = SX_PICK(rows[0], rows[1], 0, 0, 1, 1), high = SX_PICK(rows[0], rows[1], 2, 2, 3, 3);
        sx_four_floats low2 = SX_PICK(rows[2], rows[3], 0, 0, 1, 1), high2 = SX_PICK(rows[2], rows[3], 2, 2, 3, 3);
        *(sx_four_floats *)(to + p * pitch) = SX_JOIN(low, low2, 0);
        *(sx_four_floats *)(to + (p + 1) * pitch) = SX_JOIN(low, low2, 2);
        *(sx_four_floats *)(to + (p + 2) * pitch) = SX_JOIN(high, high2, 0);
        *(sx_four_floats *)(to + (p + 3) * pitch) = SX_JOIN(high, high2, 2);
    }
}

#define SX_TILE(c, rows, columns) \
    float sx_sums_##c[rows][columns] SX_ALIGNED; \
    for (int sx_row = 0; sx_row < rows; sx_row++) \
        for (int sx_column = 0; sx_column < columns; sx_column++) sx_sums_##c[sx_row][sx_column] = 0

#define SX_EACH_SUM_OF(c, i, j, loop) \
    for (i64 sx_row = 0, i = 0; sx_row < sx_rows_##c; i = ++sx_row, (void)i) \
    loop for (i64 sx_column = 0; sx_column < sx_columns_##c; sx_column++) \
    for (i64 j = sx_column, sx_open = 1; sx_open; sx_open = 0, (void)j)

/* A whole run has a loop of its own, whose constant length spares it a remainder. */
#define SX_RUN_DOWN(to, p, value) \
    if (sx_steps == SX_DEPTH) for (i64 sx_p = 0; sx_p < SX_DEPTH; sx_p++) { \
        i64 p = sx_done + sx_p; \
        (to)[sx_p] = (value), (void)p; \
    } else for (i64 sx_p = 0; sx_p < sx_steps; sx_p++) { \
        i64 p = sx_done + sx_p; \
        (to)[sx_p] = (value), (void)p; \
    }
#define SX_RUNS_ACROSS(to, side, x, p, value) \
    for (i64 p = sx_done; p < sx_done + sx_steps; p++) \
        for (i64 x = 0; x < side; x++) to[(p - sx_done) * SX_PITCH(side) + x] = (value);

#define SX_PRODUCT(c, i, j, p, a_along_p, a, b_along_p, b) \
    float sx_a[SX_DEPTH * (a_along_p ? sx_rows_##c : SX_PITCH(sx_rows_##c))] SX_ALIGNED; \
    float sx_b[SX_DEPTH * SX_PITCH(sx_columns_##c)] SX_ALIGNED; \
    for (i64 sx_done = 0; sx_done < sx_depth; sx_done += SX_DEPTH) { \
        const i64 sx_steps = MIN(sx_depth - sx_done, SX_DEPTH); \
        if (a_along_p) for (i64 i = 0; i < sx_rows_##c; i++) { SX_RUN_DOWN(sx_a + i * SX_DEPTH, p, a) } \
        else SX_RUNS_ACROSS(sx_a, sx_rows_##c, i, p, a) \
        if (b_along_p) for (i64 sx_j = 0; sx_j < sx_columns_##c; sx_j += 4) { \
            float sx_turned[4][SX_DEPTH] SX_ALIGNED; \
            for (i64 j = sx_j; j < sx_j + 4; j++) { SX_RUN_DOWN(sx_turned[j - sx_j], p, b) } \
            sx_transpose(sx_b + sx_j, SX_PITCH(sx_columns_##c), sx_turned[0], sx_steps); \
        } else SX_RUNS_ACROSS(sx_b, sx_columns_##c, j, p, b) \
        sx_multiply(sx_sums_##c[0], sx_rows_##c, sx_columns_##c, sx_a, a_along_p ? SX_DEPTH : 1, \
                    a_along_p ? 1 : SX_PITCH(sx_rows_##c), sx_b, sx_steps); \
    }
#endif
