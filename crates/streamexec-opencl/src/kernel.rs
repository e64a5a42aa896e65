//! A kernel: what it takes, and how its arguments are set.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cl3::kernel::{self as raw, get_kernel_work_group_info};
use parking_lot::Mutex;
use streamexec_core::backend::{Argument, ByteSize, Kernel, KernelInfo, LaunchCommand};
use streamexec_core::{DeviceKind, Error, ErrorKind, Parameter, Result};

use crate::context::Context;
use crate::driver::{Handle, call, called};
use crate::memory::ClMemory;
use crate::portable::USUAL_MEMBERS;
use crate::svm::Svm;
use crate::views::{self, Views};
use crate::{exit, offsets, signature};

pub(crate) struct ClKernel {
    handle: Handle,
    /// The driver needs a lock from setting the arguments to launching.
    history: Mutex<History>,
    info: KernelInfo,
    /// It takes its buffers' offsets.
    portable: bool,
    /// The shared memory that it leaves for its arguments.
    spare_shared: usize,
    spare_storage: Option<Svm>,
    context: Arc<Context>,
}

struct History {
    /// What each argument was last set to.
    last: Vec<Last>,
    /// The shapes of launch that a driver which compiles late has seen.
    shapes: Vec<([u32; 3], bool)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Last {
    Unknown,
    Scalar(u64, usize),
    Buffer(u64),
    Offsets([u64; 2]),
}

impl ClKernel {
    /// `members` are given for a portable kernel, which is compiled for so many.
    pub fn new(
        context: &Arc<Context>,
        handle: Handle,
        parameters: Vec<Parameter>,
        members: Option<u32>,
    ) -> Result<Self> {
        let portable = members.is_some();
        let about = |what| {
            called("clGetKernelWorkGroupInfo", || {
                get_kernel_work_group_info(handle.raw(), context.device.id(), what)
            })
        };
        let (shared, most) = (
            about(raw::CL_KERNEL_LOCAL_MEM_SIZE)?.to_ulong(),
            context.description.limits.max_shared_bytes,
        );
        let spare_shared =
            most.checked_sub(shared as usize).ok_or_else(|| too_much_shared(shared, most))?;

        let count = signature::parameter_count(&handle)?;
        let mut info = KernelInfo::new(Some(parameters));
        let most = about(raw::CL_KERNEL_WORK_GROUP_SIZE)?.to_size().try_into().unwrap_or(u32::MAX);
        info.members = match about(raw::CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?.to_vec_size()[..] {
            [x, y, z] if x > 0 => [x, y, z].map(|members| members as u32),
            _ => [members.unwrap_or(USUAL_MEMBERS.min(most)), 1, 1],
        };
        info.checks_only_shared = portable;
        info.max_members = (!portable).then_some(most);
        info.elements_per_group = match portable {
            false => info.members[0],
            true if context.description.kind == DeviceKind::Cpu => 4096,
            true => 4 * info.members[0],
        };
        let history =
            Mutex::new(History { last: vec![Last::Unknown; count as usize], shapes: Vec::new() });
        if context.compiles_late {
            exit::watch();
        }
        Ok(Self {
            handle,
            history,
            info,
            portable,
            spare_shared,
            spare_storage: context.svm.then(|| Svm::allocate(context, 16, 1)).transpose()?,
            context: context.clone(),
        })
    }

    /// Queues the launch. What it returns still has to be written back.
    pub fn launch<'a>(&self, queue: &Handle, command: &LaunchCommand<'a>) -> Result<Views<'a>> {
        let mut views = Views::default();
        let History { last, shapes } = &mut *self.history.lock();
        let mut setter = Setter { kernel: &self.handle, last, next: 0 };
        let plain = self.portable || views::all_plain(command.arguments);
        for argument in command.arguments {
            match *argument {
                Argument::Value(bytes) => setter.value(bytes)?,
                Argument::Read(region) | Argument::Write(region) => {
                    if plain || views::is_plain(&region, command.arguments) {
                        let memory = ClMemory::of(&region)?;
                        setter.buffer(memory.handle.raw(), Last::Buffer(memory.id))?;
                    } else {
                        let view = views.get(&self.context, queue, region, command.arguments)?;
                        setter.buffer(view.raw(), Last::Unknown)?;
                    }
                }
                Argument::Empty => setter.buffer(null_mut(), Last::Unknown)?,
                Argument::Shared(bytes) => setter.set(bytes.max(1), null(), Last::Unknown)?,
                Argument::IndirectRead(_) | Argument::IndirectWrite(_) => {}
                _ => {
                    return Err(Error::new(ErrorKind::Unsupported, "an argument is of a new kind"));
                }
            }
        }
        if self.portable {
            offsets::pass(command.arguments, |pack| {
                setter.set(size_of_val(&pack), pack.as_ptr().cast(), Last::Offsets(pack))
            })?;
        }
        if let Some(spare) = &self.spare_storage {
            self.declare_storage(command.arguments, spare.start)?;
        }
        let local = command.members.map(|members| members as usize);
        let global =
            [0, 1, 2].map(|axis| local[axis].saturating_mul(command.groups[axis] as usize));
        let axes = (0..3).rposition(|axis| global[axis] > 1).unwrap_or(0) as u32 + 1;
        let (queue, kernel) = (queue.raw(), self.handle.raw());
        let enqueue = |event| {
            let (global, local) = (global.as_ptr(), local.as_ptr());
            call!(clEnqueueNDRangeKernel(
                queue,
                kernel,
                axes,
                null(),
                global,
                local,
                0,
                null(),
                event
            ))
        };
        // PoCL has separate code for each size of group, and for small grids.
        let shape = (command.members, global.iter().all(|size| *size < 65_535));
        if !self.context.compiles_late || shapes.contains(&shape) {
            return enqueue(null_mut()).map(|()| views);
        }
        exit::first_launch(|| {
            let mut event = null_mut();
            // SAFETY: the event is new.
            enqueue(&raw mut event)
                .map(|()| unsafe { Handle::new(event, cl3::event::release_event) })
        })?;
        shapes.push(shape);
        Ok(views)
    }

