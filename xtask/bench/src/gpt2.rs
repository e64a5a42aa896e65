//! Decoding with distilgpt2 on the host: against PyTorch, the memory's speed, and itself traced.

use std::hint::black_box;
use std::io::{Write, stdin, stdout};
use std::process::Command;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Result, ensure};
use streamexec_llm::{Checkpoint, Config, Model, Request, Weights};

use crate::row::{Measured, Unit, compare_timed, installed};
use crate::served;

const PROMPT: [u32; 8] = [464, 2068, 7586, 21831, 18045, 625, 262, 16931];
const STEPS: usize = 24;
const ROUNDS: usize = 21;

/// The seconds of the steps after the prompt's, and their tokens.
type Decoded = (f64, Vec<u32>);

fn checkpoint() -> Result<Checkpoint> {
    // SAFETY: nothing writes a downloaded model.
    unsafe { Checkpoint::open(&installed("MODEL")?) }
}

fn ours() -> Result<impl FnMut() -> Result<Decoded>> {
    let model = Model::load(&streamexec::open("host")?, &checkpoint()?, Weights::Stored)?;
    Ok(move || {
        let mut tokens = model.generate(Request::new(PROMPT, STEPS + 1))?;
        let (_first, start) = (tokens.next().transpose()?, Instant::now());
        let ids = tokens.by_ref().take(STEPS).map(|token| Ok(token?.id)).collect::<Result<_>>()?;
        Ok((start.elapsed().as_secs_f64(), ids))
    })
}

/// Does what `torch_gpt2.py` does.
pub fn serve() -> Result<()> {
    let mut decode = ours()?;
    stdin()
        .lines()
        .try_for_each(|_| Ok(writeln!(stdout(), "{}", serde_json::to_string(&decode()?)?)?))
}

fn served_by(command: &mut Command) -> Result<impl FnMut() -> Result<Decoded> + use<>> {
    let mut answer = served::served_by(command)?;
    Ok(move || Ok(serde_json::from_value(answer()?)?))
}

fn compare(
    peer_name: &str,
    rounds: usize,
    mut ours: impl FnMut() -> Result<Decoded>,
    mut peer: impl FnMut() -> Result<Decoded>,
) -> Result<Measured> {
    let (_, expected) = peer()?;
    let each = |(seconds, ids): Decoded| {
        ensure!(ids == expected, "the tokens are {ids:?}, not {expected:?}");
        Ok(seconds / STEPS as f64)
    };
    compare_timed(peer_name, rounds, || each(ours()?), || each(peer()?))
}

pub fn threads() -> Result<usize> {
    Ok(streamexec::open("host")?.description().compute_units as usize)
}

pub fn pytorch() -> Result<Measured> {
    let mut python = Command::new("python3");
    python.args(["-c", include_str!("../torch_gpt2.py")]).arg(installed("MODEL")?);
    python.args(
        [threads()?, STEPS].into_iter().chain(PROMPT.map(|id| id as usize)).map(|n| n.to_string()),
    );
    python.env("PYTHONPATH", installed("PEERS")?).env("HF_HUB_DISABLE_PROGRESS_BARS", "1");
    python.env("TRANSFORMERS_VERBOSITY", "error").env("PYTHONWARNINGS", "ignore");
    compare("PyTorch eager", ROUNDS, ours()?, served_by(&mut python)?)
}

pub fn traced() -> Result<Measured> {
    let (file, program) = (tempfile::NamedTempFile::new()?, env::current_exe()?);
    installed("MODEL")?;
    let on =
        served_by(Command::new(&program).arg("--serve-gpt2").env("STREAMEXEC_TRACE", file.path()))?;
    let off = served_by(Command::new(&program).arg("--serve-gpt2").env_remove("STREAMEXEC_TRACE"))?;
    let measured = compare("the same untraced", 3 * ROUNDS, on, off)?;
    let steps = std::fs::read_to_string(&file)?.matches(r#""name":"choose""#).count();
    ensure!(steps > 3 * ROUNDS * STEPS, "the trace has only {steps} steps");
    Ok(measured)
}

pub fn ceiling() -> Result<Measured> {
    let Config { width, layers, vocabulary, .. } = *checkpoint()?.config();
    let (len, mut decode) = (width * (vocabulary + layers * 12 * width), ours()?);
    // The device's own memory, so that both sides have the same sort of pages.
    let stream = streamexec::open("host")?.stream()?;
    let memory = stream.alloc::<u32>(len)?;
    stream.fill(&memory, 1)?;
    let (memory, threads) = (memory.map()?, threads()?);
    let pass = |read: fn(&[u32]) -> u32| {
        let (start, shares) = (Instant::now(), memory.chunks(len.div_ceil(threads)));
        let sums = thread::scope(|scope| {
            let all = shares.map(|share| {
                scope.spawn(move || Vec::from_iter((0..STEPS / 4).map(|_| read(black_box(share)))))
            });
            Vec::from_iter(all)
                .into_iter()
                .flat_map(|thread| thread.join().unwrap_or_default())
                .map(u64::from)
                .sum::<u64>()
        });
        ensure!(sums == (STEPS / 4 * len) as u64, "the sum is wrong");
        Ok(start.elapsed().as_secs_f64() / (STEPS / 4) as f64)
    };
    let ways: [fn(&[u32]) -> u32; 4] = [read::<1, 0>, read::<8, 0>, read::<16, 0>, read::<8, 512>];
    let best =
        || ways.into_iter().try_fold(f64::MAX, |best, way| pass(way).map(|time| best.min(time)));
    let measured =
        compare_timed("threads that only read", ROUNDS, || Ok(decode()?.0 / STEPS as f64), best)?;
    Ok(Measured { unit: Unit::Rate(4 * len), ..measured })
}

/// Adds up the words in `N` interleaved runs, with the processor's widest vectors.
fn read<const N: usize, const AHEAD: usize>(words: &[u32]) -> u32 {
    pulp::Arch::new().dispatch(Runs::<N, AHEAD>(words))
}

/// It prefetches this many bytes ahead, unless that is 0.
struct Runs<'a, const N: usize, const AHEAD: usize>(&'a [u32]);

impl<const N: usize, const AHEAD: usize> pulp::WithSimd for Runs<'_, N, AHEAD> {
    type Output = u32;

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, simd: S) -> u32 {
        let vectors = S::as_simd_u32s(self.0).0;
        let (each, mut sums) = (vectors.len() / N, simd.splat_u32s(0));
        let runs: [_; N] = std::array::from_fn(|run| &vectors[run * each..][..each]);
        for at in 0..each {
            for run in &runs {
                #[cfg(target_arch = "x86_64")]
                if AHEAD > 0 {
                    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
                    // SAFETY: any address may be prefetched.
                    unsafe {
                        _mm_prefetch::<_MM_HINT_T0>(
                            run.as_ptr().wrapping_add(at).wrapping_byte_add(AHEAD).cast(),
                        )
                    };
                }
                sums = simd.add_u32s(sums, run[at]);
            }
        }
        let lanes: &[u32] = streamexec::bytemuck::cast_slice(std::slice::from_ref(&sums));
        lanes.iter().chain(&self.0[lanes.len() * N * each..]).sum()
    }
}
