/* The portable dialect in OpenCL C 1.2. SX_MEMBERS is defined before this. */

/* Pointers of different types may alias, and OpenCL has no option that says so. */
#define SX_ALIAS __attribute__((may_alias))
typedef uchar sx_u8;            typedef char sx_i8;
typedef ushort SX_ALIAS sx_u16; typedef short SX_ALIAS sx_i16;
typedef uint SX_ALIAS sx_u32;   typedef int SX_ALIAS sx_i32;
typedef ulong SX_ALIAS sx_u64;  typedef long SX_ALIAS sx_i64;
typedef float SX_ALIAS sx_f32;
typedef struct SX_ALIAS { sx_u16 bits; } sx_f16;
typedef struct SX_ALIAS { sx_u16 bits; } sx_bf16;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double SX_ALIAS sx_f64;
#else
#define SX_NO_F64
#endif

#define STREAMEXEC_OPENCL 1
#define GLOBAL __global
#define SHARED __local
#define SX_PTR __local
#define CONSTANT __constant
#define HELPER static inline
#define SX_KERNEL __kernel __attribute__((reqd_work_group_size(SX_MEMBERS, 1, 1)))

#define GROUP_X ((long)get_group_id(0))
#define GROUP_Y ((long)get_group_id(1))
#define GROUP_Z ((long)get_group_id(2))
#define GROUPS_X ((long)get_num_groups(0))
#define GROUPS_Y ((long)get_num_groups(1))
#define GROUPS_Z ((long)get_num_groups(2))

#define SX_LOOP
#define SX_LOOP_SUM(name)
#define SX_LOOP_MAX(name)

#if SX_MEMBERS == 1
#define SX_MEMBER 0
#define SX_BARRIER() ((void)0)
/* PoCL 7 adds barriers to the loops that all threads run alike, and in a group of one it can then
 * run the code between two of them twice. After this test, it cannot tell that any loop is such. */
#define SX_KERNEL_START if (get_local_id(0) != 0) return;
#define SX_SUM(type, value) (value)
#define SX_MAX(type, value) (value)
#else
#define SX_MEMBER ((long)get_local_id(0))
#define SX_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define SX_KERNEL_START __local ulong sx_scratch[SX_MEMBERS];

/* Folds the upper half of the threads' values onto the lower until one is left. The last barrier
 * keeps the next reduction from overwriting a result that a thread has yet to read. */
#define SX_REDUCTION(name, type, combined) \
    HELPER type name(type a, __local ulong *scratch) { \
        __local type *all = (__local type *)scratch; \
        int member = get_local_id(0); \
        all[member] = a; \
        SX_BARRIER(); \
        for (int left = SX_MEMBERS; left > 1; left = (left + 1) / 2) { \
            if (member < left / 2) { \
                type a = all[member], b = all[member + (left + 1) / 2]; \
                all[member] = combined; \
            } \
            SX_BARRIER(); \
        } \
        a = all[0]; \
        SX_BARRIER(); \
        return a; \
    }
#define SX_REDUCTIONS(type) \
    SX_REDUCTION(sx_sum_##type, type, a + b) SX_REDUCTION(sx_max_##type, type, a > b ? a : b)
SX_REDUCTIONS(float) SX_REDUCTIONS(long) SX_REDUCTIONS(ulong)
#ifdef SX_NO_F64
#define sx_sum_double sx_sum_float
#define sx_max_double sx_max_float
#else
SX_REDUCTIONS(double)
#endif

/* The conditions are constant, so only one call is compiled. */
#define SX_REDUCE(how, type, value) \
    ((type)0.5f != 0 ? (sizeof(type) == 8 ? (type)how##double(value, sx_scratch) \
                                          : (type)how##float(value, sx_scratch)) \
     : (type)-1 > 0  ? (type)how##ulong(value, sx_scratch) \
                     : (type)how##long(value, sx_scratch))
#define SX_SUM(type, value) SX_REDUCE(sx_sum_, type, value)
#define SX_MAX(type, value) SX_REDUCE(sx_max_, type, value)
#endif

#define f32_bits(x) as_uint((float)(x))
#define f32_from_bits(bits) as_float((uint)(bits))

/* OpenCL C 1.2 has no pointer that reaches both kinds of memory, hence the overloads. */
#define SX_OVERLOAD HELPER __attribute__((overloadable))
#define SX_ADD_FLOAT(space) \
    SX_OVERLOAD float sx_add_float(space float *pointer, float value) { \
        volatile space uint *bits = (volatile space uint *)pointer; \
        uint old, found = atomic_or(bits, 0); \
        do old = found, found = atomic_cmpxchg(bits, old, as_uint(as_float(old) + value)); \
        while (found != old); \
        return as_float(old); \
    }
SX_ADD_FLOAT(__global) SX_ADD_FLOAT(__local)

/* A lone thread has nobody to race with in shared memory. */
#define SX_ADD(type) \
    SX_OVERLOAD type sx_add(__global type *pointer, type value) { return atomic_add(pointer, value); } \
    SX_OVERLOAD type sx_add(__local type *pointer, type value) { \
        return SX_MEMBERS == 1 ? (*(__local uint *)pointer += value) - value : atomic_add(pointer, value); \
    }
SX_ADD(uint) SX_ADD(int)

#define SX_ATOMIC(operation, pointer, value) SX_ATOMIC_##operation(pointer, value)
#define SX_ATOMIC_add sx_add
#define SX_ATOMIC_min atomic_min
#define SX_ATOMIC_max atomic_max
#define SX_ATOMIC_and atomic_and
#define SX_ATOMIC_or atomic_or
#define SX_ATOMIC_xor atomic_xor
#define SX_ATOMIC_xchg atomic_xchg
#define SX_ATOMIC_CAS(pointer, expected, value) atomic_cmpxchg(pointer, expected, value)
#define SX_ATOMIC_ADD_F32(pointer, value) sx_add_float(pointer, value)
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define SX_ATOMIC_ADD_U64(pointer, value) atom_add(pointer, (ulong)(value))
#else
#define SX_ATOMIC_ADD_U64(pointer, value) this_device_has_no_64_bit_atomics
#endif

#define expf(x) exp((float)(x))
#define logf(x) log((float)(x))
#define sqrtf(x) sqrt((float)(x))
#define rsqrtf(x) rsqrt((float)(x))
#define tanhf(x) tanh((float)(x))
#define sinf(x) sin((float)(x))
#define cosf(x) cos((float)(x))
#define erff(x) erf((float)(x))
#define fabsf(x) fabs((float)(x))
#define floorf(x) floor((float)(x))
#define ceilf(x) ceil((float)(x))
#define powf(x, y) pow((float)(x), (float)(y))
#define fminf(a, b) fmin((float)(a), (float)(b))
#define fmaxf(a, b) fmax((float)(a), (float)(b))
#define fmaf(a, b, c) fma((float)(a), (float)(b), (float)(c))
