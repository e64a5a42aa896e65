//! Loaded code.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::sync::{Mutex, rank};
use bytemuck::Pod;

use super::globals::Globals;
use super::grid::Grid;
use crate::contract;
use crate::contract::executor::LoadRequest;
use crate::contract::module::KernelInfo;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::executor::{Executor, extension};
use crate::fork::{self, ParentOwned};
use crate::memory::buffer::Buffer;
use crate::order::command::{Entry, Geometry};
use crate::order::point::Point;
use crate::order::stream_set::StreamSet;
use crate::order::wait::release_after;
use crate::source::format::Format;
use crate::source::input::Source;
use crate::source::portable::Program;
use crate::source::signature::Parameter;
use crate::text;

/// Code that is loaded on a device. It can be dropped while its launches are still running.
#[derive(Clone)]
pub struct Module(Arc<Inner>);

struct Inner {
    native: ParentOwned<Arc<dyn contract::module::Module>>,
    names: Vec<String>,
    is_portable: bool,
    globals: Globals,
    kernels: Mutex<HashMap<String, Arc<Loaded>>, { rank::HANDLE }>,
    launching_streams: StreamSet,
    executor: Executor,
}

pub(crate) struct Loaded {
    pub entry: Arc<Entry>,
    pub info: KernelInfo,
}

impl Drop for Inner {
    /// Waiting here for the streams that launched it spares each launch from keeping the module.
    fn drop(&mut self) {
        if !fork::in_child() {
            let code = (std::mem::take(self.kernels.get_mut()), self.native.clone());
            release_after(self.launching_streams.tails(), Point::has_completed, code);
        }
    }
}

impl Executor {
    /// Compiles or loads a module. Compiled code is cached on disk.
    ///
    /// # Errors
    /// The device does not load this format, or the source does not compile; [`Error::log`] then
    /// has the compiler's messages.
    ///
    /// # Safety
    /// Loading can run the source's code, and the compiler's options can do anything. Both must be
    /// trusted.
    ///
    /// ```
    /// # use streamexec::Source;
    /// # let executor = streamexec::open("host")?;
    /// let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// // SAFETY: the source is our own.
    /// let module = unsafe { executor.compile(Source::portable(source))? };
    /// assert_eq!(module.kernel_names(), ["scale"]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub unsafe fn compile(&self, source: impl Into<Source>) -> Result<Module> {
        self.check()?;
        let source = source.into();
        let _span = tracing::debug_span!("compile", device = %self, name = source.name()).entered();
        let is_portable = *source.format() == Format::PORTABLE;
        let load = || {
            // A backend with no compiler may still have this portable source's binary in the cache.
            let loads_binaries = self.description().capabilities.loads(&Format::PORTABLE_BINARY);
            let if_uncached = match self.check_format(source.format()) {
                Err(unsupported) if !(is_portable && loads_binaries) => return Err(unsupported),
                checked => checked.err(),
            };
            source.validate()?;
            if is_portable && !source.instances().is_empty() {
                return Err(invalid!("portable source has no templates to instantiate"));
            }
            let program = is_portable.then(|| Program::parse(&source)).transpose()?;
            let request = LoadRequest { source: &source, portable: program.as_ref() };
            // SAFETY: the caller vouches for the source.
            let native =
                self.context().with_oom_retry(|| unsafe { self.context().backend.load(&request) });
            let explained = |error| program.iter().fold(error, |error, it| it.explain(error));
            let native = native.map_err(|error| if_uncached.unwrap_or_else(|| explained(error)))?;
            let mut names = native.kernel_names();
            names.sort();
            let (native, kernels) = (ParentOwned::new(native.into()), Mutex::default());
            let module = Module(Arc::new(Inner {
                native,
                names,
                is_portable: is_portable || *source.format() == Format::PORTABLE_BINARY,
                globals: Globals::default(),
                kernels,
                launching_streams: StreamSet::default(),
                executor: self.clone(),
            }));
            let members =
                |name: &str| module.kernel(name).map_or(1, |it| it.loaded.info.members[0]);
            program.iter().try_for_each(|program| program.check_members(members))?;
            Ok(module)
        };
        load()
            .map_err(|error| self.status().report(error, format_args!("compile {}", source.name())))
    }

    fn check_format(&self, format: &Format) -> Result<()> {
        let capabilities = &self.description().capabilities;
        if capabilities.loads(format) {
            return Ok(());
        }
        let loaded: Vec<&str> = capabilities.formats.iter().map(Format::name).collect();
        let cause =
            format!("the device does not load {format} source, only [{}]", loaded.join(", "));
        let fix = capabilities.missing_formats.iter().find(|(missing, _)| missing == format);
        let error = Error::new(ErrorKind::Unsupported, cause);
        Err(fix.into_iter().fold(error, |error, (_, fix)| error.with_fix(fix)))
    }
}

