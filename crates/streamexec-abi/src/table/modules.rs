//! Source, and what kernels take.

use std::ffi::{c_char, c_void};

/// The backend cannot tell. This is also what an unknown kind means.
pub const SX_PARAMETER_UNKNOWN: u32 = 0;
pub const SX_PARAMETER_SCALAR: u32 = 1;
/// A buffer that the kernel only reads.
pub const SX_PARAMETER_READ: u32 = 2;
/// A buffer that the kernel may write.
pub const SX_PARAMETER_WRITE: u32 = 3;
/// Some other value, such as a struct.
pub const SX_PARAMETER_VALUE: u32 = 4;
/// Memory that a group's threads share, sized at launch.
pub const SX_PARAMETER_SHARED: u32 = 5;

pub const SX_U8: u32 = 1;
pub const SX_I8: u32 = 2;
pub const SX_U16: u32 = 3;
pub const SX_I16: u32 = 4;
pub const SX_U32: u32 = 5;
pub const SX_I32: u32 = 6;
pub const SX_U64: u32 = 7;
pub const SX_I64: u32 = 8;
pub const SX_F16: u32 = 9;
pub const SX_BF16: u32 = 10;
pub const SX_F32: u32 = 11;
pub const SX_F64: u32 = 12;

/// Gives one line to replace a portable kernel's head, up to and including its opening brace.
///
/// It gets two lists: each parameter as C with its name, such as `sx_f32 a` or
/// `GLOBAL const sx_f32 * x`, and the names alone. A pointer always has GLOBAL. In version 2 of the
/// dialect, a const `restrict` one is `SX_RESTRICT(GLOBAL const sx_f32 *) x`, whose macro the
/// dialect defines. So use each text whole, as a declaration. The line may take the
/// arguments in any way, but has to open a function's body in which each of those parameters is
/// declared, and `char sx_scope` too, by whose size the dialect knows that it is in a kernel.
/// The runtime copies it at once, so one buffer can serve each call.
pub type sx_head = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        kernel: *const c_char,
        parameters: *const *const c_char,
        names: *const *const c_char,
    ) -> *const c_char,
>;

