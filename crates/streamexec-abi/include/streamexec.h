// A streamexec backend as a shared library. SPDX-License-Identifier: MIT OR Apache-2.0
//
// The library exports streamexec_backend, which gives a table of functions, sx_backend. Start there.
//
// Growth. Each struct starts with its size, and later versions only add fields at the end. Set
// `size` to sizeof. Zero or NULL always means "none" or "the default", and so does a field that a
// shorter struct lacks. Ask SX_HAS before reading a field that version 1.0 did not have. A later
// runtime sends a new kind of command, argument or value only to a library that declares a new flag
// or entry for it. It ignores flags that it does not know, and so must the library.
//
// Text is UTF-8 and ends in NUL. A list is an array of pointers that ends in NULL, and may be NULL
// itself if it is empty. A list of pairs has a key, its value, the next key, and so on.
//
// Lifetimes. What either side passes is valid only during the call. So a stream that queues a command
// copies its struct, a fill's pattern, and a launch's arguments with their values. These outlive a call:
//
//   From the runtime                           Valid until
//   a copy's source_host and target_host       an event says that the copy has finished
//   the memory and kernel that a command names an event says that the command has finished
//   sx_create_stream's monitor                 the stream is destroyed, and each retain is released
//   notify_event's wake and context            wake is called
//   the text that `assemble` gives             `load` returns
//
//   From the library                           Has to stay valid until
//   sx_backend, with its names and lists       the process ends
//   an sx_error, with its texts                its `release` is called, or for ever if it has none
//   the `host` of an allocation, or of `map`   `deallocate`, or `unmap`
//   the list from kernel_names                 the module is destroyed
//   an sx_kernel_info                          the kernel is destroyed
//
// The runtime destroys each handle once, after all handles that were made from it, and never unloads
// the library. No exception or longjmp may leave a function.
//
// Threads. Any thread may call any function at any time, except where it says otherwise.
//
// This file is generated from the crate's `table` module.

#ifndef STREAMEXEC_H
#define STREAMEXEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SX_HAS(type, pointer, field) \
    ((pointer)->size >= offsetof(type, field) + sizeof((pointer)->field))

// One of an sx_launch's arguments, whose size is the runtime's.
#define SX_ARGUMENT(launch, index) \
    ((const sx_argument *)((const char *)(launch)->arguments + \
                           (index) * *(const size_t *)(launch)->arguments))

// The major version. It changes only if a library built for an earlier one would not work.
#define SX_VERSION 1

// `len` bytes at `value`: a scalar or a struct. They need not be aligned, so use memcpy.
#define SX_ARGUMENT_VALUE 0

// A buffer that the kernel only reads.
#define SX_ARGUMENT_READ 1

// A buffer that the kernel may read and write.
#define SX_ARGUMENT_WRITE 2

// A buffer with no elements: a null pointer.
#define SX_ARGUMENT_EMPTY 3

// `len` bytes that a group's threads share.
#define SX_ARGUMENT_SHARED 4

// A buffer that the kernel reads in some other way. These come last, and have no parameter.
#define SX_ARGUMENT_INDIRECT_READ 5

// The same, for one that it may also write.
#define SX_ARGUMENT_INDIRECT_WRITE 6

// Any dedicated processor but a GPU. This is also what an unknown kind means.
#define SX_KIND_ACCELERATOR 0

#define SX_KIND_GPU 1

#define SX_KIND_CPU 2

// No hardware at all. `auto` never picks it.
#define SX_KIND_SIMULATED 3

// `numa_node` is known.
#define SX_NUMA_NODE_KNOWN 1

// The device shares the host's memory.
#define SX_INTEGRATED 2

// It is reached through a vendor-neutral layer.
#define SX_LAYERED 4

// Its events tell the time between them.
#define SX_TIMING 8

// Its streams have priorities.
#define SX_PRIORITIES 16

// It copies many rows in one call.
#define SX_COPY_2D 32

// It has `map`.
#define SX_MAPPING 64

// One stream may write a part of an allocation while another, or the host, uses another part.
#define SX_CONCURRENT_WRITES 128

