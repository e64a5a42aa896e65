//! The execution provider on the host, beside ONNX Runtime's own CPU provider. Each has its own process.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use streamexec::bytemuck::pod_collect_to_vec;

use crate::dialect::agree;
use crate::gpt2::threads;
use crate::row::{Goal, Measured, compare_timed, installed};
use crate::served::served_by;

const PEER: &str = "ONNX Runtime's CPU provider";

/// A model, its batch, and its tokens if it reads text.
type Work = (&'static str, usize, usize);
const SENTENCE: Work = ("minilm", 1, 16);

pub const ROWS: &[crate::Benchmark] = &[
    ("onnx: MiniLM, one sentence of 16 tokens", Goal::FasterBy(1.0), || runs(SENTENCE)),
    ("onnx: MiniLM, 8 sentences of 128 tokens", Goal::FasterBy(0.9), || runs(("minilm", 8, 128))),
    ("onnx: ResNet-50, one image", Goal::FasterBy(0.75), || runs(("resnet50", 1, 0))),
    ("onnx: a second process's first result", Goal::CostsAtMost(2.0), first_result),
];

/// Its first answer is the time to its first result, and each later one the time of a run.
fn start(
    (model, batch, tokens): Work,
    folder: &Path,
    side: &str,
) -> Result<impl FnMut() -> Result<f64> + use<>> {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", installed("ONNX_RUNTIME")?).env("ORT_DISABLE_TELEMETRY", "1");
    python
        .env("STREAMEXEC_CACHE_DIR", folder.join("cache"))
        .args(["-c", include_str!("../onnx_side.py")]);
    python.arg(installed("ONNX_MODELS")?.join(model).with_extension("onnx"));
    python
        .args([batch, tokens, threads()?].map(|number| number.to_string()))
        .arg(folder.join(side));
    if side == "ours" {
        python.arg(installed("ONNX_PROVIDER")?.join("libstreamexec_onnx.so"));
    }
    let mut answer = served_by(&mut python)?;
    Ok(move || Ok(serde_json::from_value(answer()?)?))
}

fn compare_results(folder: &Path) -> Result<()> {
    let read = |side| fs::read(folder.join(side)).map(|bytes| pod_collect_to_vec::<_, f32>(&bytes));
    let (ours, theirs) = (read("ours")?, read("peer")?);
    ensure!(ours.len() == theirs.len(), "the outputs' sizes differ");
    agree(&ours, &theirs)
}

fn runs(work: Work) -> Result<Measured> {
    let folder = tempfile::tempdir()?;
    let (mut ours, mut peer) =
        (start(work, folder.path(), "ours")?, start(work, folder.path(), "peer")?);
    ours().and_then(|_| peer()).and_then(|_| compare_results(folder.path()))?;
    compare_timed(PEER, 21, ours, peer)
}

fn first_result() -> Result<Measured> {
    let folder = tempfile::tempdir()?;
    let first = |side| start(SENTENCE, folder.path(), side)?();
    // This fills the cache.
    first("ours")?;
    let measured = compare_timed(PEER, 11, || first("ours"), || first("peer"))?;
    compare_results(folder.path()).map(|()| measured)
}
