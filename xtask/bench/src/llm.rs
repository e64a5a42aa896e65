//! SmolLM2 on the host: against llama.cpp, and eight requests against one.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use streamexec_llm::{Checkpoint, Model, Request, Weights};

use crate::gpt2::threads;
use crate::row::{Measured, Unit, compare_timed, installed};
use crate::served::served_by;

/// "The capital of France is Paris."
const SENTENCE: [u32; 7] = [504, 3575, 282, 4649, 314, 7042, 30];
pub const SHORT: usize = 5;
pub const LONG: usize = 512;
const STEPS: usize = 64;
const ROUNDS: usize = 11;

/// The seconds of the prompt and of the steps, and the first token.
type Timed = (f64, f64, u32);

fn prompt(len: usize) -> Vec<u32> {
    SENTENCE.into_iter().cycle().take(len).collect()
}

fn load(weights: Weights) -> Result<Model> {
    // SAFETY: nothing writes a downloaded model.
    let checkpoint = unsafe { Checkpoint::open(&installed("CHAT_MODEL")?)? };
    Model::load(&streamexec::open("host")?, &checkpoint, weights)
}

/// Does what `peer.cpp` does, for so many requests together. Like that, it keeps its cache.
fn ours(
    model: &Model,
    requests: usize,
    len: usize,
    steps: usize,
) -> Result<impl FnMut() -> Result<Timed>> {
    let mut batch = model.batch(requests * (len + steps).next_multiple_of(64))?;
    let mut run = move || {
        let start = Instant::now();
        (0..requests)
            .try_for_each(|_| batch.submit(Request::new(prompt(len), steps + 1)).map(drop))?;
        let mut step =
            || batch.step().into_iter().map(|it| Ok(it.token?.id)).collect::<Result<Vec<_>>>();
        let (first, read) = (step()?, Instant::now());
        let made = (0..steps).map(|_| step()).collect::<Result<Vec<_>>>()?;
        ensure!(
            made.iter().chain([&first]).all(|ids| *ids == vec![ids[0]; requests]),
            "the requests differ: {made:?}"
        );
        Ok(((read - start).as_secs_f64(), read.elapsed().as_secs_f64(), first[0]))
    };
    run().map(|_| run)
}

fn peer_words(
    weights: Weights,
    flash: bool,
    len: usize,
    steps: usize,
) -> Result<Vec<std::ffi::OsString>> {
    let (folder, file) = (installed("LLAMA_CPP")?, format!("{weights:?}.gguf").to_lowercase());
    let numbers = [threads()?, flash.into(), steps]
        .into_iter()
        .chain(prompt(len).into_iter().map(|id| id as usize));
    let words = [folder.join("peer").into(), "run".into(), folder.join(file).into()];
    Ok(words.into_iter().chain(numbers.map(|it| it.to_string().into())).collect())
}

/// llama.cpp runs with flash attention and without, and the faster counts.
fn compare(weights: Weights, len: usize, steps: usize, time: fn(Timed) -> f64) -> Result<Measured> {
    let model = load(weights)?;
    let mut ours = ours(&model, 1, len, steps)?;
    let (expected, mut peers) = (ours()?.2, Vec::new());
    for flash in [false, true] {
        let words = peer_words(weights, flash, len, steps)?;
        let mut answer = served_by(Command::new(&words[0]).args(&words[1..]))?;
        let mut peer = move || {
            let timed: Timed = serde_json::from_value(answer()?)?;
            ensure!(
                timed.2 == expected,
                "llama.cpp's first token is {}, and ours {expected}",
                timed.2
            );
            Ok(time(timed))
        };
        let best = (0..4).try_fold(f64::MAX, |best, _| peer().map(|time| best.min(time)))?;
        peers.push((best, if flash { "llama.cpp, flash attention" } else { "llama.cpp" }, peer));
    }
    let (_, name, peer) =
        peers.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).context("no peer")?;
    compare_timed(name, ROUNDS, || ours().map(time), peer)
}

pub fn decode(weights: Weights, len: usize) -> Result<Measured> {
    Ok(Measured { unit: Unit::Tokens(STEPS), ..compare(weights, len, STEPS, |timed| timed.1)? })
}

pub fn read() -> Result<Measured> {
    Ok(Measured { unit: Unit::Tokens(LONG), ..compare(Weights::Stored, LONG, 0, |timed| timed.0)? })
}

pub fn together() -> Result<Measured> {
    let model = load(Weights::Stored)?;
    let (mut eight, mut one) = (ours(&model, 8, SHORT, STEPS)?, ours(&model, 1, SHORT, STEPS)?);
    let measured = compare_timed("one request", ROUNDS, || Ok(eight()?.1 / 8.0), || Ok(one()?.1))?;
    Ok(Measured { unit: Unit::Tokens(STEPS), ..measured })
}

/// Through GNU time, since the peak of our own child would count from ours.
fn peak(words: &[std::ffi::OsString]) -> Result<f64> {
    let mut child = Command::new("time")
        .arg("--format=%M")
        .args(words)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    std::io::Write::write_all(&mut child.stdin.take().context("no pipe")?, b"\n")?;
    let ended = child.wait_with_output()?;
    let told = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{told}");
    Ok(told.lines().last().unwrap_or_default().parse::<f64>()? * 1024.0)
}

/// The whole program, with its tokenizer, on a long prompt and the steps after it.
pub fn memory(weights: Weights) -> Result<Measured> {
    let options =
        format!("--device host --raw --json --tokens {} --weights {weights:?} --model", STEPS + 1);
    let mut words = vec![installed("PROGRAMS")?.join("streamexec-llm").into()];
    words.extend(
        options
            .split(' ')
            .map(Into::into)
            .chain([installed("CHAT_MODEL")?.into(), " the".repeat(LONG).into()]),
    );
    // The first run fills the module cache.
    let ours = peak(&words).and_then(|_| peak(&words))?;
    let [with, without] =
        [true, false].map(|flash| peak(&peer_words(weights, flash, LONG, STEPS)?));
    Ok(Measured { unit: Unit::Bytes, ..Measured::new(ours, with?.min(without?), "llama.cpp") })
}
