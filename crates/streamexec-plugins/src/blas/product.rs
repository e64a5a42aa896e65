//! What a provider of BLAS is asked for.

use streamexec_core::{Buffer, PluginKind, Provider, Result, ScalarType, Stream};

use super::portable::Portable;

/// What a provider of `blas` implements. Users call [`Gemm::run`](super::Gemm::run).
///
/// [`Stream::plugin`] has an example of how a provider is registered.
pub trait Blas: Send + Sync {
    /// Queues a GEMM. Where `beta` is 0, it must not read C.
    ///
    /// # Errors
    /// The device or the library cannot do it.
    fn gemm(&self, stream: &Stream, product: &Product) -> Result<()>;

    /// Queues a GEMM whose A is `f32` and whose B is a half float. By default the provider
    /// `portable` does it.
    ///
    /// # Errors
    /// As for `gemm`.
    fn gemm_mixed(&self, stream: &Stream, product: &Product) -> Result<()> {
        Portable::create(stream)?.gemm_mixed(stream, product)
    }
}

impl PluginKind for dyn Blas {
    const NAME: &str = "blas";
}

/// `C = alpha A B + beta C`, once it has been checked. Every element lies within its buffer, which
/// is on the stream's device, and no element of C aliases another element of A, B or C.
#[derive(Debug)]
#[non_exhaustive]
pub struct Product {
    /// The rows of A and C: at least one.
    pub m: usize,
    /// The columns of B and C: at least one.
    pub n: usize,
    /// The columns of A and the rows of B. It is 0 where `alpha` is.
    pub k: usize,
    /// How many GEMMs there are: at least one.
    pub batches: usize,
    /// The factor of A B.
    pub alpha: f64,
    /// The factor of C.
    pub beta: f64,
    /// The type of A.
    pub input: ScalarType,
    /// The type of B. It is that of A, except for [`Blas::gemm_mixed`].
    pub weights: ScalarType,
    /// The type of C: the same, or `F32` for half floats.
    pub output: ScalarType,
    /// Inputs of `F32` may be rounded to TF32.
    pub allow_tf32: bool,
    /// GEMMs of these types and transposes will follow with other sizes, and should compile
    /// nothing.
    pub any_size: bool,
    /// A, B and C. C is never transposed.
    pub matrices: [Matrix; 3],
}

/// One operand of a [`Product`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Matrix {
    /// From its first element to its last, of all batches.
    pub bytes: Buffer<u8>,
    /// It is stored column by column.
    pub transposed: bool,
    /// The leading dimension: the elements from one stored row, or column, to the next. It is at
    /// least the length of one, and never 0.
    pub leading: usize,
    /// The elements from one batch to the next.
    pub stride: usize,
}

impl Matrix {
    /// Its row, column and batch strides, in elements.
    pub(super) fn strides(&self) -> [usize; 3] {
        match self.transposed {
            true => [1, self.leading, self.stride],
            false => [self.leading, 1, self.stride],
        }
    }
}

/// A GEMM in the form that our own providers take: with strides in place of transposes, and with
/// one row in place of one column.
pub(super) struct CanonicalGemm<'a> {
    /// `[m, n, k]`.
    pub sizes: [usize; 3],
    pub buffers: [&'a Buffer<u8>; 3],
    pub strides: [[usize; 3]; 3],
    pub types: [ScalarType; 3],
}

/// A GEMM of one column is computed as its transpose, `Cᵀ = Bᵀ Aᵀ`, which has one row.
pub(super) fn swaps_operands(m: usize, n: usize) -> bool {
    n == 1 && m > 1
}

impl Product {
    pub(super) fn canonical(&self) -> CanonicalGemm<'_> {
        let ([a, b, c], &Self { m, n, k, input, weights, output, .. }) = (&self.matrices, self);
        if !swaps_operands(m, n) {
            let (buffers, strides) =
                ([a, b, c].map(|own| &own.bytes), [a, b, c].map(Matrix::strides));
            return CanonicalGemm {
                sizes: [m, n, k],
                buffers,
                strides,
                types: [input, weights, output],
            };
        }
        let transpose = |[row, column, batch]: [usize; 3]| [column, row, batch];
        let (buffers, strides) =
            ([b, a, c].map(|own| &own.bytes), [b, a, c].map(|own| transpose(own.strides())));
        CanonicalGemm { sizes: [n, m, k], buffers, strides, types: [weights, input, output] }
    }
}
