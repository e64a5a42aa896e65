//! NVRTC's library: loading it, and one compilation.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram};
use parking_lot::Mutex;
use streamexec_core::{Error, ErrorKind, Result};

use crate::exit::COMPILER;
use crate::library::{self, Status, Version, entry_points};

entry_points! {
    Api, sys;
    checked {
        nvrtcVersion(major: *mut i32, minor: *mut i32);
        nvrtcGetNumSupportedArchs(count: *mut i32);
        nvrtcGetSupportedArchs(architectures: *mut i32);
        nvrtcCreateProgram(
            program: *mut nvrtcProgram, text: *const c_char, name: *const c_char,
            count: i32, headers: *const *const c_char, names: *const *const c_char
        );
        nvrtcDestroyProgram(program: *mut nvrtcProgram);
        nvrtcAddNameExpression(program: nvrtcProgram, name: *const c_char);
        nvrtcGetLoweredName(program: nvrtcProgram, name: *const c_char, symbol: *mut *const c_char);
        nvrtcCompileProgram(program: nvrtcProgram, count: i32, options: *const *const c_char);
        nvrtcGetProgramLogSize(program: nvrtcProgram, size: *mut usize);
        nvrtcGetProgramLog(program: nvrtcProgram, log: *mut c_char);
        nvrtcGetCUBINSize(program: nvrtcProgram, size: *mut usize);
        nvrtcGetCUBIN(program: nvrtcProgram, cubin: *mut c_char);
        nvrtcGetPTXSize(program: nvrtcProgram, size: *mut usize);
        nvrtcGetPTX(program: nvrtcProgram, ptx: *mut c_char);
    }
    unchecked {}
}

pub(super) struct Nvrtc {
    api: Api,
    pub version: Version,
    /// Each as ten times the major version plus the minor.
    pub architectures: Vec<u32>,
    pub file: PathBuf,
    /// It can unpack CUDA's headers from its own library.
    pub has_bundled_headers: bool,
}

pub(super) struct Job<'a> {
    pub text: &'a str,
    pub options: &'a [String],
    /// Each name with its text.
    pub headers: &'a [(String, String)],
    pub instances: &'a [String],
}

impl Nvrtc {
    /// Loads a file once, or says why that is no NVRTC.
    ///
    /// # Safety
    /// The file must be trusted.
    pub unsafe fn open(name: &Path) -> Result<&'static Self, String> {
        static LOADED: Mutex<BTreeMap<PathBuf, &Nvrtc>> = Mutex::new(BTreeMap::new());
        let _call_guard = COMPILER.enter().ok_or("the process is exiting")?;
        let mut loaded = LOADED.lock();
        if let Some(nvrtc) = loaded.get(name) {
            return Ok(nvrtc);
        }
        // SAFETY: the caller's promise.
        let (library, api) = unsafe { library::open(name).map(|found| (found, Api::new(found)))? };
        if let Some(call) = api.missing().next() {
            return Err(format!("{} has no {call}", name.display()));
        }
        let (version, architectures) =
            about(&api).map_err(|status| format!("{}: {}", name.display(), failed(status)))?;
        let file = file_of(library).unwrap_or_else(|| name.to_owned());
        // NVRTC asks the loader for this by name, which would not look in the same folder.
        let Version { major, minor } = version;
        let builtins = match cfg!(windows) {
            true => format!("nvrtc-builtins64_{major}{minor}.dll"),
            false => format!("libnvrtc-builtins.so.{version}"),
        };
        // SAFETY: it is a part of the trusted library.
        _ = unsafe { library::open(file.with_file_name(builtins)) };
        // SAFETY: the symbol is only an address here.
        let has_bundled_headers =
            unsafe { library.get::<*const ()>("nvrtcInstallBundledHeaders") }.is_ok();
        let nvrtc =
            Box::leak(Box::new(Self { api, version, architectures, file, has_bundled_headers }));
        COMPILER.register_handler();
        Ok(loaded.entry(name.to_owned()).or_insert(nvrtc))
    }

    /// Each instance's symbol on a line of its own, and then a cubin, or PTX if the options name a
    /// virtual architecture.
    pub fn compile(&self, job: &Job<'_>) -> Result<Vec<u8>> {
        let exiting = || Error::new(ErrorKind::Driver, "the process is exiting");
        let _call_guard = COMPILER.enter().ok_or_else(exiting)?;
        let compiled = self.run(job);
        COMPILER.register_handler();
        compiled
    }

    fn run(&self, job: &Job<'_>) -> Result<Vec<u8>> {
        let (options, instances) = (c_strings(job.options)?, c_strings(job.instances)?);
        let names = c_strings(job.headers.iter().map(|(name, _)| name))?;
        let headers = c_strings(job.headers.iter().map(|(_, text)| text))?;
        let (text, mut program) =
            (c_strings([job.text])?, Program { api: &self.api, raw: null_mut() });
        let pointers = |all: &[CString]| Vec::from_iter(all.iter().map(|it| it.as_ptr()));
        // SAFETY: the strings outlive the calls, and each header has a name.
        let compiled = unsafe {
            let (text, name, count) =
                (text[0].as_ptr(), c"streamexec.cu".as_ptr(), names.len() as i32);
            let (headers, names, options) =
                (pointers(&headers), pointers(&names), pointers(&options));
            (self.api.nvrtcCreateProgram(
                &mut program.raw,
                text,
                name,
                count,
                headers.as_ptr(),
                names.as_ptr(),
            ))
            .map_err(failed)?;
            (instances
                .iter()
                .try_for_each(|it| self.api.nvrtcAddNameExpression(program.raw, it.as_ptr())))
            .map_err(failed)?;
            self.api.nvrtcCompileProgram(program.raw, options.len() as i32, options.as_ptr())
        };
        if let Err(status) = compiled {
            let log = program.get(Api::nvrtcGetProgramLogSize, Api::nvrtcGetProgramLog)?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
            return Err(failed(status).with_log(log.to_string_lossy()));
        }
        let mut out = Vec::new();
        for instance in &instances {
            let mut symbol = null();
            // SAFETY: the program has been compiled with this name, and owns the symbol.
            unsafe {
                self.api
                    .nvrtcGetLoweredName(program.raw, instance.as_ptr(), &mut symbol)
                    .map_err(failed)?;
                out.extend([CStr::from_ptr(symbol).to_bytes(), b"\n"].concat());
            }
        }
        out.extend(match program.get(Api::nvrtcGetCUBINSize, Api::nvrtcGetCUBIN)? {
            cubin if cubin.is_empty() => program.get(Api::nvrtcGetPTXSize, Api::nvrtcGetPTX)?,
            cubin => cubin,
        });
        Ok(out)
    }
}

