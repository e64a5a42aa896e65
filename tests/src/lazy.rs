//! A device that runs nothing until it is waited for, and then only what that needs. So a missing
//! wait always gives stale data. It can be built with a fault, and be lost.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use streamexec::backend::{
    AllocateRequest, CopyCommand, Event, Executor, HeapMemory, Memory, RecordRequest, Registration,
    Side, Stream, StreamRequest,
};
use streamexec::{Capabilities, DeviceKind, Error, ErrorKind, Result};

use crate::plain;

/// How the backend breaks the contract.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// A stream does not wait for another's events.
    IgnoresWaits,
    /// Every copy starts at the start of its allocation.
    IgnoresOffsets,
    /// An event is complete one command too soon.
    CompletesEarly,
    /// A stream's `wait` runs the work that it waits for.
    BlocksInWait,
}

/// What a test can see and do.
#[derive(Default)]
pub struct Controls {
    /// From now on, every event reports the device lost.
    pub lost: AtomicBool,
    /// The same for one device.
    pub lost_devices: [AtomicBool; 2],
    /// While this is set, no work runs.
    pub stalled: AtomicBool,
    /// The calls of `record` and of `wait`.
    pub ordering_calls: AtomicUsize,
    /// While this is set, the streams that have been [blocked](Self::block) stand still.
    pub blocking: AtomicBool,
    /// While this is set, every copy is refused.
    pub refusing: AtomicBool,
    /// While this is set, `record` runs the stream's work.
    pub eager: AtomicBool,
    /// While this is set, a stream's `wait` loses 5 ms, as on a busy machine.
    pub preempted: AtomicBool,
    /// It runs inside the next query of an event.
    pub in_next_query: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    /// The calls of `flush`.
    pub flushes: AtomicUsize,
    /// The copies that named the pinned memory which their host's side is in.
    pub pinned_copies: AtomicUsize,
    /// The allocations that exist.
    pub allocations: AtomicUsize,
    fault: Option<Fault>,
    queues: Mutex<Vec<Queue>>,
}

#[derive(Default)]
struct Queue {
    steps: VecDeque<Step>,
    done: usize,
}

#[derive(Clone, Copy)]
enum Step {
    Copy { from: usize, to: usize, len: usize },
    Wait { queue: usize, count: usize },
    Block,
}

/// The platform `lazy`, with two devices that share the controls.
///
/// # Safety
/// With a fault, work runs out of order, so the platform is fit only for the conformance suite.
pub unsafe fn faulty(fault: Option<Fault>) -> (Registration, Arc<Controls>) {
    // SAFETY: the caller's promise, and nothing more is declared.
    unsafe { build(fault, |_| {}) }
}

/// The platform with no fault, and with the capabilities that `declare` adds.
///
/// # Safety
/// They must hold: with `never_lost`, the device must not be lost.
pub unsafe fn declaring(declare: fn(&mut Capabilities)) -> (Registration, Arc<Controls>) {
    // SAFETY: the caller's promise.
    unsafe { build(None, declare) }
}

unsafe fn build(
    fault: Option<Fault>,
    declare: fn(&mut Capabilities),
) -> (Registration, Arc<Controls>) {
    let controls = Arc::new(Controls { fault, ..Controls::default() });
    let describe = move |_: &_| {
        let mut devices = [0, 1].map(|index| plain::device("lazy", index, DeviceKind::Simulated));
        for can in devices.iter_mut().map(|device| &mut device.capabilities) {
            (can.concurrent_writes, can.splitting) = (true, true);
            declare(can);
        }
        Ok(devices.to_vec())
    };
    let shared = controls.clone();
    // SAFETY: any part of heap memory can be written beside any other.
    (
        unsafe {
            plain::scripted("lazy", describe, move |it| {
                Ok(Box::new(Lazy(shared.clone(), it.device.ordinal)))
            })
        },
        controls,
    )
}

/// The platform with no fault.
pub fn platform() -> (Registration, Arc<Controls>) {
    // SAFETY: it has no fault.
    unsafe { faulty(None) }
}

impl Controls {
    /// Queues a step that waits while `blocking` is set, on the stream that a native call is given.
    pub fn block(&self, stream: *mut c_void) {
        self.queues.lock()[stream.addr()].steps.push_back(Step::Block);
    }

    /// How many steps have been queued and have not run.
    pub fn queued(&self) -> usize {
        self.queues.lock().iter().map(|queue| queue.steps.len()).sum()
    }

    /// Returns whether it got there.
    fn run(&self, queue: usize, count: usize) -> bool {
        let (mut queues, mut goals) = (self.queues.lock(), vec![(queue, count)]);
        while let Some(&(current, count)) = goals.last() {
            match queues[current].steps.front().filter(|_| queues[current].done < count).copied() {
                None => _ = goals.pop(),
                Some(Step::Wait { queue, count }) if queues[queue].done < count => {
                    goals.push((queue, count))
                }
                Some(Step::Block) if self.blocking.load(SeqCst) => return false,
                Some(step) => {
                    if let Step::Copy { from, to, len } = step {
                        // SAFETY: core keeps both sides valid until an event says that this has
                        // run, and with a fault no memory is ever freed.
                        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, len) };
                    }
                    queues[current].steps.pop_front();
                    queues[current].done += 1;
                }
            }
        }
        true
    }
}

