//! Keeps our threads out of a library while the process exits, and in a forked child.
//!
//! NCCL and cuFFT each hold a copy of CUDA's runtime, whose exit handler destroys its state under any
//! thread that is inside. They add it at their first use, so it runs before the CUDA backend's own.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use streamexec_core::backend::check_not_forked;
use streamexec_core::{Error, ErrorKind, Result};

/// A call that takes longer is waiting for a kernel or a rank, which an exit should not wait for.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const CLOSED: usize = 1 << (usize::BITS - 1);

/// How many threads are inside, and `CLOSED`.
static GATE: AtomicUsize = AtomicUsize::new(0);

struct InsideGuard;

impl Drop for InsideGuard {
    fn drop(&mut self) {
        GATE.fetch_sub(1, SeqCst);
    }
}

/// Makes a library's calls, unless the process is exiting or has forked.
pub(crate) fn unless_exiting<R>(calls: impl FnOnce() -> Result<R>) -> Result<R> {
    check_not_forked()?;
    let (before, _inside) = (GATE.fetch_add(1, SeqCst), InsideGuard);
    if before >= CLOSED {
        return Err(Error::new(ErrorKind::Lost, "the process is exiting"));
    }
    calls()
}

/// Call this once a library has added its exit handlers, since those run latest first.
pub(crate) fn watch() {
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> c_int;
    }
    extern "C" fn close() {
        // A forked child has none of the threads that are counted.
        if check_not_forked().is_ok() && GATE.fetch_or(CLOSED, SeqCst) < CLOSED {
            let start = Instant::now();
            while GATE.load(SeqCst) > CLOSED && start.elapsed() < LONGEST_WAIT {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }
    // SAFETY: the handler may run at any time, and does not unwind.
    unsafe { atexit(close) };
}
