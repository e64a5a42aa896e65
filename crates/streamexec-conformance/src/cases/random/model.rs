//! The streams and buffers of a random program, and what they should hold.

use std::ops::Range;

use parking_lot::Mutex;
use streamexec_core::{Buffer, ErrorKind, Executor, Kernel, Result, Stream};

use crate::fixture::{CAUSE, CaseResult, Stop, failed, refused, same};

const MISMATCH: &str = "the device and the model";

pub(super) struct ModelStream {
    pub stream: Stream,
    pub failed: bool,
    /// The commands of the current step.
    pub commands: u64,
}

pub(super) struct ModelBuffer {
    pub buffer: Buffer<u32>,
    /// `None` for a poisoned element: one that failed or skipped work should have written.
    pub model: Vec<Option<u32>>,
}

/// One device's streams and buffers.
pub(super) struct ModelDevice {
    pub executor: Executor,
    pub streams: Vec<Mutex<ModelStream>>,
    pub buffers: Vec<Mutex<ModelBuffer>>,
    pub mix: Option<Kernel>,
}

impl ModelDevice {
    /// Checks every stream, and every run of good or poisoned elements.
    pub fn verify(&self, all: &[Self]) -> CaseResult {
        for modelled in &self.streams {
            let modelled = modelled.lock();
            allow_errors_if_lost(
                all,
                check_read(
                    modelled.stream.synchronize().map(|()| Vec::new()),
                    (!modelled.failed).then(Vec::new),
                ),
            )?;
        }
        self.buffers.iter().try_for_each(|entry| {
            let (entry, mut start) = (entry.lock(), 0);
            entry.model.chunk_by(|a, b| a.is_some() == b.is_some()).try_for_each(|run| {
                start += run.len();
                let mapped = entry.buffer.view(start - run.len()..start)?.map();
                allow_errors_if_lost(
                    all,
                    check_read(mapped.map(|guard| guard.to_vec()), run.iter().copied().collect()),
                )
            })
        })
    }
}

#[track_caller]
pub(super) fn check_read(found: Result<Vec<u32>>, expected: Option<Vec<u32>>) -> CaseResult {
    match expected {
        Some(expected) => same(&found?, &expected, MISMATCH),
        None if found.is_ok() => {
            Err(failed(format_args!("{MISMATCH}: poisoned elements were read")))
        }
        None => refused(found, ErrorKind::Failed, CAUSE),
    }
}

impl ModelStream {
    /// A command that does not wait may tell of its stream's failure, or may not know of it yet.
    #[track_caller]
    pub fn accept(&mut self, result: Result<()>) -> CaseResult {
        self.commands += 1;
        match result {
            Err(_) if self.failed => refused(result, ErrorKind::Failed, CAUSE),
            Err(error) => Err(failed(error)),
            Ok(()) => Ok(()),
        }
    }

    /// Models a command that writes `values`, which are `None` if it read poisoned elements.
    #[track_caller]
    pub fn write(
        &mut self,
        result: Result<()>,
        target: &mut [Option<u32>],
        values: Option<Vec<u32>>,
    ) -> CaseResult {
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost) {
            // It was refused or skipped, so a later read gives the old values or an error.
            return self.accept(result);
        }
        self.failed |= values.is_none();
        match values.filter(|_| !self.failed) {
            Some(values) => target.iter_mut().zip(values).for_each(|(to, value)| *to = Some(value)),
            None => target.fill(None),
        }
        self.accept(result)
    }
}

impl ModelBuffer {
    pub fn read(&self, range: Range<usize>) -> Option<Vec<u32>> {
        self.model[range].iter().copied().collect()
    }
}

/// Once a device is lost any call may fail, but none may give wrong values. So the round goes on,
/// and the loss is reported at its end.
pub(super) fn allow_errors_if_lost(devices: &[ModelDevice], checked: CaseResult) -> CaseResult {
    let is_lost = || devices.iter().any(|device| device.executor.check().is_err());
    match checked {
        Err(Stop::Failed(why)) if !why.starts_with(MISMATCH) && is_lost() => Ok(()),
        other => other,
    }
}
