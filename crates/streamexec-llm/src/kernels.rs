//! The sources under `kernels/`, each compiled when it is first needed.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use streamexec::{Executor, Kernel, Module, Result, Source};

use crate::config::{Config, Family};
use crate::format::Format;

/// As in `common.h`.
pub(crate) const PAGE: usize = 64;
/// The teams that a GPU's group usually has.
pub(crate) const TEAMS: usize = 8;
/// The parts into which a decode step's attention divides a context, at most.
pub(crate) const MAX_SPLITS: usize = 128;

macro_rules! text {
    ($($file:literal),*) => { concat!(include_str!("kernels/common.h") $(, include_str!(concat!("kernels/", $file)))*) };
}

/// Compiled modules, by their name and defines.
type Modules = HashMap<(&'static str, Vec<(&'static str, String)>), Module>;

pub(crate) struct Kernels {
    pub executor: Executor,
    pub config: Config,
    modules: Mutex<Modules>,
}

impl Kernels {
    pub fn new(executor: &Executor, config: &Config) -> Self {
        Self { executor: executor.clone(), config: config.clone(), modules: Mutex::default() }
    }

    fn module(
        &self,
        name: &'static str,
        text: &str,
        defines: Vec<(&'static str, String)>,
    ) -> Result<Module> {
        let (mut modules, key) =
            (self.modules.lock().unwrap_or_else(PoisonError::into_inner), (name, defines));
        if let Some(module) = modules.get(&key) {
            return Ok(module.clone());
        }
        let source =
            Source::portable(text).with_name(name).with_define("EPSILON", self.config.epsilon);
        let source =
            key.1.iter().fold(source, |source, (name, value)| source.with_define(name, value));
        // SAFETY: the source is our own.
        let module = unsafe { self.executor.compile(source)? };
        Ok(modules.entry(key).or_insert(module).clone())
    }

    /// `embed`, `dots`, `tiles`, `finish` or `finish_step`, for matrices of one format.
    pub fn matrix_kernel(
        &self,
        name: &'static str,
        format: Format,
        sizes: &[(&'static str, usize)],
    ) -> Result<Kernel> {
        let (module, text) = match name {
            "embed" => (name, text!("matrix.h", "embed.c")),
            "dots" => (name, text!("matrix.h", "dots.c")),
            "tiles" => (name, text!("matrix.h", "tiles.c")),
            _ => ("finish", text!("matrix.h", "finish.c")),
        };
        let (weight, bits) = match format {
            Format::F32 => ("f32", 0),
            Format::F16 => ("f16", 0),
            Format::Bf16 => ("bf16", 0),
            Format::Q8_0 | Format::Q4_0 => ("u16", format.bits()),
        };
        let mut defines = vec![("WEIGHT", weight.into()), ("BITS", bits.to_string())];
        defines.extend(sizes.iter().map(|(name, size)| (*name, size.to_string())));
        self.module(module, text, defines)?.kernel(name)
    }

    /// Any other kernel.
    pub fn get(&self, name: &str) -> Result<Kernel> {
        let config = &self.config;
        let sizes = [
            ("WIDTH", config.width),
            ("HEADS", config.heads),
            ("KV_HEADS", config.kv_heads),
            ("HEAD", config.head),
            ("LAYERS", config.layers),
            ("VOCABULARY", config.vocabulary),
            ("ROTARY", usize::from(config.family == Family::Llama)),
            ("GROUP_SPLITS", self.group_splits()),
            ("MAX_SPLITS", MAX_SPLITS),
        ];
        let defines = sizes.map(|(name, size)| (name, size.to_string())).into();
        self.module("attention", text!("attention.h", "prompt.c", "step.c"), defines)?.kernel(name)
    }

    /// The splits of one group: as many as give each of its teams at most one head of one split.
    pub fn group_splits(&self) -> usize {
        (TEAMS / (self.config.heads / self.config.kv_heads)).max(1)
    }

    /// The multiprocessors or cores that a launch should fill.
    pub fn units(&self) -> usize {
        (self.executor.description().compute_units as usize).max(1)
    }
}
