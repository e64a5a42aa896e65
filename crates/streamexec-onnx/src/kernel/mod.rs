//! Turns an expression into portable source, and launches it.
//!
//! A kernel goes through *rows*: the last axis of a [`Loops`]. Its sizes and strides are arguments, so
//! its source depends only on the expression. It has a second, vectorised loop for the case that each
//! operand's stride along a row is the 0 or 1 that it was when the node first ran.

mod formula;
mod loops;
mod source;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use streamexec::{Arg, Buffer, DeviceKind, Executor, Grid, Kernel, Source, Stream};

use self::formula::Formula;
pub use self::formula::is_worth_fusing;
use self::loops::Loops;
use crate::tensor::{Number, Primitive, Storage, Tensor, Type, View};

/// What a kernel does with the elements of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sink {
    Store,
    Sum,
    /// NaN propagates.
    Max,
    Product,
    RunningSum {
        is_exclusive: bool,
    },
}

impl Sink {
    /// The result of reducing no elements.
    pub fn identity(self, ty: Type) -> Number {
        ty.convert(
            match self {
                Self::Max => f32::NEG_INFINITY,
                Self::Product => 1.0,
                _ => 0.0,
            }
            .into(),
        )
    }

    /// One step of a reduction on the host.
    pub fn combine(self, ty: Type, total: Number, term: Number) -> Number {
        let primitive = match self {
            Self::Max => Primitive::Max,
            Self::Product => Primitive::Mul,
            _ => Primitive::Add,
        };
        ty.convert(primitive.of([total, term, term]))
    }
}

/// Lower ranks are padded to this, so that they share kernels.
const MIN_RANK: usize = 4;
/// The rank of every plain copy whose axes can be merged into so few.
const COPY_RANK: usize = 6;
const MAX_PARAMETERS: usize = 64;
/// The most elements of a row that a team stores.
const CPU_CHUNK: usize = 4096;
const GPU_CHUNK: usize = 256;
/// The same limit for a row whose elements lie a cache line apart, as in a transpose. The next
/// tasks have the same part of the next rows, and find those lines still there.
const SCATTERED_CHUNK: usize = 32;
const SCATTERED_STRIDE: i64 = 16;
/// The fewest elements that are worth a group on a CPU.
const GROUP_ELEMENTS: usize = 8192;

/// All that decides a kernel's source, but for its fast loop.
#[derive(Clone, PartialEq, Eq, Hash)]
struct KernelSpec {
    sink: Sink,
    rank: usize,
    ty: Type,
    body: formula::Body,
}

/// For each operand, the output first, whether its stride in the fast loop is 1 rather than 0.
type UnitStrides = Vec<bool>;

/// A device's kernels, which its sessions share.
#[derive(Default)]
struct Compiled(Mutex<HashMap<(KernelSpec, UnitStrides), Kernel>>);

/// The kernels of one node.
#[derive(Default)]
pub struct Kernels(Mutex<HashMap<KernelSpec, (UnitStrides, Kernel)>>);

fn compile(executor: &Executor, key: (KernelSpec, UnitStrides)) -> Result<Kernel> {
    let compiled: Arc<Compiled> = executor.lasting_resource(|_| Ok(Compiled::default()))?;
    if let Some(known) = compiled.0.lock().get(&key) {
        return Ok(known.clone());
    }
    let (name, text) = source::write(&key.0, &key.1);
    // SAFETY: the source is made of our own fixed text, and of numbers.
    let module = unsafe { executor.compile(Source::portable(text).with_name("fused.c")) }?;
    let kernel = module.kernel(&name)?;
    Ok(compiled.0.lock().entry(key).or_insert(kernel).clone())
}

/// Compiles the copy kernel. Whether a tensor has to be copied depends on its sizes, so that kernel
/// is compiled beforehand.
pub fn compile_copy(executor: &Executor, ty: Type) -> Result<()> {
    let spec = KernelSpec { sink: Sink::Store, rank: COPY_RANK, ty, body: formula::Body::copy(ty) };
    compile(executor, (spec, vec![true; 2])).map(drop)
}

/// Whether the expression has few enough operands for one kernel.
pub fn fits(input: &Tensor, rank: usize) -> bool {
    formula::parameters(input, rank.max(MIN_RANK)) <= MAX_PARAMETERS
}

/// Where a kernel is queued.
pub struct Launcher<'a> {
    pub stream: &'a Stream,
    /// It never records, so a graph does not upload its constants again at each replay.
    pub uploads: &'a Stream,
    pub kernels: &'a Kernels,
}

