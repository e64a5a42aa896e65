/* Small windows, with channels first. A task has up to TILE_Y by TILE_X outputs of one plane. It copies their
 * inputs, with the padding, into a patch, so that no tap needs a bounds check. */
#define REACH(a, outputs) (((outputs) - 1) * STRIDE_##a + (WINDOW_##a - 1) * DILATION_##a + 1)
/* Whole vectors are faster to fill than what is left of a short row. */
#define ROUNDED(n) (PARTS(n, 8) * 8)
#if TILE_Y == 1
#define EACH_ROW(row, rows) for (i64 row = 0; row < (rows); row++)
#else
#define EACH_ROW(row, rows) FOR_TEAMS(row, 0, rows)
#endif

KERNEL void depthwise_patches(const T *restrict x, const T *restrict w, const T *restrict bias, T *y, float slope, float least, float most,
                              i64 batch, i64 groups, i64 channels, i64 filters, i64 part,
                              i64 in_y, i64 out_y, i64 window_y, i64 stride_y, i64 dilation_y, i64 pad_y, i64 end_y,
                              i64 in_x, i64 out_x, i64 window_x, i64 stride_x, i64 dilation_x, i64 pad_x, i64 end_x) {
    SHARED float patch[REACH(Y, TILE_Y)][ROUNDED(REACH(X, TILE_X))];
    /* As constants, they cost no division. */
    window_y = WINDOW_Y, stride_y = STRIDE_Y, dilation_y = DILATION_Y;
    window_x = WINDOW_X, stride_x = STRIDE_X, dilation_x = DILATION_X;
    i64 down = PARTS(out_y, TILE_Y), across = PARTS(out_x, TILE_X);
    EACH_TASK(task, batch * groups * filters * down * across) {
        i64 plane = task / (down * across), top = task / across % down * TILE_Y, left = task % across * TILE_X;
        i64 filter = plane % (groups * filters), rows = MIN(out_y - top, TILE_Y), columns = MIN(out_x - left, TILE_X);
        i64 in = plane / filters * in_y * in_x;
        i32 first = START_OF(x, left);
        float weights[WINDOW_Y * WINDOW_X], offset = BIAS(filter);
        EACH(tap, WINDOW_Y * WINDOW_X) weights[tap] = WEIGHT(filter, tap);
        EACH_ROW(i, REACH(Y, rows)) {
            i64 row = START_OF(y, top) + i, from = in + row * in_x + first;
            u32 width = row >= 0 && row < in_y ? (u32)in_x : 0;
            FOR(j, 0, ROUNDED(REACH(X, columns))) patch[i][j] = (u32)first + (u32)j < width ? LOAD(x[from + j]) : NOTHING;
        }
        EACH_ROW(i, rows) FOR(j, 0, columns) {
            float total = NOTHING;
            EACH(a, WINDOW_Y) EACH(b, WINDOW_X)
                total = WITH_TAP(total, patch[i * STRIDE_Y + a * DILATION_Y][j * STRIDE_X + b * DILATION_X], weights[a * WINDOW_X + b]);
            y[(plane * out_y + top + i) * out_x + left + j] = STORED(RESULT(total, top + i, (i32)left + (i32)j, offset));
        }
    }
}
