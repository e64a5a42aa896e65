//! Starting the driver, and what its codes mean.

use std::ffi::{CStr, c_char};
use std::ptr::null;
use std::sync::{Once, OnceLock};

use streamexec_core::{Error, ErrorKind, Result};

use crate::api::{Api, OPTIONAL};
use crate::exit::DRIVER;
use crate::library::{self, Status, Version};

/// The versioned name comes first: the other may be a toolkit's link stub.
const NAMES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };

const INSTALL: &str = "install NVIDIA's driver, release 525 or later";

pub(crate) const INVALID_VALUE: u32 = 1;
pub(crate) const OUT_OF_MEMORY: u32 = 2;
const DEINITIALIZED: u32 = 4;
pub(crate) const NOT_FOUND: u32 = 500;
pub(crate) const NOT_READY: u32 = 600;
pub(crate) const PEER_ACCESS_ALREADY_ENABLED: u32 = 704;

/// What the driver itself would say, once its exit handler has run.
pub(crate) const EXITING: Status = Status { call: "", code: Some(DEINITIALIZED) };

static API: OnceLock<Api> = OnceLock::new();

/// A handle of the driver.
#[derive(Clone, Copy)]
pub(crate) struct Raw<T>(pub *mut T);

// SAFETY: any thread may give the driver any handle.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<T> {}

/// Loads and initialises the driver, which creates no context.
pub(crate) fn start() -> Result<(&'static Api, Version)> {
    let api = load()?;
    let (_call_guard, mut number) = (DRIVER.enter().ok_or(EXITING).map_err(init_error)?, 0);
    // SAFETY: the number is written to a live integer.
    unsafe { api.cuDriverGetVersion(&mut number) }.map_err(init_error)?;
    let version = Version { major: number / 1000, minor: number % 1000 / 10 };
    if version.major < 12 {
        let cause = format!("the driver is for CUDA {version}, and 12.0 or later is needed");
        return Err(Error::new(ErrorKind::InitFailed, cause).with_fix(INSTALL));
    }
    if let Some(call) = api.missing().find(|call| OPTIONAL.iter().all(|(name, _)| name != call)) {
        return Err(init_error(Status { call, code: None }));
    }
    // SAFETY: the flags are zero, as they must be.
    unsafe { api.cuInit(0) }.map_err(init_error)?;
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| DRIVER.register_handler());
    Ok((api, version))
}

fn load() -> Result<&'static Api> {
    if let Some(api) = API.get() {
        return Ok(api);
    }
    let mut first = None;
    for name in NAMES {
        // SAFETY: whatever the system has under this name is NVIDIA's driver, or stands for it.
        match unsafe { library::open(name).map(|library| Api::new(library)) } {
            Ok(api) => return Ok(API.get_or_init(|| api)),
            Err(why) => _ = first.get_or_insert(why),
        }
    }
    let cause = format!("the driver did not load: {}", first.unwrap_or_default());
    Err(Error::new(ErrorKind::LibraryMissing, cause).with_fix(INSTALL))
}

/// The error of a call without which the platform cannot be used.
pub(crate) fn init_error(status: Status) -> Error {
    let failed = ErrorKind::InitFailed;
    let error = match status.code {
        Some(34) => Error::new(failed, "the library is the toolkit's link stub, not the driver")
            .with_fix(
                "take the toolkit's `stubs` folder off LD_LIBRARY_PATH, and install a driver",
            ),
        Some(100) => no_devices(),
        Some(802) => Error::new(failed, status.cause())
            .with_fix("start nvidia-fabricmanager, which GPUs on an NVSwitch need"),
        Some(804) => Error::new(failed, status.cause()).with_fix(
            "this GPU cannot use the cuda-compat package; remove it, or upgrade the driver",
        ),
        Some(803) => Error::new(failed, status.cause())
            .with_fix("the driver's library and kernel module differ; reboot after an upgrade"),
        Some(_) => Error::new(failed, status.cause()).with_fix("see what nvidia-smi says"),
        None => Error::new(failed, status.cause()).with_fix(INSTALL),
    };
    status.add_code(error)
}

pub(crate) fn no_devices() -> Error {
    let error = Error::new(ErrorKind::NoDevices, "the driver sees no device");
    match std::env::var_os("CUDA_VISIBLE_DEVICES") {
        Some(list) => error.with_fix(format_args!("check CUDA_VISIBLE_DEVICES, which is {list:?}")),
        None => error.with_fix("see what nvidia-smi says"),
    }
}

impl Status {
    #[inline]
    pub fn is(&self, code: u32) -> bool {
        self.code == Some(code)
    }

    /// Whether the context can never be used again.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self.code,
            Some(
                DEINITIALIZED | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714
                    ..=719 | 721 | 810 | 911
            )
        )
    }

    pub fn add_code(&self, error: Error) -> Error {
        self.code.into_iter().fold(error, |error, code| error.with_code(code.into()))
    }

    pub fn cause(&self) -> String {
        type Describe = unsafe fn(&Api, u32, *mut *const c_char) -> Result<(), Status>;
        let call = self.call;
        let Some(code) = self.code else {
            let since = OPTIONAL.iter().find(|(name, _)| *name == call).map_or("12.0", |o| o.1);
            return format!("the driver has no {call}, though drivers for CUDA {since} do");
        };
        let Some(_call_guard) = DRIVER.enter() else { return "the process is exiting".into() };
        let ask = |describe: Describe| {
            let mut text = null();
            // SAFETY: the driver takes any code, and gives a static string for one that it knows.
            unsafe {
                describe(API.get()?, code, &mut text).ok().filter(|()| !text.is_null())?;
                Some(CStr::from_ptr(text).to_string_lossy())
            }
        };
        match ask(Api::cuGetErrorName).zip(ask(Api::cuGetErrorString)) {
            Some((name, text)) => format!("{call} gave {name}: {text}"),
            None => format!("{call} failed"),
        }
    }

    /// For a failure in a destructor, which nobody can be told of.
    pub fn warn(self) {
        tracing::warn!(cause = self.cause(), "the driver kept an object");
    }
}

impl From<Status> for Error {
    #[cold]
    fn from(status: Status) -> Self {
        let (kind, fix) = match status.code {
            _ if status.is_fatal() => (
                ErrorKind::Lost,
                Some("restart the process; compute-sanitizer finds a kernel's fault"),
            ),
            None => (ErrorKind::Unsupported, Some("upgrade the driver")),
            Some(OUT_OF_MEMORY) => (ErrorKind::OutOfMemory, None),
            Some(46) => (ErrorKind::Busy, Some("another process may have the device to itself")),
            Some(217 | 801) => (ErrorKind::Unsupported, None),
            Some(912) => {
                (ErrorKind::InvalidArgument, Some("give a grid that suits the kernel's clusters"))
            }
            Some(701) => (ErrorKind::InvalidArgument, Some("use fewer members")),
            Some(_) => (ErrorKind::Driver, None),
        };
        let error = status.add_code(Self::new(kind, status.cause()));
        fix.into_iter().fold(error, Self::with_fix)
    }
}
