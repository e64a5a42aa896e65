/* Attention has HEADS heads of HEAD features. SHARERS of them use each of KV_HEADS heads of keys and values.
 *
 * A page of the cache is [layer][KV head][keys, values]. Keys are [feature][token], and values
 * [token][feature], so that both sums run over the axis that is not contiguous. */
#define SHARERS (HEADS / KV_HEADS)
#define QKV ((HEADS + 2 * KV_HEADS) * HEAD)
#define KEYS(page, kv_head) (cache + (((i64)(page) * LAYERS + layer) * KV_HEADS + (kv_head)) * 2 * HEAD * PAGE)
#define VALUES(page, kv_head) (KEYS(page, kv_head) + HEAD * PAGE)
/* The scale includes log2(e), so that the softmax can use exp2. */
#define QUERY_SCALE (1.44269504f / sqrtf((float)HEAD))

/* RoPE rotates feature d of a head together with d + HALF. `angles` has HALF cosines, and then the sines. */
#define HALF (HEAD / 2)
#if ROTARY
#define ROTATED(features, angles, d, pitch) \
    ((features)[(d) * pitch] * (angles)[(d) % HALF * pitch] + \
     ((d) < HALF ? -1 : 1) * (features)[((d) + HALF) % HEAD * pitch] * (angles)[(HALF + (d) % HALF) * pitch])
#else
#define ROTATED(features, angles, d, pitch) (features)[(d) * pitch]
#endif

/* A group has a token, as in `embed`. */
KERNEL void rope_angles(const u32 *inputs, const float *frequencies, i64 side_by_side, float *angles) {
    float position = inputs[GROUP_X * FIELDS + POSITION];
    GLOBAL float *own = angles + GROUP_X / side_by_side * side_by_side * HEAD + GROUP_X % side_by_side;
    FOR(d, 0, HALF) {
        own[d * side_by_side] = cosf(position * frequencies[d]);
        own[(HALF + d) * side_by_side] = sinf(position * frequencies[d]);
    }
}
