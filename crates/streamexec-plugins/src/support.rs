//! What all providers share: the check of a device's source formats, errors, and registration.

use std::fmt::Display;

use streamexec_core::{DeviceDescription, Error, ErrorKind, Format, Result};

pub(crate) fn check_format(device: &DeviceDescription, format: &Format) -> Result<()> {
    let can = &device.capabilities;
    if can.loads(format) {
        return Ok(());
    }
    let cause = format!("the device does not load {format} source");
    Err(match can.missing_formats.iter().find(|(missing, _)| missing == format) {
        Some((_, fix)) => Error::new(ErrorKind::LibraryMissing, cause).with_fix(fix),
        None => Error::new(ErrorKind::Unsupported, cause),
    })
}

pub(crate) fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, cause)
}

/// Registers providers when the program starts, and defines a function that does so later.
macro_rules! providers {
    ($($(#[$only:meta])? $provider:ty;)*) => {
        $($(#[$only])? streamexec_core::register_provider!($provider);)*

        pub(crate) fn register() -> streamexec_core::Result<()> {
            $($(#[$only])? streamexec_core::register_provider::<$provider>()?;)*
            Ok(())
        }
    };
}
pub(crate) use providers;