impl Module {
    /// The kernel of that name. One in C++ also goes by its name in the source, such as `ops::scale<float>`.
    ///
    /// # Errors
    /// The module has none; the error lists those that it has.
    ///
    /// ```
    /// # use streamexec::Source;
    /// # let executor = streamexec::open("host")?;
    /// let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// // SAFETY: the source is our own.
    /// let module = unsafe { executor.compile(Source::portable(source))? };
    /// assert_eq!(module.kernel("scale")?.name(), "scale");
    /// assert!(module.kernel("shift").is_err());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        self.executor().check()?;
        self.executor().context().with_oom_retry(|| self.load_kernel(name))
    }

    fn load_kernel(&self, name: &str) -> Result<Kernel> {
        let Inner { native, names, kernels, executor, .. } = &*self.0;
        let report = |error| {
            executor.status().report(error, format_args!("get kernel {}", text::clipped(name)))
        };
        let mut kernels = kernels.lock();
        let is_listed =
            |name: &str| names.binary_search_by(|known| known.as_str().cmp(name)).is_ok();
        let symbol = match kernels.contains_key(name) || is_listed(name) {
            true => None,
            false => native.resolve(name).map_err(report)?,
        };
        let symbol = symbol.as_deref().unwrap_or(name);
        let loaded = match kernels.get(symbol) {
            Some(loaded) => loaded.clone(),
            None if !names.is_empty() && !is_listed(symbol) => {
                return Err(report(invalid!("{}", text::unknown("kernel", name, names))));
            }
            None => {
                let kernel = ParentOwned::new(native.kernel(symbol).map_err(report)?);
                let info = kernel.info();
                let entry = Arc::new(Entry { kernel, _module: native.clone(), name: name.into() });
                kernels.entry(symbol.to_owned()).or_insert(Arc::new(Loaded { entry, info })).clone()
            }
        };
        if symbol != name {
            kernels.insert(name.to_owned(), loaded.clone());
        }
        Ok(Kernel { loaded, module: self.clone() })
    }

    /// One of its variables as a buffer, such as a `__constant__` or `__device__` one in CUDA.
    ///
    /// Every launch of the module's kernels is ordered as if it read the buffer, and wrote it unless
    /// it is constant. The buffer keeps the module's code loaded.
    ///
    /// # Errors
    /// The module has no such variable, its bytes are no whole number of elements, or it is first
    /// asked for after a graph has recorded one of the module's kernels.
    ///
    /// ```no_run
    /// # use streamexec::{Grid, Source, cuda::CUDA_C};
    /// let executor = streamexec::open("cuda")?;
    /// let source = "__constant__ float gain; __global__ void scale(float *x) { *x *= gain; }";
    /// // SAFETY: the source is our own.
    /// let module = unsafe { executor.compile(Source::text(CUDA_C, source))? };
    /// let (stream, grid) = (executor.stream()?, Grid::groups(1).with_members([1, 1, 1]));
    /// stream.fill(&module.global::<f32>("gain")?, 3.0)?;
    /// let x = stream.upload(&[2.0f32])?;
    /// // SAFETY: one thread touches one element.
    /// unsafe { stream.launch(&module.kernel("scale")?, grid, (x.write(),))? };
    /// assert_eq!(stream.download(&x)?, [6.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn global<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let Inner { native, globals, launching_streams, executor, .. } = &*self.0;
        executor.check()?;
        let report = |error| {
            executor.status().report(error, format_args!("get variable {}", text::clipped(name)))
        };
        globals.get(executor, native, launching_streams, name).map_err(report)?.cast()
    }

    /// Each stream that launches one of its kernels has to be added to this set.
    #[inline]
    pub(crate) fn launching_streams(&self) -> &StreamSet {
        &self.0.launching_streams
    }

    /// An id that no other live module has.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    #[inline]
    pub(crate) fn globals(&self) -> &Globals {
        &self.0.globals
    }

    /// The names of its kernels, sorted. It is empty where the driver cannot tell them.
    pub fn kernel_names(&self) -> &[String] {
        &self.0.names
    }

    /// Its compiled code, which [`Executor::compile`] loads on the same kind of device. That of
    /// portable source has the format [`Format::PORTABLE_BINARY`], and needs no compiler.
    ///
    /// # Errors
    /// The backend has no binary form of this module.
    ///
    /// ```
    /// # use streamexec::{Format, Source};
    /// # let executor = streamexec::open("host")?;
    /// let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// // SAFETY: the source is our own.
    /// let module = unsafe { executor.compile(Source::portable(source))? };
    /// let bytes = module.binary()?.as_binary()?.to_vec(); // to store or to ship
    /// // SAFETY: the bytes were compiled from our own source.
    /// let loaded = unsafe { executor.compile(Source::binary(Format::PORTABLE_BINARY, bytes))? };
    /// assert_eq!(loaded.kernel_names(), ["scale"]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn binary(&self) -> Result<Source> {
        self.executor().check()?;
        let none = || Error::new(ErrorKind::Unsupported, "the backend has none for this module");
        (self.0.native.binary().and_then(|binary| binary.ok_or_else(none)))
            .map_err(|error| self.executor().status().report(error, "get a module's binary"))
    }

    /// The executor that loaded it.
    #[inline]
    pub fn executor(&self) -> &Executor {
        &self.0.executor
    }

    /// The backend's extension of type `T`, if it offers one.
    pub fn extension<T: Any>(&self) -> Option<&T> {
        extension(|id| self.0.native.extension(id))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({:?} on {})", self.0.names, self.executor())
    }
}

