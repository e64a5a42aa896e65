//! Keeps the process from exiting in the middle of a driver's compilation.
//!
//! PoCL compiles a kernel for its launch's shape on a thread of its own. If the process exits
//! meanwhile, LLVM's globals are destroyed under that thread, and it crashes. So the exit waits
//! until such launches have started, though not for any kernel to end.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use cl3::event::CL_RUNNING;
use parking_lot::Mutex;
use streamexec_core::{Error, ErrorKind, Result};

use crate::driver::Handle;
use crate::event::status_of;

/// A launch that takes longer to start is behind a long kernel, and not being compiled.
const LAUNCH_START_TIMEOUT: Duration = Duration::from_secs(3);

/// `None` once the process is exiting.
static FIRST_LAUNCHES: Mutex<Option<Vec<Handle>>> = Mutex::new(Some(Vec::new()));
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Call this after each compilation, which may have added destructors. Handlers run latest first.
pub(crate) fn register_handler() {
    PROCESS.store(std::process::id(), Ordering::Relaxed);
    // SAFETY: the handler may run at any time, and does not unwind.
    unsafe { libc::atexit(at_exit) };
}

/// Queues a launch that may have to be compiled, unless a helper thread brings it during the exit.
pub(crate) fn first_launch(enqueue: impl FnOnce() -> Result<Handle>) -> Result<()> {
    let mut launches = FIRST_LAUNCHES.lock();
    let exiting = || Error::new(ErrorKind::Driver, "the process is exiting");
    let launches = launches.as_mut().ok_or_else(exiting)?;
    launches.retain(is_unstarted);
    launches.push(enqueue()?);
    register_handler();
    Ok(())
}

fn is_unstarted(event: &Handle) -> bool {
    status_of(event).is_ok_and(|status| status > CL_RUNNING)
}

extern "C" fn at_exit() {
    // A forked child has neither the driver's threads nor, perhaps, the lock.
    if PROCESS.load(Ordering::Relaxed) != std::process::id() {
        return;
    }
    // Leaked, so that no destructor of the driver runs.
    let launches = FIRST_LAUNCHES.lock().take().unwrap_or_default().leak();
    let (mut left, mut since) = (usize::MAX, Instant::now());
    while left > 0 && since.elapsed() < LAUNCH_START_TIMEOUT {
        let unstarted = launches.iter().filter(|event| is_unstarted(event)).count();
        if unstarted < left {
            (left, since) = (unstarted, Instant::now());
        } else {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
