/* What the host adds for version 2 of the dialect. */
#define SX_SIMD
#define SX_RESTRICT(type) type __restrict
#ifdef __clang__
#define SX_UNROLL SX_PRAGMA(unroll)
#else
#define SX_UNROLL SX_PRAGMA(GCC unroll 64)
#endif

#define SX_CLAUSE_SUM(name) reduction(+ : name)
#define SX_CLAUSE_MAX(name) reduction(max : name)
#define SX_EXPANDED_PRAGMA(text) SX_PRAGMA(text)
#define SX_REDUCTIONS(how1, name1, how2, name2) \
    SX_EXPANDED_PRAGMA(omp simd SX_CLAUSE_##how1(name1) SX_CLAUSE_##how2(name2))
#ifdef __clang__
/* It gets no maximum, as with SX_LOOP_MAX. */
#define SX_LOOP_REDUCE2(how1, name1, how2, name2) SX_REDUCTIONS_##how1##_##how2(name1, name2)
#define SX_REDUCTIONS_SUM_SUM(name1, name2) SX_REDUCTIONS(SUM, name1, SUM, name2)
#define SX_REDUCTIONS_SUM_MAX(name1, name2)
#define SX_REDUCTIONS_MAX_SUM(name1, name2)
#define SX_REDUCTIONS_MAX_MAX(name1, name2)
#else
#define SX_LOOP_REDUCE2(how1, name1, how2, name2) SX_REDUCTIONS(how1, name1, how2, name2)
#endif
