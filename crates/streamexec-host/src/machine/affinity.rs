//! The CPUs that this process and its threads may use.

use std::ffi::c_ulong;
use std::thread;

use streamexec_core::CpuSet;

/// How many threads can run at once on these CPUs, within the CPU quota.
pub(crate) fn parallelism(cpus: &CpuSet) -> usize {
    // The standard library asks for the calling thread's mask, which may be narrower.
    let ask = || {
        pin_thread_to(cpus);
        own_parallelism()
    };
    let asked =
        thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, ask).ok()?.join().ok());
    asked.unwrap_or_else(own_parallelism)
}

fn own_parallelism() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Room for as many CPUs as Linux can have, which is more than `cpu_set_t` holds.
#[derive(Clone)]
pub(crate) struct Mask([c_ulong; 8192 / WORD]);

const WORD: usize = c_ulong::BITS as usize;

impl Mask {
    pub fn of(cpus: &CpuSet) -> Self {
        let mut words = [0; _];
        for cpu in cpus.iter().take_while(|cpu| *cpu < 8192) {
            words[cpu / WORD] |= 1 << (cpu % WORD);
        }
        Self(words)
    }

    /// The mask of the thread with this id, where 0 is the caller.
    fn of_thread(id: u32) -> Option<Self> {
        cfg_select! {
            target_os = "linux" => {
                let mut mask = Self([0; _]);
                let words = mask.0.as_mut_ptr().cast();
                // SAFETY: the kernel writes at most the size that it is given.
                let status = unsafe { libc::sched_getaffinity(id as _, size_of::<Self>(), words) };
                (status == 0).then_some(mask)
            }
            _ => { _ = id; None }
        }
    }

    /// Whether the calling thread can run on no other CPU than these.
    pub fn confines_caller(&self) -> bool {
        Self::of_thread(0).is_some_and(|own| own.0.iter().zip(&self.0).all(|(a, b)| a & !b == 0))
    }
}

/// The CPUs that the process may run on: those of its first thread, since others are often pinned.
pub(crate) fn allowed_cpus() -> CpuSet {
    match Mask::of_thread(std::process::id()) {
        Some(Mask(words)) => (0..words.len() * WORD)
            .filter(|cpu| words[cpu / WORD] >> (cpu % WORD) & 1 == 1)
            .collect(),
        None => (0..own_parallelism()).collect(),
    }
}

/// Keeps the calling thread on CPUs from [`allowed_cpus`]. If the system has taken them all away
/// since, the thread stays where the system put it.
pub(crate) fn pin_thread_to(cpus: &CpuSet) {
    cfg_select! {
        target_os = "linux" => {
            // SAFETY: the kernel reads at most the size that it is given.
            unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), Mask::of(cpus).0.as_ptr().cast()) };
        }
        _ => { _ = cpus; }
    }
}