// An allocation may be cut into several buffers. This needs SX_CONCURRENT_WRITES.
#define SX_SPLITTING 256

// A copy with host memory that is not from `allocate_host` blocks the thread that queues it.
#define SX_UNPINNED_COPIES_BLOCK 512

// It has to be given the indirect arguments too.
#define SX_INDIRECT_ARGUMENTS 1024

// It never reports SX_ERROR_LOST, so it may copy straight to and from a caller's memory.
#define SX_NEVER_LOST 2048

// It puts work off until `notify_event` or `wait_event` asks for it, or a few queries have.
#define SX_ON_DEMAND 4096

// Each buffer is to be a new allocation.
#define SX_FRESH_MEMORY 8192

// Users may be given its handles of executors, streams and memory, to call its own functions with.
#define SX_NATIVE_CALLS 16384

// Its kernels take 64-bit floats, and compute with them. No kernel is refused for lack of this flag.
#define SX_HAS_F64 32768

// Its kernels have 64-bit atomics. No kernel is refused for lack of this flag.
#define SX_HAS_ATOMICS_64 65536

// `wait` takes the events of the library's other devices that have this flag. If that device is
// lost, the wait still ends, once the device has stopped using memory, and `query` gives the error.
#define SX_CROSS_DEVICE_WAITS 131072

// Its streams start nothing until `record`. The runtime then calls that soon after queueing work.
#define SX_BATCHES_COMMANDS 262144

#define SX_WAIT_BLOCK 1

#define SX_WAIT_YIELD 2

#define SX_WAIT_SPIN 3

// The driver refused. This is also what an unknown code means.
#define SX_ERROR_DRIVER 0

// The driver's own library is not there.
#define SX_ERROR_LIBRARY_MISSING 1

// The driver did not start.
#define SX_ERROR_INIT_FAILED 2

#define SX_ERROR_NO_DEVICES 3

#define SX_ERROR_INVALID_ARGUMENT 4

#define SX_ERROR_CONFLICT 5

#define SX_ERROR_UNSUPPORTED 6

// The device is full now. The runtime frees its cache, and tries again.
#define SX_ERROR_OUT_OF_MEMORY 7

#define SX_ERROR_TOO_LARGE 8

#define SX_ERROR_BUSY 9

#define SX_ERROR_TIMED_OUT 10

#define SX_ERROR_COMPILE 11

// A command failed while it ran.
#define SX_ERROR_FAILED 12

// The device can no longer be used. What it may still be using is never freed.
#define SX_ERROR_LOST 13

// The backend cannot tell. This is also what an unknown kind means.
#define SX_PARAMETER_UNKNOWN 0

#define SX_PARAMETER_SCALAR 1

// A buffer that the kernel only reads.
#define SX_PARAMETER_READ 2

// A buffer that the kernel may write.
#define SX_PARAMETER_WRITE 3

// Some other value, such as a struct.
#define SX_PARAMETER_VALUE 4

// Memory that a group's threads share, sized at launch.
#define SX_PARAMETER_SHARED 5

#define SX_U8 1

#define SX_I8 2

#define SX_U16 3

#define SX_I16 4

#define SX_U32 5

#define SX_I32 6

#define SX_U64 7

#define SX_I64 8

#define SX_F16 9

#define SX_BF16 10

#define SX_F32 11

#define SX_F64 12

// A place in a stream's work.
typedef struct sx_event sx_event;

// A device's context.
typedef struct sx_executor sx_executor;

// One entry point of a module. Several streams may launch it at once.
typedef struct sx_kernel sx_kernel;

// One allocation.
typedef struct sx_memory sx_memory;

// Loaded code.
typedef struct sx_module sx_module;

// The library's own state for one manager. Like each handle, it may have any value, even NULL.
typedef struct sx_platform sx_platform;

// A first-in, first-out queue of work.
typedef struct sx_stream sx_stream;

