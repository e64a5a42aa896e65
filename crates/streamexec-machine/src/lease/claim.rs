//! What others see of a request.

use std::fmt;
use std::time::SystemTime;

use streamexec_core::DeviceIdentity;

/// A hold on one device, or a request that waits. The optional fields are `None` if its file in the
/// lease folder is damaged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// The device that is held, or all that a waiter has named. It is empty if that is unknown.
    pub devices: Vec<DeviceIdentity>,
    /// It shares with nobody.
    pub exclusive: bool,
    /// It holds nothing yet.
    pub waiting: bool,
    /// The id of its process, as that process sees it.
    pub pid: Option<u32>,
    /// The id of its user.
    pub uid: Option<u32>,
    /// When it began, to the second.
    pub since: Option<SystemTime>,
    /// What its request was labelled.
    pub label: Option<String>,
}

/// Reads like `process 41 ("train") holds an exclusive lease on cpus:0-7`.
impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid.zip(self.label.as_ref()) {
            Some((process, label)) => write!(f, "process {process} ({label:?})")?,
            None => f.write_str("an unknown process")?,
        }
        f.write_str(if self.waiting { " waits for " } else { " holds " })?;
        f.write_str(if self.exclusive { "an exclusive lease" } else { "a shared lease" })?;
        match &self.devices[..] {
            [] => Ok(()),
            [device] => write!(f, " on {device}"),
            all => write!(f, " among {} devices", all.len()),
        }
    }
}
