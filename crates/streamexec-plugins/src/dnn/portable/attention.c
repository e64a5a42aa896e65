/* Attention with an online softmax, as in FlashAttention: it goes through the keys in blocks, and rescales
 * its sums as the largest score grows.
 *
 * `sharers` heads use each head of keys and values. Query i sees the keys up to `earlier + i`. Each tensor
 * comes with its strides between batches, heads and tokens. A value's features are made OUT_FEATURES at a
 * time, and with FITS they are a multiple of that. */
#if BOOLEAN_MASK
#define MASKED(score, at) (((GLOBAL const u8 *)mask)[at] ? (score) : -INFINITY)
#elif ADDED_MASK
#define MASKED(score, at) ((score) + LOAD(((GLOBAL const T *)mask)[at]))
#else
#define MASKED(score, at) (score)
#endif
/* The maximum that is subtracted from scores. While all are masked, their weights are then 0 and not NaN. */
#define BASE(top) ((top) == -INFINITY ? 0.0f : (top))
#define MEAN(sum, total) STORED((total) == 0 ? 0.0f : (sum) / (total))
#define START_HEAD(number) \
    i64 image = (number) / heads, head = (number) % heads; \
    i64 own_q = image * q_batch + head * q_head, own_y = image * y_batch + head * y_head; \
    i64 own_k = image * k_batch + head / sharers * k_head, own_v = image * v_batch + head / sharers * v_head; \
    i64 own_mask = image * mask_batch + head * mask_head

/* A task has SIDE queries of one head. Each is a column of both tiles, so the softmax needs no reduction
 * among threads. */
#define SIDE MIN(64, MAX_TILE_SIDE)
#define FEATURES MIN(OUT_FEATURES, MAX_TILE_SIDE)
KERNEL void attention_tiles(const T *restrict q, const T *restrict k, const T *restrict v, const void *restrict mask, T *y, float scale,
                            i64 batch, i64 heads, i64 sharers, i64 queries, i64 keys, i64 features, i64 value_features, i64 earlier,
                            i64 q_batch, i64 q_head, i64 q_token, i64 k_batch, i64 k_head, i64 k_token, i64 v_batch, i64 v_head, i64 v_token,
                            i64 y_batch, i64 y_head, i64 y_token, i64 mask_batch, i64 mask_head, i64 mask_token) {
    SHARED float weights[SIDE][SIDE], top[SIDE], total[SIDE], shrink[SIDE], of_key[SIDE];
    TILE_F32(scores, SIDE, SIDE);
    TILE_F32(out, FEATURES, SIDE);
    i64 blocks = PARTS(queries, SIDE), parts = PARTS(value_features, FEATURES);
    EACH_TASK(task, batch * heads * blocks * parts) {
        START_HEAD(task / (blocks * parts));
        /* The blocks with the most keys start first. */
        i64 first = (blocks - 1 - task / parts % blocks) * SIDE, down = task % parts * FEATURES;
        i64 last_query = MIN(queries - first, SIDE) - 1, last_feature = value_features - down - 1;
        i64 seen = MIN(earlier + first + last_query + 1, keys);
        FOR(j, 0, SIDE) top[j] = -INFINITY, total[j] = 0;
        for (i64 from = 0; from < seen; from += SIDE) {
            i64 last_key = MIN(seen - from, SIDE) - 1;
            TILE_DOT_NT(scores, i, j, p, features, LOAD(k[own_k + (from + MIN(i, last_key)) * k_token + p]),
                        LOAD(q[own_q + (first + MIN(j, last_query)) * q_token + p]));
            i32 ahead = (i32)MIN(earlier + first - from, SIDE);
            /* A mask that all queries share is read once for each key. Any other has to be gathered. */
            FOR(i, 0, SIDE) of_key[i] = mask_token == 0 ? MASKED(0.0f, own_mask + from + MIN(i, last_key)) : 0.0f;
            FOR_TILE(scores, i, j) {
                float score = TILE_AT(scores) * scale + (ADDED_MASK ? of_key[i] : 0.0f);
                i32 is_seen = ((i32)i <= MIN((i32)j + ahead, (i32)last_key)) & (!BOOLEAN_MASK | (of_key[i] == 0));
                weights[i][j] = is_seen ? score : -INFINITY;
                TILE_AT(scores) = 0;
            }
#if BOOLEAN_MASK || ADDED_MASK
            FOR(j, 0, mask_token == 0 ? 0 : last_query + 1) {
                i64 row = own_mask + (first + j) * mask_token + from;
                for (i64 i = 0; i <= MIN(j + ahead, last_key); i++) weights[i][j] = MASKED(weights[i][j], row + i);
            }
#endif
            FOR(j, 0, SIDE) {
                float most = top[j];
                EACH(i, SIDE) most = MAX(weights[i][j], most);
                shrink[j] = expf(top[j] - BASE(most)), top[j] = most;
            }
            FOR_TILE(scores, i, j) weights[i][j] = expf(weights[i][j] - BASE(top[j]));
            FOR(j, 0, SIDE) {
                float sum = 0;
                EACH(i, SIDE) sum += weights[i][j];
                total[j] = total[j] * shrink[j] + sum;
            }
            FOR_TILE(out, i, j) TILE_AT(out) *= shrink[j];
            TILE_DOT_TN(out, i, j, p, last_key + 1, LOAD(v[own_v + (from + p) * v_token + down + (FITS ? i : MIN(i, last_feature))]),
                        weights[p][j]);
        }
        /* The divisions have a loop of their own, which is vectorised. */
        FOR_TILE(out, i, j) TILE_AT(out) = total[j] == 0 ? 0.0f : TILE_AT(out) / total[j];
        FOR_TILE(out, i, j) {
            if (i <= last_feature && j <= last_query) y[own_y + (first + j) * y_token + down + i] = STORED(TILE_AT(out));
            TILE_AT(out) = 0;
        }
    }
}