// A failure. A function that returns a pointer to one returns NULL for success.
typedef struct sx_error {
  size_t size;
  // One of SX_ERROR_*.
  uint64_t code;
  // The cause. The runtime adds the platform, the device and the operation.
  const char *message;
  // The driver's own code.
  int64_t driver_code;
  // What usually fixes it.
  const char *fix;
  // A compiler's log.
  const char *log;
  // What was being done, as in "cannot run saxpy", where the runtime cannot know.
  const char *operation;
  // Called once the runtime has copied the error. A constant error needs none.
  void (*release)(const struct sx_error *error);
} sx_error;

// A device, described without a context. The runtime sends it only what it declares here.
typedef struct sx_device {
  size_t size;
  // The product's name.
  const char *name;
  uint64_t memory_bytes;
  // Any of the flags from SX_NUMA_NODE_KNOWN on.
  uint64_t flags;
  // Its place in its list. The runtime fills this in.
  size_t ordinal;
  // One of `uuid:` and 32 hexadecimal digits, `pci:0000:3b:00.0`, `cpus:0-3` and `driver:name/0`.
  // The default is the PCI address, or else the platform's name and the ordinal.
  const char *identity;
  const char *vendor;
  const char *driver;
  const char *driver_version;
  // Such as `0000:3b:00.0`.
  const char *pci_address;
  // Such as `0-3,8`, if it is a set of the machine's CPUs.
  const char *cpus;
  // The list of formats that `load` takes. `portable` is the kernel dialect.
  const char *const *formats;
  // Pairs of a format that it would take if something were installed, and what to do.
  const char *const *missing_formats;
  // Pairs of whatever else is known. They come back in `open`.
  const char *const *attributes;
  // The default is all of the memory.
  uint64_t max_allocation;
  // Of every allocation: a power of two, and 64 by default.
  size_t alignment;
  // The most that a group's threads can share. 0 means none.
  size_t max_shared_bytes;
  // One of SX_KIND_*.
  uint32_t kind;
  uint32_t numa_node;
  // The default is 1.
  uint32_t compute_units;
  // The longest pattern that `fill` takes: 0, 1, 2, 4, 8 or 16. It gets the shorter ones too.
  uint32_t max_fill_pattern;
  // The defaults are 2^31 - 1, 65,535 and 65,535.
  uint32_t max_groups[3];
  // The most threads of a group. The default is 1.
  uint32_t max_members;
} sx_device;

// Which devices to describe.
typedef struct sx_describe {
  size_t size;
  // Pairs of the platform's options.
  const char *const *options;
  // Call this for each device, on this thread.
  void (*add)(void *context, const struct sx_device *device);
  void *context;
  // For `partition`: the device to split.
  const struct sx_device *parent;
  // For `partition`: how, such as `equally:4`, `counts:2,6` or `numa`.
  const char *partition;
} sx_describe;

// Which device to open, and how.
typedef struct sx_open {
  size_t size;
  // As it was described.
  const struct sx_device *device;
  // Pairs of the platform's options.
  const char *const *platform_options;
  // Pairs of the device's options.
  const char *const *options;
  // The most bytes that the runtime will allocate, unless the user changes that later. The
  // runtime keeps to it by itself.
  uint64_t memory_limit;
  // One of SX_WAIT_*, if the user has chosen. The runtime applies it by itself.
  uint64_t wait;
} sx_open;

// What to allocate.
typedef struct sx_allocate {
  size_t size;
  // At least one.
  size_t bytes;
  // The device's.
  size_t alignment;
  // Not 0 if this thread has just been refused the same.
  uint64_t retry;
} sx_allocate;

// A stream's record of failure, for a backend whose commands can fail one by one. It is valid
// until the stream has been destroyed, and until each `retain` has had its `release`.
typedef struct sx_monitor {
  size_t size;
  // Whether to run a command, or to skip it. Ask only once all that is before it on the stream
  // has finished, waits included. A device that cannot skip work need not ask.
  bool (*admits)(const struct sx_monitor *monitor, uint64_t sequence);
  // Reports that a command failed. Do so before any event behind it completes.
  void (*fail)(const struct sx_monitor *monitor, uint64_t sequence, const struct sx_error *error);
  void (*retain)(const struct sx_monitor *monitor);
  void (*release)(const struct sx_monitor *monitor);
} sx_monitor;

