/* The peers of matvec.c and attention.c, for x86 with AVX2. They have the same parameters and grids.
 * Floats go in the widest vectors, and bytes in 256 bits, with VNNI where there is that. */
#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define EACH(at, count) _Pragma("unroll") for (int at = 0; at < (count); at++)
#else
#define EACH(at, count) _Pragma("GCC unroll 16") for (int at = 0; at < (count); at++)
#endif

#ifdef __AVX512F__
#define WIDTH 16
#define ACROSS 4
#define V(name) _mm512_##name##_ps
typedef float floats __attribute__((vector_size(64)));
INLINE floats from_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
INLINE __m256 eight_of(floats v) { return _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1); }
INLINE floats nearest(floats v) { return _mm512_roundscale_ps(v, 8); }
INLINE floats times_two_to(floats v, floats n) { return _mm512_scalef_ps(v, n); }
#else
#define WIDTH 8
#define ACROSS 2
#define V(name) _mm256_##name##_ps
typedef float floats __attribute__((vector_size(32)));
INLINE floats from_f16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
INLINE __m256 eight_of(floats v) { return v; }
INLINE floats nearest(floats v) { return _mm256_round_ps(v, 8); }
INLINE floats times_two_to(floats v, floats n) {
    return (floats)_mm256_add_epi32((__m256i)v, _mm256_slli_epi32(_mm256_cvtps_epi32(n), 23));
}
#endif

INLINE __m128 four_totals(__m256 a, __m256 b, __m256 c, __m256 d) {
    __m256 all = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
}

/* 2^x, for x up to 0. */
INLINE floats two_to(floats x) {
    x = V(max)(x, V(set1)(-125));
    floats n = nearest(x), r = x - n;
    return times_two_to(1 + r * (0.693147f + r * (0.2402212f + r * (0.05550713f + r * (0.009675541f + r * 0.001327647f)))), n);
}

/* ---- Mat-vecs: four rows and two blocks at a time, so that eight scales are converted at once. */

#define OWN_FOURS(row) for (int64_t row = GROUP_X * 32; row < GROUP_X * 32 + 32 && row < rows; row += 4)
INLINE __m256i halves(const void *low, const void *high) { return _mm256_loadu2_m128i(high, low); }

INLINE __m256 eight_scales(const uint16_t *w, int64_t pitch, int block, const float *of_x) {
    __m128i bits = _mm_setr_epi16(w[0], w[pitch], w[2 * pitch], w[3 * pitch], w[block], w[pitch + block],
                                  w[2 * pitch + block], w[3 * pitch + block]);
    return _mm256_cvtph_ps(bits) * _mm256_set_m128(_mm_broadcast_ss(of_x + 1), _mm_broadcast_ss(of_x));
}
#define SCALES_OF_ROW(all, r) _mm256_permutevar_ps(all, _mm256_set1_epi32(r))

#if defined __AVX512VNNI__ && defined __AVX512VL__
#define DPBUSD _mm256_dpbusd_epi32
#elif defined __AVXVNNI__
#define DPBUSD _mm256_dpbusd_avx_epi32
#endif

KERNEL void q4_0(const uint16_t *w, const uint32_t *x, const float *scales, float *y, int64_t rows, int64_t k) {
    const __m256i mask = _mm256_set1_epi8(15), eight = _mm256_set1_epi8(8), zero = {0};
    int64_t pitch = k / 32 * 9;
    OWN_FOURS(row) {
        __m256 sums[4] = {{0}};
        const uint16_t *block = w + row * pitch;
        for (int64_t pair = 0; pair < k / 64; pair++, block += 18) {
            const uint32_t *at = x + pair * 16;
            __m256i low = halves(at, at + 8), high = halves(at + 4, at + 12);
            __m256 all = eight_scales(block, pitch, 9, scales + pair * 2);
#ifdef DPBUSD
            __m256i start = _mm256_sub_epi32(zero, DPBUSD(DPBUSD(zero, eight, low), eight, high));
#else
            __m256i excess = _mm256_add_epi16(_mm256_maddubs_epi16(eight, low), _mm256_maddubs_epi16(eight, high));
#endif
            EACH(r, 4) {
                __m256i both = halves(block + r * pitch + 1, block + r * pitch + 10);
                __m256i first = both & mask, second = _mm256_srli_epi16(both, 4) & mask;
#ifdef DPBUSD
                __m256i dots = DPBUSD(DPBUSD(start, first, low), second, high);
#else
                __m256i pairs = _mm256_add_epi16(_mm256_maddubs_epi16(first, low), _mm256_maddubs_epi16(second, high));
                __m256i dots = _mm256_madd_epi16(_mm256_sub_epi16(pairs, excess), _mm256_set1_epi16(1));
#endif
                sums[r] += SCALES_OF_ROW(all, r) * _mm256_cvtepi32_ps(dots);
            }
        }
        _mm_storeu_ps(y + row, four_totals(sums[0], sums[1], sums[2], sums[3]));
    }
}

