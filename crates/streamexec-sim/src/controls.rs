//! What a test can see of a simulated device, and do to it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use streamexec_core::backend::check_not_forked;
use streamexec_core::{Error, ErrorKind, Executor, NativeCall, Result, Stream};

use crate::device::{Device, injected};
use crate::faults::{Effect, Operation};
use crate::stream::SimStream;
use crate::world::{Step, World};

/// The controls of one simulated device. A clone does not keep the device open.
#[derive(Clone)]
pub struct Controls {
    pub(crate) world: Arc<World>,
    pub(crate) device: Arc<Device>,
}

fn not_simulated(executor: &Executor) -> Error {
    let other = || Error::new(ErrorKind::Unsupported, format_args!("{executor} is not of sim"));
    check_not_forked().err().unwrap_or_else(other)
}

/// The controls of an executor's device.
///
/// # Errors
/// It is of another platform.
///
/// ```
/// let executor = streamexec_sim::platform(["devices=1"])?.executor(0)?;
/// assert_eq!(streamexec_sim::controls(&executor)?.allocated_bytes(), 0);
/// assert!(streamexec_sim::controls(&streamexec::open("host")?).is_err());
/// # Ok::<(), streamexec::Error>(())
/// ```
pub fn controls(executor: &Executor) -> Result<&Controls> {
    executor.extension().ok_or_else(|| not_simulated(executor))
}

impl Controls {
    /// Injects a fault into the `nth` such operation from now, where the next is 1. A command
    /// counts when it is submitted to the device, not when it runs.
    ///
    /// ```
    /// # use streamexec::ErrorKind;
    /// # use streamexec_sim::{Effect, Operation};
    /// # let stream = streamexec_sim::platform(["devices=1"])?.executor(0)?.stream()?;
    /// let controls = streamexec_sim::controls(stream.executor())?;
    /// controls.inject(Operation::Allocation, 1, Effect::Fail);
    /// assert_eq!(stream.alloc::<u8>(64).unwrap_err().kind(), ErrorKind::OutOfMemory);
    /// assert!(stream.alloc::<u8>(64).is_ok());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn inject(&self, operation: Operation, nth: u64, effect: Effect) {
        self.device.faults.lock().plan(operation, nth, effect);
    }

    /// Loses the device now. Its queued work never runs.
    ///
    /// ```
    /// # use streamexec::ErrorKind;
    /// # let stream = streamexec_sim::platform(["devices=1"])?.executor(0)?.stream()?;
    /// let controls = streamexec_sim::controls(stream.executor())?;
    /// let buffer = stream.upload(&[1, 2, 3])?;
    /// controls.lose();
    /// assert_eq!(stream.download(&buffer).unwrap_err().kind(), ErrorKind::Lost);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn lose(&self) {
        self.world.lose(&self.device, injected(ErrorKind::Lost, "the device"));
    }

    /// How many such operations the device has been asked for.
    ///
    /// ```
    /// # use streamexec_sim::Operation;
    /// # let stream = streamexec_sim::platform(["devices=1"])?.executor(0)?.stream()?;
    /// let controls = streamexec_sim::controls(stream.executor())?;
    /// stream.fill(&stream.alloc::<u32>(64)?, 7)?;
    /// stream.synchronize()?;
    /// assert_eq!(controls.count(Operation::Fill), 1);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn count(&self, operation: Operation) -> u64 {
        self.device.faults.lock().count(operation)
    }

    /// The bytes that are allocated on the device, and on the host for it.
    ///
    /// ```
    /// # let stream = streamexec_sim::platform(["devices=1"])?.executor(0)?.stream()?;
    /// let controls = streamexec_sim::controls(stream.executor())?;
    /// let _buffer = stream.alloc::<u8>(4096)?;
    /// assert!(controls.allocated_bytes() >= 4096);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn allocated_bytes(&self) -> u64 {
        self.device.allocated.iter().map(|bytes| bytes.load(Ordering::SeqCst)).sum()
    }

    /// A hash of the order in which the commands of all of the platform's devices have run.
    ///
    /// ```
    /// let run = || -> streamexec::Result<u64> {
    ///     let executor = streamexec_sim::platform(["seed=7"])?.executor(0)?;
    ///     let (one, other) = (executor.stream()?, executor.stream()?);
    ///     let _buffers = (one.zeros::<u8>(64)?, other.zeros::<u8>(64)?);
    ///     one.synchronize().and(other.synchronize())?;
    ///     Ok(streamexec_sim::controls(&executor)?.order_digest())
    /// };
    /// assert_eq!(run()?, run()?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn order_digest(&self) -> u64 {
        self.world.digest()
    }
}

impl fmt::Debug for Controls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Controls(sim:{})", self.device.ordinal)
    }
}

/// Keeps a stream stalled until it is dropped.
#[must_use = "the stream goes on when this is dropped"]
pub struct Stall(Arc<World>, Arc<AtomicBool>);

/// Stalls a stream: commands submitted from now on do not run until the [`Stall`] is dropped.
///
/// # Errors
/// The stream is of another platform, or has failed.
///
/// ```
/// # let stream = streamexec_sim::platform(["devices=1"])?.executor(0)?.stream()?;
/// let stall = streamexec_sim::stall(&stream)?;
/// let buffer = stream.upload(&[1, 2, 3])?;
/// assert!(!stream.query()?);
/// drop(stall);
/// assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
/// # Ok::<(), streamexec::Error>(())
/// ```
pub fn stall(stream: &Stream) -> Result<Stall> {
    let own: &SimStream = stream.extension().ok_or_else(|| not_simulated(stream.executor()))?;
    let stall = Stall(own.world.clone(), Arc::default());
    // Waits for earlier work use this event, and so do not come behind the gate.
    stream.record()?;
    let (gate, address) = (stall.1.clone(), std::ptr::from_ref(own).addr());
    let close = move |call: &NativeCall<'_>| match call.stream().cast::<SimStream>() {
        own if own.addr() == address => {
            // SAFETY: it is the stream from above, which outlives its commands. A gate is no work.
            unsafe { (*own).push(Some(Step::Gate(gate.clone()))) }.map(drop)
        }
        _ => Err(Error::new(ErrorKind::Unsupported, "another backend stands in front of sim")),
    };
    // SAFETY: it queues no work.
    unsafe { stream.native("stall", (), close)? };
    Ok(stall)
}

impl Drop for Stall {
    fn drop(&mut self) {
        if check_not_forked().is_ok() {
            self.0.open(&self.1);
        }
    }
}

impl fmt::Debug for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stall")
    }
}