fn c_strings(all: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<CString>> {
    let all = all.into_iter().map(|text| CString::new(text.as_ref()));
    all.collect::<Result<_, _>>().map_err(|error| Error::new(ErrorKind::InvalidArgument, error))
}

fn about(api: &Api) -> Result<(Version, Vec<u32>), Status> {
    let (mut version, mut count) = (Version { major: 0, minor: 0 }, 0);
    // SAFETY: each result has room.
    unsafe {
        api.nvrtcVersion(&mut version.major, &mut version.minor)?;
        api.nvrtcGetNumSupportedArchs(&mut count)?;
        let mut architectures = vec![0u32; count.max(0) as usize];
        api.nvrtcGetSupportedArchs(architectures.as_mut_ptr().cast())?;
        Ok((version, architectures))
    }
}

/// Where the loader found the library.
#[cfg(unix)]
fn file_of(library: &libloading::Library) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the symbol is only an address here. The struct is plain data, and its name lives as
    // the library does.
    unsafe {
        let inside = *library.get::<*const std::ffi::c_void>("nvrtcVersion").ok()?;
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(inside, &mut found) != 0 && !found.dli_fname.is_null())
            .then(|| std::ffi::OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

#[cfg(not(unix))]
fn file_of(_: &libloading::Library) -> Option<PathBuf> {
    None
}

fn failed(status: Status) -> Error {
    let error = match status.code {
        Some(1) => Error::new(ErrorKind::OutOfMemory, "NVRTC ran out of memory"),
        Some(5) => Error::new(ErrorKind::InvalidArgument, "NVRTC refused an option"),
        Some(6) => Error::new(ErrorKind::Compile, "NVRTC found errors"),
        Some(7) => Error::new(ErrorKind::LibraryMissing, "NVRTC lacks its built-in functions")
            .with_fix("keep libnvrtc-builtins in the same folder"),
        _ => Error::new(ErrorKind::Driver, format_args!("{} failed", status.call)),
    };
    status.add_code(error)
}

struct Program<'a> {
    api: &'a Api,
    raw: nvrtcProgram,
}

type Getter<T> = unsafe fn(&Api, nvrtcProgram, *mut T) -> Result<(), Status>;

impl Program<'_> {
    /// One of its results, from the two calls for that.
    fn get(&self, size: Getter<usize>, content: Getter<c_char>) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive, and the content gets the room that it asked for.
        unsafe {
            size(self.api, self.raw, &mut len).map_err(failed)?;
            let mut bytes = vec![0u8; len];
            if len > 0 {
                content(self.api, self.raw, bytes.as_mut_ptr().cast()).map_err(failed)?;
            }
            Ok(bytes)
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: the program is not used again.
            _ = unsafe { self.api.nvrtcDestroyProgram(&mut self.raw) };
        }
    }
}
