//! A barrier across all of a machine's streams, in two phases.

use std::sync::Arc;

use streamexec_core::Result;
use streamexec_core::backend::check_not_forked;

use crate::machine::{DeviceState, Machine};
use crate::streams::try_all;

impl Machine {
    /// Raises the barrier: records an event on each of the machine's streams, and returns at once.
    /// Later work is not held back. Raising it again makes it cover that work too.
    ///
    /// # Errors
    /// The process has forked.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// let machine = Machine::new(&MachineConfig::new())?;
    /// machine.default_stream(0)?.zeros::<u8>(1 << 20)?;
    /// machine.raise_barrier()?;
    /// assert!(!machine.is_barrier_down());
    /// machine.execute_barrier()?;
    /// assert!(machine.is_barrier_down());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn raise_barrier(&self) -> Result<()> {
        check_not_forked()?;
        // Recording never waits, and under the lock a later barrier covers an earlier one.
        let mut barrier = self.barrier.lock();
        *barrier =
            Some(self.states.iter().flat_map(DeviceState::streams).map(|s| s.record()).collect());
        Ok(())
    }

    /// Waits for the work before the barrier, and lowers it unless it has been raised again
    /// meanwhile. Any number of threads may do so. If it is down, this does nothing.
    ///
    /// # Errors
    /// Some of that work failed. The rest has still been waited for, and the barrier lowered.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// let stream = machine.default_stream(0)?;
    /// stream.zeros::<u8>(1024)?;
    /// let earlier = stream.record()?;
    /// machine.raise_barrier()?;
    /// machine.execute_barrier()?;
    /// assert!(earlier.query()?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn execute_barrier(&self) -> Result<()> {
        check_not_forked()?;
        let Some(events) = self.barrier.lock().clone() else { return Ok(()) };
        let outcome = try_all(events.iter().map(|event| event.clone()?.wait()));
        self.barrier.lock().take_if(|raised| Arc::ptr_eq(raised, &events));
        outcome
    }

    /// Whether the barrier has been executed since it was last raised, or was never raised.
    pub fn is_barrier_down(&self) -> bool {
        check_not_forked().is_err() || self.barrier.lock().is_none()
    }
}