// What stream to create.
typedef struct sx_create_stream {
  size_t size;
  const struct sx_monitor *monitor;
  // -1 for low, 0 for normal and 1 for high.
  int64_t priority;
} sx_create_stream;

// A copy of one or more rows. Each side is an allocation with an offset, or else host memory. At
// least one is the stream's own device, and no byte is on both.
typedef struct sx_copy {
  size_t size;
  // Its number for the monitor.
  uint64_t sequence;
  struct sx_memory *source;
  size_t source_offset;
  // If this is not NULL, it is the source. It need not be pinned.
  const void *source_host;
  struct sx_memory *target;
  size_t target_offset;
  // If this is not NULL, it is the target.
  void *target_host;
  // The bytes in a row: at least one.
  size_t width;
  // 1, unless the device declares SX_COPY_2D.
  size_t rows;
  // The bytes from one row to the next: at least `width`.
  size_t source_pitch;
  size_t target_pitch;
  // The allocation that the host's side lies in, if that came from this executor's `allocate_host`.
  struct sx_memory *pinned;
  // How many bytes into that the first row starts.
  size_t pinned_offset;
} sx_copy;

// What to map.
typedef struct sx_map {
  size_t size;
  struct sx_memory *memory;
  size_t offset;
  size_t len;
  // Not 0 if the host may write as well as read.
  uint64_t write;
} sx_map;

// A fill with a repeated pattern.
typedef struct sx_fill {
  size_t size;
  // Its number for the monitor.
  uint64_t sequence;
  struct sx_memory *target;
  size_t offset;
  // At least one.
  size_t len;
  const void *pattern;
  // A power of two that divides `offset` and `len`. Those have no other alignment.
  size_t pattern_len;
} sx_fill;

// A launch, within the limits of its device and its kernel.
typedef struct sx_launch {
  size_t size;
  // Its number for the monitor.
  uint64_t sequence;
  struct sx_kernel *kernel;
  // Read them with SX_ARGUMENT.
  const void *arguments;
  size_t argument_count;
  // For each group, beyond what the kernel declares.
  size_t shared_bytes;
  // At least one in each dimension.
  uint32_t groups[3];
  // The threads of each group.
  uint32_t members[3];
} sx_launch;

// What an event is for.
typedef struct sx_record {
  size_t size;
  // Not 0 if `elapsed` will be asked of it.
  uint64_t timed;
} sx_record;

// Gives one line to replace a portable kernel's head, up to and including its opening brace.
//
// It gets two lists: each parameter as C with its name, such as `sx_f32 a` or
// `GLOBAL const sx_f32 * x`, and the names alone. A pointer always has GLOBAL. In version 2 of the
// dialect, a const `restrict` one is `SX_RESTRICT(GLOBAL const sx_f32 *) x`, whose macro the
// dialect defines. So use each text whole, as a declaration. The line may take the
// arguments in any way, but has to open a function's body in which each of those parameters is
// declared, and `char sx_scope` too, by whose size the dialect knows that it is in a kernel.
// The runtime copies it at once, so one buffer can serve each call.
typedef const char *(*sx_head)(void *context,
                               const char *kernel,
                               const char *const *parameters,
                               const char *const *names);

