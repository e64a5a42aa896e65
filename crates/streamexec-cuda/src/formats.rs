//! The formats of source that the backend loads, beside the portable one.

use streamexec_core::Format;

/// CUDA C++. Declare kernels `extern "C"`, or ask for them by their mangled names.
///
/// In this and the formats below, a group is a block, and has up to 256 threads unless the launch
/// sets its size. Only the sizes of a kernel's parameters are known, so give each number in the
/// parameter's own type.
pub const CUDA_C: Format = Format::new("cuda-c");

/// PTX as text, which the driver compiles.
pub const PTX: Format = Format::new("ptx");

/// Code for one architecture, such as [`Module::binary`](streamexec_core::Module::binary) gives for
/// CUDA C++.
pub const CUBIN: Format = Format::new("cubin");

/// Cubins and PTX for several architectures, from `nvcc --fatbin`.
///
/// A driver before CUDA 12.4 does not list such a module's kernels, or their parameters.
pub const FATBIN: Format = Format::new("fatbin");
