//! Fourier transforms: the plugin kind `fft`. Start at [`Fft`].

mod transform;

mod axis;
mod call;

#[cfg(feature = "host")]
mod host;
mod portable;

#[cfg(feature = "cufft")]
mod cufft;

pub use self::call::{Fft, Real};
pub use self::transform::{Fourier, Transform};

crate::support::providers! {
    portable::Portable;
    #[cfg(feature = "cufft")] cufft::CuFft;
    #[cfg(feature = "host")] host::Host;
}
