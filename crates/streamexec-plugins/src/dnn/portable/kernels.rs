//! Compiles a kernel when it is first needed, and launches it.

use std::collections::HashMap;

use parking_lot::Mutex;
use streamexec_core::{Arg, Buffer, Executor, Grid, Module, Result, ScalarType, Source, Stream};

use crate::dnn::call::Call;

/// More groups than this gain nothing on any device. Each then takes several tasks.
const MAX_GROUPS: usize = 1 << 20;

/// A file of kernels, and the headers that it needs after `common.h`.
pub(super) struct File {
    pub name: &'static str,
    pub headers: &'static [&'static str],
    pub text: &'static str,
}

macro_rules! file_of {
    ($name:literal $(, $header:literal)*) => {
        &$crate::dnn::portable::kernels::File {
            name: $name,
            headers: &[$(include_str!($header)),*],
            text: include_str!($name),
        }
    };
}
pub(super) use file_of;

/// The macros that complete a file.
#[derive(Default, PartialEq, Eq, Hash)]
struct Macros {
    texts: Vec<(&'static str, &'static str)>,
    numbers: Vec<(&'static str, usize)>,
}

/// A kernel, and how many tasks it has.
pub(super) struct Plan {
    file: &'static File,
    macros: Macros,
    kernel: &'static str,
    tasks: usize,
}

impl Plan {
    pub fn new(file: &'static File, kernel: &'static str, tasks: usize) -> Self {
        Self { file, macros: Macros::default(), kernel, tasks }
    }

    pub fn define_text(mut self, name: &'static str, text: &'static str) -> Self {
        self.macros.texts.push((name, text));
        self
    }

    pub fn define(mut self, name: &'static str, value: impl Into<usize>) -> Self {
        self.macros.numbers.push((name, value.into()));
        self
    }
}

/// A device's modules.
pub(super) struct Kernels {
    executor: Executor,
    modules: Mutex<HashMap<(&'static str, ScalarType, Macros), Module>>,
}

impl Kernels {
    pub fn new(executor: &Executor) -> Self {
        Self { executor: executor.clone(), modules: Mutex::default() }
    }

    fn module(&self, file: &File, element: ScalarType, macros: Macros) -> Result<Module> {
        let key = (file.name, element, macros);
        if let Some(known) = self.modules.lock().get(&key) {
            return Ok(known.clone());
        }
        let text = [&[include_str!("common.h")], file.headers, &["#line 1\n", file.text]].concat();
        let mut source = Source::portable(text.concat()).with_name(file.name);
        source = source.with_define("T", element);
        source = key.2.texts.iter().fold(source, |all, (name, text)| all.with_define(name, text));
        source = key.2.numbers.iter().fold(source, |all, (name, n)| all.with_define(name, n));
        // SAFETY: the source is our own.
        let module = unsafe { self.executor.compile(source) }?;
        Ok(self.modules.lock().entry(key).or_insert(module).clone())
    }

    /// Its arguments are the inputs, the output, the floats and the sizes.
    ///
    /// # Safety
    /// The sizes must be those of the tensors, as the kernel takes them.
    pub unsafe fn launch<S, const N: usize>(
        &self,
        stream: &Stream,
        Plan { file, macros, kernel, tasks }: Plan,
        call: &Call<S, N>,
        floats: &[f32],
        sizes: &[usize],
    ) -> Result<()> {
        let kernel = self.module(file, call.element, macros)?.kernel(kernel)?;
        let args = (call.inputs.iter().map(Buffer::read).chain([call.output.write()]))
            .map(Arg::untyped)
            .chain(floats.iter().copied().map(Arg::from))
            .chain(sizes.iter().copied().map(Arg::from));
        let most = stream.executor().description().limits.max_groups[0].max(1) as usize;
        let grid = Grid::groups(tasks.min(most).min(MAX_GROUPS));
        // SAFETY: the caller's promise.
        unsafe { stream.launch(&kernel, grid, Vec::from_iter(args)) }
    }
}
