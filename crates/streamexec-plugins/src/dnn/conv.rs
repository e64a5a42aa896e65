//! Describes a convolution, and checks it against its buffers.

use std::fmt;

use streamexec_core::{Buffer, Result, Stream};

use super::axis::{Axis, OutputRule, display_axes, set};
use super::call::{Call, Element, Tensor, dense};
use super::provider::{Dnn, queue};
use super::shapes::{Activation, ConvShape, Layout};
use crate::support::invalid;

/// A convolution over `N` spatial axes, which are 1 or 2, with a bias and an activation.
///
/// As in PyTorch and ONNX, the window is not flipped, and the padding is zeros. The weights are:
///
/// | | Channels first | Channels last |
/// |---|---|---|
/// | Plain | `[out, in / groups, window…]` | `[out, window…, in / groups]` |
/// | Transposed | `[in, out / groups, window…]` | `[in, window…, out / groups]` |
///
/// ```
/// use streamexec::plugins::dnn::{Activation, Conv};
///
/// let stream = streamexec::open("host")?.stream()?;
/// let (x, weights) = (stream.upload(&[1.0f32, 4.0, 2.0, 8.0])?, stream.upload(&[-1.0f32, 1.0])?);
/// let rises = Conv::new(1, 1, 1, [4], [2]).with_activation(Activation::Relu);
/// let y = stream.alloc(rises.output_size()?[0])?;
/// rises.run(&stream, &x, &weights, None, &y)?;
/// assert_eq!(stream.download(&y)?, [3.0, 0.0, 6.0]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Conv<const N: usize> {
    batch: usize,
    channels: [usize; 2],
    groups: usize,
    axes: [Axis; N],
    /// Only a transposed one has it.
    output_padding: Option<[usize; N]>,
    layout: Layout,
    activation: Activation,
}

impl<const N: usize> Conv<N> {
    /// A convolution with a stride of 1 and no padding. `input` is an image's size, such as
    /// `[height, width]`.
    pub fn new(
        batch: usize,
        in_channels: usize,
        out_channels: usize,
        input: [usize; N],
        window: [usize; N],
    ) -> Self {
        let (output_padding, layout, activation) = Default::default();
        let axes = std::array::from_fn(|at| Axis::new(input[at], window[at]));
        let channels = [in_channels, out_channels];
        Self { batch, channels, groups: 1, axes, output_padding, layout, activation }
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

    /// Sets the zeros before and after each axis of the input. A transposed convolution drops as
    /// many outputs instead.
    pub fn with_padding(mut self, before: [usize; N], after: [usize; N]) -> Self {
        set(&mut self.axes, before, |axis| &mut axis.padding[0]);
        set(&mut self.axes, after, |axis| &mut axis.padding[1]);
        self
    }

    /// Splits the channels into groups that don't see each other. With as many as the input has
    /// channels, it is depthwise.
    pub fn with_groups(mut self, groups: usize) -> Self {
        self.groups = groups;
        self
    }

    /// Sets where the channels lie in the input, the weights and the output.
    pub fn with_layout(mut self, layout: Layout) -> Self {
        self.layout = layout;
        self
    }

    /// Sets the activation, which is applied after the bias.
    pub fn with_activation(mut self, activation: Activation) -> Self {
        self.activation = activation;
        self
    }

    /// Makes it a transposed convolution, in which each input adds its window to the output, a
    /// stride after its neighbour's. `output_padding` lengthens the end of each axis.
    ///
    /// ```
    /// # use streamexec::plugins::dnn::Conv;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (x, weights) = (stream.upload(&[1.0f32, 2.0])?, stream.upload(&[1.0, 10.0])?);
    /// let y = stream.alloc(4)?;
    /// let upsample = Conv::new(1, 1, 1, [2], [2]).with_stride([2]).transposed([0]);
    /// upsample.run(&stream, &x, &weights, None, &y)?;
    /// assert_eq!(stream.download(&y)?, [1.0, 10.0, 2.0, 20.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn transposed(mut self, output_padding: [usize; N]) -> Self {
        self.output_padding = Some(output_padding);
        self
    }

