/* What every generated kernel starts with. */
#define STREAMEXEC_DIALECT 2

/* A group takes a contiguous range of the tasks, so any number of groups will do. */
#define FIRST_TASK(group) ((group) * (tasks / GROUPS_X) + MIN(group, tasks % GROUPS_X))
/* A long sum is made in parts of this many terms, so that late ones are not rounded away. */
#define TERMS 8192

/* Takes the index of the innermost axis out of a row's number. */
#define NEXT_INDEX(name, size) i64 name = (size) > 1 ? row % (size) : 0; row = (size) > 1 ? row / (size) : row

HELPER i64 clamped_index(i64 index, i64 len) {
    i64 from_start = index < 0 ? index + len : index;
    return MAX(MIN(from_start, len - 1), 0);
}

/* C leaves each of these undefined for some arguments, and a CPU traps on some. */
HELPER i64 safe_quotient(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? (i64)(0 - (u64)a) : a / b; }
HELPER i64 safe_remainder(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
HELPER i32 saturated_i32(float x) {
    return x != x ? 0 : x >= 2147483648.0f ? 0x7fffffff : (i32)MAX(x, -2147483648.0f);
}
HELPER i64 saturated_i64(float x) {
    return x != x ? 0 : x >= 9223372036854775808.0f ? 0x7fffffffffffffffLL : (i64)MAX(x, -9223372036854775808.0f);
}
