//! Describes attention, and checks it against its buffers.

use std::fmt;

use streamexec_core::{Buffer, Result, Stream};

use super::call::{Call, Element, Tensor, dense};
use super::provider::{Dnn, queue};
use super::shapes::{AttentionShape, MaskKind};
use crate::support::invalid;

/// `softmax(scale Q Kᵀ + mask) V` for each head, without ever holding all of its scores.
///
/// The tensors are `[batch, heads, tokens, features]`, unless it has [strides](Self::with_strides).
/// A query that sees no key gives zeros. A masked key's value is still multiplied by 0, so it must
/// be finite.
///
/// ```
/// use streamexec::plugins::dnn::Attention;
///
/// let stream = streamexec::open("host")?.stream()?;
/// let (zeros, values) = (stream.zeros::<f32>(2)?, stream.upload(&[10.0f32, 20.0])?);
/// let y = stream.alloc(2)?;
/// Attention::new(1, 1, 2, 2, 1).causal(0).run(&stream, &zeros, &zeros, &values, None, &y)?;
/// assert_eq!(stream.download(&y)?, [10.0, 15.0]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Attention {
    /// Its strides and mask are not known yet.
    shape: AttentionShape,
    strides: Option<[[usize; 3]; 4]>,
}

/// Which keys each query sees. It has rows with an element for each key.
///
/// Its shape is `[batch, heads, queries]` of those rows, where an axis of 1 is broadcast. So a
/// padding mask is `[batch, 1, 1]`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Mask<'a, T: Element> {
    /// What is added to the scaled scores, and its shape. Minus infinity masks a key out.
    Added(&'a Buffer<T>, [usize; 3]),
    /// Bytes of which 0 masks a key out, and their shape.
    Boolean(&'a Buffer<u8>, [usize; 3]),
}

impl Attention {
    /// Attention whose scale is `1 / sqrt(features)`, and in which each query sees every key.
    pub fn new(batch: usize, heads: usize, queries: usize, keys: usize, features: usize) -> Self {
        let (causal, strides, mask) = Default::default();
        let shape = AttentionShape {
            batch,
            heads,
            kv_heads: heads,
            queries,
            keys,
            features,
            value_features: features,
            scale: (features.max(1) as f64).sqrt().recip() as f32,
            causal,
            strides,
            mask,
        };
        Self { shape, strides: None }
    }

    /// Gives the keys and values fewer heads, each of which serves consecutive query heads
    /// (grouped-query attention).
    pub fn with_kv_heads(mut self, kv_heads: usize) -> Self {
        self.shape.kv_heads = kv_heads;
        self
    }

    /// Sets the features of a value, and so of the output.
    pub fn with_value_features(mut self, features: usize) -> Self {
        self.shape.value_features = features;
        self
    }

    /// Sets the factor of each score.
    pub fn with_scale(mut self, scale: f32) -> Self {
        self.shape.scale = scale;
        self
    }

    /// Lets query `i` see only the keys up to `earlier + i`. With a cache of keys, `earlier` is
    /// `keys - queries`. PyTorch's `is_causal` is 0.
    pub fn causal(mut self, earlier: usize) -> Self {
        self.shape.causal = Some(earlier);
        self
    }

    /// Sets the strides: the elements from one batch, one head and one token to the next, for each
    /// tensor. A token's features stay side by side.
    ///
    /// That covers `[batch, tokens, heads, features]`, views of one packed projection, and a cache
    /// with room for more keys.
    pub fn with_strides(
        mut self,
        queries: [usize; 3],
        keys: [usize; 3],
        values: [usize; 3],
        output: [usize; 3],
    ) -> Self {
        self.strides = Some([queries, keys, values, output]);
        self
    }

    /// Queues the attention with the stream's provider of `dnn`.
    ///
    /// # Errors
    /// The heads of keys don't divide those of queries, the mask has another shape, a tensor
    /// overruns its buffer or is on another device, or the output overlaps itself or an input. For
    /// overlap, each tensor covers everything from its first element to its last.
    ///
    /// ```
    /// # use streamexec::plugins::dnn::{Attention, Mask};
    /// # let stream = streamexec::open("host")?.stream()?;
    /// // One query and three keys with equal scores, of which the last is padding.
    /// let (query, keys) = (stream.zeros::<f32>(1)?, stream.zeros(3)?);
    /// let (values, y) = (stream.upload(&[10.0, 20.0, 900.0])?, stream.alloc(1)?);
    /// let is_seen = stream.upload(&[1u8, 1, 0])?;
    /// let mask = Mask::Boolean(&is_seen, [1, 1, 1]);
    /// Attention::new(1, 1, 1, 3, 1).run(&stream, &query, &keys, &values, Some(mask), &y)?;
    /// assert_eq!(stream.download(&y)?, [15.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn run<T: Element>(
        &self,
        stream: &Stream,
        queries: &Buffer<T>,
        keys: &Buffer<T>,
        values: &Buffer<T>,
        mask: Option<Mask<'_, T>>,
        output: &Buffer<T>,
    ) -> Result<()> {
        let checked = self.check(stream, [queries, keys, values, output], mask);
        queue(stream, "attend", checked, label, Dnn::attention)
    }

    fn check<T: Element>(
        &self,
        stream: &Stream,
        buffers: [&Buffer<T>; 4],
        mask: Option<Mask<'_, T>>,
    ) -> Result<Call<AttentionShape, 4>> {
        let mut shape = self.shape;
        let AttentionShape { batch, heads, kv_heads, queries, keys, .. } = shape;
        if !heads.is_multiple_of(kv_heads) {
            return Err(invalid(format_args!(
                "{kv_heads} heads of keys and values don't divide {heads} heads of queries"
            )));
        }
        // With strides of 0, no buffer bounds it.
        if keys > isize::MAX as usize / 2 {
            return Err(invalid(format_args!("the number of keys, {keys}, overflows")));
        }
        let (of_queries, of_keys) = ([batch, heads, queries], [batch, kv_heads, keys]);
        let all = [
            ("the tensor of queries", of_queries, shape.features),
            ("the tensor of keys", of_keys, shape.features),
            ("the tensor of values", of_keys, shape.value_features),
            ("the output", of_queries, shape.value_features),
        ];
        let [q, k, v, y] = std::array::from_fn(|at| {
            let (name, lengths, width) = all[at];
            let rows = Rows::new(lengths, width, self.strides.map(|all| all[at]));
            shape.strides[at] = rows.strides;
            Tensor::of(stream, name, buffers[at], rows.span).map(|tensor| (tensor, rows))
        });
        let ((q, _), (k, _), (v, _), (y, rows)) = (q?, k?, v?, y?);
        if rows.overlap() {
            return Err(invalid(
                "the output may overlap itself: each stride must step past all that the smaller ones span",
            ));
        }
        let mut mask_span = |kind, lengths: [usize; 3]| {
            if lengths.iter().zip(of_queries).any(|(own, all)| ![1, all].contains(own)) {
                return Err(invalid(format_args!(
                    "the mask's shape is {lengths:?}, where each must be 1 or as in [batch, heads, queries], which is {of_queries:?}"
                )));
            }
            let rows = Rows::new(lengths, keys, None);
            shape.mask = Some((kind, rows.strides));
            Ok(rows.span)
        };
        let mask = match mask {
            Some(Mask::Added(numbers, lengths)) => {
                Tensor::of(stream, "the mask", numbers, mask_span(MaskKind::Added, lengths)?)
            }
            Some(Mask::Boolean(bytes, lengths)) => {
                Tensor::of(stream, "the mask", bytes, mask_span(MaskKind::Boolean, lengths)?)
            }
            None => Tensor::optional::<u8>(stream, "the mask", None, 0, &q),
        };
        Call::new::<T>(shape, [q, k, v, mask?], y)
    }
}

