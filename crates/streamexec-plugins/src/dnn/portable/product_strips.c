/* A convolution on a CPU. A task has up to `part` filters, and a strip of up to three vectors of pixels.
 *
 * It gathers DEPTH terms of the strip into a panel that stays in the L1 cache, and multiplies ROWS filters at
 * a time with that. A tile would copy the weights too, and could not be as narrow as a small image needs. It
 * uses the vector extensions of gcc and clang, as the dialect does on a CPU. */
#if defined __AVX512F__
#define WIDTH 16
#elif defined __AVX__
#define WIDTH 8
#else
#define WIDTH 4
#endif
typedef float Vector __attribute__((vector_size(4 * WIDTH), may_alias));
typedef float Unaligned __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));
typedef u32 Places __attribute__((vector_size(4 * WIDTH), may_alias));
typedef i32 Mask __attribute__((vector_size(4 * WIDTH), may_alias));
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
#define VECTORS 3
#define COLUMNS (VECTORS * WIDTH)
/* The sums take three quarters of the registers. */
#define ROWS (WIDTH == 16 ? 8 : 4)
#define DEPTH (WIDTH == 16 ? 128 : 192)

/* Whether a filter's terms are consecutive floats. Other weights are copied to be so. */
#define PLAIN_WEIGHTS (FLOATS && !TRANSPOSED)
#if PLAIN_WEIGHTS
#define WEIGHTS GLOBAL const float *
#else
#define WEIGHTS const float *
#endif

/* Clang splits vectors of 512 bits in two, unless the function calls one that takes them. */
HELPER Vector add_term(Vector sum, float weight, Vector inputs) { return sum + weight * inputs; }

/* Past `rows`, it multiplies the last filter again. Each width has a function that is never inlined,
 * since within the kernel gcc keeps one of the sums on the stack. */
#define MULTIPLY(name, vectors) \
    static __attribute__((noinline)) void name(Vector *sums, WEIGHTS weights, i64 pitch, i64 rows, const Vector *panel, i64 depth) { \
        Vector own[ROWS][vectors]; \
        WEIGHTS row[ROWS]; \
        EACH(i, ROWS) row[i] = weights + MIN(i, rows - 1) * pitch; \
        EACH(i, ROWS) EACH(v, vectors) own[i][v] = sums[i * VECTORS + v]; \
        _Pragma("GCC unroll 4") for (i64 p = 0; p < depth; p++) \
            EACH(i, ROWS) EACH(v, vectors) own[i][v] = add_term(own[i][v], row[i][p], panel[p * VECTORS + v]); \
        EACH(i, ROWS) EACH(v, vectors) sums[i * VECTORS + v] = own[i][v]; \
    }
MULTIPLY(multiply_1, 1)
MULTIPLY(multiply_2, 2)
MULTIPLY(multiply_3, 3)

/* Copies a vector's inputs that lie STEP apart. That is 1, or for FLOATS 2. */
HELPER void copy_run(Vector *to, GLOBAL const T *from) {
#if STEP == 2
    EACH(at, WIDTH / 4) {
        Four low = *(GLOBAL const Four *)(from + at * 8), high = *(GLOBAL const Four *)(from + at * 8 + 3);
        ((Four *)to)[at] = (Four){low[0], low[2], high[1], high[3]};
    }
#elif FLOATS
    *to = *(GLOBAL const Unaligned *)from;
#else
    for (int j = 0; j < WIDTH; j++) ((float *)to)[j] = LOAD(from[j]);
#endif
}

#define IS_INPUT(row, column) (((u32)(row) < (u32)in_y) & ((u32)(column) < (u32)in_x))

