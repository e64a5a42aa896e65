//! Its memory and modules.

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use streamexec::backend::{
    AllocateRequest, Executor, Graph, HeapMemory, Kernel, LoadRequest, MapRequest, Memory, Module,
    Program, Region, Stream, StreamRequest,
};
use streamexec::host::backend::Runner;
use streamexec::{Error, ErrorKind, Options, Result, Source};

use super::Fault::{self, *};
use super::refusal;
use super::stream::{BrokenStream, Recorded, Shared};

/// The room on both sides of an allocation.
const MARGIN: usize = 4096;

pub(super) struct Device {
    shared: Arc<Shared>,
    runner: Runner,
    streams: AtomicUsize,
    first_allocation: OnceLock<usize>,
    /// Counts the open devices.
    _open: Arc<()>,
}

pub(super) struct Block {
    start: usize,
    is_host: bool,
    /// The first stream to use it.
    pub stream: OnceLock<usize>,
}

// SAFETY: the memory is initialised, and never freed.
unsafe impl Memory for Block {
    fn host_pointer(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start as *mut u8).filter(|_| self.is_host)
    }
}

pub(super) fn start_of(region: &Region<'_>) -> usize {
    region.memory.downcast::<Block>().unwrap().start
}

fn leak(bytes: usize) -> Result<usize> {
    Ok(Box::leak(Box::new(HeapMemory::zeroed(bytes + 2 * MARGIN, MARGIN)?)).as_ptr() as usize
        + MARGIN)
}

impl Device {
    pub fn new(fault: Option<Fault>, open: Arc<()>) -> Result<Self> {
        let shared = Arc::new(Shared {
            fault,
            host_memory: Mutex::default(),
            latest_launch: Mutex::default(),
        });
        let (streams, first_allocation) = Default::default();
        Ok(Self {
            shared,
            runner: Runner::new(&Options::new())?,
            streams,
            first_allocation,
            _open: open,
        })
    }

    fn is(&self, fault: Fault) -> bool {
        self.shared.fault == Some(fault)
    }
}

// SAFETY: without a fault, each allocation is new heap memory.
unsafe impl Executor for Device {
    fn allocate(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        let start = match self.shared.fault {
            Some(HasLittleMemory) if request.bytes > 8 << 20 => {
                return Err(Error::new(ErrorKind::OutOfMemory, "it is full"));
            }
            Some(GivesOneAllocationTwice) => {
                *self.first_allocation.get_or_init(|| leak(1 << 30).unwrap())
            }
            _ => leak(request.bytes)?,
        };
        Ok(Box::new(Block { start, is_host: false, stream: OnceLock::new() }))
    }

    fn allocate_host(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        let start = leak(request.bytes)?;
        self.shared.host_memory.lock().push(start..start + request.bytes);
        Ok(Box::new(Block { start, is_host: true, stream: OnceLock::new() }))
    }

    fn stream(&self, request: &StreamRequest) -> Result<Box<dyn Stream>> {
        match self.streams.fetch_add(1, SeqCst) {
            64.. if self.is(MakesFewStreams) => Err(refusal()),
            number => Ok(Box::new(BrokenStream::new(&self.shared, request, number))),
        }
    }

    unsafe fn map(&self, MapRequest { region, write, .. }: &MapRequest<'_>) -> Result<NonNull<u8>> {
        let mut start = (start_of(region) + region.offset) as *mut u8;
        if self.is(MapsZeros) || self.is(LosesMappedWrites) && *write {
            start = leak(region.len)? as *mut u8;
        }
        NonNull::new(start).ok_or_else(refusal)
    }

    fn capture(
        &self,
        request: &StreamRequest,
        record: &mut dyn FnMut(&dyn Stream) -> Result<()>,
    ) -> Result<Option<Box<dyn Graph>>> {
        let stream = BrokenStream::recording(&self.shared, request);
        record(&stream).map(|()| Some(Box::new(Recorded::of(stream)) as _))
    }

    fn free_memory(&self) -> Option<u64> {
        self.is(ReportsTooMuchFreeMemory).then_some(u64::MAX)
    }

    unsafe fn load(&self, request: &LoadRequest<'_>) -> Result<Box<dyn Module>> {
        let (name, wrong) = match self.shared.fault {
            Some(StartsMaximaFromZero) => ("SX_LOWEST", "(type) 0"),
            Some(MixesUpAtomics) => ("ATOMIC_XOR", "(p, v) ATOMIC_OR(p, v)"),
            Some(AddsOnly32BitsAtomically) => ("ATOMIC_ADD_U64", "(p, v) ATOMIC_ADD((u32 *)p, v)"),
            Some(TruncatesHalves) => ("f32_to_bf16", "(x) (bf16){f32_bits(x) >> 16}"),
            Some(HasRoughMaths) => ("rsqrtf", "(x) (1.000001f / sqrtf(x))"),
            Some(AllowsMisplacedConstructs | AllowsMisplacedTeams) => {
                ("SX_REQUIRE", "(condition, message) 0")
            }
            Some(RunsOneTeamsTurns) => ("SX_TEAMS", " 2"),
            Some(LosesAnIndexsBit) => ("argmax_index", "(key) (~(u32)(key) & 2)"),
            Some(SwapsNibbles) => ("dot_u4", "(words, low, high) SX_DOT_U4(words, high, low)"),
            Some(DropsAProductsRest) => {
                ("TILE_DOT", "(c, i, j, p, k, a, b) TILE_DOT_NT(c, i, j, p, k / 8 * 8, a, b)")
            }
            Some(HasARoughLogarithm) => ("logf", "(x) (1.000001f * sx_logf(x))"),
            Some(RoundsTiesToEven) => ("roundf", "(x) rintf(x)"),
            Some(ClaimsALaterVersion) => ("STREAMEXEC_DIALECT", " 2"),
            _ => ("SX_UNUSED", ""),
        };
        let given = request.source;
        let text = format!("#undef {name}\n#define {name}{wrong}\n#line 1\n{}", given.as_text()?);
        let source = Source::text(given.format().clone(), text).with_name(given.name());
        let source =
            given.defines().iter().fold(source, |all, (name, value)| all.with_define(name, value));
        // SAFETY: the caller's promise.
        let loaded = unsafe {
            self.runner.load(&LoadRequest::new(&source, Some(&Program::parse(&source)?)))
        };
        let module = loaded
            .map_err(|error| if self.is(LosesTheLog) { error.with_log("") } else { error })?;
        let names = match (self.shared.fault, request.portable) {
            (Some(ListsNoKernels), _) => Vec::new(),
            (Some(ListsAbsentKernels), Some(all)) => {
                all.declarations().into_iter().map(|it| it.name).collect()
            }
            _ => module.kernel_names(),
        };
        Ok(Box::new(Listed(Box::leak(module), names)))
    }
}

/// It is never unloaded, since a launch that a fault has put off may still need the code.
struct Listed(&'static dyn Module, Vec<String>);

impl Module for Listed {
    fn kernel_names(&self) -> Vec<String> {
        self.1.clone()
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>> {
        self.0.kernel(name)
    }
}
