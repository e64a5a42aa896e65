/* One group for each row. */
KERNEL void reduce(const i32 *x, u32 width, i64 *whole, float *real) {
    GLOBAL const i32 *row = x + GROUP_X * width;
    FOR_SUM(i64, sum, i, 0, width) sum += (i64)row[i] * 0x100000001;
    FOR_MAX(i32, top, i, 0, width) top = MAX(top, row[i]);
    FOR_MAX(u32, wrapped, i, 0, width) wrapped = MAX(wrapped, (u32)row[i]);
    FOR_MAX(float, real_top, i, 0, width) real_top = MAX(real_top, row[i] * 0.5f);
    /* Every thread needs the earlier result here. */
    FOR_SUM(float, below, i, 0, width) below += real_top - row[i] * 0.5f;
    ONCE {
        whole[GROUP_X * 3] = sum, whole[GROUP_X * 3 + 1] = top, whole[GROUP_X * 3 + 2] = wrapped;
        real[GROUP_X * 2] = real_top, real[GROUP_X * 2 + 1] = below;
    }
}

CONSTANT u32 weights[4] = {1, 2, 3, 4};
HELPER u32 weigh(SHARED const u32 *count, u32 bin) { return *count * weights[bin % 4]; }

KERNEL void tally(const u8 *x, u64 n, u32 *bins, i32 *results, float *halves) {
    SHARED __attribute__((aligned(16))) u32 own[16];
    FOR(bin, 0, 16) own[bin] = 0;
    FOR_ALL(i, n) ATOMIC_ADD(&own[x[i] % 16], 1);
    /* Each thread reads what another one wrote. */
    FOR(bin, 0, 16) {
        SHARED u32 *mirrored = own + 15 - bin;
        struct { GLOBAL volatile u32 *to; } sum = {.to = bins + bin};
        ATOMIC_ADD(sum.to, weigh(mirrored, bin));
    }
    BARRIER();
    FOR_ALL(i, n) {
        ATOMIC_MIN(&results[0], x[i] - 300);
        ATOMIC_MAX(&results[1], x[i]);
        ATOMIC_OR(&results[2], 1 << x[i] % 20);
        ATOMIC_AND(&results[3], ~(1 << x[i] % 20));
        ATOMIC_XOR(&results[4], x[i]);
        ATOMIC_ADD_F32(halves, 0.5f);
        if (ATOMIC_CAS(&results[5], 0, 9) == 0) ATOMIC_ADD(&results[6], 1);
    }
    ONCE if (ATOMIC_SWAP(&results[7], 4) == 0) ATOMIC_ADD(&results[6], 10);
}

KERNEL void widen(const f16 *a, const bf16 *b, float *x, float *y, u64 n) {
    FOR_ALL(i, n) x[i] = f16_to_f32(a[i]), y[i] = bf16_to_f32(b[i]);
}

KERNEL void narrow(const float *x, const float *y, f16 *a, bf16 *b, u64 n) {
    FOR_ALL(i, n) a[i] = f32_to_f16(x[i]), b[i] = f32_to_bf16(y[i]);
}

KERNEL void maths(const float *x, float *y, u64 n) {
    FOR_ALL(i, n) y[i] = expf(x[i]), y[n + i] = tanhf(x[i]);
    FOR_ALL(i, n) {
        GLOBAL float *out = y + 2 * n + i;
        out[0] = logf(x[i]), out[n] = sqrtf(x[i]), out[2 * n] = rsqrtf(x[i]);
        out[3 * n] = sinf(x[i]), out[4 * n] = cosf(x[i]), out[5 * n] = powf(fabsf(x[i]), 1.5f);
        out[6 * n] = floorf(x[i]), out[7 * n] = ceilf(x[i]), out[8 * n] = fmaf(x[i], 2, 1);
        out[9 * n] = fminf(x[i], 1), out[10 * n] = fmaxf(1, x[i]);
    }
    ONCE if (GROUP_X == 0) y[13 * n] = erff(0.5f);
}
