//! How a window moves along one axis, and how many outputs that makes.

use std::fmt;

use streamexec_core::Result;

use crate::support::invalid;

/// The limit of each number of an axis, and of its padded length.
const MAX_LENGTH: usize = i32::MAX as usize;

/// One spatial axis of a convolution or a pooling. No number, nor the padded length, passes 2³¹ - 1.
///
/// Tap `t` joins output `i` with input `i * stride + t * dilation - padding[0]`. In a transposed
/// convolution, the input and the output trade places in that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Axis {
    /// The input's length.
    pub input: usize,
    /// The output's length: at least 1.
    pub output: usize,
    /// The window's taps: at least 1.
    pub window: usize,
    /// The step from one window to the next: at least 1.
    pub stride: usize,
    /// The step from one tap to the next: at least 1.
    pub dilation: usize,
    /// The padding before and after.
    pub padding: [usize; 2],
}

/// How the length of an output is found.
#[derive(Clone, Copy)]
pub(super) enum OutputRule {
    WholeWindows,
    /// The last window may overhang, if it starts before the padding at the end.
    Ceil,
    /// With this much output padding.
    Transposed(usize),
}

impl Axis {
    /// Its output is not known yet.
    pub(super) fn new(input: usize, window: usize) -> Self {
        Self { input, output: 0, window, stride: 1, dilation: 1, padding: [0; 2] }
    }

    /// From a window's first tap to its last.
    pub(super) fn span(&self) -> usize {
        (self.window - 1).saturating_mul(self.dilation).saturating_add(1)
    }

    pub(super) fn with_output(self, number: usize, rule: OutputRule) -> Result<Self> {
        let Self { input, window, stride, dilation, padding: [before, after], .. } = self;
        for (name, value) in [("window", window), ("stride", stride), ("dilation", dilation)] {
            if !(1..=MAX_LENGTH).contains(&value) {
                return Err(invalid(format_args!(
                    "the {name} of axis {number} is {value}, which is not from 1 to 2^31 - 1"
                )));
            }
        }
        let (span, padding) = (self.span(), before.saturating_add(after));
        let padded = match rule {
            OutputRule::Transposed(_) if input == 0 => {
                return Err(invalid(format_args!("axis {number} of the input is empty")));
            }
            OutputRule::Transposed(extra) => {
                (input - 1).saturating_mul(stride).saturating_add(span).saturating_add(extra)
            }
            _ => input.saturating_add(padding),
        };
        let output = match rule {
            _ if padded > MAX_LENGTH => {
                return Err(invalid(format_args!(
                    "axis {number} is longer than 2^31 - 1 with its padding"
                )));
            }
            OutputRule::Transposed(_) if padded <= padding => {
                return Err(invalid(format_args!(
                    "a padding of {padding} leaves none of the {padded} outputs of axis {number}"
                )));
            }
            OutputRule::Transposed(_) => padded - padding,
            // The one window hangs over the end by less than a stride.
            OutputRule::Ceil if span > padded && span - padded < stride && input > 0 => 1,
            _ if span > padded => {
                return Err(invalid(format_args!(
                    "the window spans {span} along axis {number}, but the padded input has {padded}"
                )));
            }
            OutputRule::WholeWindows => (padded - span) / stride + 1,
            OutputRule::Ceil => {
                let whole = (padded - span) / stride + 1;
                let has_rest = !(padded - span).is_multiple_of(stride);
                whole + usize::from(has_rest && whole * stride < before + input)
            }
        };
        Ok(Self { output, ..self })
    }
}

/// Sets one field of each axis.
pub(super) fn set<const N: usize, V>(
    axes: &mut [Axis; N],
    values: [V; N],
    field: fn(&mut Axis) -> &mut V,
) {
    axes.iter_mut().zip(values).for_each(|(axis, value)| *field(axis) = value);
}

/// Displays one number of each axis, such as `3x3`.
pub(super) fn display_axes(axes: &[Axis], number: fn(&Axis) -> usize) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let mut all = axes.iter().map(number).enumerate();
        all.try_for_each(|(at, number)| write!(f, "{}{number}", if at > 0 { "x" } else { "" }))
    })
}
