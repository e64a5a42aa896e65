//! The host's kernels, apart from its streams and memory.

use std::fmt;

use streamexec_core::backend::{Declaration, LaunchCommand, LoadRequest, Module, Region};
use streamexec_core::{DeviceDescription, Format, Options, Result};

use crate::c::compiler::Compiler;
use crate::c::library::{self, SHARED_BYTES};
use crate::closures::Closures;
use crate::formats;
use crate::group::Slot;
use crate::kernel::HostKernel;

/// Loads the host's formats for any backend whose memory the CPU can reach, such as a simulator.
pub struct Runner {
    compiler: Result<Compiler>,
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runner").field(&self.compiler.as_ref().map(Compiler::name)).finish()
    }
}

impl Runner {
    /// Finds the C compiler that the option `cc` names, or else any. This runs nothing.
    ///
    /// # Errors
    /// The option names no program.
    ///
    /// ```
    /// # use streamexec::{Options, host::backend::Runner};
    /// assert!(Runner::new(&Options::new()).is_ok());
    /// assert!(Runner::new(&Options::new().with("cc", "no-such-compiler")).is_err());
    /// ```
    pub fn new(options: &Options) -> Result<Self> {
        match Compiler::find(options) {
            Err(error) if options.get("cc").is_some() => Err(error),
            compiler => Ok(Self { compiler }),
        }
    }

    /// Adds the formats that it loads, and their limits and capabilities, to a device's description.
    ///
    /// ```
    /// # use streamexec::host::{CLOSURES, backend::Runner};
    /// # use streamexec::{DeviceDescription, DeviceIdentity, DeviceKind, Options};
    /// let identity = DeviceIdentity::indexed("mine", 0);
    /// let mut device = DeviceDescription::new("mine", DeviceKind::Simulated, identity, 1 << 30);
    /// Runner::new(&Options::new())?.declare(&mut device);
    /// assert!(device.capabilities.loads(&CLOSURES));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn declare(&self, device: &mut DeviceDescription) {
        device.limits.max_shared_bytes = SHARED_BYTES;
        let (can, compiled) = (&mut device.capabilities, [Format::PORTABLE, formats::C]);
        can.formats.push(formats::CLOSURES);
        (can.f64, can.atomics_64) = (true, true);
        match &self.compiler {
            Ok(compiler) => {
                can.formats.extend(compiled);
                device.attributes.insert("compiler".into(), compiler.name());
            }
            Err(error) => can.missing_formats.extend(compiled.map(|f| (f, error.reason().into()))),
        }
        can.formats.push(Format::PORTABLE_BINARY);
    }

    /// Loads a module, whose kernels a [`Launch`] runs.
    ///
    /// # Errors
    /// The source does not compile.
    ///
    /// # Safety
    /// The source and its options must be trusted.
    ///
    /// ```
    /// # use streamexec::host::{Closures, backend::Runner};
    /// # use streamexec::{Options, Source, backend::LoadRequest};
    /// let source = Source::from(Closures::new().kernel("idle(u32 n)", |_| Ok(())));
    /// let runner = Runner::new(&Options::new())?;
    /// // SAFETY: loading closures runs nothing.
    /// let module = unsafe { runner.load(&LoadRequest::new(&source, None))? };
    /// assert_eq!(module.kernel_names(), ["idle"]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub unsafe fn load(&self, request: &LoadRequest<'_>) -> Result<Box<dyn Module>> {
        if *request.source.format() == formats::CLOSURES {
            return Ok(Box::new(request.source.as_object::<Closures>()?.load()?));
        }
        // SAFETY: the caller's promise.
        Ok(Box::new(unsafe { library::load(&self.compiler, request)? }))
    }
}

/// A launch of a [`Runner`]'s kernel, kept until its groups are run.
///
/// ```
/// # use streamexec::backend::{LaunchCommand, LoadRequest};
/// # use streamexec::host::Closures;
/// # use streamexec::host::backend::{Launch, Runner};
/// # use streamexec::{Options, Source};
/// let (sender, ran) = std::sync::mpsc::channel();
/// let source = Source::from(Closures::new().kernel("report(void)", move |group| {
///     sender.send(group.index()[0]).unwrap();
///     Ok(())
/// }));
/// # let runner = Runner::new(&Options::new())?;
/// # // SAFETY: loading closures runs nothing.
/// # let module = unsafe { runner.load(&LoadRequest::new(&source, None))? };
/// # let kernel = module.kernel("report")?;
/// # let mut command = LaunchCommand::new(0, &*kernel, &[]);
/// # command.groups = [3, 1, 1];
/// // Core has given the backend's stream a `command` with three groups and no buffers.
/// let launch = Launch::new(&command, |_| std::ptr::null_mut())?;
/// for group in 0..launch.group_count() {
///     // SAFETY: the group is in the grid, and the module is still loaded.
///     unsafe { launch.run(group)? };
/// }
/// assert_eq!(Vec::from_iter(ran.try_iter()), [0, 1, 2]);
/// # Ok::<(), streamexec::Error>(())
/// ```
pub struct Launch {
    kernel: HostKernel,
    groups: [u32; 3],
    slots: Vec<Slot>,
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Launch({} over {:?})", self.declaration().name, self.groups)
    }
}

impl Launch {
    /// `start_of` gives the address of a buffer's first byte.
    ///
    /// # Errors
    /// The kernel is not a runner's.
    pub fn new(
        command: &LaunchCommand<'_>,
        start_of: impl Fn(&Region<'_>) -> *mut u8,
    ) -> Result<Self> {
        let kernel = command.kernel.downcast::<HostKernel>()?.clone();
        let passed = command.arguments.iter().take(kernel.declaration.parameters.len());
        let slots = passed.map(|argument| Slot::of(argument, &start_of)).collect();
        Ok(Self { kernel, groups: command.groups, slots })
    }

    /// The kernel's name and parameters.
    pub fn declaration(&self) -> &Declaration {
        &self.kernel.declaration
    }

    /// How many groups there are.
    pub fn group_count(&self) -> u64 {
        self.groups.iter().copied().map(u64::from).product()
    }

    /// Runs one group on this thread, which needs 1 MiB of stack.
    ///
    /// # Errors
    /// A closure fails or panics.
    ///
    /// # Safety
    /// All that a stream is promised for the command must still hold, the addresses must be those
    /// of its buffers, and `group` must be below [`group_count`](Self::group_count).
    pub unsafe fn run(&self, group: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.kernel.run(&self.slots, self.groups, group..group + 1) }
    }
}
