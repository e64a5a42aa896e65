/* To NVRTC `restrict` also promises that no other thread writes there, even across a barrier. */
#define restrict
#define __restrict
#define __restrict__

/* Words of C that C++ spells otherwise, and words of C++ that are only names in C. */
#define _Bool bool
#define _Alignas(x) __attribute__((__aligned__(x)))
#define _Static_assert static_assert
#define catch sx_catch
#define class sx_class
#define concept sx_concept
#define delete sx_delete
#define explicit sx_explicit
#define export sx_export
#define friend sx_friend
#define mutable sx_mutable
#define new sx_new
#define operator sx_operator
#define protected sx_protected
#define public sx_public
#define requires sx_requires
#define template sx_template
#define this sx_this
#define throw sx_throw
#define try sx_try
#define typename sx_typename
#define using sx_using
#define virtual sx_virtual
