//! Random numbers: the plugin kind `rng`. Start at [`Philox`].

mod philox;

#[cfg(feature = "host")]
mod host;
mod portable;

pub use self::philox::{Distribution, Draw, Philox, Rng};

crate::support::providers! {
    portable::Portable;
    #[cfg(feature = "host")] host::Host;
}
