/* The matmuls of prefill. A group has SHARE rows, and a block of tokens with `k` features. */
#define HEIGHT MIN(SHARE, MAX_TILE_SIDE)
#define SIDE MIN(PAGE, MAX_TILE_SIDE)
#define ROW(i) (rows + MIN(down + (i), count - 1) * PITCH(k))

KERNEL void tiles(const float *restrict x, const void *restrict w0, const void *restrict w1, const void *restrict w2,
                  i64 n0, i64 n1, i64 n2, const float *restrict bias, i32 how, i64 k, float *y) {
    TILE_F32(sums, HEIGHT, SIDE);
#if BITS
    SHARED float panel[HEIGHT][64];
#endif
    FIND_SHARE(SHARE);
    for (i64 pass = 0; pass < passes; pass++)
        for (i64 down = 0; down < count; down += HEIGHT)
            for (i64 along = 0; along < PAGE; along += SIDE) {
                GLOBAL const WEIGHT *rows = ROWS_OF(pass, k);
                GLOBAL const float *in = x + GROUP_Y * k * PAGE + along;
                GLOBAL float *out = y + (GROUP_Y * outputs + start + down) * PAGE + along;
                i64 height = count - down;
                FOR_TILE(sums, i, j) TILE_AT(sums) = 0;
                if (bias) FOR_TILE(sums, i, j) TILE_AT(sums) = bias[pass * outputs + start + down + MIN(i, height - 1)];
#if BITS
                for (i64 done = 0; done < k; done += 64) {
                    FOR_TEAMS(turn, 0, HEIGHT * 2) {
                        GLOBAL const u16 *block = ROW(turn / 2) + (done / 32 + turn % 2) * BLOCK;
                        float scale = SCALE_OF(block);
                        FOR(p, 0, 16) EACH(upper, 2) panel[turn / 2][turn % 2 * 32 + upper * 16 + p] = scale * QUANT(block, upper, p);
                    }
                    TILE_DOT(sums, i, j, p, MIN(k - done, 64), panel[i][p], in[(done + p) * PAGE + j]);
                }
#else
                TILE_DOT(sums, i, j, p, k, WEIGHT_AT(ROW(i), p), in[p * PAGE + j]);
#endif
                i32 now = pass ? MULTIPLY : how;
                FINISH(now, FOR_TILE(sums, i, j) if (i < height), out[i * PAGE + j], TILE_AT(sums))
            }
}
