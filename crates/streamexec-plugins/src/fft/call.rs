//! Describes a transform, and checks it against its buffers.

use std::fmt;

use streamexec_core::bytemuck::Pod;
use streamexec_core::{Buffer, Error, ErrorKind, Result, ScalarType, Stream};

use super::transform::{Fourier, Transform};
use crate::support::invalid;

const MAX_DIMENSIONS: usize = 3;

mod sealed {
    pub trait Real {
        #[doc(hidden)]
        const TYPE: streamexec_core::ScalarType;
    }
}

/// A type that transforms are computed in: `f32` or `f64`.
pub trait Real: Pod + sealed::Real {}

impl Real for f32 {}
impl sealed::Real for f32 {
    const TYPE: ScalarType = ScalarType::F32;
}

impl Real for f64 {}
impl sealed::Real for f64 {
    const TYPE: ScalarType = ScalarType::F64;
}

/// A batch of discrete Fourier transforms, in one to three dimensions of any length.
///
/// The results are those of NumPy's `fftn`, `ifftn`, `rfftn` and `irfftn`. A complex number is
/// `[real, imaginary]`. Arrays are stored row by row with no gaps, and batches follow each other
/// from the start of a buffer, which may be longer than they are.
///
/// ```
/// # use streamexec::plugins::fft::Fft;
/// let stream = streamexec::open("host")?.stream()?;
/// let (signal, spectrum) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.alloc(4 / 2 + 1)?);
/// Fft::new(&[4]).forward_real(&stream, &signal, &spectrum)?;
/// assert_eq!(stream.download(&spectrum)?, [[10.0, 0.0], [-2.0, 2.0], [-2.0, 0.0]]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Fft {
    /// The first `dimensions` of them count. A call refuses more than there is room for.
    lengths: [usize; MAX_DIMENSIONS],
    dimensions: usize,
    batches: usize,
    scale: Option<f64>,
}

#[derive(Clone, Copy)]
struct Variant {
    is_inverse: bool,
    is_real: bool,
    precision: ScalarType,
}

impl Fft {
    /// One transform of an array with these lengths, of which the last is contiguous. For a real
    /// transform in either direction, they are those of the real array.
    pub fn new(lengths: &[usize]) -> Self {
        let dimensions = lengths.len();
        let lengths = std::array::from_fn(|axis| lengths.get(axis).copied().unwrap_or(1));
        Self { lengths, dimensions, batches: 1, scale: None }
    }

