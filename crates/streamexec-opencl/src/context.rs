//! A device's context, and the queues on it.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use cl3::command_queue::{create_command_queue, release_command_queue};
use cl3::context::{CL_CONTEXT_PLATFORM, create_context, release_context};
use opencl3::device::Device;
use streamexec_core::{DeviceDescription, DeviceKind, Error, Result};

use crate::description::FoundDevice;
use crate::driver::{self, Handle, checked_call};

pub(crate) struct Context {
    /// For the calls that block, such as mapping. Nothing on it waits for a stream.
    pub auxiliary_queue: Handle,
    pub handle: Handle,
    pub device: Device,
    pub description: DeviceDescription,
    /// The driver's own wait keeps a core busy, so ours polls and sleeps instead.
    pub wait_spins: bool,
    /// The driver compiles a kernel again, on a thread of its own, when it is first launched.
    pub compiles_at_launch: bool,
    /// Its buffers lie in shared virtual memory.
    pub svm: bool,
}

impl Context {
    pub fn new(
        FoundDevice { platform, device, description }: FoundDevice,
        svm: bool,
    ) -> Result<Self> {
        const NVIDIA: u32 = 0x10de;
        const INTEL: u32 = 0x8086;
        if description.driver == "Oclgrind" {
            // Against the specification, it is not thread-safe.
            driver::serialise_calls();
        }
        let properties = [CL_CONTEXT_PLATFORM, platform.id() as isize, 0];
        let raw = checked_call("clCreateContext", || {
            create_context(&[device.id()], properties.as_ptr(), Some(log_driver_error), null_mut())
        });
        // SAFETY: the context is new.
        let handle = unsafe { Handle::new(raw?, release_context) };
        let wait_spins = device.vendor_id().is_ok_and(|vendor| {
            vendor == NVIDIA || vendor == INTEL && description.kind == DeviceKind::Gpu
        });
        let compiles_at_launch = description.driver == crate::description::POCL;
        Ok(Self {
            auxiliary_queue: queue(&handle, device, 0)?,
            handle,
            device,
            description,
            wait_spins,
            compiles_at_launch,
            svm,
        })
    }

    /// A new in-order queue.
    pub fn queue(&self, properties: u64) -> Result<Handle> {
        queue(&self.handle, self.device, properties)
    }
}

/// Some drivers say what went wrong only here. It names no command, so it can fail none.
unsafe extern "C" fn log_driver_error(
    text: *const c_char,
    _: *const c_void,
    _: usize,
    _: *mut c_void,
) {
    if !text.is_null() {
        // SAFETY: the driver gives a string.
        let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
        _ = Error::catch_panic(|| tracing::warn!(%text, "the OpenCL driver reports an error"));
    }
}

fn queue(context: &Handle, device: Device, properties: u64) -> Result<Handle> {
    // SAFETY: the context was made for this device, and the queue is new.
    unsafe {
        let raw = checked_call("clCreateCommandQueue", || {
            create_command_queue(context.raw(), device.id(), properties)
        });
        Ok(Handle::new(raw?, release_command_queue))
    }
}