// What a module is made from.
typedef struct sx_source {
  size_t size;
  const char *format;
  const void *data;
  size_t len;
  // The file name for messages.
  const char *name;
  // Pairs of macros.
  const char *const *defines;
  // The list of arguments for the compiler.
  const char *const *options;
  // For portable source, gives the whole text to compile: `prelude`, the dialect, the defines,
  // and the source with its own line numbers. Call it on this thread, and with the pointer that
  // `load` was given. The text is valid until `load` returns.
  //
  // The prelude is your text, from which the dialect builds FOR, ONCE and the rest. A "member" is
  // one thread of a group. The prelude has to define all of these, and no later dialect asks for
  // more. "Empty" means defined as nothing.
  //
  // Types:
  // - sx_u8 to sx_u64, sx_i8 to sx_i64, sx_f32 and sx_f64, of exactly those widths. If the
  //   device has no 64-bit floats, define SX_NO_F64 in place of sx_f64.
  // - sx_f16 and sx_bf16: two different structs, each with the one field `sx_u16 bits`.
  // - Pointers to different ones of these may alias, so turn strict aliasing off.
  //
  // Qualifiers, which may be empty where there is one address space:
  // - GLOBAL stands before the type of a pointer into a buffer.
  // - SHARED declares an array that a group's members share, in a kernel's body. SX_PTR stands
  //   before the type of a pointer into one.
  // - CONSTANT declares a table outside any function, and HELPER a function that kernels call.
  //   In C they are `static const` and `static inline`.
  //
  // The group:
  // - GROUP_X to GROUP_Z are its index, and GROUPS_X to GROUPS_Z the grid's size, as sx_i64. Only a
  //   kernel's own body uses them, so they may name a hidden parameter that your head adds.
  // - SX_MEMBER is this thread's index, from 0, and SX_MEMBERS the number of them, which is what
  //   sx_kernel_info reports as `members[0]`. With one member they are 0 and 1.
  // - SX_BARRIER() is an expression that waits for all members, and makes their writes to buffers
  //   and shared arrays visible to each other. With one member it is `((void)0)`.
  // - SX_SUM(type, value) and SX_MAX(type, value) are expressions that all members evaluate
  //   together. Each gives every member the sum or maximum of all their values, and acts as a
  //   barrier. `type` is any integer or float type. With one member they are `(value)`.
  //
  // Loops:
  // - SX_LOOP stands before a `for` whose iterations are independent, so it may be a request to
  //   vectorise, such as `_Pragma("omp simd")`. SX_LOOP_SUM(name) and SX_LOOP_MAX(name) stand
  //   before one that also reduces into the variable `name`. All three may be empty.
  //
  // Atomics, which are expressions that give the old value and order nothing else. `pointer` is
  // into a buffer or a shared array. They must be atomic among all groups that run at once.
  // - SX_ATOMIC(operation, pointer, value), on sx_u32 and sx_i32. `operation` is one of the words
  //   add, min, max, and, or, xor and xchg, to paste into a name with `##`.
  // - SX_ATOMIC_CAS(pointer, expected, value), on the same types.
  // - SX_ATOMIC_ADD_F32(pointer, value) and SX_ATOMIC_ADD_U64(pointer, value). On a device without
  //   the second, let it expand to something that does not compile.
  //
  // Maths:
  // - f32_bits(float) and f32_from_bits(sx_u32), which reinterpret the bits; INFINITY and NAN.
  // - expf, logf, sqrtf, rsqrtf, tanhf, sinf, cosf, powf, erff, fabsf, floorf, ceilf, fmaf, fminf
  //   and fmaxf, within the error bounds of OpenCL's full profile. Use no fast-math option.
  //
  // The dialect refuses a misplaced construct with a struct inside `sizeof`. If your language does
  // not allow that, as C++ does not, also define SX_REQUIRE(condition, name): an expression that
  // fails to compile, showing `name`, where the constant `condition` is false.
  //
  // The text has two prototypes of a function `sx_declared_KERNEL` before each kernel. They check
  // the runtime's reading of the parameters, and nothing defines or calls that function.
  const char *(*assemble)(const struct sx_source *source,
                          const char *prelude,
                          sx_head head,
                          void *context);
  // Not 0 if the data is text. A NUL then follows its `len` bytes.
  uint32_t is_text;
  // How many threads the user asks for in each group, or 0 to leave that to the backend.
  uint32_t members;
} sx_source;

// One parameter of a kernel.
typedef struct sx_parameter {
  size_t size;
  const char *name;
  // One of SX_PARAMETER_*.
  uint32_t kind;
  // The type of a scalar, or of a buffer's elements: SX_U8 to SX_F64.
  uint32_t scalar;
} sx_parameter;

// What the runtime checks a kernel's launches against.
typedef struct sx_kernel_info {
  size_t size;
  // A list, where NULL means that they are unknown. The runtime knows a portable kernel's.
  const struct sx_parameter *const *parameters;
  // How many elements each group takes, where the runtime chooses the groups. The default is 1.
  uint32_t elements_per_group;
  // Not 0 if `check_launch` need see only launches with `shared_bytes`.
  uint32_t checks_only_shared;
  // The threads of a group, where a launch names none. The default is 1.
  uint32_t members[3];
  // The most threads that a launch may name, if it may choose.
  uint32_t max_members;
} sx_kernel_info;

