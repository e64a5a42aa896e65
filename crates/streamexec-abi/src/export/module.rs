//! The entries for modules and kernels.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use streamexec_core::backend::{Argument, Kernel, LaunchCommand, LoadRequest, Module, Program};
use streamexec_core::{Format, Result};

use super::handle::{Opaque, catch_errors, object, write_handle};
use super::memory::region;
use crate::convert::sized::SizePrefixed;
use crate::convert::text::{self, StringArena};
use crate::convert::{kernel, list, source};
use crate::table::*;

pub(super) struct Loaded {
    module: Box<dyn Module>,
    names: *const *const c_char,
    _strings: StringArena,
}

impl Opaque for sx_module {
    type Object = Loaded;
}

impl Opaque for sx_kernel {
    type Object = (Box<dyn Kernel>, kernel::RawKernelInfo);
}

pub(super) unsafe extern "C" fn load(
    executor: *mut sx_executor,
    source: *const sx_source,
    out: *mut *mut sx_module,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header, and its user has vouched for the source.
    catch_errors(|| unsafe {
        let (source, mut strings) = (source::read(source), StringArena::default());
        let is_portable = *source.format() == Format::PORTABLE;
        let program = is_portable.then(|| Program::parse(&source)).transpose()?;
        let module = object(executor).load(&LoadRequest::new(&source, program.as_ref()))?;
        let names = strings.list(module.kernel_names());
        write_handle(Loaded { module, names, _strings: strings }, out);
        Ok(())
    })
}

pub(super) unsafe extern "C" fn kernel_names(loaded: *mut sx_module) -> *const *const c_char {
    // SAFETY: the runtime keeps to the header.
    unsafe { object(loaded) }.names
}

pub(super) unsafe extern "C" fn binary(
    loaded: *mut sx_module,
    give: Option<unsafe extern "C" fn(*mut c_void, *const sx_source)>,
    context: *mut c_void,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe {
        if let Some((binary, give)) = object(loaded).module.binary()?.zip(give) {
            let mut strings = StringArena::default();
            give(context, &source::write(&binary, &mut strings)?);
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn kernel(
    loaded: *mut sx_module,
    name: *const c_char,
    out: *mut *mut sx_kernel,
    info: *mut *const sx_kernel_info,
) -> *const sx_error {
    // SAFETY: the runtime keeps to the header, and the info lives in the kernel's box.
    catch_errors(|| unsafe {
        let kernel = object(loaded).module.kernel(&text::one(name))?;
        let written = kernel::write(&kernel.info());
        write_handle((kernel, written), out);
        *info = &object(*out).1.raw;
        Ok(())
    })
}

pub(super) unsafe extern "C" fn check_launch(launch: *const sx_launch) -> *const sx_error {
    // SAFETY: the runtime keeps to the header.
    catch_errors(|| unsafe { with_command(launch, |command| command.kernel.check(command)) })
}

#[inline]
pub(super) unsafe fn with_command(
    launch: *const sx_launch,
    call: impl FnOnce(&LaunchCommand<'_>) -> Result<()>,
) -> Result<()> {
    let (mut spare, mut spare_argument) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the runtime keeps to the header.
    let launch = unsafe { sx_launch::view(launch, &mut spare) };
    let mut next = launch.arguments;
    // SAFETY: as above. Each argument follows the last at the runtime's own size.
    let argument = |_, slot: &mut MaybeUninit<_>| unsafe {
        let raw = sx_argument::view(next.cast(), &mut spare_argument);
        next = next.byte_add(raw.size);
        let region = || region(raw.memory, raw.offset, raw.len);
        match raw.kind {
            SX_ARGUMENT_READ => slot.write(Argument::Read(region())),
            SX_ARGUMENT_WRITE => slot.write(Argument::Write(region())),
            SX_ARGUMENT_VALUE => slot.write(Argument::Value(text::bytes(raw.value, raw.len))),
            _ => slot.write(rare_argument(raw)),
        };
    };
    // SAFETY: as above.
    let kernel = unsafe { &*object(launch.kernel).0 };
    let submit = |arguments: &[Argument<'_>]| {
        let mut command = LaunchCommand::new(launch.sequence, kernel, arguments);
        (command.groups, command.members) = (launch.groups, launch.members);
        command.shared_bytes = launch.shared_bytes;
        call(&command)
    };
    // SAFETY: `argument` writes its slot.
    unsafe { list::with(launch.argument_count, argument, submit) }
}

#[cold]
unsafe fn rare_argument<'a>(raw: &sx_argument) -> Argument<'a> {
    match raw.kind {
        SX_ARGUMENT_INDIRECT_READ | SX_ARGUMENT_INDIRECT_WRITE => {
            // SAFETY: the runtime keeps to the header.
            let region = unsafe { region(raw.memory, raw.offset, raw.len) };
            match raw.kind {
                SX_ARGUMENT_INDIRECT_READ => Argument::IndirectRead(region),
                _ => Argument::IndirectWrite(region),
            }
        }
        SX_ARGUMENT_SHARED => Argument::Shared(raw.len),
        _ => Argument::Empty,
    }
}

#[cfg(test)]
mod tests {
    use streamexec_core::backend::KernelInfo;

    use super::*;
    use crate::export::handle::destroy;

    struct Idle;

    impl Kernel for Idle {
        fn info(&self) -> KernelInfo {
            KernelInfo::new(None)
        }
    }

    #[test]
    fn a_runtimes_shorter_launch_and_longer_arguments_are_read() {
        #[repr(C)]
        struct Longer(sx_argument, [u64; 3]);
        let (size, kind, mut handle) =
            (size_of::<Longer>(), SX_ARGUMENT_SHARED, std::ptr::null_mut());
        let all = [5, 6]
            .map(|len| Longer(sx_argument { size, kind, len, ..SizePrefixed::blank() }, [!0; 3]));
        // SAFETY: the launch points at a live kernel, and at those arguments.
        unsafe {
            write_handle::<sx_kernel>((Box::new(Idle), kernel::write(&Idle.info())), &mut handle);
            let launch = sx_launch {
                size: std::mem::offset_of!(sx_launch, shared_bytes),
                kernel: handle,
                arguments: all.as_ptr().cast(),
                argument_count: 2,
                shared_bytes: 99,
                ..SizePrefixed::blank()
            };
            let read = with_command(&launch, |command| {
                assert!(matches!(command.arguments, [Argument::Shared(5), Argument::Shared(6)]));
                assert_eq!(command.shared_bytes, 0);
                Ok(())
            });
            read.map(|()| destroy(handle)).unwrap();
        }
    }
}