/// An entry point of a module, which it keeps alive. Any number of threads may launch it at once.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) loaded: Arc<Loaded>,
    module: Module,
}

impl Kernel {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.loaded.entry.name
    }

    /// Its parameters, if the backend knows them.
    ///
    /// ```
    /// # use streamexec::{ParameterKind, ScalarType, Source};
    /// # let executor = streamexec::open("host")?;
    /// let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// // SAFETY: the source is our own.
    /// let module = unsafe { executor.compile(Source::portable(source))? };
    /// let scale = module.kernel("scale")?;
    /// let x = &scale.parameters().unwrap()[1];
    /// assert_eq!((&*x.name, x.kind), ("x", ParameterKind::Write(Some(ScalarType::F32))));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn parameters(&self) -> Option<&[Parameter]> {
        self.loaded.info.parameters.as_deref()
    }

    /// Checks that it can run over `grid` on that executor's device.
    #[inline(always)]
    pub(crate) fn geometry(&self, executor: &Executor, grid: &Grid) -> Result<Geometry> {
        let home = self.module.executor();
        if !home.shares_context(executor) {
            return Err(invalid!("the kernel was compiled on {home}, which is another context"));
        }
        let geometry = self.resolve(grid)?;
        if geometry.is_cooperative {
            self.check_cooperative_limit(geometry)?;
        }
        Ok(geometry)
    }

    #[inline(always)]
    fn resolve(&self, grid: &Grid) -> Result<Geometry> {
        let Inner { is_portable, executor, .. } = &*self.module.0;
        grid.resolve(&self.loaded.info, *is_portable, &executor.description().limits)
    }

    #[cold]
    fn check_cooperative_limit(
        &self,
        Geometry { groups, members, shared_bytes, .. }: Geometry,
    ) -> Result<()> {
        let most =
            self.loaded.entry.kernel.max_cooperative_groups(members, shared_bytes as usize)?;
        match groups.iter().map(|count| u128::from(*count)).product::<u128>() {
            asked if asked > most as u128 => {
                Err(invalid!("{asked} groups are past the {most} that can run at the same time"))
            }
            _ => Ok(()),
        }
    }

    /// The most groups of a [cooperative](Grid::cooperative) launch that has the threads per group
    /// and the shared memory of `grid`.
    ///
    /// # Errors
    /// The device has no such launches, or the grid is past its limits.
    ///
    /// ```no_run
    /// # use streamexec::{Grid, Source, cuda::CUDA_C};
    /// let executor = streamexec::open("cuda")?;
    /// let source = "#include <cooperative_groups.h>
    ///     __global__ void meet() { cooperative_groups::this_grid().sync(); }";
    /// // SAFETY: the source is our own.
    /// let meet = unsafe { executor.compile(Source::text(CUDA_C, source))? }.kernel("meet")?;
    /// let grid = |groups| Grid::groups(groups).with_members([64, 1, 1]).cooperative();
    /// let (stream, groups) = (executor.stream()?, meet.max_cooperative_groups(grid(1))?);
    /// // SAFETY: the kernel touches no buffer.
    /// unsafe { stream.launch(&meet, grid(groups), ())? };
    /// stream.synchronize()?;
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn max_cooperative_groups(&self, grid: Grid) -> Result<usize> {
        let (executor, kernel) = (self.module.executor(), &self.loaded.entry.kernel);
        executor.check()?;
        let most = self
            .resolve(&grid)
            .and_then(|it| kernel.max_cooperative_groups(it.members, it.shared_bytes as usize));
        most.map_err(|error| {
            executor.status().report(error, format_args!("size a grid for {}", self.name()))
        })
    }

    /// The module that it belongs to.
    #[inline]
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The backend's extension of type `T`, if it offers one.
    pub fn extension<T: Any>(&self) -> Option<&T> {
        extension(|id| self.loaded.entry.kernel.extension(id))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.name(), self.module.executor())
    }
}