/// Rows of `width` elements along three axes.
struct Rows {
    lengths: [usize; 3],
    width: usize,
    strides: [usize; 3],
    /// From the first element to the last. It saturates.
    span: usize,
}

impl Rows {
    fn new(
        lengths @ [_, heads, tokens]: [usize; 3],
        width: usize,
        own: Option<[usize; 3]>,
    ) -> Self {
        let given = own.unwrap_or([dense([heads, tokens, width]), dense([tokens, width]), width]);
        if width == 0 || lengths.contains(&0) {
            return Self { lengths, width, strides: [0; 3], span: 0 };
        }
        let strides = std::array::from_fn(|at| if lengths[at] > 1 { given[at] } else { 0 });
        let reaches = (0..3).map(|at| (lengths[at] - 1).saturating_mul(given[at]));
        Self { lengths, width, strides, span: reaches.fold(width, usize::saturating_add) }
    }

    /// Whether an axis steps by less than the smaller ones span. The whole span must not have saturated.
    fn overlap(&self) -> bool {
        let mut axes = [0, 1, 2].map(|at| (self.strides[at], self.lengths[at]));
        axes.sort_unstable();
        let mut axes = axes.into_iter().filter(|(_, len)| self.span > 0 && *len > 1);
        let next = |span, (stride, len)| (stride >= span).then(|| span + (len - 1) * stride);
        axes.try_fold(self.width, next).is_none()
    }
}

fn label(shape: &AttentionShape, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let AttentionShape { batch, heads, queries, keys, features, .. } = shape;
    let causal = if shape.causal.is_some() { "causal " } else { "" };
    write!(f, "{causal}attention {batch}x{heads}x{queries}x{features} keys={keys}")
}
