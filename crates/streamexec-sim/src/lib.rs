//! The platform `sim`, on which to test multi-device code with no hardware.
//!
//! Work runs only when something asks for it, in an order that a seed picks. Faults come on demand,
//! and a kernel that writes where it must not is reported. `auto` never picks these devices.
//!
//! | Option | Meaning |
//! |---|---|
//! | `devices` | How many: 1 to 1,024. The default is 2, or the length of a list below. |
//! | `memory` | One size for all, or one for each, such as `1GiB,256MiB`. The default is 1 GiB. |
//! | `numa` | One node for all, or one for each, such as `0,0,1,unknown`. |
//! | `peers` | `all` (the default), `none`, or pairs: `0-1` both ways, and `2>3` one way. |
//! | `seed` | Picks the order of work. The default is 0. |
//! | `reuse` | With `on` the pool reuses memory, which is then neither filled with [`POISON`] nor counted. |
//! | `cc` | The C compiler, as for the host. |
//!
//! The device options `fail`, `refuse` and `lose` plan a [fault](Controls::inject), as in
//! `fail=launch:3`.
//!
//! ```
//! use streamexec_sim::{Effect, Operation};
//!
//! let platform = streamexec_sim::platform(["devices=4", "seed=7"])?;
//! let stream = platform.executor(3)?.stream()?;
//! streamexec_sim::controls(stream.executor())?.inject(Operation::Copy, 2, Effect::Fail);
//! let buffer = stream.upload(&[1, 2, 3])?;
//! assert!(stream.download(&buffer).is_err());
//! # Ok::<(), streamexec::Error>(())
//! ```

#![warn(missing_debug_implementations)]

// From the bottom up: each module uses only earlier ones.
mod error;

mod layout;

mod faults;

mod device;

mod memory;

mod write_check;

mod work;

mod world;

mod event;

mod stream;

mod controls;

mod executor;

mod platform;

use streamexec_core::backend::Registration;
use streamexec_core::{Manager, Options, Platform, Result};

pub use crate::controls::{Controls, Stall, controls, stall};
pub use crate::faults::{Effect, Operation};
pub use crate::memory::POISON;

streamexec_core::register_platform!(Registration::new::<platform::SimPlatform>("sim"));

/// A new simulated platform from `KEY=VALUE` options. It shares nothing with any other.
///
/// # Errors
/// An option is unknown or wrong.
///
/// ```
/// let platform = streamexec_sim::platform(["memory=1GiB,256MiB", "peers=0>1"])?;
/// assert_eq!(platform.devices()?[1].memory_bytes, 256 << 20);
/// assert!(platform.can_access_peer(0, 1)? && !platform.can_access_peer(1, 0)?);
/// # Ok::<(), streamexec::Error>(())
/// ```
pub fn platform(options: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Platform> {
    let manager = Manager::new();
    manager.register(registration())?;
    let platform = manager.platform("sim")?;
    platform.initialize(&Options::parse(options)?).map(|()| platform)
}