/* For few queries, as in decoding. A task has one, and each of its 8 teams sums some of the values. */
#define KEYS 256
KERNEL void attention_few(const T *restrict q, const T *restrict k, const T *restrict v, const void *restrict mask, T *y, float scale,
                          i64 batch, i64 heads, i64 sharers, i64 queries, i64 keys, i64 features, i64 value_features, i64 earlier,
                          i64 q_batch, i64 q_head, i64 q_token, i64 k_batch, i64 k_head, i64 k_token, i64 v_batch, i64 v_head, i64 v_token,
                          i64 y_batch, i64 y_head, i64 y_token, i64 mask_batch, i64 mask_head, i64 mask_token) {
    SHARED float weights[KEYS], sums[8][OUT_FEATURES];
    i64 parts = PARTS(value_features, OUT_FEATURES);
    EACH_TASK(task, batch * heads * queries * parts) {
        START_HEAD(task / (queries * parts));
        i64 query = task / parts % queries, down = task % parts * OUT_FEATURES, seen = MIN(earlier + query + 1, keys);
        i64 width = FITS ? OUT_FEATURES : MIN(value_features - down, OUT_FEATURES);
        float top = -INFINITY, total = 0;
        FOR_TEAMS(team, 0, 8) FOR(d, 0, width) sums[team][d] = 0;
        for (i64 from = 0; from < seen; from += KEYS) {
            i64 count = MIN(seen - from, KEYS);
            FOR_TEAMS(j, 0, count) {
                FOR_SUM(float, score, p, 0, features) score += LOAD(q[own_q + query * q_token + p]) * LOAD(k[own_k + (from + j) * k_token + p]);
                ONCE weights[j] = MASKED(score * scale, own_mask + query * mask_token + from + j);
            }
            FOR_MAX(float, most, j, 0, count) most = MAX(weights[j], most);
            most = MAX(most, top);
            float shrink = expf(top - BASE(most));
            FOR_SUM(float, sum, j, 0, count) sum += weights[j] = expf(weights[j] - BASE(most));
            BARRIER();
            top = most, total = total * shrink + sum;
            FOR_TEAMS(team, 0, 8) {
                FOR(d, 0, width) sums[team][d] *= shrink;
                for (i64 j = team * count / 8; j < (team + 1) * count / 8; j++) {
                    float weight = weights[j];
                    FOR(d, 0, width) sums[team][d] += weight * LOAD(v[own_v + (from + j) * v_token + down + d]);
                }
            }
        }
        FOR(d, 0, width) {
            float sum = 0;
            EACH(team, 8) sum += sums[team][d];
            y[own_y + query * y_token + down + d] = MEAN(sum, total);
        }
    }
}
