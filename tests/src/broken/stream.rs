//! Its commands.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use streamexec::backend::{
    Argument, CopyCommand, Event, FillCommand, Graph, LaunchCommand, Monitor, RecordRequest,
    ReplayCommand, Side, Stream, StreamRequest,
};
use streamexec::host::backend::Launch;
use streamexec::{ParameterKind, Priority, Result, ScalarType};

use super::Fault::{self, *};
use super::executor::{Block, start_of};
use super::queue::{Mark, Queue, Step};
use super::refusal;

/// An H100's, in bytes a nanosecond.
const GPU_BANDWIDTH: u64 = 1500;

/// What a device's streams have in common.
pub(super) struct Shared {
    pub fault: Option<Fault>,
    pub host_memory: Mutex<Vec<Range<usize>>>,
    pub latest_launch: Mutex<Option<Step>>,
}

pub(super) struct BrokenStream {
    shared: Arc<Shared>,
    number: usize,
    queue: Arc<Queue>,
    /// The steps so far, if it records a graph.
    recorded: Option<Mutex<Vec<Step>>>,
    monitor: Monitor,
    is_urgent: bool,
    maker: ThreadId,
    /// Its latest command reads the host's memory.
    is_uploading: AtomicBool,
}

pub(super) struct Recorded(Arc<Vec<Step>>);

impl Graph for Recorded {}

impl Recorded {
    pub fn of(mut stream: BrokenStream) -> Self {
        Self(Arc::new(stream.recorded.take().unwrap_or_default().into_inner()))
    }
}

impl BrokenStream {
    pub fn new(shared: &Arc<Shared>, request: &StreamRequest, number: usize) -> Self {
        let is_held = shared.fault == Some(StartsOnlyInABlockingWait)
            || shared.fault == Some(RunsFewStreams) && number >= 32;
        Self {
            shared: shared.clone(),
            number,
            queue: Queue::start(shared.fault, is_held),
            recorded: None,
            monitor: request.monitor.clone(),
            is_urgent: request.priority == Priority::High,
            maker: thread::current().id(),
            is_uploading: AtomicBool::new(false),
        }
    }

    pub fn recording(shared: &Arc<Shared>, request: &StreamRequest) -> Self {
        let mut stream = Self::new(shared, request, 0);
        stream.recorded = Some(Mutex::default());
        stream
    }

    fn is(&self, fault: Fault) -> bool {
        self.shared.fault == Some(fault)
    }

    fn refuse_if(&self, fault: Fault, applies: bool) -> Result<()> {
        if self.is(fault) && applies { Err(refusal()) } else { Ok(()) }
    }

    fn submit(&self, sequence: u64, step: impl Fn() + Send + Sync + 'static) {
        self.is_uploading.store(false, SeqCst);
        let monitor = self.monitor.clone();
        match &self.recorded {
            Some(steps) => steps.lock().push(Arc::new(step)),
            None => _ = self.queue.push(Arc::new(move || _ = monitor.admits(sequence).then(&step))),
        }
    }

    fn address(&self, side: Side<'_>) -> Result<usize> {
        match side {
            Side::Host(start) => {
                let is_own = || {
                    self.shared.host_memory.lock().iter().any(|it| it.contains(&(start as usize)))
                };
                self.refuse_if(NeedsItsOwnHostMemory, self.is(NeedsItsOwnHostMemory) && !is_own())?;
                Ok(start as usize)
            }
            Side::Device(region) => {
                let first = *region.memory.downcast::<Block>()?.stream.get_or_init(|| self.number);
                self.refuse_if(BindsMemoryToAStream, first != self.number)?;
                Ok(start_of(&region) + if self.is(IgnoresOffsets) { 0 } else { region.offset })
            }
        }
    }
}

/// # Safety
/// Both ranges must be allocated.
unsafe fn copy(from: usize, to: usize, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy(from as *const u8, to as *mut u8, len) }
}

// SAFETY: without a fault, its thread runs the commands and the waits in order.
unsafe impl Stream for BrokenStream {
    unsafe fn copy(&self, command: &CopyCommand<'_>) -> Result<()> {
        self.refuse_if(CopiesOnOneThread, thread::current().id() != self.maker)?;
        let CopyCommand { mut width, mut rows, source_pitch, target_pitch, .. } = *command;
        let (from, to) = (self.address(command.source)?, self.address(command.target)?);
        let [from_host, to_host] =
            [command.source, command.target].map(|it| matches!(it, Side::Host(_)));
        match self.shared.fault {
            Some(CopiesWholeWords) if !from_host && !to_host => width = width.next_multiple_of(4),
            Some(CopiesAMebibyteAtMost) => width = width.min(1 << 20),
            Some(CopiesGaps) if rows > 1 && !from_host && !to_host => width = target_pitch,
            // The copies that keep a stream busy only take their time, since nothing reads what they write.
            Some(IgnoresWaitsAndCopiesLikeAGpu) if width >= 4 << 20 => rows = 0,
            _ => {}
        }
        self.submit(command.sequence, move || {
            let end = Instant::now() + Duration::from_nanos(width as u64 / GPU_BANDWIDTH);
            while rows == 0 && Instant::now() < end {}
            // SAFETY: core's promise, or else the margins of memory that is never freed.
            (0..rows).for_each(|row| unsafe {
                copy(from + row * source_pitch, to + row * target_pitch, width)
            });
        });
        self.is_uploading.store(from_host, SeqCst);
        Ok(())
    }

