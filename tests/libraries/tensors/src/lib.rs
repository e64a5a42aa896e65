//! DLPack's two directions as C functions, for Python to call.

mod on_gpu;
mod on_host;
