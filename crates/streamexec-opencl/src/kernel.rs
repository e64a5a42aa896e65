//! A kernel: what it takes, and how its arguments are set.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cl3::kernel::{self as raw, get_kernel_work_group_info};
use parking_lot::Mutex;
use streamexec_core::backend::{Argument, ByteSize, Kernel, KernelInfo, LaunchCommand};
use streamexec_core::{DeviceKind, Error, ErrorKind, Parameter, Result};

use crate::context::Context;
use crate::driver::{Handle, call, checked_call};
use crate::memory::ClMemory;
use crate::portable::DEFAULT_MEMBERS;
use crate::svm::Svm;
use crate::views::{self, Views};
use crate::{exit, offsets, signature};

pub(crate) struct ClKernel {
    handle: Handle,
    /// The driver needs a lock from setting the arguments to launching.
    state: Mutex<LaunchState>,
    info: KernelInfo,
    /// It takes its buffers' offsets.
    portable: bool,
    /// The shared memory that it leaves for its arguments.
    free_shared: usize,
    placeholder_svm: Option<Svm>,
    context: Arc<Context>,
}

struct LaunchState {
    /// What each argument was last set to.
    last: Vec<LastValue>,
    /// The launch shapes that the driver has compiled it for, if it compiles at launch.
    shapes: Vec<([u32; 3], bool)>,
}

#[derive(Clone, Copy, PartialEq)]
enum LastValue {
    Unknown,
    Scalar(u64, usize),
    Buffer(u64),
    Offsets([u64; 2]),
}

impl ClKernel {
    /// `members` is the threads per group that a portable kernel was compiled for.
    pub fn new(
        context: &Arc<Context>,
        handle: Handle,
        parameters: Vec<Parameter>,
        members: Option<u32>,
    ) -> Result<Self> {
        let portable = members.is_some();
        let about = |what| {
            checked_call("clGetKernelWorkGroupInfo", || {
                get_kernel_work_group_info(handle.raw(), context.device.id(), what)
            })
        };
        let (shared, most) = (
            about(raw::CL_KERNEL_LOCAL_MEM_SIZE)?.to_ulong(),
            context.description.limits.max_shared_bytes,
        );
        let free_shared =
            most.checked_sub(shared as usize).ok_or_else(|| too_much_shared(shared, most))?;

        let count = signature::parameter_count(&handle)?;
        let mut info = KernelInfo::new(Some(parameters));
        let most = about(raw::CL_KERNEL_WORK_GROUP_SIZE)?.to_size().try_into().unwrap_or(u32::MAX);
        info.members = match about(raw::CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?.to_vec_size()[..] {
            [x, y, z] if x > 0 => [x, y, z].map(|members| members as u32),
            _ => [members.unwrap_or(DEFAULT_MEMBERS.min(most)), 1, 1],
        };
        info.checks_only_shared = portable;
        info.max_members = (!portable).then_some(most);
        info.elements_per_group = match portable {
            false => info.members[0],
            true if context.description.kind == DeviceKind::Cpu => 4096,
            true => 4 * info.members[0],
        };
        let state = Mutex::new(LaunchState {
            last: vec![LastValue::Unknown; count as usize],
            shapes: Vec::new(),
        });
        if context.compiles_at_launch {
            exit::register_handler();
        }
        Ok(Self {
            handle,
            state,
            info,
            portable,
            free_shared,
            placeholder_svm: context.svm.then(|| Svm::allocate(context, 16, 1)).transpose()?,
            context: context.clone(),
        })
    }

    /// Queues the launch. What it returns still has to be written back.
    pub fn launch<'a>(&self, queue: &Handle, command: &LaunchCommand<'a>) -> Result<Views<'a>> {
        let mut views = Views::default();
        let LaunchState { last, shapes } = &mut *self.state.lock();
        let mut setter = Setter { kernel: &self.handle, last, next: 0 };
        let passes_allocations = self.portable || views::all_start_at_zero(command.arguments);
        for argument in command.arguments {
            match *argument {
                Argument::Value(bytes) => setter.value(bytes)?,
                Argument::Read(region) | Argument::Write(region) => {
                    if passes_allocations || views::can_pass_allocation(&region, command.arguments)
                    {
                        let memory = ClMemory::of(&region)?;
                        setter.buffer(memory.handle.raw(), LastValue::Buffer(memory.id))?;
                    } else {
                        let view = views.get(&self.context, queue, region, command.arguments)?;
                        setter.buffer(view.raw(), LastValue::Unknown)?;
                    }
                }
                Argument::Empty => setter.buffer(null_mut(), LastValue::Unknown)?,
                Argument::Shared(bytes) => setter.set(bytes.max(1), null(), LastValue::Unknown)?,
                Argument::IndirectRead(_) | Argument::IndirectWrite(_) => {}
                _ => {
                    return Err(Error::new(ErrorKind::Unsupported, "an argument is of a new kind"));
                }
            }
        }
        if self.portable {
            offsets::pass(command.arguments, |pack| {
                setter.set(size_of_val(&pack), pack.as_ptr().cast(), LastValue::Offsets(pack))
            })?;
        }
        if let Some(spare) = &self.placeholder_svm {
            self.declare_svm_pointers(command.arguments, spare.start)?;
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
        if !self.context.compiles_at_launch || shapes.contains(&shape) {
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
    fn declare_svm_pointers(&self, arguments: &[Argument<'_>], spare: *mut c_void) -> Result<()> {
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
        // may have been freed, so it then names the kernel's placeholder allocation.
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
        if shared > self.free_shared {
            return Err(too_much_shared(shared as u64, self.free_shared));
        }
        if views::all_start_at_zero(launch.arguments) {
            Ok(())
        } else {
            views::check(launch.arguments)
        }
    }
}

/// Sets a kernel's arguments in order, skipping those that have not changed.
struct Setter<'a> {
    kernel: &'a Handle,
    last: &'a mut [LastValue],
    next: usize,
}

impl Setter<'_> {
    #[inline]
    fn value(&mut self, bytes: &[u8]) -> Result<()> {
        let bits = || bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        let now = if bytes.len() <= 8 {
            LastValue::Scalar(bits(), bytes.len())
        } else {
            LastValue::Unknown
        };
        self.set(bytes.len(), bytes.as_ptr().cast(), now)
    }

    #[inline]
    fn buffer(&mut self, buffer: *mut c_void, now: LastValue) -> Result<()> {
        self.set(size_of_val(&buffer), (&raw const buffer).cast(), now)
    }

    #[inline]
    fn set(&mut self, size: usize, value: *const c_void, now: LastValue) -> Result<()> {
        let (index, mut spare) = (self.next, LastValue::Unknown);
        self.next += 1;
        let last = self.last.get_mut(index).unwrap_or(&mut spare);
        if now == LastValue::Unknown || *last != now {
            *last = LastValue::Unknown;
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
