//! The driver's programs, and the options that they are built with.

use std::ffi::CString;
use std::fs::File;
use std::ptr::null_mut;

use cl3::kernel::{create_kernel, release_kernel};
use cl3::program::{self as raw, get_program_build_info, get_program_info, release_program};
use streamexec_core::backend::env_var;
use streamexec_core::{Error, ErrorKind, Format, Result, Source};

use crate::context::Context;
use crate::description::{POCL, POCL_CACHE_FIX};
use crate::driver::{Handle, checked_call};

/// Drivers add the options in these variables to those of every build.
const OPTION_VARIABLES: [&str; 6] = [
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
    "CLOVER_EXTRA_BUILD_OPTIONS",
    "IGC_ExtraOCLOptions",
    "OCLGRIND_BUILD_OPTIONS",
    "POCL_EXTRA_BUILD_FLAGS",
];

/// The source with all the options that the compiler will get.
pub(crate) fn with_drivers_options(source: &Source) -> Source {
    let values = OPTION_VARIABLES.into_iter().filter_map(env_var);
    values.fold(source.clone(), |source, value| {
        value.to_string_lossy().split_whitespace().fold(source, Source::with_compiler_option)
    })
}

/// A source's options, as the one string that a driver takes.
pub(crate) struct Options {
    pub line: String,
    /// PoCL takes no folder with a space in its path, even in quotes. So such a folder is kept
    /// open here, and goes by its descriptor's path. Each comes with that path and its own.
    folders: Vec<(File, String, String)>,
}

impl Options {
    pub fn of(source: &Source) -> Self {
        let given = source.compiler_options().iter().map(|option| option.trim());
        // A driver's compiler prints the number of its warnings, but `-w` would overrule `-Werror`.
        let quiet = if given.clone().any(|it| it.starts_with("-Werror")) { "" } else { "-w " };
        // Portable source declares its parameters. For a kernel that has none, NVIDIA's compiler
        // would write information that its assembler refuses.
        let is_portable = [Format::PORTABLE, Format::PORTABLE_BINARY].contains(source.format());
        let information = if is_portable { "" } else { "-cl-kernel-arg-info" };
        let mut options = Self { line: format!("{quiet}{information}"), folders: Vec::new() };
        for option in given {
            let has_space = option.contains(char::is_whitespace) && !option.contains('"');
            let word = match option.split_at_checked(2).filter(|_| has_space) {
                Some(("-I", folder)) if let Some(path) = options.open(folder) => {
                    format!("-I{path}")
                }
                Some((flag @ ("-I" | "-D"), value)) => format!("{flag} \"{value}\""),
                _ => option.to_owned(),
            };
            options.line.extend([" ", &word]);
        }
        options
    }

    fn open(&mut self, folder: &str) -> Option<String> {
        cfg_select! {
            target_os = "linux" => {
                use std::os::fd::AsRawFd;
                let file = File::open(format!("{folder}/")).ok()?;
                let path = format!("/proc/self/fd/{}/", file.as_raw_fd());
                self.folders.push((file, path.clone(), format!("{folder}/")));
                Some(path)
            }
            _ => {
                _ = folder;
                None
            }
        }
    }

    /// Gives the folders in a compiler's log their own paths back.
    fn with_own_paths(&self, log: String) -> String {
        self.folders.iter().fold(log, |log, (_, path, own)| log.replace(path, own))
    }
}

/// A program that has been built.
pub(crate) struct Program(Handle);

impl Program {
    pub fn from_text(context: &Context, text: &str, options: &Options) -> Result<Self> {
        let program = checked_call("clCreateProgramWithSource", || {
            raw::create_program_with_source(context.handle.raw(), &[text])
        });
        // SAFETY: the program is new.
        Self::build(context, unsafe { Handle::new(program?, release_program) }, options)
    }

    pub fn from_binary(context: &Context, binary: &[u8], options: &Options) -> Result<Self> {
        let (handle, device) = (context.handle.raw(), [context.device.id()]);
        // SAFETY: the context was made for this device, and the program is new.
        let program = unsafe {
            let program = checked_call("clCreateProgramWithBinary", || {
                raw::create_program_with_binary(handle, &device, &[binary])
            });
            let fix = "a binary suits only the driver and device that made it";
            Handle::new(program.map_err(|error| error.with_fix(fix))?, release_program)
        };
        Self::build(context, program, options)
    }

    fn build(context: &Context, program: Handle, options: &Options) -> Result<Self> {
        let (device, line) = (context.device.id(), c_string(&options.line)?);
        let built = checked_call("clBuildProgram", || {
            raw::build_program(program.raw(), &[device], &line, None, null_mut())
        });
        let log = || {
            let log = checked_call("clGetProgramBuildInfo", || {
                get_program_build_info(program.raw(), device, raw::CL_PROGRAM_BUILD_LOG)
            });
            options.with_own_paths(log.map(String::from).unwrap_or_default())
        };
        built.map_err(|error| {
            let log = log();
            let has_no_cause = context.description.driver == POCL
                && log
                    .trim()
                    .strip_suffix("failed to build the program")
                    .is_some_and(|rest| !rest.contains('\n'));
            if has_no_cause { error.with_fix(POCL_CACHE_FIX) } else { error }.with_log(log)
        })?;
        // Oclgrind accepts the option, and still only warns.
        let is_strict = options.line.split(' ').any(|it| it == "-Werror")
            && !options.line.contains("-Wno-error");
        match is_strict.then(log).filter(|log| log.contains(": warning: ")) {
            Some(log) => {
                Err(Error::new(ErrorKind::Compile, "-Werror allows no warning").with_log(log))
            }
            None => Ok(Self(program)),
        }
    }

    pub fn kernel_names(&self) -> Vec<String> {
        let names = checked_call("clGetProgramInfo", || {
            get_program_info(self.0.raw(), raw::CL_PROGRAM_KERNEL_NAMES)
        });
        let names = names.map(String::from).unwrap_or_default();
        names.split(';').filter(|name| !name.is_empty()).map(str::to_owned).collect()
    }

    pub fn kernel(&self, name: &str) -> Result<Handle> {
        let name = c_string(name)?;
        let kernel = checked_call("clCreateKernel", || create_kernel(self.0.raw(), &name));
        // SAFETY: the kernel is new.
        Ok(unsafe { Handle::new(kernel?, release_kernel) })
    }

    pub fn binary(&self) -> Result<Option<Vec<u8>>> {
        let binaries = checked_call("clGetProgramInfo", || {
            get_program_info(self.0.raw(), raw::CL_PROGRAM_BINARIES)
        });
        Ok(binaries?.to_vec_vec_uchar().into_iter().find(|b| !b.is_empty()))
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::new(ErrorKind::InvalidArgument, error))
}
