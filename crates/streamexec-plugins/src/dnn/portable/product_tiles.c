/* A convolution on a GPU. A task is a tile of filters and pixels. Tables in shared memory say where each
 * pixel and each term lies, which keeps divisions out of the GEMM. */
#define SIDE MIN(64, MAX_TILE_SIDE)
#define DEPTH 256
#if LAST
#define DOT TILE_DOT_NT
#else
#define DOT TILE_DOT
#endif

KERNEL void conv_tiles(const T *restrict x, const T *restrict w, const T *restrict bias, T *y, float slope, float least, float most,
                       i64 batch, i64 groups, i64 channels, i64 filters, i64 part,
                       i64 in_y, i64 out_y, i64 window_y, i64 stride_y, i64 dilation_y, i64 pad_y, i64 end_y,
                       i64 in_x, i64 out_x, i64 window_x, i64 stride_x, i64 dilation_x, i64 pad_x, i64 end_x) {
    SHARED i64 pixel_in[SIDE], pixel_out[SIDE], term_in[DEPTH], term_weight[DEPTH];
    SHARED u32 pixel_y[SIDE], pixel_x[SIDE], term_y[DEPTH], term_x[DEPTH];
    TILE_F32(sums, SIDE, SIDE);
    i64 blocks = PARTS(filters, SIDE), strips = PARTS(MAX_PIXELS, SIDE);
    EACH_TASK(task, PHASES(y) * PHASES(x) * groups * blocks * strips) {
        START_TASK(task, blocks, strips);
        i64 top = block * SIDE;
        i32 rows = (i32)MIN(filters - top, SIDE), columns = (i32)MAX(MIN(pixels - strip * SIDE, SIDE), 0);
        FOR(j, 0, SIDE) {
            i64 pixel = MIN(strip * SIDE + j, pixels - 1), line = pixel / across.outputs, image = line / down.outputs;
            i64 row = line - image * down.outputs, column = pixel - line * across.outputs;
            i64 at_y = down.in + row * down.in_step, at_x = across.in + column * across.in_step;
            pixel_y[j] = (u32)at_y, pixel_x[j] = (u32)at_x;
            pixel_in[j] = INPUT_AT(image, group * channels, at_y, at_x);
            pixel_out[j] = OUTPUT_AT(image, group * filters + top, down.out + row * down.out_step, across.out + column * across.out_step);
        }
        for (i64 done = 0; done < terms; done += DEPTH) {
            FOR(p, 0, MIN(terms - done, DEPTH)) {
                i64 term = done + p, tap = LAST ? term / channels : term % taps, channel = LAST ? term % channels : term / taps;
                i64 row = tap / across.taps, column = tap - row * across.taps;
                term_y[p] = (u32)(row * down.tap_step), term_x[p] = (u32)(column * across.tap_step);
                term_in[p] = INPUT_AT(0, channel, row * down.tap_step, column * across.tap_step);
                term_weight[p] = WEIGHT_AT(group, top, channel, TAP_AT(row, column));
            }
            DOT(sums, i, j, p, MIN(terms - done, DEPTH), LOAD(w[term_weight[p] + MIN((i32)i, rows - 1) * WEIGHT_AT(0, 1, 0, 0)]),
                pixel_y[j] + term_y[p] < (u32)in_y && pixel_x[j] + term_x[p] < (u32)in_x ? LOAD(x[pixel_in[j] + term_in[p]]) : 0.0f);
        }
        FOR_TILE(sums, i, j) {
            if (i < rows && j < columns) {
                float sum = TILE_AT(sums) + (bias ? LOAD(bias[group * filters + top + i]) : 0.0f);
                y[pixel_out[j] + OUTPUT_AT(0, i, 0, 0)] = STORED(ACTIVATED(sum));
            }
            TILE_AT(sums) = 0;
        }
    }
}
