//! The kernels of the manual's page on version 2 of the dialect.

use streamexec::plugins::{bf16, f16};
use streamexec::{Executor, Grid, Kernel, Result, Source};

fn kernel(executor: &Executor, name: &str) -> Result<Kernel> {
    // A link to the page, since a package has no files from outside its folder.
    let samples = include_str!("fast-kernels.md").split("```");
    let sample = samples
        .filter_map(|block| block.strip_prefix("c\n"))
        .find(|it| it.contains(&format!("void {name}(")));
    // SAFETY: the source is our own.
    unsafe { executor.compile(Source::portable(sample.unwrap())) }?.kernel(name)
}

/// Small whole numbers, whose sums are exact.
fn numbers(seed: u64, len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    Vec::from_iter((0..len).map(|_| f32::from(random.i8(-8..8))))
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Runs each of them, and compares it with plain Rust.
pub fn check(executor: &Executor) -> Result<()> {
    let (stream, rows, k) = (executor.stream()?, 36, 192);
    let (w, x) = (numbers(1, rows * k), numbers(2, 35 * k));
    let (as_floats, inputs) = (stream.upload(&w)?, stream.upload(&x)?);
    let (y, best) = (stream.zeros::<f32>(rows * k)?, stream.zeros::<u32>(rows)?);

    let args = (as_floats.read(), y.write(), best.write(), rows, k);
    // SAFETY: here and below, the buffers have the sizes that the kernel is given.
    unsafe {
        stream.launch(&kernel(executor, "normalise")?, Grid::groups(rows.div_ceil(8)), args)?
    };
    for ((row, found), best) in
        w.chunks(k).zip(stream.download(&y)?.chunks(k)).zip(stream.download(&best)?)
    {
        let mean = row.iter().sum::<f32>() / k as f32;
        let deviation = (dot(row, row) / k as f32 - mean * mean).sqrt();
        assert!(row.iter().zip(found).all(|(x, y)| ((x - mean) / deviation - y).abs() < 1e-5));
        assert_eq!(row.iter().position(|x| *x == 7.0), Some(best as usize));
    }

    let products = Vec::from_iter(w.chunks(k).map(|row| dot(row, &x)));
    let halves = stream.upload(&Vec::from_iter(w.iter().map(|it| f16::from_f32(*it))))?;
    let args = (halves.read(), inputs.read(), y.write(), rows, k);
    // SAFETY: as above.
    unsafe {
        stream.launch(&kernel(executor, "half_rows")?, Grid::groups(rows.div_ceil(32)), args)?
    };
    assert_eq!(stream.download(&y)?[..rows], products);

    let block = |weights: &[f32]| {
        let nibbles =
            (0..16).map(|at| (weights[at] + 8.0) as u8 | ((weights[at + 16] + 8.0) as u8) << 4);
        Vec::from_iter(f16::from_f32(0.5).to_le_bytes().into_iter().chain(nibbles))
    };
    let blocks = stream.upload(&Vec::from_iter(w.chunks(32).flat_map(block)))?.cast::<u16>()?;
    let bytes = stream.upload(&Vec::from_iter(x.iter().map(|it| *it as i8)))?.cast::<u32>()?;
    let scales = stream.upload(&vec![4f32; k / 32])?;
    let args = (blocks.read(), bytes.read(), scales.read(), y.write(), rows, k);
    // SAFETY: as above.
    unsafe { stream.launch(&kernel(executor, "q4_rows")?, Grid::groups(rows.div_ceil(8)), args)? };
    assert_eq!(stream.download(&y)?[..rows], Vec::from_iter(products.iter().map(|it| 2.0 * it)));

    let brains = stream.upload(&Vec::from_iter(w.iter().map(|it| bf16::from_f32(*it))))?;
    let args = (inputs.read(), brains.read(), y.write(), 35usize, rows, k);
    // SAFETY: as above.
    unsafe { stream.launch(&kernel(executor, "linear")?, Grid::groups_2d(2, 2), args)? };
    let expected = x.chunks(k).flat_map(|x| w.chunks(k).map(|row| dot(row, x).max(0.0)));
    assert_eq!(stream.download(&y)?[..35 * rows], Vec::from_iter(expected));
    Ok(())
}