// A backend. It is valid for as long as the process lives. The entries up to `copy` are required,
// and are all that a device needs if it finishes each call before it returns.
//
// The runtime has checked each command, and ordered it against other streams. Its memory and
// kernel stay valid until an event says that it has finished. A call on a stream that fails must
// have queued nothing, and calls on one stream come one at a time, except for `record`.
typedef struct sx_backend {
  size_t size;
  // SX_VERSION.
  uint64_t version;
  // The platform's name: letters, digits, `-` and `_`.
  const char *name;
  // Describes the devices, in the same order each time, and creates no context. This also serves
  // to probe, so it must not fix the options. It is the place to load the driver.
  const struct sx_error *(*describe)(struct sx_platform *platform, const struct sx_describe *request);
  // Creates a device's context.
  const struct sx_error *(*open)(struct sx_platform *platform,
                                 const struct sx_open *request,
                                 struct sx_executor **executor);
  // Allocates device memory. Set `host` only if the host can use the bytes there at any time,
  // and then zero them.
  const struct sx_error *(*allocate)(struct sx_executor *executor,
                                     const struct sx_allocate *request,
                                     struct sx_memory **memory,
                                     void **host);
  // Frees what `allocate` or `allocate_host` gave. No command uses it any more.
  void (*deallocate)(struct sx_executor *executor, struct sx_memory *memory);
  const struct sx_error *(*create_stream)(struct sx_executor *executor,
                                          const struct sx_create_stream *request,
                                          struct sx_stream **stream);
  const struct sx_error *(*copy)(struct sx_stream *stream, const struct sx_copy *command);
  // The platform's id. The default is a hash of its name.
  uint64_t id;
  // The list of its other names.
  const char *const *aliases;
  // The list of its options, in lower case with underscores. The runtime refuses others.
  const char *const *option_keys;
  // The same for its devices' options.
  const char *const *device_option_keys;
  // This should load no driver. Without it, the platform's handle is NULL.
  const struct sx_error *(*create_platform)(const struct sx_backend *backend,
                                            struct sx_platform **platform);
  void (*destroy_platform)(struct sx_platform *platform);
  // Forgets what was set up, before the options change. Streams that the user has dropped may
  // still be finishing their work.
  void (*reset)(struct sx_platform *platform);
  // Describes the sub-devices of a device. Another handle of the platform may be asked to open one.
  const struct sx_error *(*partition)(struct sx_platform *platform,
                                      const struct sx_describe *request);
  // Whether a device could reach the memory of another directly. This creates no context.
  const struct sx_error *(*can_access_peer)(struct sx_platform *platform,
                                            const struct sx_device *device,
                                            const struct sx_device *peer,
                                            bool *can);
  void (*close)(struct sx_executor *executor);
  // Gives the device's free bytes, and says whether they are known.
  bool (*free_memory)(struct sx_executor *executor, uint64_t *bytes);
  // Allocates zeroed host memory that the device copies faster, and sets `host`.
  const struct sx_error *(*allocate_host)(struct sx_executor *executor,
                                          const struct sx_allocate *request,
                                          struct sx_memory **memory,
                                          void **host);
  // Blocks until the host can use the bytes at `host`, which is aligned as they are.
  const struct sx_error *(*map)(struct sx_executor *executor,
                                const struct sx_map *request,
                                void **host);
  // Blocks until the device would see the host's writes. An error loses the device.
  const struct sx_error *(*unmap)(struct sx_executor *executor,
                                  const struct sx_map *request,
                                  void *host);
  // Whether `copy` on this device takes the allocations of another of this library. Otherwise
  // copies between the two pass through the host. It is asked for each copy.
  bool (*copies_with)(struct sx_executor *executor, struct sx_executor *other);
  // Lets the device reach the memory of another of this library. Doing so again is no error.
  const struct sx_error *(*enable_peer_access)(struct sx_executor *executor,
                                               struct sx_executor *peer);
  // Its work has finished, and its events are destroyed. Another stream may still have a `wait`
  // for one of them in its queue.
  void (*destroy_stream)(struct sx_stream *stream);
  const struct sx_error *(*fill)(struct sx_stream *stream, const struct sx_fill *command);
  const struct sx_error *(*launch)(struct sx_stream *stream, const struct sx_launch *command);
  // Gives an event that completes, with no further call, when all that is queued has finished.
  // A stream that returns before its work is done needs this, `wait` and `query_event`. An error
  // loses the device.
  const struct sx_error *(*record)(struct sx_stream *stream,
                                   const struct sx_record *request,
                                   struct sx_event **event);
  // Makes later commands wait for an event of the same executor, which may be destroyed as soon
  // as this returns. With `SX_CROSS_DEVICE_WAITS`, it may be of another device. It must not block.
  // An error loses the device.
  const struct sx_error *(*wait)(struct sx_stream *stream, struct sx_event *event);
  void (*destroy_event)(struct sx_event *event);
  // Says, without blocking, whether the work before the event has stopped, failed or not, and
  // its effects are visible. An error loses the device.
  const struct sx_error *(*query_event)(struct sx_event *event, bool *done);
  // Blocks until then. Without it, the runtime polls. An error loses the device.
  const struct sx_error *(*wait_event)(struct sx_event *event);
  // If this returns true, it calls `wake` exactly once, from any thread, when the event
  // completes. The event may be destroyed before that. If it returns false, it never does.
  bool (*notify_event)(struct sx_event *event, void (*wake)(void *context), void *context);
  // The device's time between two complete, timed events of one executor.
  const struct sx_error *(*elapsed)(struct sx_event *earlier,
                                    struct sx_event *later,
                                    uint64_t *nanoseconds);
  // Compiles or loads source of a format that the device declares. A device that declares one needs
  // this, `kernel` and `launch`. The runtime caches no code for a library.
  const struct sx_error *(*load)(struct sx_executor *executor,
                                 const struct sx_source *source,
                                 struct sx_module **loaded);
  void (*destroy_module)(struct sx_module *loaded);
  // The list of its kernels, which is valid as long as the module. Without this, those that portable
  // source declares are listed, even any that an `#if` left out. To be exact, note the names that
  // your sx_head is given, and keep those that the compiler made.
  const char *const *(*kernel_names)(struct sx_module *loaded);
  // Calls `give`, on this thread, if the module has compiled code that `load` would take.
  const struct sx_error *(*binary)(struct sx_module *loaded,
                                   void (*give)(void *context, const struct sx_source *source),
                                   void *context);
  // The kernel of this name. The runtime itself refuses a name that is not listed. For one that you
  // lack all the same, give SX_ERROR_INVALID_ARGUMENT. `info` may be left NULL, and is valid as long as the kernel.
  const struct sx_error *(*kernel)(struct sx_module *loaded,
                                   const char *name,
                                   struct sx_kernel **kernel,
                                   const struct sx_kernel_info **info);
  void (*destroy_kernel)(struct sx_kernel *kernel);
  // Refuses a launch that `launch` could not take. An error from here always reaches the
  // caller, whereas one from `launch` may come later and fail the stream.
  const struct sx_error *(*check_launch)(const struct sx_launch *command);
} sx_backend;

// The type of `streamexec_backend`, the one symbol that a library exports. It gets the
// runtime's SX_VERSION, and may be called more than once, each time giving the same table.
typedef const struct sx_error *(*sx_entry)(uint64_t version, const struct sx_backend **backend);

// An argument of a launch.
typedef struct sx_argument {
  size_t size;
  // One of SX_ARGUMENT_*.
  uint64_t kind;
  struct sx_memory *memory;
  size_t offset;
  size_t len;
  const void *value;
} sx_argument;

#endif  /* STREAMEXEC_H */

#ifdef __cplusplus
extern "C"
#endif
#ifdef __GNUC__
__attribute__((visibility("default")))
#endif
const sx_error *streamexec_backend(uint64_t version, const sx_backend **backend);
