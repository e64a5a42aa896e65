//! Compiles the kernels. No length is part of their code, so a device has at most six modules.

use std::collections::HashMap;

use parking_lot::Mutex;
use streamexec_core::{DeviceKind, Executor, Kernel, Module, Result, ScalarType, Source};

use super::factors::MAX_POINTS;

/// The bytes in a row of a tile: a whole memory transaction of a GPU, and two cache lines of a CPU.
const ROW_BYTES: usize = 128;
/// A tile has from 64 to 256 butterflies of radix 8 in the usual passes.
const GPU_MEMBERS: u32 = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum File {
    Pass,
    Real,
    Bluestein,
}

/// A device's modules. Each is compiled when it is first needed.
pub(super) struct Kernels {
    modules: Mutex<HashMap<(File, ScalarType), Module>>,
    executor: Executor,
}

/// The lines that a group transforms side by side.
pub(super) fn tile_lines(precision: ScalarType) -> usize {
    ROW_BYTES / (2 * precision.size())
}

impl Kernels {
    pub fn new(executor: &Executor) -> Self {
        Self { modules: Mutex::default(), executor: executor.clone() }
    }

    pub fn get(&self, (file, name): (File, &str), precision: ScalarType) -> Result<Kernel> {
        let known = self.modules.lock().get(&(file, precision)).cloned();
        if let Some(module) = known {
            return module.kernel(name);
        }
        // SAFETY: the source is our own.
        let module = unsafe { self.executor.compile(self.source(file, precision))? };
        self.modules.lock().entry((file, precision)).or_insert_with(|| module.clone());
        module.kernel(name)
    }

    fn source(&self, file: File, precision: ScalarType) -> Source {
        const FOR_PASSES: &str = concat!(include_str!("runs.h"), include_str!("butterflies.h"));
        let (name, header, text) = match file {
            File::Pass => ("pass.c", FOR_PASSES, include_str!("pass.c")),
            File::Real => ("real.c", "", include_str!("real.c")),
            File::Bluestein => ("bluestein.c", "", include_str!("bluestein.c")),
        };
        let common = include_str!("common.h");
        let source = Source::portable(format!("{common}{header}#line 1\n{text}"))
            .with_name(name)
            .with_define("REAL", precision)
            .with_define("IS_DOUBLE", u8::from(precision == ScalarType::F64));
        if file != File::Pass {
            return source;
        }
        let (device, lines) = (self.executor.description(), tile_lines(precision));
        let source = source.with_define("MAX_POINTS", MAX_POINTS).with_define("LINES", lines);
        match device.kind {
            DeviceKind::Cpu => source.with_define("IS_CPU", 1),
            _ => {
                let members = GPU_MEMBERS.min(device.limits.max_members).max(1);
                source.with_define("IS_CPU", 0).with_members(members)
            }
        }
    }
}
