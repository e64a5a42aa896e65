//! The axes that a kernel loops over.

use std::cmp::Reverse;

use crate::tensor::View;

/// A shorter row would leave most of a vector, or of a warp, idle.
const SHORT_ROW: usize = 8;
/// An axis this long makes a better row than a short one, whatever its strides.
const LONG_AXIS: usize = 64;

/// Each axis has its size, and the stride of each operand. The last is that of the rows.
pub struct Loops(Vec<(usize, Vec<i64>)>);

impl Loops {
    /// The fewest axes that cover these views, which have one shape. The first view is the output.
    pub fn new(views: &[View], row_axis: Option<usize>) -> Self {
        let axis =
            |at: usize| (views[0].shape[at], Vec::from_iter(views.iter().map(|it| it.strides[at])));
        let free = (0..views[0].shape.len()).filter(|at| Some(*at) != row_axis);
        let mut free = Vec::from_iter(free.map(axis).filter(|(size, _)| *size != 1));
        free.sort_by_key(|(_, strides)| Reverse(strides[0]));
        free.dedup_by(|(size, inner), (outer_size, outer)| {
            let is_one =
                inner.iter().zip(&*outer).all(|(inner, outer)| inner * *size as i64 == *outer);
            if is_one {
                *outer_size *= *size;
                std::mem::swap(outer, inner);
            }
            is_one
        });
        match (row_axis, free.len()) {
            (Some(at), _) => free.push(axis(at)),
            (None, 0) => free.push((1, Vec::from_iter(views.iter().map(last_stride)))),
            (None, rank) if free[rank - 1].0 < SHORT_ROW => {
                let longest = (0..rank).max_by_key(|at| free[*at].0).unwrap_or(0);
                if free[longest].0 >= LONG_AXIS {
                    free[longest..].rotate_left(1);
                }
            }
            _ => {}
        }
        Self(free)
    }

    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// With axes of size 1 before its own.
    pub fn padded(self, rank: usize) -> Self {
        let more = vec![(1, vec![0; self.0[0].1.len()]); rank.saturating_sub(self.rank())];
        Self([more, self.0].concat())
    }

    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(size, _)| *size)
    }

    pub fn strides(&self, operand: usize) -> impl Iterator<Item = i64> {
        self.0.iter().map(move |(_, strides)| strides[operand])
    }

    pub fn row_len(&self) -> usize {
        self.0[self.rank() - 1].0
    }

    pub fn row_strides(&self) -> impl Iterator<Item = i64> {
        self.0[self.rank() - 1].1.iter().copied()
    }
}

/// The best guess at the stride that a single element's row will have when it is longer.
fn last_stride(view: &View) -> i64 {
    view.strides.last().copied().unwrap_or(0)
}
