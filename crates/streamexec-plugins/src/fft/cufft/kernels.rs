//! What cuFFT leaves to its caller: scaling, and giving a real inverse an input that it accepts.

use std::collections::HashMap;

use parking_lot::Mutex;
use streamexec_core::{
    Arg, Buffer, Executor, Grid, Kernel, Module, Result, ScalarType, Source, Stream,
};

use crate::fft::transform::Transform;

const SOURCE: &str = "
    KERNEL void scale(const REAL *from, REAL *to, i64 count, REAL factor) {
        FOR_ALL(at, count) to[at] = from[at] * factor;
    }

    /* In a real array's spectrum, the first column, and the last for an even length, each equal their
       own mirrored conjugate. Keeping only that part drops the imaginary parts that are to be ignored. */
    KERNEL void symmetrize(const REAL *from, REAL *to, i64 count, REAL factor, i64 planes, i64 rows, i64 length) {
        FOR_ALL(at, count) {
            i64 width = length / 2 + 1, line = at / width, column = at - line * width;
            REAL re = from[2 * at], im = from[2 * at + 1];
            if (column == 0 || 2 * column == length) {
                i64 row = line % rows, plane = line / rows % planes;
                i64 lines = ((planes - plane) % planes - plane) * rows + (rows - row) % rows - row;
                i64 mirror = at + lines * width;
                re = (REAL)0.5 * re + (REAL)0.5 * from[2 * mirror];
                im = lines == 0 ? 0 : (REAL)0.5 * im - (REAL)0.5 * from[2 * mirror + 1];
            }
            to[2 * at] = re * factor;
            to[2 * at + 1] = im * factor;
        }
    }";

/// A device's modules, by precision.
pub(super) struct Kernels {
    modules: Mutex<HashMap<ScalarType, Module>>,
    executor: Executor,
}

/// A kernel that multiplies by a transform's scale on its way from one buffer to another.
pub(super) struct Pass {
    kernel: Kernel,
    factor: f64,
    precision: ScalarType,
    /// The bytes that one index of the kernel stands for.
    unit: usize,
    lengths: Vec<usize>,
}

impl Kernels {
    pub fn new(executor: &Executor) -> Self {
        Self { modules: Mutex::default(), executor: executor.clone() }
    }

    /// It may be in place.
    pub fn scale(&self, transform: &Transform) -> Result<Pass> {
        self.pass("scale", transform, 1, Vec::new())
    }

    /// For the input of a real inverse.
    pub fn symmetrize(&self, transform: &Transform) -> Result<Pass> {
        let missing = std::iter::repeat_n(1, 3 - transform.lengths.len());
        self.pass(
            "symmetrize",
            transform,
            2,
            missing.chain(transform.lengths.iter().copied()).collect(),
        )
    }

    fn pass(
        &self,
        name: &str,
        transform: &Transform,
        reals: usize,
        lengths: Vec<usize>,
    ) -> Result<Pass> {
        let Transform { precision, scale: factor, .. } = *transform;
        let known = self.modules.lock().get(&precision).cloned();
        let source = || Source::portable(SOURCE).with_name("cufft").with_define("REAL", precision);
        // SAFETY: the source is our own.
        let module = known.map_or_else(|| unsafe { self.executor.compile(source()) }, Ok)?;
        let kernel = self.modules.lock().entry(precision).or_insert(module).kernel(name)?;
        Ok(Pass { kernel, factor, precision, unit: reals * precision.size(), lengths })
    }
}

impl Pass {
    /// # Safety
    /// Both buffers must be as long as the side of the transform that the pass is for.
    pub unsafe fn queue(&self, stream: &Stream, from: &Buffer<u8>, to: &Buffer<u8>) -> Result<()> {
        let count = to.len() / self.unit;
        let factor = match self.precision {
            ScalarType::F64 => Arg::from(self.factor),
            _ => Arg::from(self.factor as f32),
        };
        let mut args = vec![from.read().untyped(), to.write().untyped(), count.into(), factor];
        args.extend(self.lengths.iter().map(|length| Arg::from(*length)));
        // SAFETY: the caller's promise. Each index writes its own numbers, and reads within its array.
        unsafe { stream.launch(&self.kernel, Grid::cover(count), args) }
    }
}