    /// The output's spatial size, such as `[height, width]`.
    ///
    /// # Errors
    /// A window, stride or dilation is 0, a window is larger than the padded input, or a padded axis
    /// is longer than 2³¹ - 1.
    ///
    /// ```
    /// # use streamexec::plugins::dnn::Conv;
    /// let conv = Conv::new(1, 3, 64, [224, 224], [7, 7]).with_stride([2, 2]);
    /// assert_eq!(conv.with_padding([3, 3], [3, 3]).output_size()?, [112, 112]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn output_size(&self) -> Result<[usize; N]> {
        Ok(self.checked_axes()?.map(|axis| axis.output))
    }

    fn checked_axes(&self) -> Result<[Axis; N]> {
        let mut axes = self.axes;
        for (at, axis) in axes.iter_mut().enumerate() {
            let transposed = self.output_padding.map(|extra| OutputRule::Transposed(extra[at]));
            *axis = axis.with_output(at, transposed.unwrap_or(OutputRule::WholeWindows))?;
        }
        Ok(axes)
    }

    /// Queues the convolution with the stream's provider of `dnn`. The bias has an element for each
    /// output channel.
    ///
    /// # Errors
    /// Those of [`output_size`](Self::output_size). The groups don't divide the channels, a tensor
    /// overruns its buffer or is on another device, or the output overlaps another.
    ///
    /// ```
    /// # use streamexec::plugins::dnn::Conv;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// // A window of 2 by 2 over one image of 2 by 3.
    /// let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    /// let (weights, bias) = (stream.upload(&[1.0; 4])?, stream.upload(&[100.0])?);
    /// let y = stream.alloc(2)?;
    /// Conv::new(1, 1, 1, [2, 3], [2, 2]).run(&stream, &x, &weights, Some(&bias), &y)?;
    /// assert_eq!(stream.download(&y)?, [112.0, 116.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn run<T: Element>(
        &self,
        stream: &Stream,
        input: &Buffer<T>,
        weights: &Buffer<T>,
        bias: Option<&Buffer<T>>,
        output: &Buffer<T>,
    ) -> Result<()> {
        let check = || {
            let Self { batch, channels: [in_channels, out_channels], groups, .. } = *self;
            if groups == 0 || self.channels.iter().any(|all| !all.is_multiple_of(groups)) {
                return Err(invalid(format_args!(
                    "{groups} groups don't divide {in_channels} input and {out_channels} output channels"
                )));
            }
            let axes = self.checked_axes()?;
            let tensor = |name, buffer, outer: [usize; 2], len: fn(Axis) -> usize| {
                Tensor::of(stream, name, buffer, dense(outer.into_iter().chain(axes.map(len))))
            };
            let x = tensor("the input", input, [batch, in_channels], |axis| axis.input)?;
            let filters = [out_channels, in_channels / groups];
            let weights = tensor("the tensor of weights", weights, filters, |axis| axis.window)?;
            let bias = Tensor::optional(stream, "the bias", bias, out_channels, &x)?;
            let y = tensor("the output", output, [batch, out_channels], |axis| axis.output)?;
            let shape = ConvShape {
                batch,
                in_channels,
                out_channels,
                groups,
                axes: axes.into(),
                transposed: self.output_padding.is_some(),
                layout: self.layout,
                activation: self.activation,
            };
            Call::new::<T>(shape, [x, weights, bias], y)
        };
        queue(stream, "convolve", check(), label, Dnn::conv)
    }
}

fn label(shape: &ConvShape, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let ConvShape { batch, in_channels, out_channels, groups, axes, transposed, .. } = shape;
    let name = if *transposed { "transposed conv" } else { "conv" };
    let [input, window, stride] = [|a: &Axis| a.input, |a: &Axis| a.window, |a: &Axis| a.stride]
        .map(|of| display_axes(axes, of));
    write!(f, "{name} {batch}x{in_channels}x{input} out={out_channels} window={window}")?;
    write!(f, " stride={stride} groups={groups}")
}
