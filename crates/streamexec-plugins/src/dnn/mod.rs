//! Layers of neural networks: the plugin kind `dnn`. Start at [`Conv`], [`Pool`], [`Softmax`],
//! [`Norm`] or [`Attention`].
//!
//! Tensors hold `f32`, `f16` or `bf16`, and all arithmetic is in `f32`. A buffer may be longer than
//! its tensor. An output may not overlap an input, and an empty output is no error.

// From the bottom up: each module uses only earlier ones.
mod axis;
mod call;
mod shapes;

pub mod provider;

mod attention;
mod conv;
mod norm;
mod pool;
mod softmax;

mod portable;

pub use self::attention::{Attention, Mask};
pub use self::call::Element;
pub use self::conv::Conv;
pub use self::norm::Norm;
pub use self::pool::Pool;
pub use self::shapes::{Activation, Layout, Pooling};
pub use self::softmax::Softmax;

crate::support::providers! {
    portable::Portable;
}
