//! An operation's shape with its buffers, and the checks of those against it.

use half::{bf16, f16};
use streamexec_core::bytemuck::Pod;
use streamexec_core::{Buffer, Result, ScalarType, Stream};

use crate::support::invalid;

mod sealed {
    pub trait Element {
        #[doc(hidden)]
        const TYPE: super::ScalarType;
    }
}

/// A type that tensors are stored in: `f32`, `f16` or `bf16`.
pub trait Element: Pod + std::fmt::Debug + sealed::Element {}

macro_rules! elements {
    ($($own:ty: $name:ident),*) => {$(
        impl Element for $own {}
        impl sealed::Element for $own {
            const TYPE: ScalarType = ScalarType::$name;
        }
    )*};
}
elements!(f32: F32, f16: F16, bf16: Bf16);

/// An operation once it has been checked. Each buffer is on the stream's device, and goes from its
/// tensor's first element to its last.
// Kernels trust that the shape fits the buffers. So nothing outside may make, clone or change one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call<S, const N: usize> {
    /// What is to be done.
    pub shape: S,
    /// What the tensors hold.
    pub element: ScalarType,
    /// In the order that the operation's method gives. One that was left out is empty.
    pub inputs: [Buffer<u8>; N],
    /// It is not empty, and overlaps no input.
    pub output: Buffer<u8>,
}

/// The elements of a dense tensor. It saturates, and no buffer is that long.
pub(super) fn dense(lengths: impl IntoIterator<Item = usize>) -> usize {
    lengths.into_iter().fold(1, usize::saturating_mul)
}

/// A tensor's name and bytes.
pub(super) struct Tensor(&'static str, Buffer<u8>);

impl Tensor {
    /// The first `span` elements of a buffer.
    pub fn of<T: Pod>(
        stream: &Stream,
        name: &'static str,
        buffer: &Buffer<T>,
        span: usize,
    ) -> Result<Self> {
        let (place, len) = (buffer.executor(), buffer.len());
        let cause = match span {
            _ if !place.shares_context(stream.executor()) => {
                format!("{name} is on {place}, which is another context")
            }
            usize::MAX => format!("the size of {name} overflows"),
            _ if span > len => format!("{name} spans {span} elements, but its buffer has {len}"),
            _ => return Ok(Self(name, buffer.view(..span)?.cast()?)),
        };
        Err(invalid(cause))
    }

    /// One that is left out becomes an empty view of `other`.
    pub fn optional<T: Pod>(
        stream: &Stream,
        name: &'static str,
        buffer: Option<&Buffer<T>>,
        span: usize,
        other: &Self,
    ) -> Result<Self> {
        match buffer {
            Some(buffer) => Self::of(stream, name, buffer, span),
            None => Ok(Self(name, other.1.view(..0)?)),
        }
    }
}

impl<S, const N: usize> Call<S, N> {
    pub(super) fn new<T: Element>(
        shape: S,
        inputs: [Tensor; N],
        Tensor(_, output): Tensor,
    ) -> Result<Self> {
        match inputs.iter().find(|input| input.1.overlaps(&output)) {
            Some(Tensor(name, _)) => Err(invalid(format_args!("the output overlaps {name}"))),
            None => {
                Ok(Self { shape, element: T::TYPE, inputs: inputs.map(|input| input.1), output })
            }
        }
    }
}
