//! Portable kernels of version 2 beside intrinsics, both launched on the host with the same inputs.

use anyhow::{Result, ensure};
use streamexec::plugins::f16;
use streamexec::plugins::rng::Philox;
use streamexec::{Buffer, Executor, Grid, Kernel, Source, Stream};

use crate::row::{Measured, Skipped, Unit, compare};

const TOKENS: usize = 512;
const HEADS: usize = 9;

#[derive(Clone, Copy, PartialEq)]
pub enum Weights {
    Q4,
    Q8,
    F16,
}

pub fn compile(executor: &Executor, source: Source, name: &str) -> Result<Kernel> {
    // SAFETY: the source is our own.
    Ok(unsafe { executor.compile(source.with_define("TOKENS", TOKENS)) }?.kernel(name)?)
}

fn intrinsics(host: &Executor, name: &str) -> Result<Kernel> {
    let sets = host.description().attributes.get("instruction_sets");
    ensure!(sets.is_some_and(|sets| sets.contains("avx2")), Skipped("its peer needs AVX2".into()));
    compile(host, Source::text(streamexec::host::C, include_str!("intrinsics.c")), name)
}

/// The operands of a mat-vec. They are the same on every device, and the rows repeat after 1,024.
pub struct MatVec {
    pub stream: Stream,
    pub weights: Buffer<u16>,
    pub name: &'static str,
    x: Buffer<u32>,
    scales: Buffer<f32>,
    sizes: [usize; 2],
}

impl MatVec {
    pub fn new(executor: &Executor, kind: Weights, sizes @ [rows, k]: [usize; 2]) -> Result<Self> {
        let (stream, mut random) = (executor.stream()?, fastrand::Rng::with_seed(1));
        let (name, block) = [("q4_0", 9), ("q8_0", 17), ("half_floats", 32)][kind as usize];
        let element = |at: usize| match kind == Weights::F16 || at.is_multiple_of(block) {
            true => f16::from_f32(random.f32() - 0.5).to_bits(),
            false => u16::from_le_bytes([(); 2].map(|()| random.i8(-127..) as u8)),
        };
        let first =
            stream.upload(&Vec::from_iter((0..rows.min(1024) * k / 32 * block).map(element)))?;
        let weights = stream.alloc(rows * k / 32 * block)?;
        for start in (0..weights.len()).step_by(first.len()) {
            stream.copy(&first, &weights.view(start..start + first.len())?)?;
        }
        let x = match kind {
            Weights::F16 => Vec::from_iter((0..k).map(|_| (random.f32() - 0.5).to_bits())),
            _ => Vec::from_iter(
                (0..k / 4).map(|_| u32::from_le_bytes([(); 4].map(|()| random.i8(-127..) as u8))),
            ),
        };
        let scales = Vec::from_iter((0..k / 32).map(|_| random.f32()));
        Ok(Self {
            x: stream.upload(&x)?,
            scales: stream.upload(&scales)?,
            stream,
            weights,
            name,
            sizes,
        })
    }

    pub fn portable(&self) -> Result<Kernel> {
        compile(self.stream.executor(), Source::portable(include_str!("matvec.c")), self.name)
    }

    pub fn run(&self, kernel: &Kernel, y: &Buffer<f32>, repeats: usize) -> Result<()> {
        let Self { stream, weights, x, scales, sizes: [rows, k], .. } = self;
        // As arrays, so that they suit a parameter of any type.
        let (weights, x) = (weights.cast::<[u8; 1]>()?, x.cast::<[u8; 1]>()?);
        for _ in 0..repeats {
            let args = (weights.read(), x.read(), scales.read(), y.write(), *rows, *k);
            // SAFETY: the buffers have these sizes, and each group has its own 32 rows.
            unsafe { stream.launch(kernel, Grid::groups(rows.div_ceil(32)), args)? };
        }
        Ok(stream.synchronize()?)
    }
}

pub fn agree(found: &[f32], expected: &[f32]) -> Result<()> {
    let largest = expected.iter().fold(0f32, |largest, it| largest.max(it.abs()));
    let is_near = |(found, expected): (&f32, &f32)| (found - expected).abs() < 1e-4 * largest;
    ensure!(found.iter().zip(expected.iter().cycle()).all(is_near), "the results differ");
    Ok(())
}

pub fn in_cache(kind: Weights) -> Result<Measured> {
    mat_vec(kind, [1024, 2048], 20)
}

pub fn out_of_cache(kind: Weights) -> Result<Measured> {
    mat_vec(kind, [65_536, 4096], 1)
}

fn mat_vec(kind: Weights, sizes: [usize; 2], repeats: usize) -> Result<Measured> {
    let host = streamexec::open("host")?;
    let work = MatVec::new(&host, kind, sizes)?;
    let (ours, peer) = (work.portable()?, intrinsics(&host, work.name)?);
    let (y, theirs) = (work.stream.zeros(sizes[0])?, work.stream.zeros(sizes[0])?);
    let measured = compare(
        "intrinsics",
        repeats,
        || work.run(&ours, &y, repeats),
        || work.run(&peer, &theirs, repeats),
    )?;
    agree(&y.map()?, &theirs.map()?)?;
    Ok(Measured { unit: Unit::Rate(2 * work.weights.len()), ..measured })
}

pub fn causal_attention() -> Result<Measured> {
    attention("causal", TOKENS, 1)
}

pub fn one_query() -> Result<Measured> {
    attention("one_query", 1, 50)
}

fn attention(name: &str, queries: usize, repeats: usize) -> Result<Measured> {
    let host = streamexec::open("host")?;
    let stream = host.stream()?;
    let random = |seed, tokens: usize| {
        let buffer = stream.alloc::<f32>(tokens * HEADS * 64)?;
        Philox::new(seed).normal(&stream, &buffer).map(|()| buffer)
    };
    let (q, keys, values) = (random(1, queries)?, random(2, TOKENS)?, random(3, TOKENS)?);
    let (y, theirs) = (random(4, queries)?, random(5, queries)?);
    let run = |kernel: &Kernel, y: &Buffer<f32>| {
        for _ in 0..repeats {
            let args = (q.read(), keys.read(), values.read(), y.write(), HEADS);
            // SAFETY: the buffers have these sizes, and each group has its own head of its own queries.
            unsafe { stream.launch(kernel, Grid::groups_2d(HEADS, queries.div_ceil(64)), args)? };
        }
        Ok(stream.synchronize()?)
    };
    let (ours, peer) = (
        compile(&host, Source::portable(include_str!("attention.c")), name)?,
        intrinsics(&host, name)?,
    );
    let measured = compare("intrinsics", repeats, || run(&ours, &y), || run(&peer, &theirs))?;
    agree(&y.map()?, &theirs.map()?).map(|()| measured)
}
