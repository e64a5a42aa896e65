/* What every kernel of the portable provider starts with.
 *
 * A_TYPE, B_TYPE and C_TYPE are the stored types, and SUM the accumulator's. Each matrix comes with its
 * strides between rows, columns and batches. A group computes ROWS by COLUMNS elements of C, and earlier
 * launches have run the first `skipped` groups. */
#define STREAMEXEC_DIALECT 2

#define JOIN(a, b) JOIN_EXPANDED(a, b)
#define JOIN_EXPANDED(a, b) a##b
#define f32_to_f32(x) (x)
#define f64_to_f32(x) (x)
#define f32_to_f64(x) (x)
#define OF_A(x) JOIN(A_TYPE, _to_f32)(x)
#define OF_B(x) JOIN(B_TYPE, _to_f32)(x)
#define OF_C(x) JOIN(C_TYPE, _to_f32)(x)

#define START \
    i64 across = (n + COLUMNS - 1) / COLUMNS, groups = across * ((m + ROWS - 1) / ROWS); \
    i64 batch = (skipped + GROUP_X) / groups, part = (skipped + GROUP_X) % groups; \
    i64 top = part / across * ROWS, first = part % across * COLUMNS; \
    GLOBAL const A_TYPE *left = a + batch * a_batch; \
    GLOBAL const B_TYPE *right = b + batch * b_batch; \
    GLOBAL C_TYPE *out = c + batch * c_batch
#define STORE(place, sum) \
    (place) = JOIN(f32_to_, C_TYPE)(beta == 0 ? alpha * (sum) : alpha * (sum) + beta * OF_C(place))
