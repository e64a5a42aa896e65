//! Describes a layer norm or an RMS norm, and checks it against its buffers.

use std::fmt;

use streamexec_core::{Buffer, Result, Stream};

use super::call::{Call, Element, Tensor, dense};
use super::provider::{Dnn, queue};
use super::shapes::NormShape;
use crate::support::invalid;

/// Normalises each row, multiplies it by a gain, and adds a bias.
///
/// ```
/// use streamexec::plugins::dnn::Norm;
///
/// let stream = streamexec::open("host")?.stream()?;
/// let (x, gain) = (stream.upload(&[1.0f32, 5.0])?, stream.upload(&[10.0f32, 20.0])?);
/// let y = stream.alloc(2)?;
/// Norm::layer(1, 2).with_epsilon(0.0).run(&stream, &x, Some(&gain), None, &y)?;
/// assert_eq!(stream.download(&y)?, [-10.0, 20.0]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Norm(NormShape);

impl Norm {
    /// Layer norm: `(x - mean) / sqrt(variance + epsilon)`, where the variance is divided by
    /// `width`.
    pub fn layer(rows: usize, width: usize) -> Self {
        Self(NormShape { rows, width, epsilon: 1e-5, rms: false })
    }

    /// RMS norm: `x / sqrt(mean(x²) + epsilon)`.
    pub fn rms(rows: usize, width: usize) -> Self {
        Self(NormShape { rms: true, ..Self::layer(rows, width).0 })
    }

    /// Sets epsilon, which is otherwise 1e-5.
    pub fn with_epsilon(mut self, epsilon: f32) -> Self {
        self.0.epsilon = epsilon;
        self
    }

    /// Queues the norm with the stream's provider of `dnn`. The gain and the bias have `width`
    /// elements.
    ///
    /// # Errors
    /// Epsilon is negative or NaN, a tensor overruns its buffer or is on another device, or the
    /// output overlaps another.
    ///
    /// ```
    /// # use streamexec::plugins::dnn::Norm;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (x, gain) = (stream.upload(&[2.0f32, -2.0])?, stream.upload(&[10.0, 20.0])?);
    /// let y = stream.alloc(2)?;
    /// Norm::rms(1, 2).with_epsilon(0.0).run(&stream, &x, Some(&gain), None, &y)?;
    /// assert_eq!(stream.download(&y)?, [10.0, -20.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn run<T: Element>(
        &self,
        stream: &Stream,
        input: &Buffer<T>,
        gain: Option<&Buffer<T>>,
        bias: Option<&Buffer<T>>,
        output: &Buffer<T>,
    ) -> Result<()> {
        let check = || {
            let NormShape { rows, width, epsilon, .. } = self.0;
            if !(0.0..).contains(&epsilon) {
                return Err(invalid(format_args!("epsilon is {epsilon}, but must be 0 or more")));
            }
            let x = Tensor::of(stream, "the input", input, dense([rows, width]))?;
            let gain = Tensor::optional(stream, "the gain", gain, width, &x)?;
            let bias = Tensor::optional(stream, "the bias", bias, width, &x)?;
            let y = Tensor::of(stream, "the output", output, dense([rows, width]))?;
            Call::new::<T>(self.0, [x, gain, bias], y)
        };
        queue(stream, "normalise", check(), label, Dnn::norm)
    }
}

fn label(
    NormShape { rows, width, rms, .. }: &NormShape,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    write!(f, "{} norm {rows}x{width}", if *rms { "rms" } else { "layer" })
}
