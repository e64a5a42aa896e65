/* Version 2: tiles of sums, and products that add to them.
 *
 * With SX_SIMD or SX_REGISTER_TILES, the file of that form has come before this, and has
 * defined SX_TILE. The default keeps a tile in shared memory, which suits any number of threads.
 *
 * In SX_PRODUCT, `a_along_p` and `b_along_p` tell whether that operand's elements are neighbours in memory
 * as `p` counts up. Otherwise they are as `i` or `j` does. This decides only the order of reading.
 */
#ifdef SX_TILE
#define MAX_TILE_SIDE 128
#else
#define MAX_TILE_SIDE 32
#define SX_DEPTH 8
#define SX_TILE(c, rows, columns) \
    SHARED float sx_sums_##c[rows][columns]; \
    SHARED float sx_a_##c[SX_DEPTH][rows]; \
    SHARED float sx_b_##c[SX_DEPTH][columns]; \
    FOR_TILE(c, sx_i, sx_j) TILE_AT(c) = 0
#define SX_SHARE(at, count) for (i32 at = (i32)SX_MEMBER; at < (count); at += (i32)SX_MEMBERS)
#define SX_EACH_SUM_OF(c, i, j, loop) \
    SX_SHARE(sx_at_sum, sx_rows_##c * sx_columns_##c) \
    for (i64 sx_row = sx_at_sum / sx_columns_##c, sx_column = sx_at_sum % sx_columns_##c, i = sx_row, \
             j = sx_column, sx_open = 1; sx_open; sx_open = 0, (void)i, (void)j)
#define SX_STAGE(panel, size, along_p, x, p, value) \
    SX_SHARE(sx_at_panel, size * SX_DEPTH) { \
        i64 x = along_p ? sx_at_panel / SX_DEPTH : sx_at_panel % size; \
        i64 p = sx_done + (along_p ? sx_at_panel % SX_DEPTH : sx_at_panel / size); \
        panel[p - sx_done][x] = p < sx_depth ? (float)(value) : 0.0f; \
    }
#define SX_PRODUCT(c, i, j, p, a_along_p, a, b_along_p, b) \
    for (i64 sx_done = 0; sx_done < sx_depth; sx_done += SX_DEPTH) { \
        SX_STAGE(sx_a_##c, sx_rows_##c, a_along_p, i, p, a) \
        SX_STAGE(sx_b_##c, sx_columns_##c, b_along_p, j, p, b) \
        SX_BARRIER(); \
        SX_EACH_SUM_OF(c, sx_i, sx_j, ) { \
            float sx_sum = sx_sums_##c[sx_i][sx_j]; \
            for (i32 sx_p = 0; sx_p < SX_DEPTH; sx_p++) sx_sum += sx_a_##c[sx_p][sx_i] * sx_b_##c[sx_p][sx_j]; \
            sx_sums_##c[sx_i][sx_j] = sx_sum; \
        } \
        SX_BARRIER(); \
    }
#endif

/* The second macro lets a tile's name be a macro. */
#define TILE_F32(c, rows, columns) SX_DECLARE_TILE(c, rows, columns)
#define SX_DECLARE_TILE(c, rows, columns) \
    enum { sx_rows_##c = (rows), sx_columns_##c = (columns) }; \
    SX_REQUIRE(sizeof(sx_scope) == 1, a_tile_is_declared_in_the_outermost_block_of_a_kernel); \
    SX_REQUIRE((rows) >= 16 && (rows) <= 128 && (rows) % 16 == 0 && (columns) >= 16 && (columns) <= 128 && \
               (columns) % 16 == 0, the_sides_of_a_tile_are_multiples_of_16_up_to_128); \
    SX_TILE(c, (rows), (columns))

/* The size of `sx_shape` tells TILE_AT which tiles fit the loop. */
typedef char sx_shape;
#define SX_SHAPE(c) (sx_rows_##c + sx_columns_##c / 16)
#define SX_TILE_TURNS(c) \
    SX_WHOLE_GROUP(FOR_TILE_cannot_be_inside_another_construct_or_a_HELPER) \
    for (i64 sx_scope = 1; sx_scope; sx_scope = 0, SX_BARRIER()) \
    for (char sx_shape[SX_SHAPE(c)], sx_open = 1; sx_open; sx_open = 0, (void)sizeof sx_shape)
#define FOR_TILE(c, i, j) SX_TILE_TURNS(c) SX_EACH_SUM_OF(c, i, j, SX_LOOP)
#define SX_TILE_(c, i, j) SX_TILE_TURNS(c) SX_EACH_SUM_OF(c, i, j, )
#define TILE_AT(c) SX_TILE_AT(c)
#define SX_TILE_AT(c) \
    sx_sums_##c[(SX_REQUIRE(sizeof(sx_shape) == SX_SHAPE(c), TILE_AT_belongs_in_FOR_TILE_over_a_tile_of_that_shape), \
                 sx_row)][sx_column]

#define SX_TILE_DOT(c, i, j, p, depth, a_along_p, a, b_along_p, b) \
    SX_WHOLE_GROUP(TILE_DOT_cannot_be_inside_another_construct_or_a_HELPER) do { \
        i64 sx_depth = (depth), sx_scope = 0; \
        (void)sx_scope; \
        SX_PRODUCT(c, i, j, p, a_along_p, a, b_along_p, b) \
        SX_BARRIER(); \
    } while (0)
#define TILE_DOT(c, i, j, p, depth, a, b) SX_TILE_DOT(c, i, j, p, depth, 1, a, 0, b)
#define TILE_DOT_NT(c, i, j, p, depth, a, b) SX_TILE_DOT(c, i, j, p, depth, 1, a, 1, b)
#define TILE_DOT_TN(c, i, j, p, depth, a, b) SX_TILE_DOT(c, i, j, p, depth, 0, a, 0, b)
#define TILE_DOT_TT(c, i, j, p, depth, a, b) SX_TILE_DOT(c, i, j, p, depth, 0, a, 1, b)
