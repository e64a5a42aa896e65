//! Reduces the ranks' elements in the order of the ranks, so that a result never varies.

use std::collections::HashMap;

use parking_lot::Mutex;
use streamexec_core::{
    Buffer, ErrorKind, Format, Grid, Kernel, Result, ScalarType, Source, Stream,
};

use crate::collectives::call::Reduction;
use crate::collectives::element::{Reducible, fold, for_element};

/// About how many bytes of all ranks together are reduced at a time.
const SCRATCH: usize = 8 << 20;
/// Each rank's share of that is a multiple of this.
const PAGE: usize = 4096;

/// The stream, kernels and scratch with which a rank does its work.
pub(super) struct Worker {
    pub stream: Stream,
    /// `None` where the device cannot have one.
    kernels: Mutex<HashMap<(ScalarType, Reduction), Option<Kernel>>>,
    /// How many bytes of scratch have been asked for, and the scratch, which is smaller on a device
    /// that is nearly full.
    scratch: Mutex<(usize, Option<Buffer<u8>>)>,
}

impl Worker {
    pub fn new(stream: &Stream) -> Self {
        Self { stream: stream.clone(), kernels: Mutex::default(), scratch: Mutex::default() }
    }

    /// Makes the scratch large enough to reduce so many bytes of each rank at once, as far as the
    /// device has room. A collective that has been accepted must not fail for lack of it.
    pub fn reserve_scratch(&self, bytes: usize, ranks: usize) -> Result<()> {
        let (executor, (has_wanted, scratch)) =
            (self.stream.executor(), self.scratch.lock().clone());
        let wanted = bytes.min(SCRATCH / ranks).next_multiple_of(PAGE) * ranks;
        if wanted <= has_wanted || !executor.description().capabilities.loads(&Format::PORTABLE) {
            return Ok(());
        }
        // The other ranks may be on this device too, and the program needs the rest. Cached bytes
        // are left out, since an earlier collective may still keep them from being reused.
        let stats = executor.memory_stats()?;
        let room = stats.limit_bytes.saturating_sub(stats.live_bytes + stats.cached_bytes);
        let share = room / (2 * ranks as u64);
        let len = (share.min(wanted as u64) as usize / ranks / PAGE).max(1) * PAGE * ranks;
        self.scratch.lock().0 = wanted;
        if scratch.is_none_or(|scratch| scratch.len() < len) {
            // Not under the lock, which a running collective takes.
            let larger = executor.alloc(len)?;
            self.scratch.lock().1 = Some(larger);
        }
        Ok(())
    }

    fn kernel(&self, element: ScalarType, how: Reduction) -> Result<Option<Kernel>> {
        let (mut kernels, executor) = (self.kernels.lock(), self.stream.executor());
        if !executor.description().capabilities.loads(&Format::PORTABLE) {
            return Ok(None);
        }
        if let Some(known) = kernels.get(&(element, how)) {
            return Ok(known.clone());
        }
        // SAFETY: the source is our own.
        let kernel = match unsafe { executor.compile(source(element, how)) } {
            // Not every OpenCL device has that type.
            Err(error) if error.kind() == ErrorKind::Compile && element == ScalarType::F64 => None,
            module => Some(module?.kernel("reduce")?),
        };
        Ok(kernels.entry((element, how)).or_insert(kernel).clone())
    }
}

fn source(element: ScalarType, how: Reduction) -> Source {
    let (wide, widen, narrow) = match (element, how) {
        (ScalarType::F16 | ScalarType::Bf16, _) => {
            (ScalarType::F32, format!("{element}_to_f32"), format!("f32_to_{element}"))
        }
        // In C, only unsigned sums wrap.
        (ScalarType::I32, Reduction::Sum) => (ScalarType::U32, "(u32)".into(), "(i32)".into()),
        (ScalarType::I64, Reduction::Sum) => (ScalarType::U64, "(u64)".into(), "(i64)".into()),
        _ => (element, "(T)".into(), "(T)".into()),
    };
    let combined = match how {
        Reduction::Sum => "total + next",
        Reduction::Min => "MIN(total, next)",
        Reduction::Max => "MAX(total, next)",
    };
    (Source::portable(include_str!("reduce.c")).with_name("reduce.c"))
        .with_define("T", element)
        .with_define("WIDE", wide)
        .with_define("WIDEN", widen)
        .with_define("NARROW", narrow)
        .with_define("COMBINED", combined)
}

/// Each input comes with its rank's worker, and is as long as the result.
pub(super) fn reduce(
    owner: &Worker,
    inputs: &[(&Worker, Buffer<u8>)],
    result: &Buffer<u8>,
    element: ScalarType,
    how: Reduction,
) -> Result<()> {
    let (stream, scratch) = (&owner.stream, owner.scratch.lock().1.clone());
    let step =
        (scratch.as_ref().map_or(SCRATCH, Buffer::len) / inputs.len()).next_multiple_of(PAGE);
    for start in (0..result.len()).step_by(step) {
        let piece = start..result.len().min(start + step);
        let (len, result) = (piece.len(), result.view(piece.clone())?);
        let pieces = inputs.iter().map(|(worker, input)| Ok((*worker, input.view(piece.clone())?)));
        let Some((kernel, scratch)) = owner.kernel(element, how)?.zip(scratch.as_ref()) else {
            for_element!(element, on_host(pieces, stream, &result, how))?;
            continue;
        };
        let rows = scratch.view(..len * inputs.len())?;
        for (rank, piece) in pieces.enumerate() {
            stream.copy(&piece?.1, &rows.view(rank * len..(rank + 1) * len)?)?;
        }
        for_element!(element, launch(stream, &kernel, &rows, &result))?;
    }
    Ok(())
}

fn launch<T: Reducible>(
    stream: &Stream,
    kernel: &Kernel,
    rows: &Buffer<u8>,
    result: &Buffer<u8>,
) -> Result<()> {
    let (rows, result) = (rows.cast::<T>()?, result.cast::<T>()?);
    let n = result.len();
    // SAFETY: the kernel is for this type, and reads only whole rows of the result's length.
    unsafe {
        stream.launch(kernel, Grid::cover(n), (rows.read(), result.write(), n, rows.len() / n))
    }
}

fn on_host<'a, T: Reducible>(
    pieces: impl Iterator<Item = Result<(&'a Worker, Buffer<u8>)>>,
    stream: &Stream,
    result: &Buffer<u8>,
    how: Reduction,
) -> Result<()> {
    let rows =
        pieces.map(|piece| piece.and_then(|(worker, it)| worker.stream.download(&it.cast()?)));
    let rows: Vec<Vec<T>> = rows.collect::<Result<_>>()?;
    stream.upload_into(&fold(rows.iter(), how), &result.cast()?)
}
