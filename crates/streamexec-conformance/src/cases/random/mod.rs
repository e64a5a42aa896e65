//! Seeded random programs, checked against a model that runs each command as it is submitted.
//!
//! A thread locks the stream and the buffers of a command while it submits that and updates the
//! model. So the model sees conflicting commands in the order of their submission, while the
//! devices run far behind it.

mod model;

mod worker;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use parking_lot::Mutex;
use streamexec_core::MemoryLimit;

use self::model::{ModelBuffer, ModelDevice, ModelStream, allow_errors_if_lost};
use self::worker::Worker;
use super::kernels::kernel_on;
use crate::fixture::{CaseResult, Fixture, Stop, on_threads};

const SEEDS: u64 = 12;
const THREADS: usize = 3;
const STEPS: usize = 250;
/// In every second round, a pool's limit is this for each thread, and once more. What a thread has
/// alive or behind its gate takes about half of that, and its other freed buffers fill the rest.
const LIMIT_PER_THREAD: u64 = 768 << 10;

pub fn programs_match_a_sequential_oracle(fixture: &Fixture<'_>) -> CaseResult {
    let mut rounds = 1..;
    run(fixture, THREADS, |_| rounds.next() < Some(SEEDS))
}

/// After each round, `go_on` is told how many commands there have been.
pub fn run(
    fixture: &Fixture<'_>,
    threads: usize,
    mut go_on: impl FnMut(u64) -> bool,
) -> CaseResult {
    let mut devices = Vec::new();
    for (executor, count) in [(fixture.executor.clone(), 4), (fixture.other_context()?, 2)] {
        let mix = kernel_on(fixture, &executor, "mix");
        let mut device = ModelDevice {
            executor: executor.clone(),
            streams: Vec::new(),
            buffers: Vec::new(),
            mix: mix.transpose()?,
        };
        for _ in 0..count {
            let stream = executor.stream()?;
            device
                .buffers
                .push(ModelBuffer { buffer: stream.zeros(64)?, model: vec![Some(0); 64] }.into());
            device.streams.push(ModelStream { stream, failed: false, commands: 0 }.into());
        }
        devices.push(device);
    }
    let (events, commands) = (Mutex::new(None), AtomicU64::new(0));
    for seed in 0.. {
        let limit = match seed % 2 {
            0 => MemoryLimit::Fraction(1.0),
            _ => MemoryLimit::Bytes((threads as u64 + 1) * LIMIT_PER_THREAD),
        };
        devices.iter().try_for_each(|device| device.executor.set_memory_limit(limit))?;
        let ran = on_threads(threads, |thread| {
            let rng = Rng::with_seed(seed << 16 | thread as u64);
            let mut worker = Worker { rng, devices: &devices, events: &events, commands: 0 };
            (0..STEPS).try_for_each(|_| allow_errors_if_lost(&devices, worker.step()))?;
            commands.fetch_add(worker.commands, Relaxed);
            Ok(())
        });
        ran.and_then(|()| devices.iter().try_for_each(|device| device.verify(&devices))).map_err(
            |stop| match stop {
                Stop::Failed(why) => Stop::Failed(format!("seed {seed}: {why}")),
                skipped => skipped,
            },
        )?;
        devices.iter().try_for_each(|device| device.executor.check())?;
        if !go_on(commands.load(Relaxed)) {
            break;
        }
    }
    Ok(())
}
