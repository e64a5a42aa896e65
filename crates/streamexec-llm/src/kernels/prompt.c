/* Prefill's norms and attention. `pages` has a page for each block, and `earlier` blocks are in the cache. */

/* A group has a block, and each of its 8 teams some of the features. `shift` is null for RMSNorm. */
#define EACH_FEATURE(i) for (i64 i = part; i < WIDTH; i += 8)
KERNEL void norm(const float *restrict x, const float *restrict gain, const float *restrict shift, float *y) {
    SHARED float parts[8][PAGE], means[PAGE], factors[PAGE];
    GLOBAL const float *in = x + GROUP_X * WIDTH * PAGE;
    FOR(j, 0, PAGE) means[j] = 0;
    for (int squared = !shift; squared < 2; squared++) {
        FOR_TEAMS(part, 0, 8) {
            FOR(j, 0, PAGE) parts[part][j] = 0;
            EACH_FEATURE(i) FOR(j, 0, PAGE) {
                float v = in[i * PAGE + j] - means[j];
                parts[part][j] += squared ? v * v : v;
            }
        }
        FOR(j, 0, PAGE) {
            float sum = 0;
            EACH(part, 8) sum += parts[part][j];
            if (squared) factors[j] = 1.0f / sqrtf(sum / WIDTH + EPSILON);
            else means[j] = sum / WIDTH;
        }
    }
    FOR_TEAMS(i, 0, WIDTH) {
        float times = gain[i], plus = shift ? shift[i] : 0;
        FOR(j, 0, PAGE) y[(GROUP_X * WIDTH + i) * PAGE + j] = (in[i * PAGE + j] - means[j]) * factors[j] * times + plus;
    }
}

/* A group has one KV head of a block. It fills the whole page, also past the prompt's end. */
KERNEL void append_kv(const float *restrict qkv, const float *restrict angles, const u32 *restrict pages, i64 earlier,
                      i64 layer, float *cache, float *queries) {
    i64 kv_head = GROUP_X, block = GROUP_Y, page = pages[earlier + block];
    GLOBAL const float *own = qkv + block * QKV * PAGE;
    FOR_TEAMS(turn, 0, (SHARERS + 1) * HEAD) {
        i64 d = turn % HEAD, is_key = turn / HEAD == SHARERS, head = is_key ? HEADS + kv_head : kv_head * SHARERS + turn / HEAD;
        GLOBAL float *to = is_key ? KEYS(page, kv_head) : queries + (block * HEADS + head) * HEAD * PAGE;
        float scale = is_key ? 1 : QUERY_SCALE;
        FOR(j, 0, PAGE) to[d * PAGE + j] = scale * ROTATED(own + head * HEAD * PAGE + j, angles + block * HEAD * PAGE + j, d, PAGE);
    }
    FOR_TEAMS(j, 0, PAGE)
        FOR(d, 0, HEAD) VALUES(page, kv_head)[j * HEAD + d] = own[((HEADS + KV_HEADS + kv_head) * HEAD + d) * PAGE + j];
}

/* A group has one head of a block, and goes through the keys SIDE at a time. Each query is a column of both
 * tiles, so the softmax needs no reduction among threads. */
#define SIDE MIN(PAGE, MAX_TILE_SIDE)
#define FEATURES MIN(ROUND_UP(HEAD, 16), MAX_TILE_SIDE)
KERNEL void attend_prompt(const float *restrict queries, const float *restrict cache, const u32 *restrict pages,
                          i64 earlier, i64 layer, float *y) {
    SHARED float weights[SIDE][SIDE], top[SIDE], total[SIDE], shrink[SIDE];
    TILE_F32(scores, SIDE, SIDE);
    TILE_F32(out, FEATURES, SIDE);
    /* The groups with the most keys start first. */
    i64 kv_head = GROUP_X / SHARERS, block = GROUPS_Y - 1 - GROUP_Y;
    for (i64 down = 0; down < HEAD; down += FEATURES)
        for (i64 along = 0; along < PAGE; along += SIDE) {
            i64 own = (block * HEADS + GROUP_X) * HEAD * PAGE + along, first = (earlier + block) * PAGE + along;
            FOR(j, 0, SIDE) top[j] = -INFINITY, total[j] = 0;
            FOR_TILE(out, i, j) TILE_AT(out) = 0;
            for (i64 from = 0; from <= first; from += SIDE) {
                GLOBAL const float *keys = KEYS(pages[from / PAGE], kv_head) + from % PAGE;
                GLOBAL const float *values = VALUES(pages[from / PAGE], kv_head) + from % PAGE * HEAD;
                TILE_DOT_TN(scores, i, j, p, HEAD, keys[p * PAGE + i], queries[own + p * PAGE + j]);
                i32 ahead = (i32)MIN(first - from, SIDE);
                FOR_TILE(scores, i, j) {
                    weights[i][j] = (i32)i <= (i32)j + ahead ? TILE_AT(scores) : -INFINITY;
                    TILE_AT(scores) = 0;
                }
                FOR(j, 0, SIDE) {
                    float most = top[j];
                    EACH(i, SIDE) most = MAX(weights[i][j], most);
                    shrink[j] = exp2f(top[j] - most), top[j] = most;
                }
                FOR_TILE(scores, i, j) weights[i][j] = exp2f(weights[i][j] - top[j]);
                FOR(j, 0, SIDE) {
                    float sum = total[j] * shrink[j];
                    EACH(i, SIDE) sum += weights[i][j];
                    total[j] = sum;
                }
                FOR_TILE(out, i, j) TILE_AT(out) *= shrink[j];
                TILE_DOT_TN(out, i, j, p, SIDE, values[p * HEAD + (HEAD % FEATURES ? MIN(down + i, HEAD - 1) : down + i)], weights[p][j]);
            }
            FOR_TILE(out, i, j) if (down + i < HEAD) y[own + (down + i) * PAGE + j] = TILE_AT(out) / total[j];
        }
}
