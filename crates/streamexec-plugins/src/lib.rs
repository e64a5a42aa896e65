//! Kinds of plugin, and their providers. Each call is a command on a stream like any other: it is
//! ordered by its buffers. A graph can record any but a collective.
//!
//! | Kind | Providers, the default first |
//! |---|---|
//! | [`blas`] | `cublas`, `clblast`, `host` and `portable` |
//! | [`collectives`] | `local`, `mpi` and `nccl` |
//! | `dnn`, with that feature | `portable` |
//! | `fft`, with that feature | `host`, `portable` and `cufft` |
//! | [`rng`] | `portable` and `host` |
//!
//! `portable` serves any device that compiles portable source, and `local` any device at all. Each
//! of the others is a feature.
//!
//! A provider has to refuse, as `Unsupported`, a variant or a type of element that it does not know.
//! It may ignore fields that later releases add: what changes a result will come as a new method,
//! whose default refuses.
//!
//! ```
//! use streamexec::plugins::blas::Gemm;
//!
//! let stream = streamexec::open("host")?.stream()?;
//! let (a, b) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.upload(&[10.0f32, 1.0])?);
//! let c = stream.alloc::<f32>(2)?;
//! Gemm::new(2, 1, 2).run(&stream, &a, &b, &c)?;
//! assert_eq!(stream.download(&c)?, [12.0, 34.0]);
//! # Ok::<(), streamexec::Error>(())
//! ```

#![warn(missing_debug_implementations)]

// From the bottom up: each module uses only earlier ones.
#[cfg(any(
    feature = "clblast",
    feature = "cublas",
    all(feature = "cufft", feature = "fft"),
    feature = "nccl"
))]
mod library;
mod poison;
mod support;

pub mod blas;
pub mod collectives;
#[cfg(feature = "dnn")]
pub mod dnn;
#[cfg(feature = "fft")]
pub mod fft;
pub mod rng;

pub use half::{bf16, f16};

/// Registers this crate's providers, for links that drop constructors.
///
/// # Errors
/// The process has forked.
pub fn register() -> streamexec_core::Result<()> {
    #[cfg(feature = "dnn")]
    dnn::register()?;
    #[cfg(feature = "fft")]
    fft::register()?;
    blas::register().and_then(|()| collectives::register()).and_then(|()| rng::register())
}
