/* What CUDA adds for version 2 of the dialect. */
#define SX_UNROLL _Pragma("unroll")
#define SX_LOOP_LANES _Pragma("unroll 2")
#define SX_REGISTER_TILES
#define SX_PANELS 2

template <class T> using sx_restrict = T __restrict__;
#define SX_RESTRICT(type) sx_restrict<type>

/* A team is a warp, where the group has only whole ones. */
#if SX_MEMBERS % 32 == 0
#define SX_TEAM ((sx_i64)(sx_member() / 32))
#define SX_TEAMS (SX_MEMBERS / 32)
#define SX_TEAM_MEMBER ((sx_i64)(sx_member() % 32))
#define SX_TEAM_MEMBERS 32
#define SX_TEAM_BARRIER() __syncwarp()
/* The two threads of a pair combine the same two values, so all end with the same bits. */
template <bool sum, class T> HELPER T sx_reduce_warp(T value) {
    for (unsigned step = 16; step > 0; step /= 2) {
        T other = (T)__shfl_xor_sync(0xffffffffu, value, step);
        value = sum || threadIdx.x & step ? sx_combine<sum>(value, other) : sx_combine<sum>(other, value);
    }
    __syncwarp();
    return value;
}
#define SX_TEAM_SUM(type, value) sx_reduce_warp<true, type>(value)
#define SX_TEAM_MAX(type, value) sx_reduce_warp<false, type>(value)
#endif

HELPER float sx_from_f16(sx_f16 x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}
HELPER sx_f16 sx_to_f16(float x) {
    sx_f16 y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
    return y;
}
#define SX_F16_TO_F32(x) sx_from_f16(x)
#define SX_F32_TO_F16(x) sx_to_f16(x)

#if __CUDA_ARCH__ >= 610
HELPER int sx_dp4a(sx_u32 a, sx_u32 b) {
    int sum;
    asm("dp4a.s32.s32 %0, %1, %2, 0;" : "=r"(sum) : "r"(a), "r"(b));
    return sum;
}
#define SX_DOT_I8(a, b) sx_dp4a(a, b)
#endif

#define SX_MATHS_2
