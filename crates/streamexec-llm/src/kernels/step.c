/* A decode step's attention, and the choice of its tokens. */

/* A token's pages go to splits round-robin, as in Flash-Decoding. A team has one head and one split, and
 * writes a partial result: HEAD weighted sums, the largest score, and the sum of the weights. A group has
 * GROUP_SPLITS splits of one KV head of one token. `pages` has a row of `most_pages` for each token. */
#define PART_OF(token, head, split) (parts + (((token) * HEADS + (head)) * splits + (split)) * (HEAD + 2))
KERNEL void attend(const u32 *restrict inputs, const float *restrict qkv, const float *restrict angles,
                   const u32 *restrict pages, i64 most_pages, i64 layer, float *cache, float *parts) {
    SHARED float queries[SHARERS * HEAD], weights[GROUP_SPLITS * SHARERS][PAGE];
    i64 kv_head = GROUP_Y, token = GROUP_Z, splits = GROUPS_X * GROUP_SPLITS;
    i64 position = inputs[token * FIELDS + POSITION], last = position / PAGE, slot = position % PAGE;
    GLOBAL const float *own = qkv + token * QKV;
    GLOBAL const u32 *table = pages + token * most_pages;
    FOR(i, 0, SHARERS * HEAD)
        queries[i] = QUERY_SCALE * ROTATED(own + (kv_head * SHARERS + i / HEAD) * HEAD, angles + token * HEAD, i % HEAD, 1);
    /* Only this group reads the last page. Values are read four at a time, so those to come are zeroed. */
    if (last % GROUPS_X == GROUP_X) FOR(d, 0, HEAD) {
        KEYS(table[last], kv_head)[d * PAGE + slot] = ROTATED(own + (HEADS + kv_head) * HEAD, angles + token * HEAD, d, 1);
        GLOBAL float *value = VALUES(table[last], kv_head) + slot * HEAD + d;
        value[0] = own[(HEADS + KV_HEADS + kv_head) * HEAD + d];
        if (slot % 4 == 0) value[HEAD] = 0, value[2 * HEAD] = 0, value[3 * HEAD] = 0;
    }
    FOR_TEAMS(turn, 0, GROUP_SPLITS * SHARERS) {
        i64 sharer = turn % SHARERS, split = GROUP_X + turn / SHARERS * GROUPS_X;
        GLOBAL float *part = PART_OF(token, kv_head * SHARERS + sharer, split);
        float top = -INFINITY, total = 0;
        FOR(d, 0, HEAD) part[d] = 0;
        for (i64 page = split; page <= last; page += splits) {
            GLOBAL const float *keys = KEYS(table[page], kv_head), *values = VALUES(table[page], kv_head);
            i32 count = page < last ? PAGE : (i32)slot + 1;
            FOR(j, 0, PAGE) weights[turn][j] = 0;
#define TERM(d) (queries[sharer * HEAD + (d)] * keys[(d) * PAGE + j])
            for (int d = 0; d < HEAD / 4 * 4; d += 4) FOR(j, 0, PAGE) weights[turn][j] += TERM(d) + TERM(d + 1) + TERM(d + 2) + TERM(d + 3);
            for (int d = HEAD / 4 * 4; d < HEAD; d++) FOR(j, 0, PAGE) weights[turn][j] += TERM(d);
            FOR_MAX(float, most, j, 0, PAGE) {
                float score = (i32)j < count ? weights[turn][j] : -INFINITY;
                weights[turn][j] = score, most = MAX(most, score);
            }
            float shrink = exp2f(MIN(top - most, 0));
            top = MAX(top, most);
            FOR_SUM(float, sum, j, 0, PAGE) sum += weights[turn][j] = exp2f(weights[turn][j] - top);
            total = total * shrink + sum;
            FOR(d, 0, HEAD) part[d] *= shrink;
            for (int j = 0; j < count; j += 4) {
                float a = weights[turn][j], b = weights[turn][j + 1], c = weights[turn][j + 2], e = weights[turn][j + 3];
                GLOBAL const float *v = values + j * HEAD;
                FOR(d, 0, HEAD) part[d] += a * v[d] + b * v[HEAD + d] + c * v[2 * HEAD + d] + e * v[3 * HEAD + d];
            }
        }
        ONCE part[HEAD] = top, part[HEAD + 1] = total;
    }
}

/* A group has one head of one token. */
KERNEL void merge_splits(const float *restrict parts, i64 splits, float *y) {
    SHARED float weights[MAX_SPLITS];
    GLOBAL const float *first = PART_OF(GROUP_Y, GROUP_X, 0);
    FOR_MAX(float, top, s, 0, splits) top = MAX(top, first[s * (HEAD + 2) + HEAD]);
    FOR(s, 0, splits) weights[s] = exp2f(first[s * (HEAD + 2) + HEAD] - top);
    FOR_SUM(float, total, s, 0, splits) total += weights[s] * first[s * (HEAD + 2) + HEAD + 1];
    FOR(d, 0, HEAD) {
        float sum = 0;
        for (i64 s = 0; s < splits; s++) sum += weights[s] * first[s * (HEAD + 2) + d];
        y[(GROUP_Y * HEADS + GROUP_X) * HEAD + d] = sum / total;
    }
}

/* A group has a token. It writes the next token's id, which is valid whatever the logits are, and then the
 * largest logit. */
#define RUNS 256
#define RUN ((VOCABULARY + RUNS - 1) / RUNS)
KERNEL void choose(const u32 *restrict inputs, const float *restrict all_logits, u32 *chosen) {
    SHARED float sums[RUNS];
    GLOBAL const float *logits = all_logits + GROUP_X * VOCABULARY;
    float temperature = f32_from_bits(inputs[GROUP_X * FIELDS + TEMPERATURE]);
    FOR_MAX(u64, key, i, 0, VOCABULARY) key = MAX(key, argmax_key(logits[i], i));
    float top = argmax_value(key);
    FOR_TEAMS(run, 0, temperature > 0 ? RUNS : 0) {
        FOR_SUM(float, sum, i, run * RUN, MIN((run + 1) * RUN, VOCABULARY)) sum += expf((logits[i] - top) / temperature);
        ONCE sums[run] = sum;
    }
    FOR_SUM(float, total, run, 0, temperature > 0 ? RUNS : 0) total += sums[run];
    ONCE {
        /* The argmax is also the fallback for a draw that rounding leaves past the last token. */
        u32 id = argmax_index(key);
        if (temperature > 0) {
            int run = 0;
            float left = total * f32_from_bits(inputs[GROUP_X * FIELDS + DRAW]);
            for (; run < RUNS && left >= sums[run]; run++) left -= sums[run];
            for (int i = run * RUN; i < VOCABULARY && left >= 0; i++) {
                left -= expf((logits[i] - top) / temperature);
                if (left < 0) id = i;
            }
        }
        chosen[2 * GROUP_X] = id, chosen[2 * GROUP_X + 1] = f32_bits(top);
    }
}
