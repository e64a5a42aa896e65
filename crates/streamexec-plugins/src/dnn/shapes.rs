//! Each operation once it has been checked, without its buffers.

use super::axis::Axis;

/// Where the channels lie in the tensors of a convolution or a pooling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// `[batch, channels, height, width]`, or NCHW.
    #[default]
    ChannelsFirst,
    /// `[batch, height, width, channels]`, or NHWC.
    ChannelsLast,
}

/// What is applied to each result of a convolution, after its bias. NaN stays NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `x`, times this slope where it is negative.
    LeakyRelu(f32),
    /// `min(max(x, first), second)`. ReLU6 is `Clamp(0.0, 6.0)`.
    Clamp(f32, f32),
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `tanh(x)`.
    Tanh,
    /// `x sigmoid(x)`.
    Silu,
    /// `x (1 + erf(x / √2)) / 2`.
    Gelu,
    /// `x clamp(x / 6 + 1 / 2, 0, 1)`.
    HardSwish,
}

/// What a pooling makes of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pooling {
    /// Its largest input, or NaN if it has one. With only padding, it gives minus infinity.
    Max,
    /// The mean of its inputs. With only padding, it gives 0.
    Average,
    /// The mean with the padding counted as zeros, which is PyTorch's default.
    AverageWithPadding,
}

/// A [`Conv`](super::Conv), whose page has the order of the weights.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ConvShape {
    /// How many images there are.
    pub batch: usize,
    /// The channels of the input, of all groups. It may be 0.
    pub in_channels: usize,
    /// The channels of the output, of all groups.
    pub out_channels: usize,
    /// It divides both numbers of channels.
    pub groups: usize,
    /// The spatial axes, with the outermost first.
    pub axes: Vec<Axis>,
    /// Each input adds its window to the output.
    pub transposed: bool,
    /// The layout of the input, the weights and the output.
    pub layout: Layout,
    /// The activation, which is applied after the bias.
    pub activation: Activation,
}

/// A [`Pool`](super::Pool).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PoolShape {
    /// How many images there are.
    pub batch: usize,
    /// The channels of each.
    pub channels: usize,
    /// The spatial axes, with the outermost first. The last window may overhang the padding.
    pub axes: Vec<Axis>,
    /// The layout of the input and the output.
    pub layout: Layout,
    /// What it makes of a window.
    pub pooling: Pooling,
}

/// A [`Softmax`](super::Softmax) over the middle axis of `[outer, len, inner]`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SoftmaxShape {
    /// The elements of the axes before it.
    pub outer: usize,
    /// Its length.
    pub len: usize,
    /// The elements of the axes after it.
    pub inner: usize,
    /// The result is the logarithm.
    pub log: bool,
}

/// A [`Norm`](super::Norm).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct NormShape {
    /// How many rows there are.
    pub rows: usize,
    /// The elements of each.
    pub width: usize,
    /// What is added under the square root.
    pub epsilon: f32,
    /// The mean is not taken out.
    pub rms: bool,
}

/// What the elements of a [`Mask`](super::Mask) are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MaskKind {
    /// Numbers of the tensors' type, which are added to the scores.
    Added,
    /// Bytes, of which 0 masks a key out.
    Boolean,
}

/// An [`Attention`](super::Attention).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct AttentionShape {
    /// How many sequences there are.
    pub batch: usize,
    /// The heads of the queries and the output.
    pub heads: usize,
    /// The heads of the keys and values. It divides `heads`.
    pub kv_heads: usize,
    /// The queries of each head.
    pub queries: usize,
    /// The keys and values of each head. It may be 0.
    pub keys: usize,
    /// The elements of a query or a key. It may be 0.
    pub features: usize,
    /// The elements of a value or an output.
    pub value_features: usize,
    /// The factor of each score.
    pub scale: f32,
    /// Query `i` sees only the keys up to this plus `i`.
    pub causal: Option<usize>,
    /// The strides between batches, heads and tokens, for the queries, keys, values and output. A
    /// stride that is never used is 0. No two outputs are the same element.
    pub strides: [[usize; 3]; 4],
    /// The mask's kind, and its strides between batches, heads and queries.
    pub mask: Option<(MaskKind, [usize; 3])>,
}
