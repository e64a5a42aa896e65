/* Softmax, or with LOG its logarithm, over the middle axis of [outer][len][inner]. With DENSE, `inner` is 1.
 * A NaN may be left out of the maximum, but not out of the sum. */
#define AT(i) (first + (DENSE ? (i) : (i) * inner))
#define SHIFTED(i) (LOAD(x[AT(i)]) - top)
/* An output of floats can hold the exponentials meanwhile. */
#if FLOATS && !LOG
#define POWER(i) (y[AT(i)] = expf(SHIFTED(i)))
#define RESULT(i) (y[AT(i)] * factor)
#else
#define POWER(i) (IS_TOP(i) ? 0.0f : expf(SHIFTED(i)))
#define RESULT(i) (LOG ? SHIFTED(i) - factor : POWER(i) * factor)
#endif
/* For the logarithm, the largest elements are counted separately. Their exponentials, each 1, would round a
 * small sum away. */
#define IS_TOP(i) (LOG && SHIFTED(i) == 0)
#define FACTOR(sum, ties) (LOG ? log1pf((sum) + ((ties) - 1)) : 1.0f / (sum))
#define SOFTMAX \
    i64 first = DENSE ? row * len : row / inner * len * inner + row % inner; \
    FOR_MAX(float, top, i, 0, len) top = MAX(top, LOAD(x[AT(i)])); \
    TOTAL(sum, i, len, POWER(i)) \
    TOTAL(ties, i, LOG ? len : 0, IS_TOP(i) ? 1.0f : 0.0f) \
    BARRIER(); \
    float factor = FACTOR(sum, ties); \
    FOR(i, 0, len) y[AT(i)] = STORED(RESULT(i));

KERNEL void softmax_rows(const T *restrict x, T *y, i64 outer, i64 len, i64 inner) {
    EACH_ROW_OF_A_TEAM(row, outer * inner) { SOFTMAX }
}

KERNEL void softmax_long_rows(const T *restrict x, T *y, i64 outer, i64 len, i64 inner) {
    EACH_TASK(row, outer * inner) { SOFTMAX }
}

#if !DENSE
/* For short rows that lie side by side. A task has up to COLUMNS of them. */
KERNEL void softmax_columns(const T *restrict x, T *y, i64 outer, i64 len, i64 inner) {
    SHARED float tops[COLUMNS], sums[COLUMNS], ties[COLUMNS];
    i64 across = PARTS(inner, COLUMNS);
    EACH_TASK(task, outer * across) {
        i64 left = task % across * COLUMNS, start = task / across * len * inner + left, count = MIN(inner - left, COLUMNS);
#define EACH_COLUMN(statement) FOR(j, 0, count) { i64 first = start + j; float top = tops[j]; statement; }
        FOR(j, 0, count) tops[j] = -INFINITY, sums[j] = 0, ties[j] = 0;
        for (i64 i = 0; i < len; i++) EACH_COLUMN(tops[j] = MAX(top, LOAD(x[AT(i)])))
        for (i64 i = 0; i < len; i++) EACH_COLUMN(sums[j] += POWER(i); if (LOG) ties[j] += IS_TOP(i) ? 1.0f : 0.0f)
        FOR(j, 0, count) sums[j] = FACTOR(sums[j], ties[j]);
        for (i64 i = 0; i < len; i++) EACH_COLUMN(float factor = sums[j]; y[AT(i)] = STORED(RESULT(i)))
    }
}
#endif