impl Launcher<'_> {
    /// The buffer that holds a view's elements, if one has to.
    pub fn buffer(&self, view: &View) -> Result<Option<Buffer<u8>>> {
        Ok(match &view.storage {
            Storage::Device(buffer) => Some(buffer.clone()),
            Storage::Host(values) => Some(values.upload(view.ty, self.uploads)?),
            Storage::Literal(_) | Storage::Scalar(_) | Storage::Offsets => None,
        })
    }

    /// Computes `input`, broadcast to the shape of `output`. That is new memory, in which no two elements
    /// are the same. Only a sink that reduces has a stride of 0 there, along `row_axis`.
    pub fn launch(&self, sink: Sink, input: &Tensor, output: &View, row_axis: usize) -> Result<()> {
        ensure!(input.ty() == output.ty, "cannot store {} as {}", input.ty(), output.ty);
        let formula = Formula::of(input);
        let mut views = vec![output.clone()];
        for operand in &formula.operands {
            views.push(operand.view.expanded(&output.shape)?);
        }
        let is_copy = sink == Sink::Store && formula.body == formula::Body::copy(output.ty);
        let loops = Loops::new(&views, (sink != Sink::Store).then_some(row_axis));
        let rank = match is_copy {
            true => loops.rank().max(COPY_RANK),
            false => output.shape.len().max(MIN_RANK),
        };
        let loops = loops.padded(rank);
        let spec = KernelSpec { sink, rank, ty: output.ty, body: formula.body.clone() };
        let first_strides = loops.row_strides().map(|stride| is_copy || stride != 0).collect();
        let (is_unit, kernel) = self.kernel(spec, first_strides)?;
        if output.len() == 0 {
            return Ok(());
        }

        let buffers = views.iter().map(|view| self.buffer(view)).collect::<Result<Vec<_>>>()?;
        let lookups =
            [&[][..]].into_iter().chain(formula.operands.iter().map(|it| &it.lookups[..]));
        let is_fast = loops.row_len() == 1
            || loops
                .row_strides()
                .zip(&is_unit)
                .all(|(stride, is_unit)| stride == i64::from(*is_unit));
        let (chunk, groups) = self.split_work(sink, &loops);
        let mut args = vec![Arg::from(i32::from(is_fast)), chunk.into()];
        args.extend(loops.sizes().map(Arg::from));
        for (at, lookups) in lookups.enumerate() {
            if let Some(buffer) = &buffers[at] {
                check_bounds(&views[at], lookups, buffer)?;
                args.push(if at == 0 { buffer.write() } else { buffer.read() }.untyped());
            }
            args.extend(loops.strides(at).chain([views[at].offset]).map(Arg::from));
            args.extend(
                lookups
                    .iter()
                    .flat_map(|(len, stride)| [(*len).into(), (*stride).into()] as [Arg; 2]),
            );
        }
        args.extend(formula.scalars.iter().map(|number| match *number {
            Number::Float(x) => Arg::from(x),
            Number::Int(n) => Arg::from(n),
        }));
        // SAFETY: the kernel goes only where `check_bounds` has looked, since it clamps each index.
        // It writes each element of the output from one iteration, and no operand shares the
        // output's memory.
        Ok(unsafe { self.stream.launch(&kernel, Grid::groups(groups), args) }?)
    }

    fn kernel(&self, spec: KernelSpec, is_unit: UnitStrides) -> Result<(UnitStrides, Kernel)> {
        if let Some(known) = self.kernels.0.lock().get(&spec) {
            return Ok(known.clone());
        }
        let kernel = compile(self.stream.executor(), (spec.clone(), is_unit.clone()))?;
        Ok(self.kernels.0.lock().entry(spec).or_insert((is_unit, kernel)).clone())
    }

    /// How much of a row a task has, and how many groups share the tasks.
    fn split_work(&self, sink: Sink, loops: &Loops) -> (usize, usize) {
        let device = self.stream.executor().description();
        let (is_cpu, len) = (device.kind == DeviceKind::Cpu, loops.row_len());
        let is_scattered = loops.row_strides().any(|stride| stride.abs() >= SCATTERED_STRIDE);
        let chunk = match sink {
            Sink::Store if is_scattered => len.min(SCATTERED_CHUNK),
            Sink::Store => len.min(if is_cpu { CPU_CHUNK } else { GPU_CHUNK }),
            _ => len,
        };
        let tasks = loops.sizes().product::<usize>() / len * len.div_ceil(chunk);
        // A GPU's group has eight teams.
        let per_group = if is_cpu { GROUP_ELEMENTS.div_ceil(chunk) } else { 8 };
        let most = device.limits.max_groups[0].clamp(1, 1 << 20);
        (chunk, tasks.div_ceil(per_group).min(most as usize))
    }
}

/// Refuses a view of which any element, with any indices, could lie outside its buffer.
fn check_bounds(view: &View, lookups: &[(usize, i64)], buffer: &Buffer<u8>) -> Result<()> {
    let (mut first, mut last) = (i128::from(view.offset), i128::from(view.offset));
    for (size, stride) in view.axes().chain(lookups.iter().copied()) {
        ensure!(size > 0, "cannot take an element from an empty axis");
        let reach = (size as i128 - 1) * i128::from(stride);
        *(if reach < 0 { &mut first } else { &mut last }) += reach;
    }
    let len = buffer.len() / view.ty.size();
    if first < 0 || last >= len as i128 {
        bail!("the elements {first} to {last} lie outside a tensor of {len}");
    }
    Ok(())
}