    /// Makes it this many transforms, whose arrays follow each other in the buffers.
    ///
    /// ```
    /// # use streamexec::plugins::fft::Fft;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (rows, spectra) = (stream.upload(&[1.0f32, 2.0, 10.0, 20.0])?, stream.alloc(4)?);
    /// Fft::new(&[2]).with_batches(2).forward_real(&stream, &rows, &spectra)?;
    /// assert_eq!(stream.download(&spectra)?, [[3.0, 0.0], [-1.0, 0.0], [30.0, 0.0], [-10.0, 0.0]]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_batches(mut self, batches: usize) -> Self {
        self.batches = batches;
        self
    }

    /// Sets the factor of every result. It replaces the default, which is 1 for a forward transform,
    /// and one over the product of the lengths for an inverse.
    pub fn with_scale(mut self, scale: f64) -> Self {
        self.scale = Some(scale);
        self
    }

    /// Queues `output[k] = Σ input[j] exp(-2πi jk / n)` along each dimension, with the stream's
    /// provider of `fft`. The two may be the very same range. Otherwise the input is not changed.
    ///
    /// # Errors
    /// There are not one to three lengths, or one is 0. An array overruns its buffer or is on
    /// another device, or the two overlap in part. The device has no `f64`, or no memory for
    /// scratch. Nothing has been queued then.
    ///
    /// ```
    /// # use streamexec::plugins::fft::Fft;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let x = stream.upload(&[[0.0f32, 0.0], [1.0, 0.0], [0.0, 0.0], [0.0, 0.0]])?;
    /// Fft::new(&[4]).forward(&stream, &x, &x)?; // in place
    /// assert_eq!(stream.download(&x)?, [[1.0, 0.0], [0.0, -1.0], [-1.0, 0.0], [0.0, 1.0]]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn forward<T: Real>(
        &self,
        stream: &Stream,
        input: &Buffer<[T; 2]>,
        output: &Buffer<[T; 2]>,
    ) -> Result<()> {
        let variant = Variant { is_inverse: false, is_real: false, precision: T::TYPE };
        self.queue(stream, variant, input, output)
    }

    /// Undoes [`forward`](Self::forward): the exponent is positive, and the result is divided by the
    /// product of the lengths.
    ///
    /// # Errors
    /// As for `forward`.
    ///
    /// ```
    /// # use streamexec::plugins::fft::Fft;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (spectrum, signal) = (stream.upload(&[[4.0f32, 6.0], [-2.0, -2.0]])?, stream.alloc(2)?);
    /// Fft::new(&[2]).inverse(&stream, &spectrum, &signal)?;
    /// assert_eq!(stream.download(&signal)?, [[1.0, 2.0], [3.0, 4.0]]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn inverse<T: Real>(
        &self,
        stream: &Stream,
        input: &Buffer<[T; 2]>,
        output: &Buffer<[T; 2]>,
    ) -> Result<()> {
        let variant = Variant { is_inverse: true, is_real: false, precision: T::TYPE };
        self.queue(stream, variant, input, output)
    }

    /// Like [`forward`](Self::forward), for real input. For a last length of `n`, a row of the output
    /// has only its first `n / 2 + 1` numbers. The others follow from them by symmetry.
    ///
    /// # Errors
    /// As for `forward`, or the two overlap at all.
    ///
    /// ```
    /// # use streamexec::plugins::fft::Fft;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// // Two rows of four give two rows of three.
    /// let (image, spectrum) = (stream.upload(&[1.0f32; 2 * 4])?, stream.alloc(2 * 3)?);
    /// Fft::new(&[2, 4]).forward_real(&stream, &image, &spectrum)?;
    /// let spectrum = stream.download(&spectrum)?;
    /// assert_eq!(spectrum[0], [8.0, 0.0]);
    /// assert_eq!(spectrum[1..], [[0.0, 0.0]; 5]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn forward_real<T: Real>(
        &self,
        stream: &Stream,
        input: &Buffer<T>,
        output: &Buffer<[T; 2]>,
    ) -> Result<()> {
        let variant = Variant { is_inverse: false, is_real: true, precision: T::TYPE };
        self.queue(stream, variant, input, output)
    }

    /// Undoes [`forward_real`](Self::forward_real). The input is not changed.
    ///
    /// The last dimension is transformed last. By then, the spectrum of a real array has no imaginary
    /// part in the first number of a row, nor in the last one if `n` is even. Any that is there is
    /// taken as 0.
    ///
    /// # Errors
    /// As for `forward_real`.
    ///
    /// ```
    /// # use streamexec::plugins::fft::Fft;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let spectrum = stream.upload(&[[10.0f32, 0.0], [-2.0, 2.0], [-2.0, 0.0]])?;
    /// let signal = stream.alloc(4)?;
    /// Fft::new(&[4]).inverse_real(&stream, &spectrum, &signal)?;
    /// assert_eq!(stream.download(&signal)?, [1.0, 2.0, 3.0, 4.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn inverse_real<T: Real>(
        &self,
        stream: &Stream,
        input: &Buffer<[T; 2]>,
        output: &Buffer<T>,
    ) -> Result<()> {
        let variant = Variant { is_inverse: true, is_real: true, precision: T::TYPE };
        self.queue(stream, variant, input, output)
    }

    fn queue<I: Pod, O: Pod>(
        &self,
        stream: &Stream,
        variant: Variant,
        input: &Buffer<I>,
        output: &Buffer<O>,
    ) -> Result<()> {
        let executor = stream.executor();
        let transform = (self.check(stream, variant, input, output))
            .map_err(|error| error.during(format_args!("run an FFT on {executor}")))?;
        let provider = stream.plugin::<dyn Fourier>()?;
        if self.batches == 0 {
            return Ok(());
        }
        let _range = stream.range(fmt::from_fn(|f| {
            let name = [["fft", "rfft"], ["ifft", "irfft"]][usize::from(variant.is_inverse)];
            write!(
                f,
                "{} {} {}",
                name[usize::from(variant.is_real)],
                self.shape(),
                variant.precision
            )?;
            if self.batches > 1 { write!(f, " batches={}", self.batches) } else { Ok(()) }
        }));
        provider.transform(stream, &transform).inspect_err(|_| {
            // On a failed stream, a provider stops at its first command, which may write only
            // scratch. An empty fill tells whether it has failed, and a skipped one poisons the
            // output.
            if transform.output.view(..0).and_then(|none| stream.fill(&none, 0)).is_err() {
                _ = stream.fill(&transform.output, 0);
            }
        })
    }

    fn check<I: Pod, O: Pod>(
        &self,
        stream: &Stream,
        Variant { is_inverse, is_real, precision }: Variant,
        input: &Buffer<I>,
        output: &Buffer<O>,
    ) -> Result<Transform> {
        let Self { dimensions, batches, .. } = *self;
        let Some(lengths @ [leading @ .., last]) = self.lengths.get(..dimensions) else {
            return Err(invalid(format_args!("it has {dimensions} dimensions, not 1 to 3")));
        };
        if lengths.contains(&0) {
            return Err(invalid(format_args!("the shape {} has a length of 0", self.shape())));
        }
        if precision == ScalarType::F64 && !stream.executor().description().capabilities.f64 {
            return Err(Error::new(ErrorKind::Unsupported, "the device has no f64"));
        }
        let count = |width: usize| {
            let factors = leading.iter().copied().chain([batches]);
            factors.into_iter().try_fold(width, usize::checked_mul).ok_or_else(|| {
                let shape = self.shape();
                invalid(format_args!("the size of {batches} arrays of {shape} overflows"))
            })
        };
        let signal = count(*last)?;
        let spectrum = if is_real { count(last / 2 + 1)? } else { signal };
        let [inputs, outputs] = if is_inverse { [spectrum, signal] } else { [signal, spectrum] };
        let input = operand(stream, "input", input, inputs)?;
        let output = operand(stream, "output", output, outputs)?;
        let is_in_place = input.overlaps(&output);
        if is_in_place && (is_real || input.allocation_offset() != output.allocation_offset()) {
            return Err(invalid("the output overlaps the input"));
        }
        let points: f64 = lengths.iter().map(|length| *length as f64).product();
        let scale = self.scale.unwrap_or(if is_inverse { points.recip() } else { 1.0 });
        Ok(Transform {
            lengths: lengths.to_vec(),
            batches,
            is_inverse,
            is_real,
            is_in_place,
            precision,
            scale,
            input,
            output,
        })
    }

    /// The lengths, such as `480x640`.
    fn shape(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            let mut lengths = self.lengths.iter().take(self.dimensions).enumerate();
            lengths.try_for_each(|(axis, n)| write!(f, "{}{n}", if axis > 0 { "x" } else { "" }))
        })
    }
}

/// The bytes of a buffer's first `count` elements.
fn operand<T: Pod>(
    stream: &Stream,
    name: &str,
    buffer: &Buffer<T>,
    count: usize,
) -> Result<Buffer<u8>> {
    let (executor, len) = (buffer.executor(), buffer.len());
    if !executor.shares_context(stream.executor()) {
        return Err(invalid(format_args!("the {name} is on {executor}, which is another context")));
    }
    if count > len {
        let cause = format!("the {name} spans {count} elements, but its buffer has {len}");
        return Err(invalid(cause));
    }
    buffer.view(..count)?.cast()
}
