/* `kind` is a Distribution. Each iteration has one counter, of which the first and the last may be needed
 * only in part. */
KERNEL void philox(u32 *out, i64 n, u32 kind, u64 seed, u64 low, u64 high, u64 offset) {
    i64 skipped = offset % 4;
    FOR_ALL(turn, (skipped + n + 3) / 4) {
        u64 count = low + offset / 4 + turn, carried = high + (count < low);
        u32 x0 = count, x1 = count >> 32, x2 = carried, x3 = carried >> 32, k0 = seed, k1 = seed >> 32;
        for (int step = 0; step < 10; step++) {
            u64 p0 = (u64)x0 * 0xd2511f53u, p1 = (u64)x2 * 0xcd9e8d57u;
            x0 = (u32)(p1 >> 32) ^ x1 ^ k0, x1 = (u32)p1, x2 = (u32)(p0 >> 32) ^ x3 ^ k1, x3 = (u32)p0;
            k0 += 0x9e3779b9u, k1 += 0xbb67ae85u;
        }
        if (kind != 0) {
            float u0 = (x0 >> 8) * 0x1p-24f, u1 = (x1 >> 8) * 0x1p-24f;
            float u2 = (x2 >> 8) * 0x1p-24f, u3 = (x3 >> 8) * 0x1p-24f;
            if (kind == 2) {
                float r0 = sqrtf(-2 * logf(u0 + 0x1p-24f)), r1 = sqrtf(-2 * logf(u2 + 0x1p-24f));
                u0 = r0 * cosf(6.28318531f * u1), u1 = r0 * sinf(6.28318531f * u1);
                u2 = r1 * cosf(6.28318531f * u3), u3 = r1 * sinf(6.28318531f * u3);
            }
            x0 = f32_bits(u0), x1 = f32_bits(u1), x2 = f32_bits(u2), x3 = f32_bits(u3);
        }
        i64 at = 4 * turn - skipped;
        if (at >= 0) out[at] = x0;
        if (at + 1 >= 0 && at + 1 < n) out[at + 1] = x1;
        if (at + 2 >= 0 && at + 2 < n) out[at + 2] = x2;
        if (at + 3 < n) out[at + 3] = x3;
    }
}