/* Like llama.cpp's, this counts on no weight being -128. */
INLINE __m256i add_dot(__m256i sum, __m256i w, __m256i x) {
#ifdef DPBUSD
    return DPBUSD(sum, _mm256_abs_epi8(x), _mm256_sign_epi8(w, x));
#else
    __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(x), _mm256_sign_epi8(w, x));
    return _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#endif
}

KERNEL void q8_0(const uint16_t *w, const uint32_t *x, const float *scales, float *y, int64_t rows, int64_t k) {
    int64_t pitch = k / 32 * 17;
    OWN_FOURS(row) {
        __m256 sums[4] = {{0}};
        const uint16_t *block = w + row * pitch;
        for (int64_t pair = 0; pair < k / 64; pair++, block += 34) {
            const uint32_t *at = x + pair * 16;
            __m256i low = halves(at, at + 8), high = halves(at + 4, at + 12);
            __m256 all = eight_scales(block, pitch, 17, scales + pair * 2);
            EACH(r, 4) {
                const uint16_t *own = block + r * pitch;
                __m256i dots = add_dot(add_dot((__m256i){0}, halves(own + 1, own + 18), low), halves(own + 9, own + 26), high);
                sums[r] += SCALES_OF_ROW(all, r) * _mm256_cvtepi32_ps(dots);
            }
        }
        _mm_storeu_ps(y + row, four_totals(sums[0], sums[1], sums[2], sums[3]));
    }
}

KERNEL void half_floats(const uint16_t *w, const float *x, const float *scales, float *y, int64_t rows, int64_t k) {
    OWN_FOURS(row) {
        floats sums[4][2] = {{{0}}};
        for (int64_t at = 0; at < k; at += 2 * WIDTH) EACH(v, 2) {
            floats part = V(loadu)(x + at + v * WIDTH);
            /* gcc would load it again for each row. */
            __asm__("" : "+x"(part));
            EACH(r, 4) sums[r][v] += from_f16(w + (row + r) * k + at + v * WIDTH) * part;
        }
#define ROW(r) eight_of(sums[r][0] + sums[r][1])
        _mm_storeu_ps(y + row, four_totals(ROW(0), ROW(1), ROW(2), ROW(3)));
    }
}

/* ---- Attention. As in attention.c, each query is a column. Keys and values are read where they lie. */

#define VECTORS (64 / WIDTH)
#define STRIP (ACROSS * WIDTH)

/* Rows of `out`, for one strip of queries: out = out shrink + a b, or a b where there is no `shrink`. */
INLINE void product(floats (*out)[ACROSS], int rows, const floats *shrink, const float *a, int a_row, int a_step,
                    const floats (*b)[ACROSS], int depth) {
    const floats zero = {0};
    floats sums[6][ACROSS];
    EACH(r, 6) if (r < rows) EACH(v, ACROSS) sums[r][v] = shrink ? out[r][v] * shrink[v] : zero;
    _Pragma("GCC unroll 4") for (int p = 0; p < depth; p++, a += a_step)
        EACH(r, 6) if (r < rows) EACH(v, ACROSS) sums[r][v] += a[r * a_row] * b[p][v];
    EACH(r, 6) if (r < rows) EACH(v, ACROSS) out[r][v] = sums[r][v];
}

