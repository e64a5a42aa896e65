//! A device's primary context, and making it current for the length of a call.

use std::marker::PhantomData;
use std::ops::Deref;
use std::path::PathBuf;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUctx_st, CUevent_st};
use parking_lot::Mutex;
use streamexec_core::backend::OpenRequest;
use streamexec_core::{Limits, Result, WaitMode};

use crate::api::Api;
use crate::description::Device;
use crate::driver::{EXITING, Raw};
use crate::exit::{CallGuard, DRIVER};
use crate::library::Status;
use crate::options::{self, Preferences};

pub(crate) struct Context {
    pub raw: Raw<CUctx_st>,
    pub device: Device,
    pub limits: Limits,
    pub nvrtc: Option<PathBuf>,
    /// Threads sleep on its events. Otherwise core only polls them.
    pub blocking_sync: bool,
    /// Graphs become the driver's own.
    pub captures_graphs: bool,
    /// Events to reuse: untimed, and timed.
    pub spare_events: [Mutex<Vec<Raw<CUevent_st>>>; 2],
    /// It is what CUDA's runtime would pick for a thread that has no context.
    is_default: bool,
}

/// The driver, while the context is current on this thread.
pub(crate) struct CurrentContext {
    api: &'static Api,
    pushed: bool,
    /// The thread's own capture mode, while that is set aside.
    mode: Option<u32>,
    on_this_thread: PhantomData<*const ()>,
    _call_guard: CallGuard,
}

impl Context {
    pub fn open(request: &OpenRequest<'_>) -> Result<Self> {
        let preferences = Preferences::parse(&request.options.backend)?;
        let (device, mut raw) = (Device::at(request.device.ordinal)?, null_mut());
        let _call_guard = DRIVER.enter().ok_or(EXITING)?;
        // SAFETY: the context is written to a live pointer.
        unsafe { device.api.cuDevicePrimaryCtxRetain(&mut raw, device.raw)? };
        let context = Self {
            raw: Raw(raw),
            device,
            limits: request.device.limits.clone(),
            nvrtc: options::nvrtc(request.platform_options),
            blocking_sync: request.options.wait.unwrap_or_default() == WaitMode::Block,
            captures_graphs: preferences.graphs,
            spare_events: Default::default(),
            is_default: request.device.ordinal == 0,
        };
        // A context that has faulted says so here, and not at the user's first command.
        context.free_memory()?;
        let api = context.enter()?;
        // SAFETY: the values are of the enums that the calls take.
        unsafe {
            preferences.cache.map(|cache| api.cuCtxSetCacheConfig(cache)).transpose()?;
            match preferences.banks.map(|banks| api.cuCtxSetSharedMemConfig(banks)) {
                // The call is deprecated, and a driver without it has only banks of a fixed size.
                Some(Err(status)) if status.code.is_some() => return Err(status.into()),
                _ => {}
            }
        }
        drop(api);
        // Only now, since core then adds the handler that finishes a timeline, to run before this.
        DRIVER.register_handler();
        Ok(context)
    }

    /// Makes the context current, and afterwards puts back what was.
    ///
    /// Only device 0's stays on a thread that had none, which saves two calls each time. Another's
    /// would move a library on CUDA's runtime to that device.
    #[inline]
    pub fn enter(&self) -> Result<CurrentContext, Status> {
        let (api, mut before) = (self.device.api, null_mut());
        let _call_guard = DRIVER.enter().ok_or(EXITING)?;
        // SAFETY: one call writes to a live pointer, and the others take a retained context.
        let pushed = unsafe {
            api.cuCtxGetCurrent(&mut before)?;
            if before == self.raw.0 {
                false
            } else if before.is_null() && self.is_default {
                api.cuCtxSetCurrent(self.raw.0).map(|()| false)?
            } else {
                api.cuCtxPushCurrent_v2(self.raw.0).map(|()| true)?
            }
        };
        Ok(CurrentContext { api, pushed, mode: None, on_this_thread: PhantomData, _call_guard })
    }

    /// Like `enter`, for calls that allocate, free, query or wait. While any thread captures a
    /// graph, the driver refuses those, and invalidates the capture, unless the caller's mode is
    /// relaxed.
    pub fn enter_relaxed(&self) -> Result<CurrentContext, Status> {
        const RELAXED: u32 = 2;
        let (mut current, mut mode) = (self.enter()?, RELAXED);
        // SAFETY: the mode is valid, and the old one is written to a live integer.
        let exchanged = unsafe { current.cuThreadExchangeStreamCaptureMode(&mut mode) };
        current.mode = exchanged.ok().map(|()| mode);
        Ok(current)
    }

    /// Gives an object back to the driver.
    pub fn release(&self, call: impl FnOnce(&Api) -> Result<(), Status>) {
        self.enter_relaxed().and_then(|api| call(&api)).unwrap_or_else(Status::warn);
    }

    pub fn free_memory(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both are written to live integers.
        unsafe { self.enter_relaxed()?.cuMemGetInfo_v2(&mut free, &mut total)? };
        Ok(free as u64)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for Raw(event) in self.spare_events.iter().flat_map(|all| std::mem::take(&mut *all.lock()))
        {
            // SAFETY: nothing else has a spare event.
            self.release(|api| unsafe { api.cuEventDestroy_v2(event) });
        }
        let Some(_call_guard) = DRIVER.enter() else { return };
        // SAFETY: this is the reference that `open` took, and all that was made on it is gone.
        unsafe { self.device.api.cuDevicePrimaryCtxRelease_v2(self.device.raw) }
            .unwrap_or_else(Status::warn);
    }
}

impl Deref for CurrentContext {
    type Target = Api;

    #[inline]
    fn deref(&self) -> &Api {
        self.api
    }
}

impl Drop for CurrentContext {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: each undoes what was done on this thread, and writes to a live value.
        unsafe {
            if let Some(mode) = &mut self.mode {
                self.api.cuThreadExchangeStreamCaptureMode(mode).unwrap_or_else(Status::warn);
            }
            if self.pushed {
                self.api.cuCtxPopCurrent_v2(&mut null_mut()).unwrap_or_else(Status::warn);
            }
        }
    }
}
