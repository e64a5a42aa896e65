//! Describes a pooling, and checks it against its buffers.

use std::fmt;

use streamexec_core::{Buffer, Result, Stream};

use super::axis::{Axis, OutputRule, display_axes, set};
use super::call::{Call, Element, Tensor, dense};
use super::provider::{Dnn, queue};
use super::shapes::{Layout, PoolShape, Pooling};

/// The maximum or the average of each window of each channel, over `N` spatial axes, which are 1 or 2.
///
/// A window as large as the input makes it a global pooling.
///
/// ```
/// use streamexec::plugins::dnn::{Pool, Pooling};
///
/// let stream = streamexec::open("host")?.stream()?;
/// let (x, y) = (stream.upload(&[1.0f32, 4.0, 2.0, 8.0])?, stream.alloc(2)?);
/// Pool::new(Pooling::Max, 1, 1, [4], [2]).with_stride([2]).run(&stream, &x, &y)?;
/// assert_eq!(stream.download(&y)?, [4.0, 8.0]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Pool<const N: usize> {
    pooling: Pooling,
    batch: usize,
    channels: usize,
    axes: [Axis; N],
    ceil_mode: bool,
    layout: Layout,
}

impl<const N: usize> Pool<N> {
    /// A pooling with a stride of 1 and no padding. `input` is an image's size, such as
    /// `[height, width]`.
    pub fn new(
        pooling: Pooling,
        batch: usize,
        channels: usize,
        input: [usize; N],
        window: [usize; N],
    ) -> Self {
        let axes = std::array::from_fn(|at| Axis::new(input[at], window[at]));
        Self { pooling, batch, channels, axes, ceil_mode: false, layout: Layout::default() }
    }

    /// Sets the step from one window to the next.
    pub fn with_stride(mut self, stride: [usize; N]) -> Self {
        set(&mut self.axes, stride, |axis| &mut axis.stride);
        self
    }

    /// Sets the step from one tap of a window to the next.
    pub fn with_dilation(mut self, dilation: [usize; N]) -> Self {
        set(&mut self.axes, dilation, |axis| &mut axis.dilation);
        self
    }

    /// Sets the padding before and after each axis.
    pub fn with_padding(mut self, before: [usize; N], after: [usize; N]) -> Self {
        set(&mut self.axes, before, |axis| &mut axis.padding[0]);
        set(&mut self.axes, after, |axis| &mut axis.padding[1]);
        self
    }

    /// Sets where the channels lie in the input and the output.
    pub fn with_layout(mut self, layout: Layout) -> Self {
        self.layout = layout;
        self
    }

    /// Rounds the output's size up, as in PyTorch and ONNX. That adds a window which overhangs, if
    /// it starts before the end of the input. No average counts the overhang. A window may then be
    /// larger than the padded input, by less than a stride.
    pub fn ceil_mode(mut self) -> Self {
        self.ceil_mode = true;
        self
    }

    /// The output's spatial size, such as `[height, width]`.
    ///
    /// # Errors
    /// A window, stride or dilation is 0, a window is larger than the padded input (by a stride or
    /// more, with `ceil_mode`), or a padded axis is longer than 2³¹ - 1.
    ///
    /// ```
    /// # use streamexec::plugins::dnn::{Pool, Pooling};
    /// let pool = Pool::new(Pooling::Max, 1, 1, [5, 4], [2, 2]).with_stride([2, 2]);
    /// assert_eq!(pool.output_size()?, [2, 2]);
    /// assert_eq!(pool.ceil_mode().output_size()?, [3, 2]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn output_size(&self) -> Result<[usize; N]> {
        Ok(self.checked_axes()?.map(|axis| axis.output))
    }

    fn checked_axes(&self) -> Result<[Axis; N]> {
        let (mut axes, rule) =
            (self.axes, if self.ceil_mode { OutputRule::Ceil } else { OutputRule::WholeWindows });
        for (at, axis) in axes.iter_mut().enumerate() {
            *axis = axis.with_output(at, rule)?;
        }
        Ok(axes)
    }

    /// Queues the pooling with the stream's provider of `dnn`.
    ///
    /// # Errors
    /// Those of [`output_size`](Self::output_size). A tensor overruns its buffer or is on another
    /// device, or the output overlaps the input.
    ///
    /// ```
    /// # use streamexec::plugins::dnn::{Pool, Pooling};
    /// # let stream = streamexec::open("host")?.stream()?;
    /// // A global average of each of two channels of 2 by 2.
    /// let x = stream.upload(&[1.0f32, 2.0, 3.0, 6.0, 10.0, 10.0, 20.0, 20.0])?;
    /// let y = stream.alloc(2)?;
    /// Pool::new(Pooling::Average, 1, 2, [2, 2], [2, 2]).run(&stream, &x, &y)?;
    /// assert_eq!(stream.download(&y)?, [3.0, 15.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn run<T: Element>(
        &self,
        stream: &Stream,
        input: &Buffer<T>,
        output: &Buffer<T>,
    ) -> Result<()> {
        let check = || {
            let (Self { pooling, batch, channels, layout, .. }, axes) =
                (*self, self.checked_axes()?);
            let tensor = |name, buffer, len: fn(Axis) -> usize| {
                let lengths = [batch, channels].into_iter().chain(axes.map(len));
                Tensor::of(stream, name, buffer, dense(lengths))
            };
            let x = tensor("the input", input, |axis| axis.input)?;
            let y = tensor("the output", output, |axis| axis.output)?;
            let shape = PoolShape { batch, channels, axes: axes.into(), layout, pooling };
            Call::new::<T>(shape, [x], y)
        };
        queue(stream, "pool", check(), label, Dnn::pool)
    }
}

fn label(shape: &PoolShape, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let PoolShape { batch, channels, axes, pooling, .. } = shape;
    let name = if *pooling == Pooling::Max { "max" } else { "average" };
    let (input, window) =
        (display_axes(axes, |axis| axis.input), display_axes(axes, |axis| axis.window));
    write!(f, "{name} pool {batch}x{channels}x{input} window={window}")
}
