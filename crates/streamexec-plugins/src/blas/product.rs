//! What a provider of BLAS is asked for.

use streamexec_core::{Buffer, PluginKind, Provider, Result, ScalarType, Stream};

use super::portable::Portable;

/// What a provider of `blas` implements. Users call [`Gemm::run`](super::Gemm::run).
pub trait Blas: Send + Sync {
    /// Queues a product. Where `beta` is 0, it must not read C.
    ///
    /// # Errors
    /// The device or the library cannot do it.
    fn gemm(&self, stream: &Stream, product: &Product) -> Result<()>;

    /// Queues a product of `f32` and half floats. By default the provider `portable` does it.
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
/// is on the stream's device, and no element of C is any other.
#[derive(Debug)]
#[non_exhaustive]
pub struct Product {
    /// The rows of A and C: at least one.
    pub m: usize,
    /// The columns of B and C: at least one.
    pub n: usize,
    /// The columns of A and the rows of B. It is 0 where `alpha` is.
    pub k: usize,
    /// How many products there are: at least one.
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
    /// Products of these types and transposes will follow with other sizes, and should compile nothing.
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
    /// The elements from one stored row, or column, to the next: at least as many as that has, and 1.
    pub leading: usize,
    /// The elements from one batch to the next.
    pub stride: usize,
}

impl Matrix {
    /// The elements from one row to the next, from one column to the next, and from one batch.
    pub(super) fn steps(&self) -> [usize; 3] {
        match self.transposed {
            true => [1, self.leading, self.stride],
            false => [self.leading, 1, self.stride],
        }
    }
}

/// A product as our own providers take it.
pub(super) struct Turned<'a> {
    /// `[m, n, k]`.
    pub sizes: [usize; 3],
    pub buffers: [&'a Buffer<u8>; 3],
    pub steps: [[usize; 3]; 3],
    pub types: [ScalarType; 3],
}

/// A product of one column is turned into the transposed one, which has one row.
pub(super) fn is_turned(m: usize, n: usize) -> bool {
    n == 1 && m > 1
}

impl Product {
    pub(super) fn turned(&self) -> Turned<'_> {
        let ([a, b, c], &Self { m, n, k, input, weights, output, .. }) = (&self.matrices, self);
        if !is_turned(m, n) {
            let (buffers, steps) = ([a, b, c].map(|own| &own.bytes), [a, b, c].map(Matrix::steps));
            return Turned { sizes: [m, n, k], buffers, steps, types: [input, weights, output] };
        }
        let turn = |[row, column, batch]: [usize; 3]| [column, row, batch];
        let (buffers, steps) =
            ([b, a, c].map(|own| &own.bytes), [b, a, c].map(|own| turn(own.steps())));
        Turned { sizes: [n, m, k], buffers, steps, types: [weights, input, output] }
    }
}
