//! Matrix multiplication (GEMM): the plugin kind `blas`. Start at [`Gemm`].

mod product;

mod gemm;

mod portable;

#[cfg(feature = "cublas")]
mod workspace;

#[cfg(feature = "clblast")]
mod clblast;
#[cfg(feature = "cublas")]
mod cublas;
#[cfg(feature = "host")]
mod host;

pub use self::gemm::{Gemm, GemmInto};
pub use self::product::{Blas, Matrix, Product};

crate::support::providers! {
    portable::Portable;
    #[cfg(feature = "clblast")] clblast::ClBlast;
    #[cfg(feature = "cublas")] cublas::CuBlas;
    #[cfg(feature = "host")] host::Host;
}
