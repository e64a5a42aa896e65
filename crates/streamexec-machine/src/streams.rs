//! A machine's streams.

use streamexec_core::backend::check_not_forked;
use streamexec_core::{Result, Stream};

use crate::machine::{DeviceState, Machine};
use crate::rotation::Rotation;

impl DeviceState {
    fn rotations(&self) -> [&Rotation; 3] {
        [&self.default, &self.compute, &self.transfer]
    }

    /// The streams that have been handed out.
    pub(crate) fn streams(&self) -> impl Iterator<Item = Stream> {
        self.rotations().into_iter().flat_map(Rotation::created)
    }
}

/// Runs all of the steps, even after one fails, and gives the first error.
pub(crate) fn try_all(steps: impl Iterator<Item = Result<()>>) -> Result<()> {
    steps.reduce(Result::and).unwrap_or(Ok(()))
}

impl Machine {
    /// A device's default stream, which is separate from its compute and transfer streams. This
    /// opens the device.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// let stream = machine.default_stream(0)?;
    /// assert_eq!(machine.default_stream(0)?, stream);
    /// assert_ne!(machine.next_compute_stream(0)?, stream);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn default_stream(&self, device: usize) -> Result<Stream> {
        self.opened(device).and_then(|(state, executor)| state.default.next(executor))
    }

    /// A device's next compute stream, round-robin. This opens the device.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// let machine = Machine::new(&MachineConfig::new().with_platform("host").with_streams(2, 1))?;
    /// let first = machine.next_compute_stream(0)?;
    /// assert_ne!(machine.next_compute_stream(0)?, first);
    /// assert_eq!(machine.next_compute_stream(0)?, first);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn next_compute_stream(&self, device: usize) -> Result<Stream> {
        self.opened(device).and_then(|(state, executor)| state.compute.next(executor))
    }

    /// A device's next transfer stream, round-robin. This opens the device.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// let buffer = machine.next_transfer_stream(0)?.upload(&[1, 2, 3])?;
    /// // This is another stream, and it waits for the upload.
    /// assert_eq!(machine.next_transfer_stream(0)?.download(&buffer)?, [1, 2, 3]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn next_transfer_stream(&self, device: usize) -> Result<Stream> {
        self.opened(device).and_then(|(state, executor)| state.transfer.next(executor))
    }

    /// Waits for a device's default, compute and transfer streams. This opens nothing.
    ///
    /// # Errors
    /// One of them has failed. The others have still been waited for.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// let stream = machine.next_compute_stream(0)?;
    /// stream.zeros::<f32>(1024)?;
    /// machine.synchronize(0)?;
    /// assert!(stream.query()?);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn synchronize(&self, device: usize) -> Result<()> {
        try_all(self.state(device)?.streams().map(|stream| stream.synchronize()))
    }

    /// Does [`synchronize`](Self::synchronize) for every device.
    ///
    /// # Errors
    /// A stream has failed. The others have still been waited for.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// _ = machine.default_stream(0)?.callback(|| Err("bad input".into()));
    /// assert!(machine.synchronize_all().unwrap_err().to_string().contains("bad input"));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn synchronize_all(&self) -> Result<()> {
        try_all((0..self.device_count()).map(|device| self.synchronize(device)))
    }

    /// Replaces the streams that have failed and have no work left, as is the case once
    /// [`synchronize_all`](Self::synchronize_all) has given their error. Returns how many.
    ///
    /// # Errors
    /// The process has forked.
    ///
    /// ```
    /// # use streamexec::machine::{Machine, MachineConfig};
    /// # let machine = Machine::new(&MachineConfig::new().with_platform("host"))?;
    /// _ = machine.default_stream(0)?.callback(|| Err("bad input".into()));
    /// assert!(machine.synchronize_all().is_err());
    /// assert_eq!(machine.replace_failed_streams()?, 1);
    /// machine.default_stream(0)?.synchronize()?;
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn replace_failed_streams(&self) -> Result<usize> {
        check_not_forked()?;
        let replace = |rotation: &Rotation| {
            let streams = rotation.created().into_iter();
            streams.filter(|stream| stream.query().is_err() && rotation.remove(stream)).count()
        };
        Ok(self.states.iter().flat_map(DeviceState::rotations).map(replace).sum())
    }
}
