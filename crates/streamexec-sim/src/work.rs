//! A queued command, and what running it does.

use std::{ptr, slice, thread};

use fastrand::Rng;
use streamexec_core::backend::{Argument, CopyCommand, FillCommand, LaunchCommand, Region, Side};
use streamexec_core::{Error, ErrorKind, Result};
use streamexec_host::backend::Launch;

use crate::faults::Operation;
use crate::memory::Span;
use crate::write_check::{CheckedBuffer, WriteCheck};

/// A launch runs on a thread of its own, since the caller's stack may be too small.
const KERNEL_STACK_BYTES: usize = 8 << 20;

pub(crate) enum Work {
    /// With the source's and the target's pitch.
    Copy {
        sides: [(Span, usize); 2],
        width: usize,
        rows: usize,
    },
    Fill {
        target: Span,
        pattern: Vec<u8>,
    },
    Launch {
        launch: Launch,
        buffers: Vec<CheckedBuffer>,
    },
}

impl Work {
    pub fn copy(command: &CopyCommand<'_>) -> Result<Self> {
        let span = |side| match side {
            Side::Device(region) => Span::of(&region),
            Side::Host(start) => Ok(Span::on_host(start)),
        };
        let CopyCommand { source, target, width, rows, source_pitch, target_pitch, .. } = *command;
        let sides = [(span(source)?, source_pitch), (span(target)?, target_pitch)];
        Ok(Self::Copy { sides, width, rows })
    }

    pub fn fill(command: &FillCommand<'_>) -> Result<Self> {
        Ok(Self::Fill { target: Span::of(&command.target)?, pattern: command.pattern.into() })
    }

    pub fn launch(command: &LaunchCommand<'_>) -> Result<Self> {
        let mut buffers = Vec::new();
        for (argument, given) in command.arguments.iter().enumerate() {
            let (region, is_written) = match given {
                Argument::Read(region) | Argument::IndirectRead(region) => (region, false),
                Argument::Write(region) | Argument::IndirectWrite(region) => (region, true),
                _ => continue,
            };
            buffers.push(CheckedBuffer { argument, span: Span::of(region)?, is_written });
        }
        let start_of =
            |region: &Region<'_>| Span::of(region).map_or(ptr::null_mut(), |s| s.start());
        Ok(Self::Launch { launch: Launch::new(command, start_of)?, buffers })
    }

    pub fn operation(&self) -> Operation {
        match self {
            Self::Copy { .. } => Operation::Copy,
            Self::Fill { .. } => Operation::Fill,
            Self::Launch { .. } => Operation::Launch,
        }
    }

    /// The simulated time that it takes: a nanosecond, and one more for each KiB.
    pub fn nanoseconds(&self) -> u64 {
        let bytes = match self {
            Self::Copy { width, rows, .. } => width * rows,
            Self::Fill { target, .. } => target.addresses.len(),
            Self::Launch { buffers, .. } => buffers.iter().map(|b| b.span.addresses.len()).sum(),
        };
        1 + bytes as u64 / 1024
    }

    /// # Safety
    /// What the stream was promised for the command must hold, and no other work may be running.
    pub unsafe fn run(&self, random: &mut Rng) -> Result<()> {
        match self {
            Self::Copy { sides, width, rows } => (0..*rows).for_each(|row| {
                let [from, to] =
                    sides.each_ref().map(|(span, pitch)| span.start().wrapping_add(row * pitch));
                // SAFETY: the caller's promise.
                unsafe { from.copy_to_nonoverlapping(to, *width) }
            }),
            Self::Fill { target, pattern } => {
                // SAFETY: the caller's promise.
                let bytes =
                    unsafe { slice::from_raw_parts_mut(target.start(), target.addresses.len()) };
                bytes.chunks_exact_mut(pattern.len()).for_each(|to| to.copy_from_slice(pattern));
            }
            Self::Launch { launch, buffers } => {
                // SAFETY: the caller's promise.
                return unsafe { run_checked(launch, buffers, random) };
            }
        }
        Ok(())
    }
}

unsafe fn run_checked(launch: &Launch, buffers: &[CheckedBuffer], random: &mut Rng) -> Result<()> {
    let run = || {
        // SAFETY: each is one of the launch's groups, and the caller has promised the rest.
        shuffled(launch.group_count(), random).try_for_each(|group| unsafe { launch.run(group) })
    };
    // SAFETY: no other work is running, and the host cannot reach device memory.
    let check = unsafe { WriteCheck::begin(buffers) };
    let ran = thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(KERNEL_STACK_BYTES).spawn_scoped(scope, run);
        let thread = thread.map_err(|error| format!("no thread could be started: {error}"));
        let ended = thread.and_then(|thread| thread.join().map_err(|_| "it panicked".into()));
        ended.unwrap_or_else(|why| Err(Error::new(ErrorKind::Failed, why)))
    });
    let Some((argument, place)) = check.end() else { return ran };
    let kernel = launch.declaration();
    let cause = match kernel.parameters.get(argument) {
        Some(parameter) => {
            format!("it wrote to argument {argument} (`{}`) {place}", parameter.name)
        }
        None => format!("it wrote to an indirect argument {place}"),
    };
    Err(Error::new(ErrorKind::Failed, cause).during(format_args!("run {}", kernel.name)))
}

/// Each number below `count` once. A list would take too much room for a large grid.
fn shuffled(count: u64, random: &mut Rng) -> impl Iterator<Item = u64> + use<> {
    // An odd step visits all numbers below a power of two.
    let mask = count.checked_next_power_of_two().map_or(u64::MAX, |size| size - 1);
    let (first, step) = (random.u64(..), random.u64(..) | 1);
    let nth = move |at: u64| at.wrapping_mul(step).wrapping_add(first) & mask;
    (0..=mask).map(nth).filter(move |group| *group < count)
}
