//! The formats of source that the backend loads, beside the portable one.

use streamexec_core::Format;

/// OpenCL C. A group has the kernel's required size, or else up to 256 threads, unless the launch
/// sets its size.
///
/// A view that does not start at a multiple of the device's alignment reaches such a kernel through
/// a temporary copy.
pub const OPENCL_C: Format = Format::new("opencl-c");

/// A driver's program binary, such as [`Module::binary`](streamexec_core::Module::binary) gives for
/// OpenCL C.
pub const BINARY: Format = Format::new("opencl-binary");