/// What a module is made from.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_source {
    pub size: usize,
    pub format: *const c_char,
    pub data: *const c_void,
    pub len: usize,
    /// The file name for messages.
    pub name: *const c_char,
    /// Pairs of macros.
    pub defines: *const *const c_char,
    /// The list of arguments for the compiler.
    pub options: *const *const c_char,
    /// For portable source, gives the whole text to compile: `prelude`, the dialect, the defines,
    /// and the source with its own line numbers. Call it on this thread, and with the pointer that
    /// `load` was given. The text is valid until `load` returns.
    ///
    /// The prelude is your text, from which the dialect builds FOR, ONCE and the rest. A "member" is
    /// one thread of a group. The prelude has to define all of these, and no later dialect asks for
    /// more. "Empty" means defined as nothing.
    ///
    /// Types:
    /// - sx_u8 to sx_u64, sx_i8 to sx_i64, sx_f32 and sx_f64, of exactly those widths. If the
    ///   device has no 64-bit floats, define SX_NO_F64 in place of sx_f64.
    /// - sx_f16 and sx_bf16: two different structs, each with the one field `sx_u16 bits`.
    /// - Pointers to different ones of these may alias, so turn strict aliasing off.
    ///
    /// Qualifiers, which may be empty where there is one address space:
    /// - GLOBAL stands before the type of a pointer into a buffer.
    /// - SHARED declares an array that a group's members share, in a kernel's body. SX_PTR stands
    ///   before the type of a pointer into one.
    /// - CONSTANT declares a table outside any function, and HELPER a function that kernels call.
    ///   In C they are `static const` and `static inline`.
    ///
    /// The group:
    /// - GROUP_X to GROUP_Z are its index, and GROUPS_X to GROUPS_Z the grid's size, as sx_i64. Only a
    ///   kernel's own body uses them, so they may name a hidden parameter that your head adds.
    /// - SX_MEMBER is this thread's index, from 0, and SX_MEMBERS the number of them, which is what
    ///   sx_kernel_info reports as `members[0]`. With one member they are 0 and 1.
    /// - SX_BARRIER() is an expression that waits for all members, and makes their writes to buffers
    ///   and shared arrays visible to each other. With one member it is `((void)0)`.
    /// - SX_SUM(type, value) and SX_MAX(type, value) are expressions that all members evaluate
    ///   together. Each gives every member the sum or maximum of all their values, and acts as a
    ///   barrier. `type` is any integer or float type. With one member they are `(value)`.
    ///
    /// Loops:
    /// - SX_LOOP stands before a `for` whose iterations are independent, so it may be a request to
    ///   vectorise, such as `_Pragma("omp simd")`. SX_LOOP_SUM(name) and SX_LOOP_MAX(name) stand
    ///   before one that also reduces into the variable `name`. All three may be empty.
    ///
    /// Atomics, which are expressions that give the old value and order nothing else. `pointer` is
    /// into a buffer or a shared array. They must be atomic among all groups that run at once.
    /// - SX_ATOMIC(operation, pointer, value), on sx_u32 and sx_i32. `operation` is one of the words
    ///   add, min, max, and, or, xor and xchg, to paste into a name with `##`.
    /// - SX_ATOMIC_CAS(pointer, expected, value), on the same types.
    /// - SX_ATOMIC_ADD_F32(pointer, value) and SX_ATOMIC_ADD_U64(pointer, value). On a device without
    ///   the second, let it expand to something that does not compile.
    ///
    /// Maths:
    /// - f32_bits(float) and f32_from_bits(sx_u32), which reinterpret the bits; INFINITY and NAN.
    /// - expf, logf, sqrtf, rsqrtf, tanhf, sinf, cosf, powf, erff, fabsf, floorf, ceilf, fmaf, fminf
    ///   and fmaxf, within the error bounds of OpenCL's full profile. Use no fast-math option.
    ///
    /// The dialect refuses a misplaced construct with a struct inside `sizeof`. If your language does
    /// not allow that, as C++ does not, also define SX_REQUIRE(condition, name): an expression that
    /// fails to compile, showing `name`, where the constant `condition` is false.
    ///
    /// The text has two prototypes of a function `sx_declared_KERNEL` before each kernel. They check
    /// the runtime's reading of the parameters, and nothing defines or calls that function.
    pub assemble: Option<
        unsafe extern "C" fn(
            source: *const sx_source,
            prelude: *const c_char,
            head: sx_head,
            context: *mut c_void,
        ) -> *const c_char,
    >,
    /// Not 0 if the data is text. A NUL then follows its `len` bytes.
    pub is_text: u32,
    /// How many threads the user asks for in each group, or 0 to leave that to the backend.
    pub members: u32,
}

/// One parameter of a kernel.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_parameter {
    pub size: usize,
    pub name: *const c_char,
    /// One of SX_PARAMETER_*.
    pub kind: u32,
    /// The type of a scalar, or of a buffer's elements: SX_U8 to SX_F64.
    pub scalar: u32,
}

/// What the runtime checks a kernel's launches against.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_kernel_info {
    pub size: usize,
    /// A list, where NULL means that they are unknown. The runtime knows a portable kernel's.
    pub parameters: *const *const sx_parameter,
    /// How many elements each group takes, where the runtime chooses the groups. The default is 1.
    pub elements_per_group: u32,
    /// Not 0 if `check_launch` need see only launches with `shared_bytes`.
    pub checks_only_shared: u32,
    /// The threads of a group, where a launch names none. The default is 1.
    pub members: [u32; 3],
    /// The most threads that a launch may name, if it may choose.
    pub max_members: u32,
}
