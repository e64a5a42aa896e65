//! All that the driver knows, under one lock.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::codes::*;
use crate::memory::{Block, Kind, Rows, Use};
use crate::models::Card;
use crate::ptx::{Launch, Module};

pub static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
/// Work has become wanted, or has finished.
pub static CHANGED: Condvar = Condvar::new();

pub type Locked = MutexGuard<'static, State>;
/// No handle is ever given out twice.
pub type Handle = usize;

thread_local! {
    /// The devices whose contexts are on this thread's stack. A thread's exit may still call.
    pub static STACK: &'static RefCell<Vec<usize>> = Box::leak(Box::default());
    pub static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct State {
    /// Empty until `cuInit` has succeeded.
    pub devices: Vec<Device>,
    pub blocks: BTreeMap<u64, Arc<Block>>,
    pub streams: BTreeMap<Handle, Stream>,
    pub events: BTreeMap<Handle, Event>,
    pub graphs: BTreeMap<Handle, Graph>,
    pub blas: BTreeMap<Handle, Blas>,
    pub modules: BTreeMap<Handle, Loaded>,
    pub functions: BTreeMap<Handle, Function>,
    /// The streams that have work which somebody waits for.
    pub wanted: BTreeSet<Handle>,
    handles: usize,
    /// How often each call was made, and each thing of note has happened.
    pub counts: BTreeMap<String, u64>,
    /// For a call's name: how many calls to let pass, then how many to fail, and with what.
    pub injected: BTreeMap<String, (u32, u32, u32)>,
    /// The exit has run the driver's own destructor.
    pub exited: bool,
    /// Pinned memory stays here once freed, so that a copy with it is known for what it is.
    pub freed: Vec<Arc<Block>>,
    pub stalled: bool,
    pub capturing: bool,
    pub lenient: bool,
    pub aborts_hang: bool,
    pub queries_hang: bool,
}

pub struct Device {
    pub card: Card,
    /// The primary context exists while there are any.
    pub references: usize,
    /// This never goes away: the reference says that only a new process can go on.
    pub fault: Option<u32>,
    pub used: usize,
    pub peers: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Stream {
    pub device: usize,
    pub priority: i32,
    pub work: VecDeque<Work>,
    /// How much has been queued, how much of it is waited for, and how much has finished.
    pub queued: u64,
    pub wanted: u64,
    pub done: u64,
    pub destroyed: bool,
    /// What it has been given since a capture began.
    pub captured: Option<Vec<Work>>,
}

/// It counts as using its memory and modules, so those have to outlive it.
#[derive(Clone)]
pub struct Graph {
    pub device: usize,
    pub work: Vec<Work>,
    pub is_executable: bool,
}

#[derive(Clone)]
pub enum Work {
    Copy {
        from: Rows,
        to: Rows,
        width: usize,
        rows: usize,
    },
    Set {
        to: Rows,
        pattern: Vec<u8>,
        count: usize,
    },
    Launch {
        launch: Launch,
        _arguments: Vec<Use>,
    },
    /// The work of a library on the driver.
    Library {
        run: Arc<dyn Fn() + Send + Sync>,
        _arguments: Vec<Use>,
    },
    /// A kernel that waits for other devices. Its device runs other streams meanwhile.
    Resident(Arc<Resident>),
    Record(Mark),
    Wait(Mark),
}

pub struct Resident {
    /// It is taken when the kernel starts, on a thread of its own.
    pub run: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    pub has_ended: AtomicBool,
}

/// A place in a stream, and when the device got there.
#[derive(Clone)]
pub struct Mark {
    pub stream: Handle,
    pub place: u64,
    /// It is set a moment before [`State::has_reached`] holds, so it does not tell completion.
    pub time: Arc<OnceLock<Instant>>,
}

#[derive(Default)]
pub struct Blas {
    pub device: usize,
    pub stream: Handle,
    pub workspace: Option<(u64, usize)>,
    pub math_mode: i32,
}

pub struct Event {
    pub device: usize,
    pub flags: u32,
    pub mark: Option<Mark>,
}

pub struct Loaded {
    pub device: usize,
    /// Each queued launch has a reference.
    pub code: Arc<Module>,
    pub functions: Vec<Handle>,
    /// The address of the block with its variables.
    pub base: u64,
}

pub struct Function {
    pub module: Handle,
    pub index: usize,
    pub dynamic_shared: usize,
    /// `None` until it is first handed out. Enumerating leaves it partly loaded, and only its name
    /// can be asked for before `cuFuncLoad`.
    pub loaded: Option<bool>,
}

const FIRST_CONTEXT: Handle = 0xc000;

pub fn context_of(device: usize) -> Handle {
    FIRST_CONTEXT + device
}

impl State {
    pub fn handle(&mut self) -> Handle {
        self.handles += 1;
        (1 << 40) + 16 * self.handles
    }

    /// Far from every other block, past the host's addresses, and aligned to no more than 256.
    pub fn address(&mut self) -> u64 {
        ((self.handle() as u64 & 0x3fff_ffff) << 28 | 1 << 60) + 256
    }

    pub fn note(&mut self, what: &str) {
        match self.counts.get_mut(what) {
            Some(count) => *count += 1,
            None => _ = self.counts.insert(what.to_owned(), 1),
        }
    }

    /// Counts an event, and gives the code that a test has injected for it.
    pub fn injection(&mut self, name: &str) -> Option<u32> {
        self.note(name);
        match self.injected.get_mut(name)? {
            (passes @ 1.., ..) => *passes -= 1,
            (_, failures @ 1.., code) => {
                *failures -= 1;
                return Some(*code);
            }
            _ => {}
        }
        None
    }

    /// Where these bytes of the current device really are, and a use of their block.
    pub fn device_bytes(&self, address: u64, len: usize, code: u32) -> Outcome<(*mut u8, Use)> {
        let device = self.current()?;
        let block =
            self.block_at(address).filter(|it| it.kind == Kind::Device && it.device == device);
        let found = block.and_then(|block| Some((block.find(address, len)?, Use::new(block))));
        found.ok_or(broken(code, "the bytes must lie in one allocation of the device"))
    }

    pub fn card(&self, device: i32) -> Outcome<Card> {
        Ok(self.devices.get(device as usize).ok_or(INVALID_DEVICE)?.card)
    }

    /// The device of a context that exists.
    pub fn context(&self, context: Handle) -> Outcome<usize> {
        let device = context.wrapping_sub(FIRST_CONTEXT);
        let exists = self.devices.get(device).is_some_and(|device| device.references > 0);
        rule(exists, INVALID_CONTEXT, "a context must be retained while it is used")
            .map(|()| device)
    }

    pub fn healthy(&self, device: usize) -> Outcome<usize> {
        self.devices[device].fault.map_or(Ok(device), |fault| Err(fault.into()))
    }

    /// The device of this thread's context.
    pub fn current(&self) -> Outcome<usize> {
        let top = STACK.with(|stack| stack.borrow().last().copied());
        let device = top.ok_or(broken(INVALID_CONTEXT, "a context must be current"))?;
        self.healthy(self.context(context_of(device))?)
    }

    /// Like `current`, for the calls that a capture on any thread forbids.
    pub fn current_outside_capture(&self) -> Outcome<usize> {
        let allowed = !self.capturing || CAPTURE_MODE.get() != 0;
        rule(
            allowed,
            STREAM_CAPTURE_UNSUPPORTED,
            "this call invalidates another thread's capture",
        )?;
        self.current()
    }

    /// Checks that an object is alive and of the current context.
    pub fn owned(&self, device: Option<usize>) -> Outcome<usize> {
        let current = self.current()?;
        let device = device.ok_or(broken(INVALID_HANDLE, "a handle must be alive"))?;
        rule(device == current, INVALID_HANDLE, "a handle must be of the current context")?;
        Ok(device)
    }

    pub fn stream(&mut self, handle: Handle) -> Outcome<&mut Stream> {
        self.owned(self.streams.get(&handle).filter(|s| !s.destroyed).map(|s| s.device))?;
        Ok(self.streams.get_mut(&handle).unwrap())
    }

    /// Returns the work's place in the stream.
    pub fn queue(&mut self, stream: Handle, work: Work) -> Outcome<u64> {
        let stream = self.stream(stream)?;
        if let Some(captured) = &mut stream.captured {
            let is_plain = match &work {
                Work::Copy { from, to, .. } => from.block.is_some() && to.block.is_some(),
                other => !matches!(other, Work::Record(_) | Work::Wait(_)),
            };
            rule(
                is_plain,
                STREAM_CAPTURE_UNSUPPORTED,
                "a capture takes no event or pageable copy",
            )?;
            captured.push(work);
            return Ok(0);
        }
        stream.work.push_back(work);
        stream.queued += 1;
        Ok(stream.queued)
    }

    pub fn block_at(&self, address: u64) -> Option<&Arc<Block>> {
        let (_, block) = self.blocks.range(..=address).next_back()?;
        block.find(address, 1).map(|_| block)
    }

    /// Whether a stream's work has finished up to a place. Queries, waits and timing all ask this,
    /// so that none of them sees an event complete before another does.
    pub fn has_reached(&self, handle: Handle, place: u64) -> bool {
        self.streams.get(&handle).is_none_or(|stream| stream.done >= place)
    }

    /// Lets a stream run up to a place, and says whether it has got there.
    pub fn want(&mut self, handle: Handle, place: u64) -> bool {
        if self.has_reached(handle, place) {
            return true;
        }
        if let Some(stream) = self.streams.get_mut(&handle).filter(|it| it.wanted < place) {
            stream.wanted = place;
            self.wanted.insert(handle);
            CHANGED.notify_all();
        }
        false
    }
}

/// Waits, asleep or busily, until a stream of the current context has got to a place.
pub fn finish(state: &mut Locked, stream: Handle, place: u64, asleep: bool) -> Outcome {
    while state.current().map(|_| !state.want(stream, place))? {
        match asleep {
            true => CHANGED.wait(state),
            false => MutexGuard::unlocked(state, std::thread::yield_now),
        }
    }
    Ok(())
}
