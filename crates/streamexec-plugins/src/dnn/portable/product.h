/* A convolution as an implicit GEMM: a row for each filter, a column for each output pixel of any image, and
 * a term for each channel and tap of the window.
 *
 * A TRANSPOSED one is a GEMM for each phase: the outputs that are a stride apart, which all use the same
 * taps. So nothing is multiplied by the zeros between its inputs. */
#if TRANSPOSED
#define PHASES(a) MIN(stride_##a, out_##a)
#define WEIGHT_AT(group, filter, channel, tap) \
    PLACE((group) * channels + (channel), filter, filters, tap, window_y * window_x)
#else
#define PHASES(a) 1
#define WEIGHT_AT(group, filter, channel, tap) \
    PLACE((group) * filters + (filter), channel, channels, tap, window_y * window_x)
#endif
#define MAX_PIXELS (batch * (TRANSPOSED ? PARTS(out_y, stride_y) * PARTS(out_x, stride_x) : out_y * out_x))

/* One axis of a phase. Output `i` lies at `out + i * out_step`. Its tap `t` multiplies the weight at
 * `weight + t * weight_step` with the input at `in + i * in_step + t * tap_step`. */
typedef struct { i32 outputs, out, out_step, taps, weight, weight_step, in, in_step, tap_step; } Phase;

HELPER Phase phase_of(i64 number, i64 in, i64 out, i64 window, i64 stride, i64 dilation, i64 pad) {
    Phase own = {(i32)out, 0, 1, (i32)window, 0, 1, (i32)-pad, (i32)stride, (i32)dilation};
    if (TRANSPOSED) {
        u32 first = 0, step = 1, size = (u32)window, apart = (u32)dilation, every = (u32)stride;
        while (step < size && step * apart % every != 0) step++;
        while (first < step && first * apart % every != (u32)(number + pad) % every) first++;
        own.outputs = (i32)PARTS(out - number, stride), own.out = (i32)number, own.out_step = (i32)stride;
        own.taps = first < step ? (i32)PARTS(size - first, step) : 0, own.weight = (i32)first, own.weight_step = (i32)step;
        own.in = first < step ? (i32)(number + pad - first * apart) / (i32)stride : 0, own.in_step = 1;
        own.tap_step = step < size ? -(i32)(step * apart / every) : 0;
    }
    return own;
}

/* Splits a task into its phase, its group, one of `blocks` of filters and one of `strips` of pixels. */
#define START_TASK(task, blocks, strips) \
    i64 strip = task % (strips), block = task / (strips) % (blocks), group = task / (strips) / (blocks) % groups; \
    i64 phase = task / (strips) / (blocks) / groups; \
    Phase down = phase_of(phase / PHASES(x), AXIS(y)), across = phase_of(phase % PHASES(x), AXIS(x)); \
    i64 pixels = batch * down.outputs * across.outputs, taps = (i64)down.taps * across.taps, terms = taps * channels
/* Where a tap of the phase lies in the whole window. */
#define TAP_AT(row, column) ((down.weight + (row) * down.weight_step) * window_x + across.weight + (column) * across.weight_step)
