/* The portable dialect in CUDA C++, with no header. SX_MEMBERS is defined before this. */
typedef unsigned char sx_u8;       typedef signed char sx_i8;
typedef unsigned short sx_u16;     typedef short sx_i16;
typedef unsigned int sx_u32;       typedef int sx_i32;
typedef unsigned long long sx_u64; typedef long long sx_i64;
typedef float sx_f32;              typedef double sx_f64;
typedef struct { sx_u16 bits; } sx_f16;
typedef struct { sx_u16 bits; } sx_bf16;

/* `sx_scope` is never used, and the tests of a type compare unsigned numbers with zero. */
#pragma nv_diag_suppress 177, 186, 550

#define STREAMEXEC_CUDA 1
#define GLOBAL
#define SHARED __shared__
#define SX_PTR
/* Not `__constant__`, which is slow where the threads read different elements. */
#define CONSTANT static __device__ const
#define HELPER static __device__ __forceinline__

/* Through functions, since the source may have a macro named `x`. */
#define SX_INDEX(name, field) HELPER unsigned name() { return field; }
SX_INDEX(sx_group_x, blockIdx.x) SX_INDEX(sx_group_y, blockIdx.y) SX_INDEX(sx_group_z, blockIdx.z)
SX_INDEX(sx_groups_x, gridDim.x) SX_INDEX(sx_groups_y, gridDim.y) SX_INDEX(sx_groups_z, gridDim.z)
SX_INDEX(sx_member, threadIdx.x)
#define GROUP_X ((sx_i64)sx_group_x())
#define GROUP_Y ((sx_i64)sx_group_y())
#define GROUP_Z ((sx_i64)sx_group_z())
#define GROUPS_X ((sx_i64)sx_groups_x())
#define GROUPS_Y ((sx_i64)sx_groups_y())
#define GROUPS_Z ((sx_i64)sx_groups_z())

#define SX_MEMBER ((sx_i64)sx_member())
#define SX_BARRIER() __syncthreads()
#define SX_LOOP
#define SX_LOOP_SUM(name)
#define SX_LOOP_MAX(name)
#define SX_REQUIRE(condition, message) ((void)[] { static_assert(condition, #message); })

#define INFINITY (1.0f / 0.0f)
#define NAN (0.0f / 0.0f)
#define f32_bits(x) __float_as_uint(x)
#define f32_from_bits(bits) __uint_as_float(bits)

template <bool sum, class T> HELPER T sx_combine(T a, T b) { return sum ? a + b : a > b ? a : b; }

/* Whole warps fold by shuffles first. Every thread then folds what is left in the same order, so
 * all get the same bits. The last barrier keeps the next reduction from overwriting those parts. */
#define SX_LANES (SX_MEMBERS % 32 == 0 ? 32 : 1)
template <bool sum, class T> HELPER T sx_reduce(T value) {
    __shared__ T parts[SX_MEMBERS / SX_LANES];
    for (int step = SX_LANES / 2; step > 0; step /= 2)
        value = sx_combine<sum>(value, (T)__shfl_down_sync(0xffffffffu, value, step));
    if (threadIdx.x % SX_LANES == 0) parts[threadIdx.x / SX_LANES] = value;
    __syncthreads();
    value = parts[0];
    for (int part = 1; part < SX_MEMBERS / SX_LANES; part++) value = sx_combine<sum>(value, parts[part]);
    __syncthreads();
    return value;
}
#define SX_SUM(type, value) sx_reduce<true, type>(value)
#define SX_MAX(type, value) sx_reduce<false, type>(value)

/* Other backends have these operations for no other types, so no others are declared. */
#define SX_ATOMICS(T) \
    HELPER T sx_atomic_add(volatile T *to, T value) { return atomicAdd((T *)to, value); } \
    HELPER T sx_atomic_min(volatile T *to, T value) { return atomicMin((T *)to, value); } \
    HELPER T sx_atomic_max(volatile T *to, T value) { return atomicMax((T *)to, value); } \
    HELPER T sx_atomic_and(volatile T *to, T value) { return atomicAnd((T *)to, value); } \
    HELPER T sx_atomic_or(volatile T *to, T value) { return atomicOr((T *)to, value); } \
    HELPER T sx_atomic_xor(volatile T *to, T value) { return atomicXor((T *)to, value); } \
    HELPER T sx_atomic_xchg(volatile T *to, T value) { return atomicExch((T *)to, value); } \
    HELPER T sx_atomic_cas(volatile T *to, T old, T value) { return atomicCAS((T *)to, old, value); }
SX_ATOMICS(sx_u32) SX_ATOMICS(sx_i32)
HELPER float sx_atomic_add_f32(volatile float *to, float value) { return atomicAdd((float *)to, value); }
HELPER sx_u64 sx_atomic_add_u64(volatile sx_u64 *to, sx_u64 value) { return atomicAdd((sx_u64 *)to, value); }

#define SX_ATOMIC(operation, pointer, value) sx_atomic_##operation(pointer, value)
#define SX_ATOMIC_CAS(pointer, expected, value) sx_atomic_cas(pointer, expected, value)
#define SX_ATOMIC_ADD_F32(pointer, value) sx_atomic_add_f32(pointer, value)
#define SX_ATOMIC_ADD_U64(pointer, value) sx_atomic_add_u64(pointer, value)
