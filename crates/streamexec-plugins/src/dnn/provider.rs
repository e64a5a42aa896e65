//! What a provider of DNN is asked for.
//!
//! A shape names no buffer, so a provider can keep a plan for each, and a backward pass can take
//! the same one with other tensors.

use std::fmt;
use std::sync::Arc;

use streamexec_core::{PluginKind, Provider, Result, Stream};

pub use super::axis::Axis;
pub use super::call::Call;
use super::portable::Portable;
pub use super::shapes::{AttentionShape, ConvShape, MaskKind, NormShape, PoolShape, SoftmaxShape};

/// What a provider of `dnn` implements. Each method queues its work, and takes any scratch from the
/// pool before it queues anything.
///
/// By default the provider `portable` does the work, so a library need cover only what it is good
/// at. [`portable`] takes the shapes that it lacks.
///
/// # Errors
/// The device or the library cannot do it.
///
/// ```
/// # use std::sync::Arc;
/// # use streamexec::{DeviceDescription, PluginConfig, Provider, Result, Selector, Stream};
/// use streamexec::plugins::dnn::Softmax;
/// use streamexec::plugins::dnn::provider::{Call, Dnn, SoftmaxShape, portable};
///
/// /// Gives each softmax a range of its own in a timeline.
/// struct Labelled;
/// impl Dnn for Labelled {
///     fn softmax(&self, stream: &Stream, call: &Call<SoftmaxShape, 1>) -> Result<()> {
///         let _range = stream.range(format_args!("rows of {}", call.shape.len));
///         portable(stream)?.softmax(stream, call)
///     }
/// }
/// impl Provider for Labelled {
///     type Kind = dyn Dnn;
///     const NAME: &str = "labelled";
///     // Below `portable`, which stays the default.
///     const RANK: i32 = -1;
///     fn check(_platform: &str, _: &DeviceDescription) -> Result<()> { Ok(()) }
///     fn create(_: &Stream) -> Result<Arc<dyn Dnn>> { Ok(Arc::new(Self)) }
/// }
/// streamexec::register_provider::<Labelled>()?;
///
/// let plugins = PluginConfig::new().with("dnn", "labelled");
/// let stream = Selector::new("host").with_plugins(plugins).open()?.stream()?;
/// let (x, y) = (stream.upload(&[1.0f32, 1.0])?, stream.alloc(2)?);
/// Softmax::new(1, 2).run(&stream, &x, &y)?;
/// assert_eq!(stream.download(&y)?, [0.5, 0.5]);
/// # Ok::<(), streamexec::Error>(())
/// ```
pub trait Dnn: Send + Sync {
    /// The inputs are the images, the weights and the bias.
    fn conv(&self, stream: &Stream, call: &Call<ConvShape, 3>) -> Result<()> {
        portable(stream)?.conv(stream, call)
    }

    /// The input is the images.
    fn pool(&self, stream: &Stream, call: &Call<PoolShape, 1>) -> Result<()> {
        portable(stream)?.pool(stream, call)
    }

    /// The input is the logits.
    fn softmax(&self, stream: &Stream, call: &Call<SoftmaxShape, 1>) -> Result<()> {
        portable(stream)?.softmax(stream, call)
    }

    /// The inputs are the rows, the gain and the bias.
    fn norm(&self, stream: &Stream, call: &Call<NormShape, 3>) -> Result<()> {
        portable(stream)?.norm(stream, call)
    }

    /// The inputs are the queries, the keys, the values and the mask.
    fn attention(&self, stream: &Stream, call: &Call<AttentionShape, 4>) -> Result<()> {
        portable(stream)?.attention(stream, call)
    }
}

impl PluginKind for dyn Dnn {
    const NAME: &str = "dnn";
}

/// The provider `portable` of a stream's device.
///
/// # Errors
/// The device does not compile portable source.
pub fn portable(stream: &Stream) -> Result<Arc<dyn Dnn>> {
    Portable::check("", stream.executor().description()).and_then(|()| Portable::create(stream))
}

/// Hands what passed its checks to the stream's provider. `verb` is as in "cannot *convolve*", and
/// `label` names it in a timeline.
pub(super) fn queue<S, const N: usize>(
    stream: &Stream,
    verb: &str,
    checked: Result<Call<S, N>>,
    label: fn(&S, &mut fmt::Formatter<'_>) -> fmt::Result,
    method: fn(&(dyn Dnn + 'static), &Stream, &Call<S, N>) -> Result<()>,
) -> Result<()> {
    let call =
        checked.map_err(|error| error.during(format_args!("{verb} on {}", stream.executor())))?;
    let dnn = stream.plugin::<dyn Dnn>()?;
    if call.output.is_empty() {
        return Ok(());
    }
    let label = fmt::from_fn(|f| label(&call.shape, f));
    let _range = stream.range(format_args!("{label} {}", call.element));
    method(&*dnn, stream, &call)
}
