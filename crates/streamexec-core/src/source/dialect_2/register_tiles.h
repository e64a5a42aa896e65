/* Version 2: tiles for a GPU. A prelude whose SX_MEMBERS is a constant of the preprocessor asks for
 * them by defining SX_REGISTER_TILES.
 *
 * Each thread keeps some of a tile's sums in registers. A product takes SX_DEPTH values of `p` at a
 * time: the threads evaluate both operands into panels in shared memory, and each then multiplies
 * its own rows and columns. It fetches the next panels' elements meanwhile.
 */
#ifdef SX_REGISTER_TILES
#ifndef SX_DEPTH
#define SX_DEPTH 8
#endif
#ifndef SX_PANELS
#define SX_PANELS 1
#endif

/* The threads that hold sums form a rectangle. Any others only help to fill the panels. */
#define SX_ACROSS (SX_MEMBERS >= 128 ? 16 : SX_MEMBERS >= 32 ? 8 : SX_MEMBERS >= 8 ? 4 : SX_MEMBERS >= 2 ? 2 : 1)
#define SX_DOWN (SX_MEMBERS >= 256 ? 16 : SX_MEMBERS >= 64 ? 8 : SX_MEMBERS >= 16 ? 4 : SX_MEMBERS >= 4 ? 2 : 1)
/* The remainder changes nothing, but tells the compiler the range. */
#define SX_ME ((u32)SX_MEMBER % SX_MEMBERS)
#define SX_HOLDS_SUMS (SX_ME < SX_ACROSS * SX_DOWN)
#if SX_ACROSS == 16
/* A warp is 4 threads down and 8 across, which takes the fewest reads of shared memory. */
#define SX_MY_ROW (SX_ME / 64 * 4 + SX_ME % 2 + SX_ME / 16 % 2 * 2)
#define SX_MY_COLUMN (SX_ME / 32 % 2 * 8 + SX_ME / 2 % 8)
#else
#define SX_MY_ROW (SX_ME / SX_ACROSS)
#define SX_MY_COLUMN (SX_ME % SX_ACROSS)
#endif

/* Where a thread's `at`th row or column lies in a side that `sharers` divide. It has runs of up to
 * four, each of which is one read of shared memory. */
#define SX_RUN(side, sharers) (side / sharers % 4 == 0 ? 4 : side / sharers % 2 == 0 ? 2 : 1)
#define SX_PLACE(at, side, sharers, mine) \
    (((at) / SX_RUN(side, sharers) * sharers + mine) * SX_RUN(side, sharers) + (at) % SX_RUN(side, sharers))
#define SX_ROW_OF(c, at) SX_PLACE(at, sx_rows_##c, SX_DOWN, SX_MY_ROW)
#define SX_COLUMN_OF(c, at) SX_PLACE(at, sx_columns_##c, SX_ACROSS, SX_MY_COLUMN)

/* Only constant indices keep an array in registers. With few threads, each has too many sums for that. */
#if SX_MEMBERS >= 64
#define SX_COUNT(at, count) SX_UNROLL for (u32 at = 0; at < (count); at++)
#else
#define SX_COUNT(at, count) for (u32 at = 0; at < (count); at++)
#endif
#define SX_MY_SUMS(c) SX_COUNT(sx_row, sx_rows_##c / SX_DOWN) SX_COUNT(sx_column, sx_columns_##c / SX_ACROSS)

/* The four more in each row spread the stores of a column over the banks. */
#define SX_TILE(c, rows, columns) \
    SHARED float sx_a_##c[SX_PANELS][SX_DEPTH][rows + 4] __attribute__((__aligned__(16))); \
    SHARED float sx_b_##c[SX_PANELS][SX_DEPTH][columns + 4] __attribute__((__aligned__(16))); \
    float sx_sums_##c[rows / SX_DOWN][columns / SX_ACROSS]; \
    SX_MY_SUMS(c) sx_sums_##c[sx_row][sx_column] = 0

#define SX_EACH_SUM_OF(c, i, j, loop) \
    if (!SX_HOLDS_SUMS) {} else SX_MY_SUMS(c) \
    for (i64 i = SX_ROW_OF(c, sx_row), j = SX_COLUMN_OF(c, sx_column), sx_open = 1; sx_open; \
         sx_open = 0, (void)i, (void)j)

/* Runs the statement for each element of a panel that this thread fetches. Neighbouring
 * threads take neighbours in memory. */
#define SX_FETCHES(side) ((side * SX_DEPTH + SX_MEMBERS - 1) / SX_MEMBERS)
#define SX_MY_ELEMENTS(side, along_p, statement) \
    SX_COUNT(sx_fetch, SX_FETCHES(side)) { \
        u32 sx_element = sx_fetch * SX_MEMBERS + SX_ME; \
        u32 sx_across = along_p ? sx_element / 8 % side : sx_element % side; \
        u32 sx_down = along_p ? sx_element / (8 * side) * 8 + sx_element % 8 : sx_element / side; \
        if (sx_element < side * SX_DEPTH) { statement; } \
    }
#define SX_FETCH(held, side, along_p, x, p, from, value) \
    SX_MY_ELEMENTS(side, along_p, i64 x = sx_across; i64 p = (from) + sx_down; (void)x; \
                   held[sx_fetch] = p < sx_depth ? (float)(value) : 0.0f)
#define SX_STAGE(panel, held, side, along_p) \
    SX_MY_ELEMENTS(side, along_p, panel[sx_panel][sx_down][sx_across] = held[sx_fetch])

#define SX_PRODUCT(c, i, j, p, a_along_p, a, b_along_p, b) \
    float sx_of_a[SX_FETCHES(sx_rows_##c)], sx_of_b[SX_FETCHES(sx_columns_##c)]; \
    SX_FETCH(sx_of_a, sx_rows_##c, a_along_p, i, p, 0, a) \
    SX_FETCH(sx_of_b, sx_columns_##c, b_along_p, j, p, 0, b) \
    for (i64 sx_done = 0; sx_done < sx_depth; sx_done += SX_DEPTH) { \
        u32 sx_panel = (u32)sx_done / SX_DEPTH % SX_PANELS; \
        SX_STAGE(sx_a_##c, sx_of_a, sx_rows_##c, a_along_p) \
        SX_STAGE(sx_b_##c, sx_of_b, sx_columns_##c, b_along_p) \
        SX_BARRIER(); \
        SX_FETCH(sx_of_a, sx_rows_##c, a_along_p, i, p, sx_done + SX_DEPTH, a) \
        SX_FETCH(sx_of_b, sx_columns_##c, b_along_p, j, p, sx_done + SX_DEPTH, b) \
        if (SX_HOLDS_SUMS) SX_COUNT(sx_p, SX_DEPTH) SX_MY_SUMS(c) \
            sx_sums_##c[sx_row][sx_column] += sx_a_##c[sx_panel][sx_p][SX_ROW_OF(c, sx_row)] * \
                                              sx_b_##c[sx_panel][sx_p][SX_COLUMN_OF(c, sx_column)]; \
        if (SX_PANELS == 1) SX_BARRIER(); \
    }
#endif
