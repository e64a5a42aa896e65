/* y = W x, for `rows` rows of `k`. A team has ROWS rows, which share the loads of x.
 *
 * The quantised formats are llama.cpp's: a block of 32 weights starts with its scale as an f16. They
 * take x as signed bytes, with a scale for each 32. `k` is a multiple of 64, and `rows` of ROWS. */
#define STREAMEXEC_DIALECT 2
#ifndef ROWS
#define ROWS 4
#endif
#define OWN_TEAMS(t) FOR_TEAMS(t, GROUP_X * 8, MIN(GROUP_X * 8 + 8, rows / ROWS))
#define EACH_ROW(r) UNROLL for (int r = 0; r < ROWS; r++)

/* A block has 9 u16: the scale, and 16 bytes whose low nibbles are the first 16 weights, plus 8. */
KERNEL void q4_0(const u16 *restrict w, const u32 *restrict x, const float *restrict scales, float *y, i64 rows, i64 k) {
    OWN_TEAMS(t) {
        i64 pairs = k / 64;
        FOR_LANES_SUMS(sums, ROWS, pair, 0, pairs) {
            u32x8 low = load4x2_words(x + pair * 16, 8), high = load4x2_words(x + pair * 16 + 4, 8);
            i32x8 excess = dot_u4(splat_u32(0x88888888u), low, high);
            f32x8 scale = load1x2_f32(scales + pair * 2, 1);
            EACH_ROW(r) {
                GLOBAL const u16 *block = w + (t * ROWS + r) * pairs * 18 + pair * 18;
                i32x8 dots = dot_u4(load4x2_words(block + 1, 9), low, high) - excess;
                sums[r] += load1x2_f16((GLOBAL const f16 *)block, 9) * scale * to_f32x8(dots);
            }
        }
        ONCE EACH_ROW(r) y[t * ROWS + r] = sums[r];
    }
}

/* A block has 17 u16: the scale, and 32 signed bytes. */
KERNEL void q8_0(const u16 *restrict w, const u32 *restrict x, const float *restrict scales, float *y, i64 rows, i64 k) {
    OWN_TEAMS(t) {
        i64 pairs = k / 64;
        FOR_LANES_SUMS(sums, ROWS, pair, 0, pairs) {
            u32x8 low = load4x2_words(x + pair * 16, 8), high = load4x2_words(x + pair * 16 + 4, 8);
            f32x8 scale = load1x2_f32(scales + pair * 2, 1);
            EACH_ROW(r) {
                GLOBAL const u16 *block = w + (t * ROWS + r) * pairs * 34 + pair * 34;
                i32x8 dots = dot_i8(load4x2_words(block + 1, 17), low) + dot_i8(load4x2_words(block + 9, 17), high);
                sums[r] += load1x2_f16((GLOBAL const f16 *)block, 17) * scale * to_f32x8(dots);
            }
        }
        ONCE EACH_ROW(r) y[t * ROWS + r] = sums[r];
    }
}

KERNEL void half_floats(const f16 *restrict w, const float *restrict x, const float *restrict scales, float *y, i64 rows, i64 k) {
    OWN_TEAMS(t) {
        FOR_LANES_SUMS(sums, ROWS, at, 0, k / 16) {
            f32x8 first = load8_f32(x + at * 16), second = load8_f32(x + at * 16 + 8);
            EACH_ROW(r) {
                GLOBAL const f16 *part = w + (t * ROWS + r) * k + at * 16;
                sums[r] += load8_f16(part) * first + load8_f16(part + 8) * second;
            }
        }
        ONCE EACH_ROW(r) y[t * ROWS + r] = sums[r];
    }
}
