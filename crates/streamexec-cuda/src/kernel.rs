//! A kernel: what it takes, and how it is launched.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::{CUfunc_st, CUfunction, CUstream};
use smallvec::SmallVec;
use streamexec_core::backend::{Argument, ByteSize, Kernel, KernelInfo, LaunchCommand};
use streamexec_core::{Error, ErrorKind, Parameter, ParameterKind, Result, ScalarType};

use crate::api::Api;
use crate::code::Layout;
use crate::context::Context;
use crate::driver::{INVALID_VALUE, Raw};
use crate::library::Status;
use crate::memory::CudaMemory;

/// The default threads per group.
pub(crate) const DEFAULT_MEMBERS: u32 = 256;

pub(crate) struct CudaKernel {
    raw: Raw<CUfunc_st>,
    info: KernelInfo,
    layout: Option<Layout>,
    max_members: [u32; 3],
    /// The dynamic shared memory that it may have by default, and after opting in to more.
    default_shared: usize,
    max_shared: usize,
    has_opted_in: AtomicBool,
    context: Arc<Context>,
}

/// What a portable kernel was compiled with.
pub(crate) struct Declared<'a> {
    pub parameters: &'a [Parameter],
    pub members: u32,
}

impl CudaKernel {
    /// # Safety
    /// `raw` must be a function of the context, whose module outlives the kernel.
    pub unsafe fn new(
        context: &Arc<Context>,
        raw: CUfunction,
        layout: Option<Layout>,
        floats: &[Option<ScalarType>],
        declared: Option<Declared<'_>>,
    ) -> Result<Self> {
        let api = context.enter()?;
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the caller's promise, and the value is written to a live integer.
            unsafe { api.cuFuncGetAttribute(&mut value, attribute, raw) }.map(|()| value as u32)
        };
        let info = match declared {
            Some(Declared { parameters, members }) => {
                let mut info = KernelInfo::new(Some(parameters.to_vec()));
                (info.members[0], info.elements_per_group) = (members, 4 * members);
                info
            }
            None => {
                let kind = |at: usize| {
                    floats
                        .get(at)
                        .copied()
                        .flatten()
                        .map_or(ParameterKind::Unknown, ParameterKind::Scalar)
                };
                let parameters = |layout: &Layout| {
                    (0..layout.len()).map(|at| Parameter::new("", kind(at))).collect()
                };
                let mut info = KernelInfo::new(layout.as_ref().map(parameters));
                let most = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
                let default = DEFAULT_MEMBERS.min(most);
                (info.members[0], info.elements_per_group) = (default, default);
                info.max_members = Some(most);
                info
            }
        };
        let own_shared = get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize;
        Ok(Self {
            raw: Raw(raw),
            info,
            layout,
            max_members: context.device.max_members()?,
            default_shared: get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)? as usize,
            max_shared: context.limits.max_shared_bytes.saturating_sub(own_shared),
            has_opted_in: AtomicBool::new(false),
            context: context.clone(),
        })
    }

    /// The kernel's context must be current.
    #[inline]
    fn opt_in_to_shared(&self, api: &Api, bytes: usize) -> Result<()> {
        if bytes > self.default_shared && !self.has_opted_in.load(Ordering::Acquire) {
            // Always for the most, so that threads which race here all ask the same.
            let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is alive.
            unsafe { api.cuFuncSetAttribute(self.raw.0, limit, self.max_shared as i32)? };
            self.has_opted_in.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// # Safety
    /// As for `backend::Stream::launch`, with the kernel's context current, and after `check`.
    #[inline]
    pub unsafe fn launch(
        &self,
        api: &Api,
        stream: CUstream,
        command: &LaunchCommand<'_>,
    ) -> Result<()> {
        let LaunchCommand { groups: [gx, gy, gz], members: [x, y, z], shared_bytes, .. } = *command;
        self.opt_in_to_shared(api, shared_bytes)?;
        let launch = |each, extra| {
            let (function, shared) = (self.raw.0, shared_bytes as u32);
            // SAFETY: the caller's promise. The driver has copied the arguments when this returns.
            unsafe {
                match command.is_cooperative {
                    true => api.cuLaunchCooperativeKernel(
                        function, gx, gy, gz, x, y, z, shared, stream, each,
                    ),
                    false => api
                        .cuLaunchKernel(function, gx, gy, gz, x, y, z, shared, stream, each, extra),
                }
            }
            .map_err(launch_error)
        };
        // A cooperative launch takes no packed arguments.
        let Some(layout) = self.layout.as_ref().filter(|_| !command.is_cooperative) else {
            let values = command.arguments.iter().map(|a| with_bytes(a, <[u8]>::to_vec));
            let mut values = values.collect::<Result<Vec<_>>>()?;
            let pointers = values.iter_mut().map(|value| value.as_mut_ptr().cast());
            return launch(Vec::from_iter(pointers.chain([null_mut()])).as_mut_ptr(), null_mut());
        };
        let Some(mut size) = layout.last().map(|last| last.end) else {
            return launch(null_mut(), null_mut());
        };
        let mut packed = SmallVec::<[u8; 256]>::from_elem(0, size);
        for (argument, place) in command.arguments.iter().zip(layout) {
            with_bytes(argument, |bytes| packed[place.clone()].copy_from_slice(bytes))?;
        }
        let [end, pointer_follows, size_follows] = [0, 1, 2].map(without_provenance_mut::<c_void>);
        let (packed, size) = (packed.as_mut_ptr().cast(), (&raw mut size).cast());
        launch(null_mut(), [pointer_follows, packed, size_follows, size, end].as_mut_ptr())
    }
}

/// Calls `read` with the bytes that the kernel gets for an argument.
#[inline]
fn with_bytes<T>(argument: &Argument<'_>, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
    match argument {
        Argument::Value(bytes) => Ok(read(bytes)),
        Argument::Read(region) | Argument::Write(region) => {
            Ok(read(&CudaMemory::locate(region)?.0.to_ne_bytes()))
        }
        Argument::Empty => Ok(read(&[0; 8])),
        _ => Err(Error::new(ErrorKind::Unsupported, "CUDA takes no shared memory as an argument")
            .with_fix("use Grid::with_shared_bytes")),
    }
}

#[cold]
fn launch_error(status: Status) -> Error {
    if !status.is(INVALID_VALUE) {
        return status.into();
    }
    status
        .add_code(Error::new(ErrorKind::InvalidArgument, status.cause()))
        .with_fix("check whether the kernel requires a size of group or of cluster")
}

impl Kernel for CudaKernel {
    fn info(&self) -> KernelInfo {
        self.info.clone()
    }

    fn max_cooperative_groups(&self, members: [u32; 3], shared_bytes: usize) -> Result<usize> {
        let Some(units) = self.context.device.cooperative_units()? else {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the device has no cooperative launches",
            ));
        };
        let (api, threads, mut each) =
            (self.context.enter()?, members.iter().product::<u32>() as i32, 0);
        self.opt_in_to_shared(&api, shared_bytes)?;
        // SAFETY: the function is alive, and the count is written to a live integer.
        unsafe {
            api.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut each,
                self.raw.0,
                threads,
                shared_bytes,
            )?
        };
        Ok(each as usize * units as usize)
    }

    #[inline]
    fn check(&self, launch: &LaunchCommand<'_>) -> Result<()> {
        let invalid = |cause: String| Error::new(ErrorKind::InvalidArgument, cause);
        if launch.members.iter().zip(self.max_members).any(|(asked, most)| *asked > most) {
            let (asked, most) = (launch.members, self.max_members);
            return Err(invalid(format!("{asked:?} members are past the limit of {most:?}")));
        }
        if launch.shared_bytes > self.max_shared {
            let [asked, most] = [launch.shared_bytes, self.max_shared].map(|n| ByteSize(n as u64));
            let cause = format!("{asked} of shared memory are past the {most} that it leaves free");
            return Err(invalid(cause));
        }
        for (index, argument) in launch.arguments.iter().enumerate() {
            let given = match argument {
                Argument::Read(_) | Argument::Write(_) => size_of::<u64>(),
                other => with_bytes(other, <[u8]>::len)?,
            };
            let wanted = self.layout.as_ref().map_or(given, |layout| layout[index].len());
            if given != wanted {
                let cause = format!("argument {index} takes {wanted} bytes, but was given {given}");
                return Err(invalid(cause).with_fix("give a number in the parameter's own type"));
            }
        }
        Ok(())
    }
}
