//! Describes a softmax, and checks it against its buffers.

use std::fmt;

use streamexec_core::{Buffer, Result, Stream};

use super::call::{Call, Element, Tensor, dense};
use super::provider::{Dnn, queue};
use super::shapes::SoftmaxShape;

/// `exp(x) / sum(exp(x))` along one axis.
///
/// As in PyTorch, a row gives NaN if it has NaN or infinity, or only minus infinity.
///
/// ```
/// use streamexec::plugins::dnn::Softmax;
///
/// let stream = streamexec::open("host")?.stream()?;
/// let (x, y) = (stream.upload(&[900.0f32, 900.0, 1.0, f32::NEG_INFINITY])?, stream.alloc(4)?);
/// Softmax::new(2, 2).run(&stream, &x, &y)?;
/// assert_eq!(stream.download(&y)?, [0.5, 0.5, 1.0, 0.0]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Softmax(SoftmaxShape);

impl Softmax {
    /// A softmax over each of `rows` rows of `len` elements.
    pub fn new(rows: usize, len: usize) -> Self {
        Self(SoftmaxShape { outer: rows, len, inner: 1, log: false })
    }

    /// Makes it a softmax over the middle axis of `[rows, len, inner]`, such as the channels of
    /// NCHW.
    pub fn with_inner(mut self, inner: usize) -> Self {
        self.0.inner = inner;
        self
    }

    /// Gives the logarithm of the result.
    pub fn log(mut self) -> Self {
        self.0.log = true;
        self
    }

    /// Queues the softmax with the stream's provider of `dnn`.
    ///
    /// # Errors
    /// A tensor overruns its buffer or is on another device, or the output overlaps the input.
    ///
    /// ```
    /// # use streamexec::plugins::dnn::Softmax;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (x, y) = (stream.upload(&[0.0, 3f32.ln()])?, stream.alloc(2)?);
    /// Softmax::new(1, 2).run(&stream, &x, &y)?;
    /// let y = stream.download(&y)?;
    /// assert!((y[0] - 0.25).abs() < 1e-6 && (y[1] - 0.75).abs() < 1e-6);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn run<T: Element>(
        &self,
        stream: &Stream,
        input: &Buffer<T>,
        output: &Buffer<T>,
    ) -> Result<()> {
        let check = || {
            let span = dense([self.0.outer, self.0.len, self.0.inner]);
            let x = Tensor::of(stream, "the input", input, span)?;
            Call::new::<T>(self.0, [x], Tensor::of(stream, "the output", output, span)?)
        };
        queue(stream, "take a softmax", check(), label, Dnn::softmax)
    }
}

fn label(shape: &SoftmaxShape, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let SoftmaxShape { outer, len, inner, log } = shape;
    write!(f, "{}softmax {outer}x{len}x{inner}", if *log { "log " } else { "" })
}
