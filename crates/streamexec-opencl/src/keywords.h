/* Words of C that mean something else in portable source. They follow the rest of the prelude. */
#define float sx_f32
#ifndef SX_NO_F64
#define double sx_f64
#endif

#if SX_MEMBERS > 1
/* To the compiler `restrict` also promises that no other thread writes there, even across a barrier. */
#define restrict
#define __restrict
#define __restrict__
#endif
