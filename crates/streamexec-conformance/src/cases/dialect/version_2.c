/* Every float here is a small whole number, so results are exact in any order. */
#define STREAMEXEC_DIALECT 2

/* A group has 11 rows. Each gets four results, but for every fifth. The group then adds up the first. */
KERNEL void teams(const i32 *restrict x, i64 width, i32 *scratch, i64 *out, i64 *totals, u32 *iterations) {
    SHARED i64 sums[11];
    FOR_TEAMS(own, 0, 11) {
        i64 row = GROUP_X * 11 + own;
        GLOBAL const i32 *values = x + row * width;
        FOR_REDUCE2(SUM, i64, sum, MAX, float, top, i, 0, width) {
            sum += values[i] * (i64)0x100000001;
            top = MAX(top, (float)values[i]);
        }
        ONCE sums[own] = sum;
        if (row % 5 == 4) continue;
        FOR(i, 0, width) scratch[row * width + i] = (i32)top - values[i], ATOMIC_ADD(iterations, 1u);
        FOR_SUM(i32, mirrored, i, 0, width) mirrored += scratch[row * width + width - 1 - i] * (i32)(i % 3);
        FOR_MAX(u64, best, i, 0, width) best = MAX(best, argmax_key(values[i] / 16, i));
        FOR(i, 0, 4) out[row * 4 + i] = i == 0 ? sum : i == 1 ? mirrored : i == 2 ? argmax_index(best) : (i64)argmax_value(best);
    }
    FOR_REDUCE2(SUM, i64, all, SUM, u32, count, i, 0, 11) all += sums[i], count += 1;
    ONCE totals[GROUP_X] = all + count;
}

KERNEL void argmax(const float *x, i64 width, u32 *index, float *value) {
    FOR_MAX(u64, best, i, 0, width) best = MAX(best, argmax_key(x[GROUP_X * width + i], i));
    ONCE index[GROUP_X] = argmax_index(best), value[GROUP_X] = argmax_value(best);
}

/* A hash of each lane's value and index, with few enough bits that floats add it exactly. */
HELPER f32x8 digest(u32x8 words, u32x8 lane) { return to_f32x8((i32x8)((words + lane) * 2654435761u) >> 20); }

/* Three teams, and then the group, each put nine sums into a row of `out`. */
#define NINE_SUMS(row) { \
    FOR_LANES_SUMS(sums, 8, at, row, iterations) { \
        u32x8 a = load8_words(bytes + at * 33), b = load8_words(shorts + at * 17), c = load8_words(words + at * 9); \
        f32x8 weight = to_f32x8((i32x8)LANE + 1); \
        PREFETCH(floats + at, 512), PREFETCH(halves, (i64)1 << 40), PREFETCH(bytes, -4096); \
        sums[0] += digest(a ^ ~b << (LANE & 4) ^ c >> 3, LANE); \
        sums[1] += digest(load4x2_words(bytes + at, 19) - load4x2_words(shorts + at, 0) * load4x2_words(words + at + 5, -5), LANE); \
        sums[2] += digest((u32x8)dot_i8(a, b), LANE); \
        sums[3] -= digest((u32x8)dot_u4(a, b, c), LANE); \
        sums[4] += load8_f32(floats + at * 3) * weight; \
        sums[5] += (load8_f16(halves + at * 3) - 2 * load8_bf16(bf16s + at * 5)) * weight; \
        if (at % 3 == 2) continue; \
        sums[6] += (load1x2_f32(floats + at, 7) - load1x2_f16(halves + at, 2)) * weight; \
        sums[7] += splat_f32(f16_to_f32(halves[at])) * weight; \
    } \
    FOR_LANES_SUM(last, at, row, iterations) last += load8_f32(floats + at) * (float)(at % 5); \
    ONCE { \
        UNROLL for (int at = 0; at < 8; at++) out[(row) * 9 + at] = sums[at]; \
        out[(row) * 9 + 8] = last; \
    } \
}
KERNEL void lanes(const u8 *bytes, const u16 *shorts, const u32 *words, const float *floats, const f16 *halves,
                  const bf16 *bf16s, i64 iterations, float *out) {
    FOR_TEAMS(team, 0, 3) NINE_SUMS(team)
    NINE_SUMS(3)
}

KERNEL void more_maths(const float *x, float *y, i64 n) {
    FOR_ALL(i, n) {
        float v = x[i];
        y[i] = roundf(v), y[n + i] = truncf(v), y[2 * n + i] = rintf(v), y[3 * n + i] = copysignf(2, v);
        y[4 * n + i] = exp2f(v), y[5 * n + i] = expm1f(v), y[6 * n + i] = tanf(v);
        y[7 * n + i] = log2f(v), y[8 * n + i] = log10f(v), y[9 * n + i] = log1pf(v);
        y[10 * n + i] = powf(v, 3), y[11 * n + i] = powf(-2, v), y[12 * n + i] = powf(v, -0.5f);
    }
}
