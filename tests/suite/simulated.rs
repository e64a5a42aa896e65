//! Core on the simulator: random programs across seeds, and a fault at each step of one.

use std::ops::Range;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use streamexec::host::Closures;
use streamexec::{Buffer, ErrorKind, Event, Grid, Kernel, Platform, Result, Rows, Stream};
use streamexec_sim::{Controls, Effect, Operation, Stall};

use crate::support::eventually;

const DEVICES: usize = 3;
const LEN: usize = 48;

/// A buffer, and what it has to hold wherever it can be read at all.
struct Store {
    buffer: Buffer<u32>,
    model: Vec<u32>,
}

/// A random program, which goes on through errors as a careless user would.
struct Program {
    random: Rng,
    /// Whether it has callbacks and stalls, whose ends are up to other threads.
    is_unruly: bool,
    sites: Vec<(Kernel, [Stream; 2])>,
    stores: Vec<Store>,
    event: Option<Event>,
    stall: Option<Stall>,
    errors: Vec<streamexec::Error>,
}

fn mixed(x: u32, y: u32) -> u32 {
    y.wrapping_mul(31).wrapping_add(x)
}

impl Program {
    /// Devices 0 and 1 are peers, and 2 is not.
    fn new(platform: &Platform, seed: u64, is_unruly: bool) -> Result<Self> {
        platform.executor(0)?.enable_peer_access(&platform.executor(1)?)?;
        let closures = Closures::new().kernel("mix(const u32 *x, u32 *y)", |group| {
            let (x, y) = (group.cells::<u32>(0)?, group.cells::<u32>(1)?);
            group.share(y.len()).for_each(|at| y[at].set(mixed(x[at].get(), y[at].get())));
            Ok(())
        });
        let (mut sites, mut stores) = (Vec::new(), Vec::new());
        for ordinal in 0..DEVICES {
            let executor = platform.executor(ordinal)?;
            // SAFETY: loading closures runs nothing.
            let mix = unsafe { executor.compile(closures.clone())? }.kernel("mix")?;
            let streams = [executor.stream()?, executor.stream()?];
            for stream in &streams {
                stores.push(Store { buffer: stream.zeros(LEN)?, model: vec![0; LEN] });
            }
            sites.push((mix, streams));
        }
        let (event, stall, errors) = Default::default();
        Ok(Self { random: Rng::with_seed(seed), is_unruly, sites, stores, event, stall, errors })
    }

    fn range(&mut self, len: usize) -> Range<usize> {
        let start = self.random.usize(..=LEN - len);
        start..start + len
    }

    /// Whether a command was accepted. One that was not has done nothing, or has poisoned its target.
    fn took(&mut self, result: Result<()>) -> bool {
        self.errors.extend(result.clone().err());
        result.is_ok()
    }

    fn step(&mut self) -> Result<()> {
        let (site, lane) = (self.random.usize(..DEVICES), self.random.usize(..2));
        let (mix, stream) = (self.sites[site].0.clone(), self.sites[site].1[lane].clone());
        let own = 2 * site + self.random.usize(..2);
        let len = if self.random.bool() { LEN } else { self.random.usize(1..LEN) };
        let (read, written, value) = (self.range(len), self.range(len), self.random.u32(..));
        // Any two buffers may be the sides of a copy.
        let (from, to) = (self.random.usize(..2 * DEVICES), self.random.usize(..2 * DEVICES));
        let view =
            |store: usize, range: &Range<usize>| self.stores[store].buffer.view(range.clone());
        let (target, values) = match self.random.u8(..20) {
            0..3 => (own, (stream.fill(&view(own, &written)?, value), vec![value; len])),
            3..5 => {
                let data = Vec::from_iter((0..len as u32).map(|at| value ^ at));
                (own, (stream.upload_into(&data, &view(own, &written)?), data))
            }
            5..10 if from != to => {
                let (x, y) = (view(from, &read)?, view(to, &written)?);
                let copied = stream.copy_2d(&x, &y, Rows::new(1, len));
                (to, (copied, self.stores[from].model[read].to_vec()))
            }
            10..14 => {
                let (x, y) = (view(own ^ 1, &read)?, view(own, &written)?);
                // SAFETY: the two are as long as each other, and disjoint.
                let launched =
                    unsafe { stream.launch(&mix, Grid::groups(3), (x.read(), y.write())) };
                let pairs = self.stores[own ^ 1].model[read]
                    .iter()
                    .zip(&self.stores[own].model[written.clone()]);
                (own, (launched, pairs.map(|(x, y)| mixed(*x, *y)).collect()))
            }
            14..16 => {
                let made = stream.zeros(LEN);
                let made =
                    made.map(|buffer| self.stores[own] = Store { buffer, model: vec![0; LEN] });
                self.took(made);
                return Ok(());
            }
            16 => {
                self.stall = None;
                let found = stream.download(&view(own, &read)?);
                self.check(found, own, read);
                return Ok(());
            }
            _ => {
                let steered = self.steer(site, lane);
                self.took(steered);
                return Ok(());
            }
        };
        if self.took(values.0) {
            self.stores[target].model[written].copy_from_slice(&values.1);
        }
        Ok(())
    }