/// With its ordinal.
struct Lazy(Arc<Controls>, usize);

struct Block {
    heap: Option<HeapMemory>,
    start: usize,
    for_host: bool,
    controls: Arc<Controls>,
}

// SAFETY: the pointer is that of zeroed heap memory, which lives as long as the block.
unsafe impl Memory for Block {
    fn host_pointer(&self) -> Option<NonNull<u8>> {
        self.heap.as_ref().filter(|_| self.for_host)?.host_pointer()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.controls.allocations.fetch_sub(1, SeqCst);
        std::mem::forget(self.heap.take_if(|_| self.controls.fault.is_some()));
    }
}

impl Lazy {
    fn block(&self, request: &AllocateRequest, for_host: bool) -> Result<Box<dyn Memory>> {
        let heap = HeapMemory::zeroed(request.bytes, request.alignment)?;
        self.0.allocations.fetch_add(1, SeqCst);
        Ok(Box::new(Block {
            start: heap.as_ptr() as usize,
            heap: Some(heap),
            for_host,
            controls: self.0.clone(),
        }))
    }
}

// SAFETY: each allocation is new heap memory.
unsafe impl Executor for Lazy {
    fn allocate(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        self.block(request, false)
    }

    fn allocate_host(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        self.block(request, true)
    }

    fn stream(&self, _: &StreamRequest) -> Result<Box<dyn Stream>> {
        let mut queues = self.0.queues.lock();
        queues.push(Queue::default());
        Ok(Box::new(LazyStream {
            controls: self.0.clone(),
            queue: queues.len() - 1,
            device: self.1,
        }))
    }
}

struct LazyStream {
    controls: Arc<Controls>,
    queue: usize,
    device: usize,
}

impl LazyStream {
    fn queued(&self) -> usize {
        let own = &self.controls.queues.lock()[self.queue];
        own.done + own.steps.len()
    }
}

// SAFETY: without a fault, steps run in order, and a wait runs what it waits for.
unsafe impl Stream for LazyStream {
    unsafe fn copy(&self, command: &CopyCommand<'_>) -> Result<()> {
        if self.controls.refusing.load(SeqCst) {
            return Err(Error::new(ErrorKind::Driver, "the copy was refused"));
        }
        let start = |side| match side {
            Side::Host(pointer) => Ok(pointer as usize),
            Side::Device(region) => {
                let ignored = self.controls.fault == Some(Fault::IgnoresOffsets);
                region
                    .memory
                    .downcast::<Block>()
                    .map(|own| own.start + if ignored { 0 } else { region.offset })
            }
        };
        let step = Step::Copy {
            from: start(command.source)?,
            to: start(command.target)?,
            len: command.width,
        };
        if let Some(region) = command.pinned {
            let (block, sides) =
                (region.memory.downcast::<Block>()?, [command.source, command.target]);
            let is_named =
                |side| matches!(side, Side::Host(at) if at.addr() == block.start + region.offset);
            assert!(
                block.for_host && region.len == command.width && sides.into_iter().any(is_named)
            );
            self.controls.pinned_copies.fetch_add(1, SeqCst);
        }
        self.controls.queues.lock()[self.queue].steps.push_back(step);
        Ok(())
    }

    fn handle(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.queue)
    }

    fn flush(&self) -> Result<()> {
        self.controls.flushes.fetch_add(1, SeqCst);
        self.controls.run(self.queue, self.queued());
        Ok(())
    }

    fn record(&self, _: &RecordRequest) -> Result<Arc<dyn Event>> {
        let (controls, queue) = (self.controls.clone(), self.queue);
        controls.ordering_calls.fetch_add(1, SeqCst);
        if controls.eager.load(SeqCst) {
            controls.run(queue, self.queued());
        }
        Ok(Arc::new(LazyEvent { controls, queue, count: self.queued(), device: self.device }))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        let &LazyEvent { queue, count, .. } = event.downcast()?;
        self.controls.ordering_calls.fetch_add(1, SeqCst);
        if self.controls.preempted.load(SeqCst) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        if self.controls.fault == Some(Fault::BlocksInWait) {
            self.controls.run(queue, count);
        }
        if self.controls.fault != Some(Fault::IgnoresWaits) {
            self.controls.queues.lock()[self.queue].steps.push_back(Step::Wait { queue, count });
        }
        Ok(())
    }
}

struct LazyEvent {
    controls: Arc<Controls>,
    queue: usize,
    count: usize,
    device: usize,
}

// SAFETY: without a fault, it has run its work before it says so.
unsafe impl Event for LazyEvent {
    fn query(&self) -> Result<bool> {
        let hook = self.controls.in_next_query.lock().take();
        hook.into_iter().for_each(|hook| hook());
        if self.controls.lost.load(SeqCst) || self.controls.lost_devices[self.device].load(SeqCst) {
            return Err(Error::new(ErrorKind::Lost, "it fell off the bus").with_code(79));
        }
        if self.controls.stalled.load(SeqCst) {
            return Ok(false);
        }
        let short = usize::from(self.controls.fault == Some(Fault::CompletesEarly));
        Ok(self.controls.run(self.queue, self.count.saturating_sub(short)))
    }
}
