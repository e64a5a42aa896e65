/* A matrix of weights, with a row for each output. BITS is 4 or 8 if it is quantised. Otherwise it
 * is 0, and the weights have the type WEIGHT.
 *
 * A quantised row is an even number of blocks. Each has its scale as an f16, and then 32 weights: signed
 * bytes, or nibbles with an offset of 8, with the first 16 in the bytes' low halves. */
#define JOIN(a, b) JOIN_EXPANDED(a, b)
#define JOIN_EXPANDED(a, b) a##b
#define f32_to_f32(x) (x)

#if BITS
#define BLOCK (1 + 2 * BITS)
#define PITCH(k) (ROUND_UP(k, 64) / 32 * BLOCK)
#define SCALE_OF(block) f16_to_f32(*(GLOBAL const f16 *)(block))
#if BITS == 8
#define QUANT(block, upper, i) ((GLOBAL const i8 *)((block) + 1))[(upper) * 16 + (i)]
#else
#define QUANT(block, upper, i) ((((GLOBAL const u8 *)((block) + 1))[i] >> (upper) * 4 & 15) - 8)
#endif
#define WEIGHT_AT(row, i) (SCALE_OF(row + (i) / 32 * BLOCK) * QUANT(row + (i) / 32 * BLOCK, (i) / 16 % 2, (i) % 16))
#else
#define PITCH(k) (k)
#define WEIGHT_AT(row, i) JOIN(WEIGHT, _to_f32)((row)[i])
#endif

/* `Epilogue` in matmul.rs. GATE is SiLU, and then a second matrix's matmul with MULTIPLY. */
enum { STORE, ADD, GELU, GATE, MULTIPLY };
HELPER float gelu(float v) { return 0.5f * v * (1.0f + tanhf(0.7978845608f * (v + 0.044715f * v * v * v))); }
HELPER float silu(float v) { return v / (1.0f + expf(-v)); }
#define FINISH(how, loop, place, sum) \
    if (how == STORE) { loop place = sum; } \
    else if (how == ADD) { loop place += sum; } \
    else if (how == GELU) { loop place = gelu(sum); } \
    else if (how == GATE) { loop place = silu(sum); } \
    else { loop place *= sum; }

/* A launch has up to three matrices, whose `outputs` follow each other, unless the second is the one
 * that a gate multiplies. A group has `count` rows of one, from `first`, and those outputs from `start`. */
#define FIND_SHARE(share) \
    i64 groups0 = (n0 + share - 1) / share, groups1 = (n1 + share - 1) / share; \
    i64 matrix = GROUP_X < groups0 ? 0 : GROUP_X < groups0 + groups1 ? 1 : 2; \
    i64 first = (GROUP_X - (matrix > 0 ? groups0 : 0) - (matrix > 1 ? groups1 : 0)) * share; \
    i64 count = MIN((matrix == 0 ? n0 : matrix == 1 ? n1 : n2) - first, share); \
    i64 start = first + (matrix > 0 ? n0 : 0) + (matrix > 1 ? n1 : 0); \
    i64 outputs = n0 + n1 + n2, passes = how == GATE ? 2 : 1
#define ROWS_OF(pass, k) ((GLOBAL const WEIGHT *)(matrix + (pass) == 0 ? w0 : matrix + (pass) == 1 ? w1 : w2) + first * PITCH(k))
