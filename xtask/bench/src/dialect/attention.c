/* Causal attention with heads of 64. Queries and results are [token][head][64], and keys and values
 * [head][token][64], with room for TOKENS. */
#define STREAMEXEC_DIALECT 2

/* A group has 64 queries of one head, and goes through the keys 64 at a time. Each query is a column
 * of both tiles, so the softmax needs no reduction among members. */
KERNEL void causal(const float *restrict q, const float *restrict keys, const float *restrict values, float *y, i64 heads) {
    SHARED float weights[64][64];
    SHARED float top[64], total[64], shrink[64];
    TILE_F32(scores, 64, 64);
    TILE_F32(out, 64, 64);
    /* The groups with the most keys start first. */
    i64 head = GROUP_X, first = (GROUPS_Y - 1 - GROUP_Y) * 64;
    FOR(j, 0, 64) top[j] = -INFINITY, total[j] = 0;
    for (i64 from = 0; from <= first; from += 64) {
        GLOBAL const float *k = keys + (head * TOKENS + from) * 64, *v = values + (head * TOKENS + from) * 64;
        TILE_DOT_NT(scores, i, j, p, 64, k[i * 64 + p], q[((first + j) * heads + head) * 64 + p]);
        i32 ahead = first - from;
        FOR_TILE(scores, i, j) {
            weights[i][j] = (i32)i <= (i32)j + ahead ? TILE_AT(scores) * (0.125f * 1.44269504f) : -INFINITY;
            TILE_AT(scores) = 0;
        }
        FOR(j, 0, 64) {
            float most = top[j];
            UNROLL for (int i = 0; i < 64; i++) most = MAX(weights[i][j], most);
            shrink[j] = exp2f(top[j] - most), top[j] = most;
        }
        FOR_TILE(out, i, j) {
            weights[i][j] = exp2f(weights[i][j] - top[j]);
            TILE_AT(out) *= shrink[j];
        }
        FOR(j, 0, 64) {
            float sum = total[j] * shrink[j];
            UNROLL for (int i = 0; i < 64; i++) sum += weights[i][j];
            total[j] = sum;
        }
        TILE_DOT_TN(out, i, j, p, 64, v[p * 64 + i], weights[p][j]);
    }
    FOR_TILE(out, i, j) y[((first + j) * heads + head) * 64 + i] = TILE_AT(out) / total[j];
}

/* A group has one head of one query, which sees all TOKENS keys. */
KERNEL void one_query(const float *restrict q, const float *restrict keys, const float *restrict values, float *y, i64 heads) {
    SHARED float weights[TOKENS], parts[8][64];
    i64 head = GROUP_X;
    FOR_TEAMS(t, 0, TOKENS / 4) {
        GLOBAL const float *k = keys + (head * TOKENS + t * 4) * 64;
        FOR_LANES_SUMS(dots, 4, at, 0, 8) {
            UNROLL for (int r = 0; r < 4; r++) dots[r] += load8_f32(q + head * 64 + at * 8) * load8_f32(k + r * 64 + at * 8);
        }
        ONCE UNROLL for (int r = 0; r < 4; r++) weights[t * 4 + r] = dots[r] * 0.125f;
    }
    FOR_MAX(float, top, j, 0, TOKENS) top = MAX(top, weights[j]);
    FOR_SUM(float, total, j, 0, TOKENS) total += weights[j] = expf(weights[j] - top);
    FOR_TEAMS(part, 0, 8) {
        FOR(d, 0, 64) parts[part][d] = 0;
        for (i64 j = part * TOKENS / 8; j < (part + 1) * TOKENS / 8; j += 4) {
            GLOBAL const float *v = values + (head * TOKENS + j) * 64;
            float a = weights[j], b = weights[j + 1], c = weights[j + 2], e = weights[j + 3];
            FOR(d, 0, 64) parts[part][d] += a * v[d] + b * v[64 + d] + c * v[128 + d] + e * v[192 + d];
        }
    }
    FOR(d, 0, 64) {
        float sum = 0;
        UNROLL for (int part = 0; part < 8; part++) sum += parts[part][d];
        y[head * 64 + d] = sum / total;
    }
}
