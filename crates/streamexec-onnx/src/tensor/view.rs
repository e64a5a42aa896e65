//! Strided views of elements that need no computing.

use std::sync::Arc;

use anyhow::{Result, ensure};
use streamexec::Buffer;

use super::{Number, Type, Values, elements};

#[derive(Clone)]
pub enum Storage {
    /// One number at every offset. See [`Tensor::literal`](super::Tensor::literal).
    Literal(Number),
    /// The same. See [`Tensor::scalar`](super::Tensor::scalar).
    Scalar(Number),
    /// Each element is its own offset.
    Offsets,
    Host(Arc<Values>),
    Device(Buffer<u8>),
}

/// The offset and the strides count elements.
#[derive(Clone)]
pub struct View {
    pub ty: Type,
    pub storage: Storage,
    pub offset: i64,
    pub shape: Vec<usize>,
    pub strides: Vec<i64>,
}

impl View {
    pub(super) fn scalar(ty: Type, storage: Storage) -> Self {
        Self { ty, storage, offset: 0, shape: Vec::new(), strides: Vec::new() }
    }

    /// Row by row, with no gaps.
    pub fn dense(ty: Type, storage: Storage, shape: &[usize]) -> Result<Self> {
        elements(shape)?;
        let mut strides = vec![1; shape.len()];
        (1..shape.len()).rev().for_each(|at| strides[at - 1] = strides[at] * shape[at] as i64);
        Ok(Self { ty, storage, offset: 0, shape: shape.to_vec(), strides })
    }

    /// 0, 1, 2 and so on.
    pub fn positions(len: usize) -> Result<Self> {
        Self::dense(Type::I64, Storage::Offsets, &[len])
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Each axis as its size and its stride.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, i64)> + Clone {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    pub fn with_axes(&self, axes: impl IntoIterator<Item = (usize, i64)>) -> Self {
        let (shape, strides) = axes.into_iter().unzip();
        Self { shape, strides, storage: self.storage.clone(), ..*self }
    }

    /// The same elements in another shape, if strides can say that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut new = Self::dense(self.ty, self.storage.clone(), shape).ok()?;
        new.offset = self.offset;
        if self.len() == 0 {
            return (new.len() == 0).then_some(new);
        }
        // What is left of a run of old axes that act as one, and the stride of its next part.
        let (mut left, mut stride) = (1usize, 1);
        let mut old = self.axes().rev().filter(|(size, _)| *size != 1);
        for (at, size) in shape.iter().copied().enumerate().rev() {
            while !left.is_multiple_of(size) {
                let (more, apart) = old.next()?;
                if left == 1 {
                    stride = apart;
                }
                (apart == stride * left as i64).then_some(())?;
                left *= more;
            }
            new.strides[at] = stride;
            (left, stride) = (left / size, stride * size as i64);
        }
        (left == 1 && old.next().is_none()).then_some(new)
    }

    pub fn is_dense(&self) -> bool {
        self.reshaped(&[self.len()]).is_some_and(|flat| flat.strides[0] == 1)
    }

    /// `order` has each axis once.
    pub fn permuted(&self, order: &[usize]) -> Self {
        self.with_axes(order.iter().map(|axis| (self.shape[*axis], self.strides[*axis])))
    }

    pub fn swapped(&self, a: usize, b: usize) -> Self {
        let mut new = self.clone();
        new.shape.swap(a, b);
        new.strides.swap(a, b);
        new
    }

    /// `len` elements of an axis, which must all lie within it.
    pub fn sliced(&self, axis: usize, start: usize, len: usize, step: i64) -> Self {
        let mut new = self.clone();
        new.shape[axis] = len;
        new.offset += if len > 0 { start as i64 * self.strides[axis] } else { 0 };
        new.strides[axis] *= if len > 1 { step } else { 1 };
        new
    }

    /// With a new axis of size 1.
    pub fn unsqueezed(&self, axis: usize) -> Self {
        let mut new = self.clone();
        new.shape.insert(axis, 1);
        new.strides.insert(axis, 0);
        new
    }

    /// Only the first element along an axis, and without that axis.
    pub fn squeezed(&self, axis: usize) -> Self {
        self.with_axes(self.axes().take(axis).chain(self.axes().skip(axis + 1)))
    }

    /// With `count` axes of size 1 after its own, so that it is broadcast along those.
    pub fn followed_by(&self, count: usize) -> Self {
        self.with_axes(self.axes().chain(vec![(1, 0); count]))
    }

    /// Broadcast to a shape.
    pub fn expanded(&self, shape: &[usize]) -> Result<Self> {
        let new_axes = shape.len().saturating_sub(self.shape.len());
        let own = vec![(1, 0); new_axes].into_iter().chain(self.axes());
        let pairs = own.zip(shape.iter().copied());
        let fits = pairs.clone().all(|((own, _), size)| own == size || own == 1);
        ensure!(
            fits && self.shape.len() <= shape.len(),
            "the shape {:?} cannot be broadcast to {shape:?}",
            self.shape
        );
        elements(shape)?;
        let axes = pairs.map(|((own, stride), size)| (size, if own == size { stride } else { 0 }));
        Ok(self.with_axes(axes))
    }

    /// The offset of each element, row by row.
    pub(super) fn offsets(&self) -> Vec<i64> {
        let first = if self.len() == 0 { Vec::new() } else { vec![self.offset] };
        self.axes().fold(first, |starts, (size, stride)| {
            let along = |start| (0..size as i64).map(move |at| start + at * stride);
            starts.into_iter().flat_map(along).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshape_keeps_the_order_of_elements_or_is_refused() {
        let whole = View::dense(Type::I64, Storage::Offsets, &[2, 3, 4]).unwrap();
        let views = [
            (whole.clone(), 5),
            (whole.permuted(&[2, 0, 1]), 1),
            (whole.sliced(2, 3, 4, -1), 2),
            (whole.sliced(0, 1, 1, 1).expanded(&[2, 3, 4]).unwrap(), 3),
        ];
        for (view, expected) in views {
            let shapes: [&[usize]; 6] =
                [&[24], &[6, 4], &[2, 12], &[2, 2, 6], &[1, 2, 3, 2, 2], &[25]];
            let reshaped = Vec::from_iter(shapes.iter().filter_map(|shape| view.reshaped(shape)));
            assert!(reshaped.iter().all(|new| new.offsets() == view.offsets()));
            assert_eq!(reshaped.len(), expected);
        }
    }
}
