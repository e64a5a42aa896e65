//! Llama and GPT-2 on any device: portable kernels, quantised weights, and batches of requests over
//! one paged KV cache. It names no backend.
//!
//! ```
//! use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};
//!
//! let folder = tempfile::tempdir()?;
//! seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
//! // SAFETY: nothing writes those files any more.
//! let checkpoint = unsafe { Checkpoint::open(folder.path())? };
//! let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Q8_0)?;
//! let tokens: Vec<_> = model.generate(Request::new([5, 6, 7], 4))?.collect::<Result<_, _>>()?;
//! assert_eq!(tokens.len(), 4);
//! # Ok::<(), anyhow::Error>(())
//! ```
//!
//! [`Batch`] serves several requests at once.

// From the bottom up: each module uses only earlier ones.
mod config;
mod format;

mod checkpoint;
mod kernels;
mod names;

pub mod seeded;
mod weights;

mod matmul;

mod model;

mod cache;

mod decode;
mod prefill;

mod batch;
mod score;

#[cfg(feature = "program")]
mod chat;

#[cfg(feature = "program")]
mod text;

#[cfg(feature = "program")]
pub mod hub;

pub use batch::{Batch, Request, RequestId, Sampling, Update};
pub use checkpoint::Checkpoint;
pub use config::{Config, Family};
pub use format::Weights;
pub use model::{Model, Token};
#[cfg(feature = "program")]
pub use text::{TextStream, Tokenizer};
