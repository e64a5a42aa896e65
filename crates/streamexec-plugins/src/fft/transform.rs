//! What a provider of Fourier transforms is asked for.

use streamexec_core::{Buffer, PluginKind, Result, ScalarType, Stream};

/// What a provider of `fft` implements. Users call [`Fft`](super::Fft), which defines the results.
///
/// [`Stream::plugin`] has an example of how a provider is registered.
pub trait Fourier: Send + Sync {
    /// Queues a transform. It must not change the input, unless that is the output. It allocates all
    /// of its scratch memory before it queues anything.
    ///
    /// # Errors
    /// The device or the library cannot do it, or there is no memory for it.
    fn transform(&self, stream: &Stream, transform: &Transform) -> Result<()>;
}

impl PluginKind for dyn Fourier {
    const NAME: &str = "fft";
}

/// A batch of transforms, once it has been checked. Both buffers are on the stream's device, have
/// exactly the elements that the shape needs, and are aligned for `precision`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Transform {
    /// One to three lengths, none of them 0. The last is contiguous. A real transform has those of
    /// its real side.
    pub lengths: Vec<usize>,
    /// How many transforms there are: at least one.
    pub batches: usize,
    /// The exponent's sign is positive.
    pub is_inverse: bool,
    /// The input of a forward transform, or the output of an inverse one, is real. The other side
    /// has `n / 2 + 1` complex numbers for a last length of `n`.
    pub is_real: bool,
    /// The buffers are the same bytes, which only a complex transform allows. Otherwise they share none.
    pub is_in_place: bool,
    /// The type of a real number, and of each part of a complex one: `F32`, or `F64` if the device has it.
    pub precision: ScalarType,
    /// The factor of every result. No other normalisation is applied.
    pub scale: f64,
    /// What is transformed.
    pub input: Buffer<u8>,
    /// Where the result goes.
    pub output: Buffer<u8>,
}
