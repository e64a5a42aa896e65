/* Layer norm, or with RMS, RMS norm. `gain` is null without HAS_GAIN, and `bias` without HAS_BIAS.
 *
 * A second pass subtracts the mean of the residuals too. Otherwise the first mean's rounding error would
 * swamp a row that varies little about a large value. */
#define IN(i) LOAD(x[row * width + (i)])
#define NORM \
    TOTAL(sum, i, RMS ? 0 : width, IN(i)) \
    float mean = sum / width; \
    TOTAL(rest, i, RMS ? 0 : width, IN(i) - mean) \
    rest /= width; \
    TOTAL(squares, i, width, (IN(i) - mean - rest) * (IN(i) - mean - rest)) \
    float factor = 1.0f / sqrtf(squares / width + epsilon); \
    FOR(i, 0, width) { \
        float scaled = (IN(i) - mean - rest) * factor * (HAS_GAIN ? LOAD(gain[i]) : 1.0f); \
        y[row * width + i] = STORED(HAS_BIAS ? scaled + LOAD(bias[i]) : scaled); \
    }

KERNEL void norm_rows(const T *restrict x, const T *restrict gain, const T *restrict bias, T *y, float epsilon, i64 rows, i64 width) {
    EACH_ROW_OF_A_TEAM(row, rows) { NORM }
}

KERNEL void norm_long_rows(const T *restrict x, const T *restrict gain, const T *restrict bias, T *y, float epsilon, i64 rows, i64 width) {
    EACH_TASK(row, rows) { NORM }
}