    fn steer(&mut self, site: usize, lane: usize) -> Result<()> {
        let stream = &mut self.sites[site].1[lane];
        match self.random.u8(..if self.is_unruly { 7 } else { 5 }) {
            0 => self.event = Some(stream.record()?),
            1 => self.event.iter().try_for_each(|event| stream.wait(event))?,
            2 => _ = stream.query()?,
            3 => _ = stream.executor().trim()?,
            4 => *stream = stream.executor().stream()?,
            5 => stream.callback(|| Ok(()))?,
            _ => self.stall = Some(streamexec_sim::stall(stream)?),
        }
        Ok(())
    }

    #[track_caller]
    fn check(&mut self, found: Result<Vec<u32>>, store: usize, range: Range<usize>) {
        let expected = &self.stores[store].model[range];
        let checked = found.map(|found| assert_eq!(found, expected, "a stale read"));
        self.took(checked);
    }

    /// Runs it, reads all that can be read, and returns its errors.
    fn run(mut self, steps: usize) -> Result<Vec<streamexec::Error>> {
        (0..steps).try_for_each(|_| self.step())?;
        self.stall = None;
        for store in 0..self.stores.len() {
            for start in (0..LEN).step_by(12) {
                let mapped = self.stores[store].buffer.view(start..start + 12)?.map();
                self.check(mapped.map(|guard| guard.to_vec()), store, start..start + 12);
            }
        }
        for stream in self.sites.clone().into_iter().flat_map(|(_, streams)| streams) {
            self.took(stream.synchronize());
        }
        Ok(self.errors)
    }
}

struct Run {
    errors: Vec<streamexec::Error>,
    controls: Vec<Controls>,
}

/// Fails if the program hangs, reads wrong data, or leaves memory behind with no device lost.
fn run(
    seed: u64,
    steps: usize,
    is_unruly: bool,
    fault: Option<(usize, Operation, u64, Effect)>,
) -> Run {
    let (done, outcome) = mpsc::channel();
    let name = format!("seed {seed}, fault {fault:?}");
    let body = move || -> Result<Run> {
        let reuse = if seed.is_multiple_of(2) { "reuse=on" } else { "reuse=off" };
        let platform = streamexec_sim::platform(["devices=3", reuse, &format!("seed={seed}")])?;
        let program = Program::new(&platform, seed, is_unruly)?;
        let of =
            |(mix, _): &(Kernel, _)| streamexec_sim::controls(mix.module().executor()).cloned();
        let controls = program.sites.iter().map(of).collect::<Result<Vec<_>>>()?;
        if let Some((device, operation, nth, effect)) = fault {
            controls[device].inject(operation, nth, effect);
        }
        let errors = program.run(steps)?;
        eventually(|| platform.reset().is_ok());
        if !matches!(fault, Some((.., Effect::Lose))) {
            eventually(|| controls.iter().all(|device| device.allocated_bytes() == 0));
        }
        Ok(Run { errors, controls })
    };
    thread::Builder::new().name(name.clone()).spawn(move || done.send(body()).is_ok()).unwrap();
    outcome
        .recv_timeout(Duration::from_secs(150))
        .unwrap_or_else(|why| panic!("{name}: {why}"))
        .unwrap()
}

#[test]
fn random_programs_match_their_model_across_many_seeds() {
    for seed in 0..600 {
        let errors = run(seed, 200, seed % 3 == 0, None).errors;
        assert!(errors.is_empty(), "seed {seed}: {errors:?}");
    }
}

#[test]
fn a_seed_repeats_its_order_across_devices() {
    let digests = || {
        Vec::from_iter((0..60).map(|seed| run(seed, 400, false, None).controls[0].order_digest()))
    };
    assert_eq!(digests(), digests());
}

#[test]
fn a_fault_at_any_step_is_reported_with_no_hang_leak_or_stale_read() {
    use Operation::*;
    let (mut runs, mut reported) = (0, 0);
    for (seed, is_unruly) in [(0, false), (1, false), (2, true), (3, true)] {
        let whole = run(seed, 80, is_unruly, None);
        assert!(whole.errors.is_empty());
        for (device, controls) in whole.controls.iter().enumerate() {
            for operation in [Allocation, HostAllocation, Copy, Fill, Launch] {
                for nth in 1..=controls.count(operation) {
                    for effect in [Effect::Fail, Effect::Refuse, Effect::Lose] {
                        let errors =
                            run(seed, 80, is_unruly, Some((device, operation, nth, effect))).errors;
                        let has_cause = |error: &streamexec::Error| {
                            error.reason().contains("injected")
                                || error.kind() == ErrorKind::OutOfMemory
                        };
                        assert!(errors.iter().all(has_cause), "{errors:?}");
                        (runs, reported) = (runs + 1, reported + usize::from(!errors.is_empty()));
                    }
                }
            }
        }
    }
    // Some counts include the setting up, and some failed work is replaced before anybody looks.
    assert!(runs > 1000 && reported > runs * 3 / 4, "{reported} of {runs}");
}