/* `rows` is a multiple of 16, and 16 is 6 + 6 + 4. */
INLINE void products(floats (*out)[ACROSS], int rows, const floats *shrink, const float *a, int a_row, int a_step,
                     const floats (*b)[ACROSS], int depth) {
    int r = 0;
    for (; r + 6 <= rows && rows - r != 8; r += 6) product(out + r, 6, shrink, a + r * a_row, a_row, a_step, b, depth);
    for (; r < rows; r += 4) product(out + r, 4, shrink, a + r * a_row, a_row, a_step, b, depth);
}

KERNEL void causal(const float *q, const float *keys, const float *values, float *y, int64_t heads) {
    int64_t head = GROUP_X, first = (GROUPS_Y - 1 - GROUP_Y) * 64;
    for (int64_t start = first; start < first + 64; start += STRIP) {
        floats queries[64][ACROSS], weights[64][ACROSS], out[64][ACROSS] = {{{0}}};
        floats top[ACROSS], total[ACROSS] = {{0}}, shrink[ACROSS];
        for (int j = 0; j < STRIP; j++)
            for (int d = 0; d < 64; d++) ((float *)queries[d])[j] = q[((start + j) * heads + head) * 64 + d] * (0.125f * 1.44269504f);
        EACH(v, ACROSS) top[v] = V(set1)(-1e30f);
        for (int64_t from = 0; from < start + STRIP; from += 64) {
            int count = start + STRIP - from < 64 ? start + STRIP - from : 64;
            products(weights, count, 0, keys + (head * TOKENS + from) * 64, 64, 1, queries, 64);
            for (int i = start - from + 1; i < count; i++)
                for (int j = 0; j < i - (start - from); j++) ((float *)weights[i])[j] = -1e30f;
            floats most[ACROSS];
            EACH(v, ACROSS) most[v] = top[v];
            for (int i = 0; i < count; i++) EACH(v, ACROSS) most[v] = V(max)(most[v], weights[i][v]);
            EACH(v, ACROSS) shrink[v] = two_to(top[v] - most[v]), total[v] *= shrink[v], top[v] = most[v];
            for (int i = 0; i < count; i++) EACH(v, ACROSS) total[v] += weights[i][v] = two_to(weights[i][v] - most[v]);
            products(out, 64, shrink, values + (head * TOKENS + from) * 64, 1, 64, weights, count);
        }
        for (int d = 0; d < 64; d++) EACH(v, ACROSS) out[d][v] *= 1 / total[v];
        for (int j = 0; j < STRIP; j++)
            for (int d = 0; d < 64; d++) y[((start + j) * heads + head) * 64 + d] = ((float *)out[d])[j];
    }
}

KERNEL void one_query(const float *q, const float *keys, const float *values, float *y, int64_t heads) {
    int64_t head = GROUP_X;
    floats query[VECTORS], weights[TOKENS / WIDTH], out[VECTORS] = {{0}}, totals = {0};
    __m128 tops = _mm_set1_ps(-1e30f);
    EACH(v, VECTORS) query[v] = V(loadu)(q + head * 64 + v * WIDTH) * (0.125f * 1.44269504f);
    for (int j = 0; j < TOKENS; j += 4) {
        floats dots[4] = {{0}};
        EACH(v, VECTORS) EACH(r, 4) dots[r] += query[v] * V(loadu)(keys + (head * TOKENS + j + r) * 64 + v * WIDTH);
        __m128 four = four_totals(eight_of(dots[0]), eight_of(dots[1]), eight_of(dots[2]), eight_of(dots[3]));
        _mm_store_ps((float *)weights + j, four);
        tops = _mm_max_ps(tops, four);
    }
    float top = tops[0], total = 0;
    EACH(at, 4) top = tops[at] > top ? tops[at] : top;
    for (int at = 0; at < TOKENS / WIDTH; at++) totals += weights[at] = two_to(weights[at] - top);
    EACH(at, WIDTH) total += totals[at];
    for (int j = 0; j < TOKENS; j++)
        EACH(v, VECTORS) out[v] += ((float *)weights)[j] * V(loadu)(values + (head * TOKENS + j) * 64 + v * WIDTH);
    EACH(v, VECTORS) V(storeu)(y + head * 64 + v * WIDTH, out[v] / total);
}