    /// Tells the driver which shared virtual memory the next launch may follow pointers into.
    fn declare_storage(&self, arguments: &[Argument<'_>], spare: *mut c_void) -> Result<()> {
        let storage = |argument: &Argument<'_>| match argument {
            Argument::Read(region)
            | Argument::Write(region)
            | Argument::IndirectRead(region)
            | Argument::IndirectWrite(region) => {
                Some(ClMemory::of(region).ok()?.svm.as_ref()?.start)
            }
            _ => None,
        };
        let mut starts = Vec::from_iter(arguments.iter().filter_map(storage));
        // The list outlives a launch, and drivers before 3.0 cannot empty it. What it named before
        // may have been freed, so it then names the kernel's own few bytes.
        starts.extend(starts.is_empty().then_some(spare));
        let list = starts.as_ptr().cast();
        let (kernel, what) = (self.handle.raw(), raw::CL_KERNEL_EXEC_INFO_SVM_PTRS);
        call!(clSetKernelExecInfo(kernel, what, size_of_val(&starts[..]), list))
    }
}

impl Kernel for ClKernel {
    fn info(&self) -> KernelInfo {
        self.info.clone()
    }

    fn check(&self, launch: &LaunchCommand<'_>) -> Result<()> {
        if launch.shared_bytes > 0 {
            let cause = "OpenCL takes shared memory as an argument";
            return Err(Error::new(ErrorKind::Unsupported, cause).with_fix("pass Arg::shared"));
        }
        if self.portable {
            return Ok(());
        }
        let shared = launch.arguments.iter().fold(0usize, |all, argument| match argument {
            Argument::Shared(bytes) => all.saturating_add(*bytes),
            _ => all,
        });
        // Some drivers end the process instead of refusing this.
        if shared > self.spare_shared {
            return Err(too_much_shared(shared as u64, self.spare_shared));
        }
        if views::all_plain(launch.arguments) { Ok(()) } else { views::check(launch.arguments) }
    }
}

/// Sets a kernel's arguments in order, passing over those that have not changed.
struct Setter<'a> {
    kernel: &'a Handle,
    last: &'a mut [Last],
    next: usize,
}

impl Setter<'_> {
    #[inline]
    fn value(&mut self, bytes: &[u8]) -> Result<()> {
        let bits = || bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        let now = if bytes.len() <= 8 { Last::Scalar(bits(), bytes.len()) } else { Last::Unknown };
        self.set(bytes.len(), bytes.as_ptr().cast(), now)
    }

    #[inline]
    fn buffer(&mut self, buffer: *mut c_void, now: Last) -> Result<()> {
        self.set(size_of_val(&buffer), (&raw const buffer).cast(), now)
    }

    #[inline]
    fn set(&mut self, size: usize, value: *const c_void, now: Last) -> Result<()> {
        let (index, mut spare) = (self.next, Last::Unknown);
        self.next += 1;
        let last = self.last.get_mut(index).unwrap_or(&mut spare);
        if now == Last::Unknown || *last != now {
            *last = Last::Unknown;
            call!(clSetKernelArg(self.kernel.raw(), index as u32, size, value)).map_err(
                |error| {
                    let fix = format!("check the type of argument {index}, which has {size} bytes");
                    error.with_fix(fix)
                },
            )?;
            *last = now;
        }
        Ok(())
    }
}

#[cold]
fn too_much_shared(asked: u64, most: usize) -> Error {
    let cause = format!(
        "{} of shared memory are past the limit of {}",
        ByteSize(asked),
        ByteSize(most as u64)
    );
    Error::new(ErrorKind::InvalidArgument, cause)
}
