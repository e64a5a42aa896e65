/* Windows within one channel: a depthwise convolution, or with MAXIMUM or AVERAGE, pooling. Each convolution
 * group has one channel. An average with COUNTS_PADDING counts the padding as zeros. */

/* The first tap of a window at `start` that lies at or past `edge`. */
HELPER i32 tap_at(i32 edge, i32 start, i32 window, i32 dilation) {
    return edge > start ? MIN((edge - start - 1) / dilation + 1, window) : 0;
}
#define START_OF(a, output) ((i32)(output) * (i32)stride_##a - (i32)pad_##a)
#define TAP_AT(a, edge, output) tap_at((i32)(edge), START_OF(a, output), (i32)window_##a, (i32)dilation_##a)
#define FIRST_TAP(a, output) TAP_AT(a, 0, output)
#define LAST_TAP(a, output) TAP_AT(a, in_##a, output)
#define TAPS_COUNTED(a, output) \
    (float)(COUNTS_PADDING ? TAP_AT(a, end_##a, output) : MAX(LAST_TAP(a, output) - FIRST_TAP(a, output), 1))

#if MAXIMUM
HELPER float larger(float total, float value) { return (value > total) | (value != value) ? value : total; }
#define NOTHING (-INFINITY)
#define WITH_TAP(total, value, weight) larger(total, value)
#define RESULT(total, row, column, offset) (total)
#elif AVERAGE
#define NOTHING 0.0f
#define WITH_TAP(total, value, weight) ((total) + (value))
#define RESULT(total, row, column, offset) ((total) / (TAPS_COUNTED(y, row) * TAPS_COUNTED(x, column)))
#else
#define NOTHING 0.0f
#define WITH_TAP(total, value, weight) ((total) + (value) * (weight))
#define RESULT(total, row, column, offset) ACTIVATED((total) + (offset))
#endif
#define WEIGHT(filter, tap) (MAXIMUM || AVERAGE ? 0.0f : LOAD(w[(filter) * window_y * window_x + (tap)]))
#define BIAS(filter) (bias ? LOAD(bias[filter]) : 0.0f)
