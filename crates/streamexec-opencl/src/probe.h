
/* The text between a source and its probe kernel. */
#pragma clang diagnostic ignored "-Weverything"
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_device_enqueue)
#define SX_HAS_QUEUES 1
#else
#define SX_HAS_QUEUES 0
#endif
#define SX_IS(a, b) __builtin_types_compatible_p(a, b)
