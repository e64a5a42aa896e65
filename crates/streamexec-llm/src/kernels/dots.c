/* The matmuls of a decode step's few tokens, fused with the norm before them and the epilogue after them.
 *
 * A group has TOKENS tokens of K features, and `share` rows. A team has ROWS of those, and PASS tokens
 * at a time. NORM is 0 for none, 1 for RMSNorm and 2 for LayerNorm. */
#define PASS MIN(TOKENS, 8 / ROWS)
#define TOKEN(t) MIN(GROUP_Y * TOKENS + (t), tokens - 1)
#define X(t, i) x[TOKEN(t) * K + (i)]
#if NORM == 0
#define INPUT(t, i) X(t, i)
#elif NORM == 1
#define INPUT(t, i) (X(t, i) * factors[t] * gain[i])
#else
#define INPUT(t, i) ((X(t, i) - means[t]) * factors[t] * gain[i] + shift[i])
#endif

#if BITS
/* Inputs are 16-bit integers with a scale for each 32, as a plane of high bytes and one of low bytes.
 * That is twice the dot products of 8-bit inputs, but leaves the weights' error as the only one.
 * Each 64 are stored as the first halves of two blocks, and then their second halves. */
#define PAIRS (ROUND_UP(K, 64) / 64)
#define LARGEST 32512.0f
#define BYTE_AT(plane, t, block, i) ((SHARED i8 *)planes[t][plane])[(block) / 2 * 64 + (i) / 16 * 32 + (block) % 2 * 16 + (i) % 16]
#if BITS == 8
#define DOT(block, x) (dot_i8(load4x2_words(block + 1, BLOCK), x[0]) + dot_i8(load4x2_words(block + 9, BLOCK), x[1]))
#define EXCESS(x) 0
#else
#define DOT(block, x) dot_u4(load4x2_words(block + 1, BLOCK), x[0], x[1])
#define EXCESS(x) dot_u4(splat_u32(0x88888888u), x[0], x[1])
#endif
#elif NORM
/* The array is flat, since Intel's compiler for Arc (IGC 1.0.12504) crashes on one with a row for each token. */
#define STAGED(t) (staged + (from + t) * K)
#else
#define STAGED(t) inputs[t]
#endif

KERNEL void dots(const float *restrict x, const float *restrict gain, const float *restrict shift,
                 const void *restrict w0, const void *restrict w1, const void *restrict w2, i64 n0, i64 n1, i64 n2,
                 const float *restrict bias, i32 how, i64 share, i64 tokens, float *sums, float *y) {
    FIND_SHARE(share);
#if NORM
    SHARED float means[TOKENS], factors[TOKENS];
    FOR_TEAMS(t, 0, TOKENS) {
        FOR_SUM(float, sum, i, 0, NORM == 2 ? K : 0) sum += X(t, i);
        float mean = sum / K;
        FOR_SUM(float, squares, i, 0, K) squares += (X(t, i) - mean) * (X(t, i) - mean);
        ONCE means[t] = mean, factors[t] = 1.0f / sqrtf(squares / K + EPSILON);
    }
#endif
#if BITS
    SHARED u32 planes[TOKENS][2][PAIRS * 16];
    SHARED float scales[TOKENS][PAIRS * 2];
    FOR_TEAMS(turn, 0, TOKENS * PAIRS * 2) {
        i64 t = turn / (PAIRS * 2), block = turn % (PAIRS * 2), from = MIN(block * 32, K - 32);
        /* As bits, so that a NaN gets into the scale. */
        FOR_MAX(u32, top, i, 0, 32) top = MAX(top, f32_bits(INPUT(t, from + i)) & 0x7fffffffu);
        float size = f32_from_bits(top), factor = size > 1e-30f ? LARGEST / size : 0;
        ONCE scales[t][block] = size / LARGEST;
        EACH(upper, 2) FOR(i, 0, 16) {
            /* The addition leaves the nearest integer in the low bits. */
            u32 value = f32_bits(INPUT(t, from + upper * 16 + i) * factor + 12582912.0f);
            BYTE_AT(0, t, block, upper * 16 + i) = (i8)((value + 128) >> 8);
            BYTE_AT(1, t, block, upper * 16 + i) = (i8)value;
        }
    }
#elif NORM
    SHARED float staged[TOKENS * K];
    for (int t = 0; t < TOKENS; t++) FOR(i, 0, K) staged[t * K + i] = INPUT(t, i);
#endif

    /* A team's rows lie far apart, so that a CPU sees ROWS long runs through memory. */
    i64 turns = (count + ROWS - 1) / ROWS;
#define SUM_AT(pass, t, row) sums[((GROUP_Y * TOKENS + (t)) * passes + (pass)) * outputs + start + (row)]
    FOR_TEAMS(turn, 0, turns * passes) {
        i64 pass = turn >= turns, own = turn - pass * turns;
        GLOBAL const WEIGHT *rows[ROWS];
        EACH(r, ROWS) rows[r] = ROWS_OF(pass, K) + MIN(own + r * turns, count - 1) * PITCH(K);
        for (int from = 0; from < TOKENS; from += PASS) {
#if !BITS && !NORM
            GLOBAL const float *inputs[PASS];
            EACH(t, PASS) inputs[t] = &X(from + t, 0);
#endif
#if BITS
            FOR_LANES_SUMS(dots, PASS * ROWS, pair, 0, PAIRS) EACH(t, PASS) {
                u32x8 high[2], low[2];
                EACH(upper, 2) high[upper] = load8_words(planes[from + t][0] + pair * 16 + upper * 8);
                EACH(upper, 2) low[upper] = load8_words(planes[from + t][1] + pair * 16 + upper * 8);
                f32x8 scale = load1x2_f32(scales[from + t] + pair * 2, 1);
                i32x8 excess = (i32x8)splat_u32(0) + (EXCESS(high) * 256 + EXCESS(low));
                EACH(r, ROWS) {
                    GLOBAL const u16 *block = rows[r] + pair * 2 * BLOCK;
                    PREFETCH(block, 512);
                    i32x8 whole = DOT(block, high) * 256 + (DOT(block, low) - excess);
                    dots[t * ROWS + r] += load1x2_f16((GLOBAL const f16 *)block, BLOCK) * scale * to_f32x8(whole);
                }
            }
#else
            FOR_LANES_SUMS(dots, PASS * ROWS, at, 0, K / 8) EACH(r, ROWS) {
                f32x8 weights = JOIN(load8_, WEIGHT)(rows[r] + at * 8);
                EACH(t, PASS) dots[t * ROWS + r] += weights * load8_f32(STAGED(t) + at * 8);
            }
#endif
            ONCE EACH(t, PASS) EACH(r, ROWS) {
                float sum = dots[t * ROWS + r];
#if !BITS
                for (int i = K / 8 * 8; i < K; i++) sum += WEIGHT_AT(rows[r], i) * STAGED(t)[i];
#endif
                if (own + r * turns < count) SUM_AT(pass, from + t, own + r * turns) = sum;
            }
        }
    }
    for (i64 t = 0; t < MIN(tokens - GROUP_Y * TOKENS, TOKENS); t++)
        for (i64 pass = 0; pass < passes; pass++) {
            i32 now = pass ? MULTIPLY : how;
            if (bias) FOR(i, 0, count) SUM_AT(pass, t, i) += bias[pass * outputs + start + i];
            FINISH(now, FOR(i, 0, count), y[TOKEN(t) * outputs + start + i], SUM_AT(pass, t, i))
        }
}
