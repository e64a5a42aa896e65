/* What OpenCL adds for version 2 of the dialect. Before this are defined: SX_SIMD or
 * SX_REGISTER_TILES; SX_GPU for one; and where a group has several teams, SX_SUB_GROUPS or SX_WARPS. */
#if defined SX_SIMD || defined SX_GPU
#define SX_UNROLL _Pragma("unroll")
#else
/* A CPU's driver takes minutes to divide long code at its barriers. */
#define SX_UNROLL
#endif

#if defined SX_SUB_GROUPS
#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
#define SX_TEAM ((long)get_sub_group_id())
#define SX_TEAMS ((long)get_num_sub_groups())
#define SX_TEAM_MEMBER ((long)get_sub_group_local_id())
#define SX_TEAM_MEMBERS ((long)get_sub_group_size())
#define SX_TEAM_BARRIER() sub_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define SX_TEAM_REDUCTIONS(type) \
    HELPER type sx_team_sum_##type(type a, __local ulong *unused) { SX_TEAM_BARRIER(); return sub_group_reduce_add(a); } \
    HELPER type sx_team_max_##type(type a, __local ulong *unused) { SX_TEAM_BARRIER(); return sub_group_reduce_max(a); }

#elif defined SX_WARPS
/* Told the size of a group, its compiler spills so that more groups fit. It need not be told up to
 * this size, where each thread can have all 255 registers. */
#if SX_MEMBERS <= 256
#undef SX_KERNEL
#define SX_KERNEL __kernel
#endif
/* NVIDIA's driver has no sub-groups, but takes PTX. */
#define SX_TEAM ((long)((uint)get_local_id(0) / 32))
#define SX_TEAMS (SX_MEMBERS / 32)
#define SX_TEAM_MEMBER ((long)((uint)get_local_id(0) % 32))
#define SX_TEAM_MEMBERS 32
#define SX_TEAM_BARRIER() sx_sync_warp()
HELPER void sx_sync_warp(void) { __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }
HELPER uint sx_exchange(uint value, uint step) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(value) : "r"(step));
    return value;
}
#define sx_exchange_float(a, step) as_float(sx_exchange(as_uint(a), step))
#define sx_exchange_ulong(a, step) upsample(sx_exchange((uint)((a) >> 32), step), sx_exchange((uint)(a), step))
#define sx_exchange_long(a, step) as_long(sx_exchange_ulong(as_ulong(a), step))
#define sx_exchange_double(a, step) as_double(sx_exchange_ulong(as_ulong(a), step))
/* The two threads of a pair combine the same two values in the same order. */
#define SX_TEAM_REDUCTION(name, type, combined) \
    HELPER type name(type own, __local ulong *unused) { \
        SX_UNROLL for (uint step = 16; step > 0; step /= 2) { \
            type other = sx_exchange_##type(own, step); \
            type a = get_local_id(0) & step ? own : other, b = get_local_id(0) & step ? other : own; \
            own = combined; \
        } \
        sx_sync_warp(); \
        return own; \
    }
#define SX_TEAM_REDUCTIONS(type) \
    SX_TEAM_REDUCTION(sx_team_sum_##type, type, own + other) SX_TEAM_REDUCTION(sx_team_max_##type, type, a > b ? a : b)
HELPER int sx_dp4a(uint a, uint b) {
    int sum;
    __asm__("dp4a.s32.s32 %0, %1, %2, 0;" : "=r"(sum) : "r"(a), "r"(b));
    return sum;
}
#define SX_DOT_I8(a, b) sx_dp4a(a, b)
#endif

#ifdef SX_TEAMS
SX_TEAM_REDUCTIONS(float) SX_TEAM_REDUCTIONS(long) SX_TEAM_REDUCTIONS(ulong)
#ifdef SX_NO_F64
#define sx_team_sum_double sx_team_sum_float
#define sx_team_max_double sx_team_max_float
#else
SX_TEAM_REDUCTIONS(double)
#endif
#define SX_TEAM_SUM(type, value) SX_REDUCE(sx_team_sum_, type, value)
#define SX_TEAM_MAX(type, value) SX_REDUCE(sx_team_max_, type, value)
#endif

#ifndef SX_SIMD
#define SX_LOOP_LANES _Pragma("unroll 2")
HELPER float sx_from_f16(sx_f16 x) { return vload_half(0, (const half *)&x.bits); }
HELPER sx_f16 sx_to_f16(float x) {
    sx_f16 y;
    vstore_half_rte(x, 0, (half *)&y.bits);
    return y;
}
#define SX_F16_TO_F32(x) sx_from_f16(x)
#define SX_F32_TO_F16(x) sx_to_f16(x)
#endif

/* A kernel's pointers are made from these and their offsets. */
typedef __global const uchar *restrict sx_restrict_base;

#define SX_MATHS_2
#define copysignf(size, sign) copysign((float)(size), (float)(sign))
#define truncf(x) trunc((float)(x))
#define roundf(x) round((float)(x))
#define rintf(x) rint((float)(x))
#define exp2f(x) exp2((float)(x))
#define expm1f(x) expm1((float)(x))
#define log2f(x) log2((float)(x))
#define log10f(x) log10((float)(x))
#define log1pf(x) log1p((float)(x))
#define tanf(x) tan((float)(x))
