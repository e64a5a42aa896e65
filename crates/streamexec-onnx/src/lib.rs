//! An execution provider that ONNX Runtime loads as a plugin. `docs/onnx.md` is its manual.
//!
//! | Module | Its job |
//! |---|---|
//! | `ort` | The runtime's C API, and the objects that we give it. All raw pointers are here. |
//! | `model` | A model's nodes, and which of them form the subgraphs that we claim |
//! | `run` | Runs a subgraph: node by node, or as a recorded graph |
//! | `ops` | The operators, and the patterns of nodes that are one layer |
//! | `tensor` | Tensors as expressions, which are computed only when something needs their elements |
//! | `kernel` | Turns an expression into portable source, and launches it |

// The addresses that we give the runtime have 64 bits.
#![cfg(target_pointer_width = "64")]

mod device;
mod kernel;
mod model;
mod ops;
mod ort;
mod run;
mod tensor;

// Naming the crate links it, and so registers its platform.
#[cfg(feature = "sim")]
use streamexec_sim as _;
