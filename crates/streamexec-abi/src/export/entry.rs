//! The table of an exported backend, and the symbol that gives it.

use std::ffi::c_void;
use std::sync::OnceLock;

use streamexec_core::backend::Registration;
use streamexec_core::{Error, Result};

use super::handle::{catch_errors, destroy, write_handle};
use super::{event, memory, module, platform, stream};
use crate::convert::text::StringArena;
use crate::table::{SX_VERSION, sx_backend, sx_error, sx_platform};

/// Makes a `cdylib` a library that [`load`](crate::load) takes, from an expression that gives a
/// backend's [`Registration`].
///
/// No panic leaves the library. One in a stream or an event loses the device, and any other is an
/// error. Extensions, and formats of Rust values, are not exported.
///
/// ```
/// streamexec::abi::export_platform!(streamexec::host::registration().renamed("boxed"));
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! export_platform {
    ($registration:expr) => {
        const _: () = {
            static EXPORT: $crate::__Export = $crate::__Export::new(|| $registration);

            #[unsafe(no_mangle)]
            unsafe extern "C" fn streamexec_backend(
                _version: u64,
                backend: *mut *const ::core::ffi::c_void,
            ) -> *const ::core::ffi::c_void {
                // SAFETY: the runtime keeps to the header.
                unsafe { EXPORT.give(backend) }
            }
        };
    };
}

#[doc(hidden)]
#[expect(missing_debug_implementations, reason = "only the macro names it")]
pub struct __Export(fn() -> Registration, OnceLock<Result<Exported>>);

/// The runtime gets the address of the first field.
#[repr(C)]
struct Exported(sx_backend, Registration, StringArena);

// SAFETY: its pointers are to its own text, which never changes.
unsafe impl Send for Exported {}
// SAFETY: as above.
unsafe impl Sync for Exported {}

impl __Export {
    pub const fn new(registration: fn() -> Registration) -> Self {
        Self(registration, OnceLock::new())
    }

    /// # Safety
    /// `out` must be valid.
    pub unsafe fn give(&'static self, out: *mut *const c_void) -> *const c_void {
        let made = self.1.get_or_init(|| Error::catch_panic(|| export(self.0())));
        // SAFETY: the caller's promise.
        let give = |made: &Exported| unsafe { *out = std::ptr::from_ref(made).cast() };
        catch_errors(|| made.as_ref().map(give).map_err(Clone::clone)).cast()
    }
}

unsafe extern "C" fn create_platform(
    backend: *const sx_backend,
    out: *mut *mut sx_platform,
) -> *const sx_error {
    // SAFETY: the runtime passes back this library's table, and takes core's place.
    catch_errors(|| unsafe {
        write_handle((*backend.cast::<Exported>()).1.make(), out);
        Ok(())
    })
}

fn export(registration: Registration) -> Exported {
    // SAFETY: it is only asked for its keys, which core may do at any time.
    let (sample, mut strings) = (unsafe { registration.make() }, StringArena::default());
    let table = sx_backend {
        size: size_of::<sx_backend>(),
        version: SX_VERSION,
        name: strings.optional(registration.names().next()),
        describe: Some(platform::describe),
        open: Some(platform::open),
        allocate: Some(memory::allocate::<false>),
        deallocate: Some(memory::deallocate),
        create_stream: Some(stream::create),
        copy: Some(stream::copy),
        id: registration.id().to_bits(),
        aliases: strings.list(registration.names().skip(1)),
        option_keys: strings.list(sample.option_keys()),
        device_option_keys: strings.list(sample.device_option_keys()),
        create_platform: Some(create_platform),
        destroy_platform: Some(destroy),
        reset: Some(platform::reset),
        partition: Some(platform::describe),
        can_access_peer: Some(platform::can_access_peer),
        close: Some(destroy),
        free_memory: Some(memory::free_memory),
        allocate_host: Some(memory::allocate::<true>),
        map: Some(memory::map),
        unmap: Some(memory::unmap),
        copies_with: Some(memory::copies_with),
        enable_peer_access: Some(memory::enable_peer_access),
        destroy_stream: Some(destroy),
        fill: Some(stream::fill),
        launch: Some(stream::launch),
        record: Some(stream::record),
        wait: Some(stream::wait),
        destroy_event: Some(destroy),
        query_event: Some(event::query),
        wait_event: Some(event::wait),
        notify_event: Some(event::notify),
        elapsed: Some(event::elapsed),
        load: Some(module::load),
        destroy_module: Some(destroy),
        kernel_names: Some(module::kernel_names),
        binary: Some(module::binary),
        kernel: Some(module::kernel),
        destroy_kernel: Some(destroy),
        check_launch: Some(module::check_launch),
    };
    Exported(table, registration, strings)
}