KERNEL void conv_strips(const T *restrict x, const T *restrict w, const T *restrict bias, T *y, float slope, float least, float most,
                        i64 batch, i64 groups, i64 channels, i64 filters, i64 part,
                        i64 in_y, i64 out_y, i64 window_y, i64 stride_y, i64 dilation_y, i64 pad_y, i64 end_y,
                        i64 in_x, i64 out_x, i64 window_x, i64 stride_x, i64 dilation_x, i64 pad_x, i64 end_x) {
    i64 blocks = PARTS(filters, part), all_vectors = PARTS(MAX_PIXELS, WIDTH), strips = PARTS(all_vectors, VECTORS);
    i64 inputs = INPUT_AT(batch, 0, 0, 0), in_channel = INPUT_AT(0, 1, 0, 0), out_channel = OUTPUT_AT(0, 1, 0, 0);
    ONCE EACH_TASK(task, PHASES(y) * PHASES(x) * groups * blocks * strips) {
        Vector panel[DEPTH][VECTORS], sums[MAX_FILTERS][VECTORS];
        i64 pixel_in[COLUMNS], pixel_out[COLUMNS], term_weight[DEPTH];
        Places pixel_y[VECTORS], pixel_x[VECTORS];
        START_TASK(task, blocks, strips);
        /* The strips differ by at most a vector. One of a single vector would stall on the latency of its own
         * sums. */
        i64 longer = all_vectors % strips, first = (strip * (all_vectors / strips) + MIN(strip, longer)) * WIDTH;
        i64 columns = MIN((all_vectors / strips + (strip < longer)) * WIDTH, pixels - first), vectors = PARTS(columns, WIDTH);
        i64 top = block * part, rows = MIN(filters - top, part);
        if (columns <= 0) continue;

        /* Whether a vector's inputs lie STEP apart, whether none of its windows has padding, and whether
         * the strip's outputs are consecutive. */
        int is_run[VECTORS], is_inside[VECTORS], is_dense = !LAST;
        EACH(v, VECTORS) is_run[v] = !LAST, is_inside[v] = (v + 1) * WIDTH <= columns;
        i64 column = first % across.outputs, row = first / across.outputs % down.outputs, image = first / across.outputs / down.outputs;
        for (int j = 0; j < columns; j++) {
            i64 at_y = down.in + row * down.in_step, at_x = across.in + column * across.in_step;
            ((u32 *)pixel_y)[j] = (u32)at_y, ((u32 *)pixel_x)[j] = (u32)at_x;
            pixel_in[j] = INPUT_AT(image, group * channels, at_y, at_x);
            pixel_out[j] = OUTPUT_AT(image, group * filters + top, down.out + row * down.out_step, across.out + column * across.out_step);
            is_run[j / WIDTH] &= j % WIDTH == 0 || pixel_in[j] == pixel_in[j - 1] + STEP;
            is_inside[j / WIDTH] &= IS_INPUT(at_y, at_x) & IS_INPUT(at_y + (down.taps - 1) * down.tap_step, at_x + (across.taps - 1) * across.tap_step);
            is_dense &= pixel_out[j] == pixel_out[0] + j;
            if (++column == across.outputs) column = 0, row++;
            if (row == down.outputs) row = 0, image++;
        }
        /* Any input will do for sums that are dropped. */
        for (i64 j = columns; j < vectors * WIDTH; j++)
            ((u32 *)pixel_y)[j] = pixel_y[0][0], ((u32 *)pixel_x)[j] = pixel_x[0][0], pixel_in[j] = pixel_in[0];

        for (i64 done = 0; done == 0 || done < terms; done += DEPTH) {
            /* Terms come in the order of the weights. Each iteration gathers one tap of `count` channels,
             * into rows that are `step` apart. */
            i64 depth = MIN(terms - done, DEPTH), step = LAST ? 1 : MAX(taps, 1), count = PARTS(depth, step);
            i64 tap = LAST ? done / MAX(channels, 1) : done % step, channel = LAST ? done - tap * channels : done / step;
            i64 tap_y = tap / MAX(across.taps, 1), tap_x = tap - tap_y * across.taps;
            for (i64 p = 0; p < (LAST ? depth : MIN(depth, taps)); p += LAST ? count : 1) {
                count = LAST ? MIN(channels - channel, depth - p) : count - (p + (count - 1) * step >= depth);
                i64 shift_y = tap_y * down.tap_step, shift_x = tap_x * across.tap_step, term_in = INPUT_AT(0, channel, shift_y, shift_x);
                EACH(v, VECTORS) {
                    if (v >= vectors) break;
                    i64 from = pixel_in[v * WIDTH] + term_in, at[WIDTH];
                    int is_copied = is_run[v] && from >= 0 && from + (count - 1) * in_channel + (WIDTH - 1) * STEP < inputs;
                    if (is_copied) for (i64 c = 0; c < count; c++) copy_run(&panel[p + c * step][v], x + from + c * in_channel);
                    if (is_copied && is_inside[v]) continue;
                    Mask mask = (pixel_y[v] + (u32)shift_y < (u32)in_y) & (pixel_x[v] + (u32)shift_x < (u32)in_x);
                    if (!is_copied) {
                        EACH(j, WIDTH) at[j] = mask[j] ? pixel_in[v * WIDTH + j] + term_in : 0;
                        for (i64 c = 0; c < count; c++) {
                            Vector gathered;
                            EACH(j, WIDTH) gathered[j] = LOAD(x[at[j] + c * in_channel]);
                            panel[p + c * step][v] = gathered;
                        }
                    }
                    for (i64 c = 0; c < count; c++) *(Mask *)&panel[p + c * step][v] &= mask;
                }
                for (i64 c = 0; TRANSPOSED && c < count; c++)
                    term_weight[p + c * step] = WEIGHT_AT(0, 0, channel + c, TAP_AT(tap_y, tap_x));
                if (++tap_x == across.taps) tap_x = 0, tap_y++;
                if (tap_y == down.taps) tap_y = 0, channel++;
                if (LAST) channel = 0;
            }

            for (i64 i = 0; i < rows; i += ROWS) {
                Vector *own = sums[terms > DEPTH ? i : 0];
                float *sum = (float *)own;
                i64 left = MIN(rows - i, ROWS), pitch = WEIGHT_AT(0, 1, 0, 0), start = WEIGHT_AT(group, top + i, 0, 0);
                if (done == 0) EACH(r, ROWS) {
                    float offset = bias ? LOAD(bias[group * filters + top + i + MIN(r, left - 1)]) : 0.0f;
                    for (int j = 0; j < COLUMNS; j++) sum[r * COLUMNS + j] = offset;
                }
#if PLAIN_WEIGHTS
                WEIGHTS weights = w + start + done;
#else
                float weights[ROWS * DEPTH];
                for (i64 r = 0; r < left; r++)
                    for (i64 p = 0; p < depth; p++) weights[r * DEPTH + p] = LOAD(w[start + r * pitch + (TRANSPOSED ? term_weight[p] : done + p)]);
                pitch = DEPTH;
#endif
                if (vectors == 3) multiply_3(own, weights, pitch, left, panel[0], depth);
                else if (vectors == 2) multiply_2(own, weights, pitch, left, panel[0], depth);
                else multiply_1(own, weights, pitch, left, panel[0], depth);
                if (done + DEPTH < terms) continue;

                if (is_dense && columns == COLUMNS) {
                    for (i64 r = 0, to = pixel_out[0] + i * out_channel; r < left; r++, to += out_channel)
                        for (int j = 0; j < COLUMNS; j++) y[to + j] = STORED(ACTIVATED(sum[r * COLUMNS + j]));
                    continue;
                }
                T out[ROWS * COLUMNS];
                for (int at = 0; at < ROWS * COLUMNS; at++) out[at] = STORED(ACTIVATED(sum[at]));
                for (i64 j = 0; j < columns; j++)
                    EACH(r, ROWS) if (r < left) y[pixel_out[j] + (i + r) * out_channel] = out[r * COLUMNS + j];
            }
        }
    }
}
