//! Keeps the process from exiting in the middle of a call to one of NVIDIA's libraries.
//!
//! Their exit handlers destroy their state under any thread that is still inside, and core's helper
//! threads can be, as can the user's. So ours run first: they let no new call in, and wait for those
//! that have begun. Handlers that a library adds later, as cuBLAS or NVRTC's first compilation may,
//! still run before ours.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

/// A driver call that takes over a second is waiting for a kernel, and the exit does not wait for
/// those.
pub(crate) static DRIVER: ExitGate = ExitGate::new(Duration::from_secs(1), close_driver);
pub(crate) static COMPILER: ExitGate = ExitGate::new(Duration::from_secs(30), close_compiler);

extern "C" fn close_driver() {
    DRIVER.close();
}

extern "C" fn close_compiler() {
    COMPILER.close();
}

const CLOSED: usize = 1 << (usize::BITS - 1);

/// Threads are spread over this many counters, so that those of different GPUs seldom share one.
const COUNTERS: usize = 64;

/// How many of its threads are inside, and `CLOSED`. It is padded to its own cache lines.
#[repr(align(128))]
struct Counter(AtomicUsize);

pub(crate) struct ExitGate {
    counters: [Counter; COUNTERS],
    process: AtomicU32,
    longest_wait: Duration,
    handler: extern "C" fn(),
}

/// Counts a thread as inside the library, until it is dropped.
pub(crate) struct CallGuard(&'static Counter);

impl ExitGate {
    const fn new(longest_wait: Duration, handler: extern "C" fn()) -> Self {
        Self {
            counters: [const { Counter(AtomicUsize::new(0)) }; COUNTERS],
            process: AtomicU32::new(0),
            longest_wait,
            handler,
        }
    }

    /// Call this after whatever may have made the library add handlers. They run latest first.
    pub fn register_handler(&self) {
        self.process.store(std::process::id(), Relaxed);
        // SAFETY: the handler may run at any time, and does not unwind.
        unsafe { libc::atexit(self.handler) };
    }

    /// `None` once the process is exiting.
    #[inline]
    pub fn enter(&'static self) -> Option<CallGuard> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        // It has no destructor, so it is still there while its thread exits.
        thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed));
        let counter = &self.counters[OWN.with(|own| *own) % COUNTERS];
        let (before, guard) = (counter.0.fetch_add(1, SeqCst), CallGuard(counter));
        (before < CLOSED).then_some(guard)
    }

    fn close(&self) {
        // A forked child has none of the threads that it counts.
        if self.process.load(Relaxed) != std::process::id() {
            return;
        }
        let was_open = self.counters.each_ref().map(|it| it.0.fetch_or(CLOSED, SeqCst) < CLOSED);
        let (is_inside, start) = (|it: &Counter| it.0.load(SeqCst) > CLOSED, Instant::now());
        while was_open[0]
            && self.counters.iter().any(is_inside)
            && start.elapsed() < self.longest_wait
        {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

impl Drop for CallGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
