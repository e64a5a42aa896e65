//! The table, and the handles that its functions take.

use std::ffi::{c_char, c_void};

use super::*;

/// The major version. It changes only if a library built for an earlier one would not work.
pub const SX_VERSION: u64 = 1;

/// The library's own state for one manager. Like each handle, it may have any value, even NULL.
pub struct sx_platform;
/// A device's context.
pub struct sx_executor;
/// One allocation.
pub struct sx_memory;
/// A first-in, first-out queue of work.
pub struct sx_stream;
/// A place in a stream's work.
pub struct sx_event;
/// Loaded code.
pub struct sx_module;
/// One entry point of a module. Several streams may launch it at once.
pub struct sx_kernel;

/// A backend. It is valid for as long as the process lives. The entries up to `copy` are required,
/// and are all that a device needs if it finishes each call before it returns.
///
/// The runtime has checked each command, and ordered it against other streams. Its memory and
/// kernel stay valid until an event says that it has finished. A call on a stream that fails must
/// have queued nothing, and calls on one stream come one at a time, except for `record`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sx_backend {
    pub size: usize,
    /// SX_VERSION.
    pub version: u64,
    /// The platform's name: letters, digits, `-` and `_`.
    pub name: *const c_char,
    /// Describes the devices, in the same order each time, and creates no context. This also serves
    /// to probe, so it must not fix the options. It is the place to load the driver.
    pub describe: Option<
        unsafe extern "C" fn(
            platform: *mut sx_platform,
            request: *const sx_describe,
        ) -> *const sx_error,
    >,
    /// Creates a device's context.
    pub open: Option<
        unsafe extern "C" fn(
            platform: *mut sx_platform,
            request: *const sx_open,
            executor: *mut *mut sx_executor,
        ) -> *const sx_error,
    >,
    /// Allocates device memory. Set `host` only if the host can use the bytes there at any time,
    /// and then zero them.
    pub allocate: Option<
        unsafe extern "C" fn(
            executor: *mut sx_executor,
            request: *const sx_allocate,
            memory: *mut *mut sx_memory,
            host: *mut *mut c_void,
        ) -> *const sx_error,
    >,
    /// Frees what `allocate` or `allocate_host` gave. No command uses it any more.
    pub deallocate:
        Option<unsafe extern "C" fn(executor: *mut sx_executor, memory: *mut sx_memory)>,
    pub create_stream: Option<
        unsafe extern "C" fn(
            executor: *mut sx_executor,
            request: *const sx_create_stream,
            stream: *mut *mut sx_stream,
        ) -> *const sx_error,
    >,
    pub copy: Option<
        unsafe extern "C" fn(stream: *mut sx_stream, command: *const sx_copy) -> *const sx_error,
    >,

    /// The platform's id. The default is a hash of its name.
    pub id: u64,
    /// The list of its other names.
    pub aliases: *const *const c_char,
    /// The list of its options, in lower case with underscores. The runtime refuses others.
    pub option_keys: *const *const c_char,
    /// The same for its devices' options.
    pub device_option_keys: *const *const c_char,
    /// This should load no driver. Without it, the platform's handle is NULL.
    pub create_platform: Option<
        unsafe extern "C" fn(
            backend: *const sx_backend,
            platform: *mut *mut sx_platform,
        ) -> *const sx_error,
    >,
    pub destroy_platform: Option<unsafe extern "C" fn(platform: *mut sx_platform)>,
    /// Forgets what was set up, before the options change. Streams that the user has dropped may
    /// still be finishing their work.
    pub reset: Option<unsafe extern "C" fn(platform: *mut sx_platform)>,
    /// Describes the sub-devices of a device. Another handle of the platform may be asked to open one.
    pub partition: Option<
        unsafe extern "C" fn(
            platform: *mut sx_platform,
            request: *const sx_describe,
        ) -> *const sx_error,
    >,
    /// Whether a device could reach the memory of another directly. This creates no context.
    pub can_access_peer: Option<
        unsafe extern "C" fn(
            platform: *mut sx_platform,
            device: *const sx_device,
            peer: *const sx_device,
            can: *mut bool,
        ) -> *const sx_error,
    >,

    pub close: Option<unsafe extern "C" fn(executor: *mut sx_executor)>,
    /// Gives the device's free bytes, and says whether they are known.
    pub free_memory:
        Option<unsafe extern "C" fn(executor: *mut sx_executor, bytes: *mut u64) -> bool>,
    /// Allocates zeroed host memory that the device copies faster, and sets `host`.
    pub allocate_host: Option<
        unsafe extern "C" fn(
            executor: *mut sx_executor,
            request: *const sx_allocate,
            memory: *mut *mut sx_memory,
            host: *mut *mut c_void,
        ) -> *const sx_error,
    >,
    /// Blocks until the host can use the bytes at `host`, which is aligned as they are.
    pub map: Option<
        unsafe extern "C" fn(
            executor: *mut sx_executor,
            request: *const sx_map,
            host: *mut *mut c_void,
        ) -> *const sx_error,
    >,
    /// Blocks until the device would see the host's writes. An error loses the device.
    pub unmap: Option<
        unsafe extern "C" fn(
            executor: *mut sx_executor,
            request: *const sx_map,
            host: *mut c_void,
        ) -> *const sx_error,
    >,
    /// Whether `copy` on this device takes the allocations of another of this library. Otherwise
    /// copies between the two pass through the host. It is asked for each copy.
    pub copies_with:
        Option<unsafe extern "C" fn(executor: *mut sx_executor, other: *mut sx_executor) -> bool>,
    /// Lets the device reach the memory of another of this library. Doing so again is no error.
    pub enable_peer_access: Option<
        unsafe extern "C" fn(executor: *mut sx_executor, peer: *mut sx_executor) -> *const sx_error,
    >,

    /// Its work has finished, and its events are destroyed. Another stream may still have a `wait`
    /// for one of them in its queue.
    pub destroy_stream: Option<unsafe extern "C" fn(stream: *mut sx_stream)>,
    pub fill: Option<
        unsafe extern "C" fn(stream: *mut sx_stream, command: *const sx_fill) -> *const sx_error,
    >,
    pub launch: Option<
        unsafe extern "C" fn(stream: *mut sx_stream, command: *const sx_launch) -> *const sx_error,
    >,
    /// Gives an event that completes, with no further call, when all that is queued has finished.
    /// A stream that returns before its work is done needs this, `wait` and `query_event`. An error
    /// loses the device.
    pub record: Option<
        unsafe extern "C" fn(
            stream: *mut sx_stream,
            request: *const sx_record,
            event: *mut *mut sx_event,
        ) -> *const sx_error,
    >,
    /// Makes later commands wait for an event of the same executor, which may be destroyed as soon
    /// as this returns. With `SX_CROSS_DEVICE_WAITS`, it may be of another device. It must not block.
    /// An error loses the device.
    pub wait: Option<
        unsafe extern "C" fn(stream: *mut sx_stream, event: *mut sx_event) -> *const sx_error,
    >,

    pub destroy_event: Option<unsafe extern "C" fn(event: *mut sx_event)>,
    /// Says, without blocking, whether the work before the event has stopped, failed or not, and
    /// its effects are visible. An error loses the device.
    pub query_event:
        Option<unsafe extern "C" fn(event: *mut sx_event, done: *mut bool) -> *const sx_error>,
    /// Blocks until then. Without it, the runtime polls. An error loses the device.
    pub wait_event: Option<unsafe extern "C" fn(event: *mut sx_event) -> *const sx_error>,
    /// If this returns true, it calls `wake` exactly once, from any thread, when the event
    /// completes. The event may be destroyed before that. If it returns false, it never does.
    pub notify_event: Option<
        unsafe extern "C" fn(
            event: *mut sx_event,
            wake: Option<unsafe extern "C" fn(context: *mut c_void)>,
            context: *mut c_void,
        ) -> bool,
    >,
    /// The device's time between two complete, timed events of one executor.
    pub elapsed: Option<
        unsafe extern "C" fn(
            earlier: *mut sx_event,
            later: *mut sx_event,
            nanoseconds: *mut u64,
        ) -> *const sx_error,
    >,

    /// Compiles or loads source of a format that the device declares. A device that declares one needs
    /// this, `kernel` and `launch`. The runtime caches no code for a library.
    pub load: Option<
        unsafe extern "C" fn(
            executor: *mut sx_executor,
            source: *const sx_source,
            loaded: *mut *mut sx_module,
        ) -> *const sx_error,
    >,
    pub destroy_module: Option<unsafe extern "C" fn(loaded: *mut sx_module)>,
    /// The list of its kernels, which is valid as long as the module. Without this, those that portable
    /// source declares are listed, even any that an `#if` left out. To be exact, note the names that
    /// your sx_head is given, and keep those that the compiler made.
    pub kernel_names: Option<unsafe extern "C" fn(loaded: *mut sx_module) -> *const *const c_char>,
    /// Calls `give`, on this thread, if the module has compiled code that `load` would take.
    pub binary: Option<
        unsafe extern "C" fn(
            loaded: *mut sx_module,
            give: Option<unsafe extern "C" fn(context: *mut c_void, source: *const sx_source)>,
            context: *mut c_void,
        ) -> *const sx_error,
    >,
    /// The kernel of this name. The runtime itself refuses a name that is not listed. For one that you
    /// lack all the same, give SX_ERROR_INVALID_ARGUMENT. `info` may be left NULL, and is valid as long as the kernel.
    pub kernel: Option<
        unsafe extern "C" fn(
            loaded: *mut sx_module,
            name: *const c_char,
            kernel: *mut *mut sx_kernel,
            info: *mut *const sx_kernel_info,
        ) -> *const sx_error,
    >,
    pub destroy_kernel: Option<unsafe extern "C" fn(kernel: *mut sx_kernel)>,
    /// Refuses a launch that `launch` could not take. An error from here always reaches the
    /// caller, whereas one from `launch` may come later and fail the stream.
    pub check_launch: Option<unsafe extern "C" fn(command: *const sx_launch) -> *const sx_error>,
}

/// The type of `streamexec_backend`, the one symbol that a library exports. It gets the
/// runtime's SX_VERSION, and may be called more than once, each time giving the same table.
pub type sx_entry =
    unsafe extern "C" fn(version: u64, backend: *mut *const sx_backend) -> *const sx_error;
