//! Seeded random steps, each of which is run directly and as a graph.

use std::ops::Range;

use fastrand::Rng;
use streamexec::{Buffer, ErrorKind, Executor, Result, Stream};

use crate::graphs::poison;

const LEN: usize = 8;
/// The first so many buffers outlive the step. The others are its temporaries.
const LASTING: usize = 2;
const BUFFERS: usize = 4;

type Part = (usize, Range<usize>);

#[derive(Debug)]
enum Action {
    /// Drops a temporary, and allocates another in its place.
    Renew(usize),
    Fill(Part, u32),
    Copy(Part, Part),
    /// These three bypass the step's stream.
    MapAndFill(Part, u32),
    FillBeside(Part, u32),
    Freeze(usize),
}

fn some_of(rng: &mut Rng) -> Range<usize> {
    let start = rng.usize(..LEN);
    if rng.u8(..3) == 0 { 0..LEN } else { start..rng.usize(start + 1..=LEN) }
}

/// A step that succeeds when it is run directly: it reads only elements that are `good`.
fn step(rng: &mut Rng, mut good: [[bool; LEN]; BUFFERS]) -> Vec<Action> {
    let (mut actions, mut frozen) = (Vec::new(), [false; BUFFERS]);
    for value in 100..124 {
        let (to, from, range) = (rng.usize(..BUFFERS), rng.usize(..BUFFERS), some_of(rng));
        let start = rng.usize(..=LEN - range.len());
        let (target, source) = ((to, range.clone()), start..start + range.len());
        let is_readable = from != to && !good[from][source.clone()].contains(&false);
        // Most outside uses come first, or few steps could be recorded.
        let bypasses = to >= LASTING && (!good[to].contains(&true) || rng.u8(..16) == 0);
        let action = match rng.u8(..10) {
            0..2 if to >= LASTING => Action::Renew(to),
            _ if frozen[to] => continue,
            2..4 if bypasses => Action::MapAndFill(target, value),
            4 if bypasses => Action::FillBeside(target, value),
            5 if to >= LASTING && rng.u8(..4) == 0 => Action::Freeze(to),
            _ if is_readable => Action::Copy((from, source), target),
            _ => Action::Fill(target, value),
        };
        match action {
            Action::Renew(_) => (good[to], frozen[to]) = ([false; LEN], false),
            Action::Freeze(_) => frozen[to] = true,
            _ => good[to][range].fill(true),
        }
        actions.push(action);
    }
    actions
}

fn perform(actions: &[Action], stream: &Stream, lasting: &[Buffer<u32>]) -> Result<()> {
    let (mut buffers, beside) = (lasting.to_vec(), stream.executor().stream()?);
    buffers.extend([stream.alloc(LEN)?, stream.alloc(LEN)?]);
    for action in actions {
        let view = |(at, range): &Part| buffers[*at].view(range.clone());
        match action {
            Action::Renew(at) => {
                buffers.remove(*at);
                buffers.insert(*at, stream.alloc(LEN)?);
            }
            Action::Fill(part, value) => stream.fill(&view(part)?, *value)?,
            Action::Copy(from, to) => stream.copy(&view(from)?, &view(to)?)?,
            Action::MapAndFill(part, value) => view(part)?.map_mut()?.fill(*value),
            Action::FillBeside(part, value) => beside.fill(&view(part)?, *value)?,
            Action::Freeze(at) => buffers[*at].freeze()?,
        }
    }
    Ok(())
}

/// Each element, or `None` if it is poisoned.
fn contents(buffers: &[Buffer<u32>]) -> Vec<Option<u32>> {
    let element = |buffer: &Buffer<u32>, at| buffer.view(at..=at).unwrap().map().ok().map(|x| x[0]);
    buffers.iter().flat_map(|buffer| (0..LEN).map(move |at| element(buffer, at))).collect()
}

/// Returns whether the step could be recorded.
fn compare(executor: &Executor, seed: u64) -> Result<bool> {
    let (mut rng, stream) = (Rng::with_seed(seed), executor.stream()?);
    let (poisoned, mut good) = ([some_of(&mut rng), some_of(&mut rng)], [[false; LEN]; BUFFERS]);
    for (good, poisoned) in good.iter_mut().zip(&poisoned) {
        *good = std::array::from_fn(|at| !poisoned.contains(&at));
    }
    let actions = step(&mut rng, good);
    let prepare = || -> Result<Vec<Buffer<u32>>> {
        let buffer = |(first, poisoned): (u32, &Range<usize>)| {
            let buffer = stream.upload(&Vec::from_iter(first..first + LEN as u32))?;
            poison(&buffer.view(poisoned.clone())?).map(|()| buffer)
        };
        [0, 10].into_iter().zip(&poisoned).map(buffer).collect()
    };
    let (direct, replayed) = (prepare()?, prepare()?);
    let graph = match executor.graph(|step| perform(&actions, step, &replayed)) {
        Err(error) if error.to_string().contains("outside the recording") => {
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            return Ok(false);
        }
        graph => graph?,
    };
    for turn in 0..2 {
        perform(&actions, &stream, &direct).and_then(|()| stream.synchronize())?;
        let outcome = stream.replay(&graph).and_then(|()| stream.synchronize());
        let what = format!("seed {seed}, turn {turn}, poisoned {poisoned:?}: {actions:?}");
        assert!(outcome.is_ok(), "{outcome:?} with {what}");
        assert_eq!(contents(&replayed), contents(&direct), "{what}");
    }
    Ok(true)
}

#[test]
fn a_graph_does_what_its_step_does_or_is_refused() -> Result<()> {
    // The simulator maps by copying, and replays command by command.
    for executor in [streamexec::open("host")?, streamexec_sim::platform(["seed=1"])?.executor(0)?]
    {
        let recorded = (0..400).map(|seed| compare(&executor, seed)).collect::<Result<Vec<_>>>()?;
        let count = recorded.iter().filter(|recorded| **recorded).count();
        assert!((150..400).contains(&count), "{count} of 400 steps were recorded");
    }
    Ok(())
}
