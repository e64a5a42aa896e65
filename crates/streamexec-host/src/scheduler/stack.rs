//! The calling thread's stack.

/// How much of the calling thread's stack is left, or 0 if that is not known.
#[inline]
pub(super) fn left() -> usize {
    thread_local!(static STACK: (usize, usize) = bounds());
    let ((low, high), marker) = (STACK.with(|known| *known), 0u8);
    // A coroutine runs on a stack of its own.
    Some((&raw const marker).addr())
        .filter(|here| (low..high).contains(here))
        .map_or(0, |here| here - low)
}

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
fn bounds() -> (usize, usize) {
    (0, 0)
}

#[cfg(windows)]
fn bounds() -> (usize, usize) {
    let (mut low, mut high) = (0, 0);
    // SAFETY: both are written to live integers.
    unsafe {
        windows_sys::Win32::System::Threading::GetCurrentThreadStackLimits(&mut low, &mut high)
    };
    (low, high)
}

#[cfg(target_os = "macos")]
fn bounds() -> (usize, usize) {
    // SAFETY: the thread is the caller's own.
    unsafe {
        let own = libc::pthread_self();
        let high = libc::pthread_get_stackaddr_np(own).addr();
        (high.saturating_sub(libc::pthread_get_stacksize_np(own)), high)
    }
}

#[cfg(target_os = "linux")]
fn bounds() -> (usize, usize) {
    let (mut low, mut size) = (std::ptr::null_mut::<libc::c_void>(), 0);
    // SAFETY: the attributes are read and destroyed only once they have been filled in.
    unsafe {
        let mut attributes = std::mem::MaybeUninit::uninit();
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    (low.addr(), low.addr() + size)
}
