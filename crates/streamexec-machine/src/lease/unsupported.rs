//! The stub of `locks` for systems that have no leases.

use std::path::Path;
use std::time::Duration;

use streamexec_core::{DeviceIdentity, Error, ErrorKind, Result};

use super::claim::Claim;
use super::request::LeaseRequest;

pub(super) enum HeldLocks {}

pub(super) fn acquire(
    _: &Path,
    _: &LeaseRequest,
    _: Duration,
    _: impl FnOnce(String) -> Error,
) -> Result<(Vec<DeviceIdentity>, HeldLocks)> {
    Err(unsupported())
}

pub(super) fn list(_: &Path, _: Option<&DeviceIdentity>) -> Result<Vec<Claim>> {
    Err(unsupported())
}

fn unsupported() -> Error {
    Error::new(ErrorKind::Unsupported, "leases need 64-bit Linux")
}
