/* What every kernel of the portable provider starts with. T is the stored type. */
#define STREAMEXEC_DIALECT 2

#define JOIN(a, b) JOIN_EXPANDED(a, b)
#define JOIN_EXPANDED(a, b) a##b
#define f32_to_f32(x) (x)
#define LOAD(stored) JOIN(T, _to_f32)(stored)
#define STORED(value) JOIN(f32_to_, T)(value)
#define PARTS(n, size) (((n) + (size) - 1) / (size))
#define EACH(at, count) UNROLL for (int at = 0; at < (count); at++)

/* A group takes a contiguous range of the tasks, so any number of groups will do. */
#define FIRST_TASK(group, count) ((group) * ((count) / GROUPS_X) + (group) * ((count) % GROUPS_X) / GROUPS_X)
#define EACH_TASK(task, count) \
    for (i64 task = FIRST_TASK(GROUP_X, count), last_task = FIRST_TASK(GROUP_X + 1, count); task < last_task; task++)

/* A long sum is made in parts of this many terms, so that late ones are not rounded away. */
#define TERMS 8192
