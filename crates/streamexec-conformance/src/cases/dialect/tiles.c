#define STREAMEXEC_DIALECT 2
/* A tile's name may be a macro, and a prelude must tolerate macros with common names. */
#define once first
#define aligned 1
#define x 2

/* y = a b + 2 (row + 1) a b, through two tiles and each of the four orders. Row `i` of a has `k`
 * elements, and so has column `j` of b. */
KERNEL void tiles(const i8 *a, const float *restrict b, i64 k, float *y) {
    SHARED float weights[ROWS];
    TILE_F32(once, ROWS, COLUMNS);
    TILE_F32(weighed, ROWS, COLUMNS);
    i64 half_way = k / 2;
    TILE_DOT(once, i, j, p, half_way, a[i * k + p], b[j * k + p]);
    TILE_DOT_TT(once, i, j, p, k - half_way, a[i * k + half_way + p], b[j * k + half_way + p]);
    FOR(i, 0, ROWS) weights[i] = i + 1;
    TILE_DOT_NT(weighed, i, j, p, k, a[i * k + p] * weights[i], b[j * k + p]);
    FOR_TILE(weighed, i, j) TILE_AT(weighed) += TILE_AT(once), TILE_AT(once) = 0;
    TILE_DOT_TN(once, i, j, p, k, a[i * k + p], b[j * k + p]);
    FOR_TILE(once, i, j) y[i * COLUMNS + j] += TILE_AT(weighed) + TILE_AT(once) * weights[i];
}
