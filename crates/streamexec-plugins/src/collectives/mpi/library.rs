//! When, and from which thread, MPI may be called.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use mpi::{Threading, environment, ffi};
use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use streamexec_core::backend::check_not_forked;
use streamexec_core::{Error, ErrorKind, Result};

use crate::support::invalid;

static IS_CLOSED: RwLock<bool> = RwLock::new(false);
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
static LEVEL: OnceLock<Threading> = OnceLock::new();

/// A guard that allows this thread to call MPI. Finalising waits until it is dropped.
pub(super) struct Entered {
    _alone: Option<MutexGuard<'static, ()>>,
    _open: RwLockReadGuard<'static, bool>,
}

pub(super) fn enter() -> Result<Entered> {
    check_not_forked()?;
    let open = IS_CLOSED.read_recursive();
    // Until a rank has joined, nothing tells us of the application's finalising.
    if *open || environment::is_finalized() {
        return Err(Error::new(ErrorKind::InitFailed, "MPI has been finalised"));
    }
    let level = level()?;
    let mut is_main = 1;
    if level == Threading::Funneled {
        // SAFETY: MPI is running, and any thread may ask this.
        status("MPI_Is_thread_main", unsafe { ffi::MPI_Is_thread_main(&mut is_main) })?;
    }
    if is_main == 0 {
        return Err(invalid("MPI granted MPI_THREAD_FUNNELED, and this is not its main thread")
            .with_fix("call from the thread that initialised it, or ask for MPI_THREAD_MULTIPLE"));
    }
    Ok(Entered {
        _alone: (level != Threading::Multiple).then(|| ONE_AT_A_TIME.lock()),
        _open: open,
    })
}

fn level() -> Result<Threading> {
    if let Some(known) = LEVEL.get() {
        return Ok(*known);
    }
    if !environment::is_initialized() {
        let error = Error::new(ErrorKind::InitFailed, "MPI has not been initialised");
        return Err(error.with_fix("call Mpi::start first"));
    }
    match environment::threading_support() {
        Threading::Single => Err(Error::new(
            ErrorKind::Unsupported,
            "MPI granted MPI_THREAD_SINGLE, which forbids the threads that streams need",
        )
        .with_fix("initialise it with MPI_Init_thread, and at least MPI_THREAD_FUNNELED")),
        level => Ok(*LEVEL.get_or_init(|| level)),
    }
}

/// Whether any thread may call MPI at any time.
pub(super) fn is_free_threaded() -> bool {
    LEVEL.get() == Some(&Threading::Multiple)
}

/// Waits for the threads that are in MPI, and lets no other in.
pub(super) fn close() {
    *IS_CLOSED.write() = true;
}

pub(super) fn status(call: &str, code: c_int) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    let (mut text, mut len) = ([0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1], 0);
    // SAFETY: the text has the room that the standard asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut len) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Err(Error::new(ErrorKind::Driver, format_args!("{call} failed: {text}")).with_code(code.into()))
}

/// Calls an MPI function, in an `unsafe` block, and turns its code into a result.
macro_rules! call {
    ($name:ident $arguments:tt) => {
        $crate::collectives::mpi::library::status(stringify!($name), mpi::ffi::$name $arguments)
    };
}
pub(super) use call;
