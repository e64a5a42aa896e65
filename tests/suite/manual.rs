//! The manual's samples that are not Rust. The others are doc tests.

use streamexec::{Grid, Result, Source};

fn samples(spec: &str) -> Result<()> {
    let page = include_str!("../../docs/kernel-dialect.md");
    let sample = page.split("```").find_map(|block| block.strip_prefix("c\n")).unwrap();
    let stream = streamexec::open(spec)?.stream()?;
    let (x, y) = (stream.upload(&[7.0, 7.0, 0.0, 3f32.ln()])?, stream.alloc::<f32>(4)?);
    // SAFETY: the source is our own, and each of two groups touches its row of two.
    unsafe {
        let kernel = stream.executor().compile(Source::portable(sample))?.kernel("softmax")?;
        stream.launch(&kernel, Grid::groups(2), (x.read(), y.write(), 2u32))?;
    }
    let got = stream.download(&y)?;
    assert!(got.iter().zip([0.5, 0.5, 0.25, 0.75]).all(|(a, b)| (a - b).abs() < 1e-6), "{got:?}");
    streamexec_tests::checks::manual::check(stream.executor())
}

#[test]
fn the_dialects_samples_run_on_the_host() -> Result<()> {
    samples("host")
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn the_dialects_samples_run_on_opencl() -> Result<()> {
    samples("opencl")
}
