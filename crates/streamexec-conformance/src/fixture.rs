//! The device under test, and the assertions and tools that cases share.

use std::fmt::Debug;
use std::sync::{OnceLock, mpsc};
use std::thread;

use streamexec_core::{Error, ErrorKind, Executor, Platform, Source, Stream};

use crate::busy_work::Size;

/// Why a case ended early.
pub(crate) enum Stop {
    Failed(String),
    Skipped(String),
}

pub(crate) type CaseResult<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    #[track_caller]
    fn from(error: Error) -> Self {
        failed(error)
    }
}

#[track_caller]
pub(crate) fn failed(why: impl std::fmt::Display) -> Stop {
    let place = std::panic::Location::caller();
    let file = place.file().rsplit(['/', '\\']).next().unwrap_or_default();
    Stop::Failed(format!("{why} (at {file}:{})", place.line()))
}

#[track_caller]
pub(crate) fn ensure(holds: bool, promise: &str) -> CaseResult {
    if holds { Ok(()) } else { Err(failed(format_args!("it is not so that {promise}"))) }
}

#[track_caller]
pub(crate) fn same<T: PartialEq + Debug>(found: &[T], expected: &[T], what: &str) -> CaseResult {
    match found.iter().zip(expected).position(|(found, expected)| found != expected) {
        Some(at) => Err(failed(format_args!(
            "{what}: element {at} is {:?}, not {:?}",
            found[at], expected[at]
        ))),
        None => ensure(found.len() == expected.len(), &format!("{what} has the right length")),
    }
}

/// Expects an error of this kind whose message has `words` in it.
#[track_caller]
pub(crate) fn refused<T>(result: Result<T, Error>, kind: ErrorKind, words: &str) -> CaseResult {
    match result {
        Err(error) if error.kind() == kind && error.to_string().contains(words) => Ok(()),
        Err(error) => Err(failed(format_args!("expected {kind:?} with {words:?}, got {error:?}"))),
        Ok(_) => Err(failed(format_args!("expected {kind:?} with {words:?}, got success"))),
    }
}

pub(crate) fn needs(declared: bool, capability: &str) -> CaseResult {
    let skipped = || Stop::Skipped(format!("the device does not declare {capability}"));
    declared.then_some(()).ok_or_else(skipped)
}

/// For a capability that backends had before they could declare it. One that does not declare it
/// is tried all the same, but cannot fail.
pub(crate) fn if_declared(
    declared: bool,
    capability: &str,
    case: impl FnOnce() -> CaseResult,
) -> CaseResult {
    case().or_else(|stop| needs(declared, capability).and(Err(stop)))
}

/// The device under test. Each case has a platform of its own, so no case disturbs another.
pub(crate) struct Fixture<'a> {
    pub platform: Platform,
    pub executor: Executor,
    /// The backend's own form of the suite's kernels.
    pub kernels: Option<&'a Source>,
    /// The size of its `BusyWork`, once that has been measured.
    pub busy_work: OnceLock<Size>,
    /// Makes another instance of the platform, and opens the device whose ordinal is this much
    /// higher, wrapping around.
    pub open: &'a (dyn Fn(usize) -> Result<(Platform, Executor), Error> + Sync),
}

impl Fixture<'_> {
    pub fn streams<const N: usize>(&self) -> CaseResult<[Stream; N]> {
        let streams: Vec<Stream> =
            (0..N).map(|_| self.executor.stream()).collect::<Result<_, _>>()?;
        Ok(std::array::from_fn(|index| streams[index].clone()))
    }

    /// Another context: on the next device if there is one, or else on the same device. It is on
    /// this instance of the platform if the device declares `cross_device_waits`.
    pub fn other_context(&self) -> CaseResult<Executor> {
        let next = (self.executor.ordinal() + 1) % self.platform.devices()?.len();
        if self.executor.description().capabilities.cross_device_waits
            && next != self.executor.ordinal()
        {
            return Ok(self.platform.executor(next)?);
        }
        Ok((self.open)(1)?.1)
    }
}

/// Values that differ from their neighbours, and from those of another seed.
pub(crate) fn pattern(seed: u32, len: usize) -> Vec<u32> {
    let value = |index: usize| (index as u32 ^ seed.rotate_left(20)).wrapping_mul(0x9e37_79b1) | 1;
    (0..len).map(value).collect()
}

pub(crate) fn bytes(seed: u32, len: usize) -> Vec<u8> {
    pattern(seed, len).into_iter().map(|value| (value >> 24) as u8).collect()
}

/// Stalls a stream until it is dropped.
pub(crate) struct Gate(#[expect(dead_code, reason = "its drop opens the gate")] mpsc::Sender<()>);

/// What the stream behind [`Gate::failing`] fails with.
pub(crate) const CAUSE: &str = "injected failure";

impl Gate {
    pub fn new(stream: &Stream) -> CaseResult<Self> {
        Self::ending_in(stream, Ok(()))
    }

    /// The stream fails when the gate opens.
    pub fn failing(stream: &Stream) -> CaseResult<Self> {
        Self::ending_in(stream, Err(CAUSE))
    }

    fn ending_in(stream: &Stream, end: Result<(), &'static str>) -> CaseResult<Self> {
        let (gate, opened) = mpsc::channel();
        stream.callback(move || {
            _ = opened.recv();
            Ok(end?)
        })?;
        Ok(Self(gate))
    }
}

/// Runs `work` on several threads at once, each with its number.
pub(crate) fn on_threads(count: usize, work: impl Fn(usize) -> CaseResult + Sync) -> CaseResult {
    thread::scope(|scope| {
        let start = |number| {
            let work = &work;
            thread::Builder::new().spawn_scoped(scope, move || work(number)).map_err(failed)
        };
        let threads: Vec<_> = (0..count).map(start).collect::<CaseResult<_>>()?;
        let ends: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
        ends.into_iter()
            .try_for_each(|end| end.unwrap_or_else(|_| Err(failed("a thread panicked"))))
    })
}
