//! The backend's side of modules, kernels and their launches.

use std::any::{Any, TypeId};
use std::ffi::c_void;

use super::event::downcast;
use super::memory::Region;
use crate::error::{Error, ErrorKind, Result};
use crate::source::input::Source;
use crate::source::signature::Parameter;

/// Loaded code. Core keeps it until its kernels are dropped and their launches have finished.
pub trait Module: Any + Send + Sync {
    /// The names of its kernels, or none if the driver cannot tell them.
    fn kernel_names(&self) -> Vec<String>;

    /// The kernel with one of those names, or with any name if there are none. Core asks for no
    /// kernel twice.
    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>>;

    /// The listed kernel name that `name` stands for, such as the mangled symbol of a C++ function.
    fn resolve(&self, name: &str) -> Result<Option<String>> {
        _ = name;
        Ok(None)
    }

    /// Where one of its variables is. Core adopts that memory, and keeps the module meanwhile.
    fn global(&self, name: &str) -> Result<Global> {
        _ = name;
        Err(Error::new(ErrorKind::Unsupported, "the backend's modules have no variables"))
    }

    /// The compiled code, if the backend can load that later.
    fn binary(&self) -> Result<Option<Source>> {
        Ok(None)
    }

    /// The extension whose type has this id, if the module offers it.
    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        _ = id;
        None
    }
}

/// A variable of a module, in the device's memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Global {
    pub(crate) handle: *mut c_void,
    pub(crate) bytes: usize,
    pub(crate) is_constant: bool,
}

impl Global {
    /// `handle` is what the executor's `adopt` takes.
    ///
    /// # Safety
    /// The bytes must be initialised, and the host must be free to write them, for as long as the
    /// module lives. If it `is_constant`, no kernel may write them.
    pub unsafe fn new(handle: *mut c_void, bytes: usize, is_constant: bool) -> Self {
        Self { handle, bytes, is_constant }
    }
}

/// One entry point. It stays at its address until its launches have finished, and several streams
/// may launch it at once.
pub trait Kernel: Any + Send + Sync {
    /// What core checks launches against. Core asks once.
    fn info(&self) -> KernelInfo;

    /// Refuses a launch that the backend could not take. It has no sequence number yet.
    ///
    /// Core may hold a launch back, and an error from [`Stream::launch`](crate::backend::Stream::launch)
    /// then fails the stream. An error from here always reaches the caller instead.
    fn check(&self, launch: &LaunchCommand<'_>) -> Result<()> {
        _ = launch;
        Ok(())
    }

    /// How many groups of this size the device can run at the same time. Only a kernel that answers
    /// gets a cooperative launch, and none with more groups.
    fn max_cooperative_groups(&self, members: [u32; 3], shared_bytes: usize) -> Result<usize> {
        _ = (members, shared_bytes);
        Err(Error::new(ErrorKind::Unsupported, "the backend has no cooperative launches"))
    }

    /// The extension whose type has this id, if the kernel offers it.
    fn extension(&self, id: TypeId) -> Option<&dyn Any> {
        _ = id;
        None
    }
}

downcast!(Kernel);

/// What core checks a kernel's launches against.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The parameters, if at least their number is known.
    pub parameters: Option<Vec<Parameter>>,
    /// The threads per group, where a launch does not choose them.
    pub members: [u32; 3],
    /// The most threads per group that a launch may choose, or `None` if it cannot choose.
    pub max_members: Option<u32>,
    /// How many elements [`Grid::cover`](crate::Grid::cover) gives each group, where a launch does
    /// not choose the threads per group.
    pub elements_per_group: u32,
    /// [`Kernel::check`] refuses only launches with `shared_bytes`, so core may skip it for all
    /// others.
    pub checks_only_shared: bool,
}

impl KernelInfo {
    /// A kernel whose groups have one thread and cover one element.
    pub fn new(parameters: Option<Vec<Parameter>>) -> Self {
        Self {
            parameters,
            members: [1; 3],
            max_members: None,
            elements_per_group: 1,
            checks_only_shared: false,
        }
    }
}

/// A launch of a kernel, within the limits of its device and its [`KernelInfo`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LaunchCommand<'a> {
    /// Its number for the stream's [`Monitor`](crate::backend::Monitor).
    pub sequence: u64,
    /// What runs.
    pub kernel: &'a dyn Kernel,
    /// The groups in each dimension: at least one.
    pub groups: [u32; 3],
    /// The threads per group in each dimension: at least one.
    pub members: [u32; 3],
    /// Shared memory for each group beyond what the kernel declares.
    pub shared_bytes: usize,
    /// All groups have to run at the same time, and may wait for each other.
    pub is_cooperative: bool,
    /// One argument for each parameter. The list and its values are only valid during the call.
    pub arguments: &'a [Argument<'a>],
}

impl<'a> LaunchCommand<'a> {
    /// A launch of one group with one thread.
    #[inline]
    pub fn new(sequence: u64, kernel: &'a dyn Kernel, arguments: &'a [Argument<'a>]) -> Self {
        Self {
            sequence,
            kernel,
            groups: [1; 3],
            members: [1; 3],
            shared_bytes: 0,
            is_cooperative: false,
            arguments,
        }
    }
}

/// An argument of a launch. A new kind would go only to a device that declares a new capability.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// The bytes of a scalar or a struct.
    Value(&'a [u8]),
    /// A buffer that the kernel only reads.
    Read(Region<'a>),
    /// A buffer that the kernel may read and write.
    Write(Region<'a>),
    /// A buffer with no elements: a null pointer.
    Empty,
    /// This many bytes of memory that a group's threads share.
    Shared(usize),
    /// A buffer that the kernel reaches in some other way, and only reads. Indirect arguments come
    /// last, have no parameter, and go only to a device that declares `indirect_arguments`.
    IndirectRead(Region<'a>),
    /// An indirect buffer that the kernel may read and write.
    IndirectWrite(Region<'a>),
}