    unsafe fn fill(&self, command: &FillCommand<'_>) -> Result<()> {
        let (to, fault) = (self.address(Side::Device(command.target))?, self.shared.fault);
        let pattern =
            &command.pattern[..if self.is(FillsWithOneByte) { 1 } else { command.pattern.len() }];
        let len = command.target.len.next_multiple_of(if self.is(FillsWholeWords) { 4 } else { 1 });
        let bytes = pattern.repeat(len / pattern.len());
        // SAFETY: core's promise, or else the margins of memory that is never freed.
        self.submit(command.sequence, move || unsafe {
            if fault == Some(RewritesNeighbouringBytes) && len == 1 {
                let word = (to & !3) as *mut [u8; 4];
                let old = word.read_volatile();
                thread::sleep(Duration::from_micros(200));
                word.write_volatile(old);
            }
            copy(bytes.as_ptr() as usize, to, len);
        });
        Ok(())
    }

    unsafe fn launch(&self, command: &LaunchCommand<'_>) -> Result<()> {
        let (given, parameters) =
            (command.arguments, command.kernel.info().parameters.unwrap_or_default());
        let starts = Vec::from_iter(given.iter().filter_map(|argument| match argument {
            Argument::Read(region) | Argument::Write(region) => {
                Some(start_of(region) + region.offset)
            }
            _ => None,
        }));
        self.refuse_if(RefusesAliases, starts.windows(2).any(|pair| pair[0] == pair[1]))?;
        self.refuse_if(TakesFewArguments, given.len() > 32)?;
        self.refuse_if(RefusesNoArguments, given.is_empty())?;

        let alter = |(argument, kind): (&Argument<'_>, ParameterKind)| -> Option<&'static [u8]> {
            let Argument::Value(bytes) = argument else { return None };
            let bits = u64::from_ne_bytes((*bytes).try_into().ok()?);
            let bits = match (self.shared.fault?, kind) {
                (Passes32Bits, _) => bits & 0xffff_ffff,
                (PassesDoublesAsFloats, ParameterKind::Scalar(ScalarType::F64)) => {
                    f64::from(f64::from_bits(bits) as f32).to_bits()
                }
                _ => return None,
            };
            Some(bits.to_ne_bytes().to_vec().leak())
        };
        let arguments =
            Vec::from_iter(given.iter().zip(&parameters).map(|(argument, parameter)| {
                match (alter((argument, parameter.kind)), argument) {
                    (Some(bytes), _) => Argument::Value(bytes),
                    (_, Argument::Empty) if self.is(PassesEmptyBuffersAsPointers) => {
                        given[given.len() - 1]
                    }
                    _ => *argument,
                }
            }));
        let mut altered = *command;
        altered.arguments = &arguments;
        let launch = Launch::new(&altered, |region| {
            let offset = match self.shared.fault {
                Some(PassesWholeAllocations) => 0,
                Some(RoundsOffsetsToWords) => region.offset & !3,
                _ => region.offset,
            };
            (start_of(region) + offset) as *mut u8
        })?;
        let layers = if self.is(RunsOneLayerOfGroups) { command.groups[2] } else { 1 };
        let groups = launch.group_count() / u64::from(layers);
        // SAFETY: core's promise, or else memory and code that are never freed.
        let run = move || (0..groups).for_each(|group| unsafe { launch.run(group) }.unwrap());
        match self.shared.fault {
            Some(LaunchesAtOnce) => run(),
            Some(SharesAKernelsArguments) => {
                let shared = self.shared.clone();
                *shared.latest_launch.lock() = Some(Arc::new(run));
                self.submit(command.sequence, move || {
                    shared.latest_launch.lock().iter().for_each(|run| run())
                });
            }
            _ => self.submit(command.sequence, run),
        }
        Ok(())
    }

    unsafe fn replay(&self, command: &ReplayCommand<'_>) -> Result<()> {
        let (Recorded(steps), fault) = (command.graph.downcast()?, self.shared.fault);
        let (weak, kept) =
            (Arc::downgrade(steps), (fault != Some(ForgetsADroppedGraph)).then(|| steps.clone()));
        let run = move || {
            let steps = kept.clone().or(weak.upgrade()).unwrap_or_default();
            match fault {
                Some(ReplaysBackwards) => steps.iter().rev().for_each(|step| step()),
                _ => steps.iter().for_each(|step| step()),
            }
        };
        if self.is(ReplaysAtOnce) {
            run()
        } else {
            self.submit(command.sequence, run)
        }
        Ok(())
    }

    fn record(&self, _: &RecordRequest) -> Result<Arc<dyn Event>> {
        let time = Arc::new(OnceLock::new());
        let stamp = time.clone();
        let mut count = self.queue.push(Arc::new(move || _ = stamp.set(Instant::now())));
        let is_foreign = self.is(RecordsOnOneThread) && thread::current().id() != self.maker;
        if self.is(CompletesBeforeReadingTheHost) && self.is_uploading.load(SeqCst) {
            count = 0;
        } else if self.is(CompletesEarly) || is_foreign {
            count = count.saturating_sub(8);
        }
        Ok(Arc::new(Mark { fault: self.shared.fault, queue: self.queue.clone(), count, time }))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        let Mark { queue, count, .. } = event.downcast::<Mark>()?.clone();
        let (fault, monitor) = (self.shared.fault, self.monitor.clone());
        match fault {
            Some(IgnoresWaits | IgnoresWaitsAndCopiesLikeAGpu) => {}
            Some(IgnoresUrgentWaits) if self.is_urgent => {}
            Some(BlocksInWait) => event.wait()?,
            _ => {
                _ = self.queue.push(Arc::new(move || match fault {
                    Some(IgnoresWaitsAfterAFailure) if !monitor.admits(u64::MAX - 1) => {}
                    _ => queue.wait_for(count),
                }))
            }
        }
        Ok(())
    }
}

impl Drop for BrokenStream {
    fn drop(&mut self) {
        self.queue.change(|state| state.is_dropped = true);
    }
}
