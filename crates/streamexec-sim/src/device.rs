//! What one open device keeps apart from its work. No other lock is taken under one of these.

use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use streamexec_core::{Error, ErrorKind, Result};

use crate::faults::Faults;

pub(crate) struct Device {
    pub ordinal: usize,
    pub memory_bytes: u64,
    /// The bytes that are allocated on the device, and on the host for it.
    pub allocated: [AtomicU64; 2],
    pub faults: Mutex<Faults>,
    /// The devices whose memory it has been allowed to reach.
    pub peers: Mutex<HashSet<usize>>,
    pub lost: OnceLock<Error>,
}

impl Device {
    pub fn new(ordinal: usize, memory_bytes: u64, faults: Faults) -> Self {
        let (allocated, peers, lost) = Default::default();
        Self { ordinal, memory_bytes, allocated, faults: faults.into(), peers, lost }
    }

    pub fn check(&self) -> Result<()> {
        self.lost.get().cloned().map_or(Ok(()), Err)
    }
}

pub(crate) fn injected(kind: ErrorKind, what: impl std::fmt::Display) -> Error {
    Error::new(kind, format_args!("a fault was injected into {what}"))
}
