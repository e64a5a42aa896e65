//! Scalars that a graph can change between replays.

use crate::sync::atomic::{AtomicU32, Ordering};

use super::args::Arg;

/// A number that is an argument like any other, but which [`Graph::set`](crate::Graph::set) can
/// change wherever a graph has it. Its copies are the same variable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variable<T> {
    value: T,
    /// 0 for a constant.
    pub(crate) id: u32,
}

/// A number that a [`Variable`] can hold: an integer of up to 64 bits, a `usize`, or a float.
pub trait Scalar: Copy + Into<Arg<'static>> + Sealed {}

/// Its types convert to one kind of argument whatever their value, which a graph relies on.
pub trait Sealed {}

macro_rules! scalars {
    ($($number:ty),*) => {$(
        impl Sealed for $number {}
        impl Scalar for $number {}
    )*};
}
scalars!(u8, i8, u16, i16, u32, i32, u64, i64, usize, f32, f64);

impl<T: Scalar> Variable<T> {
    /// A new variable with the value that it is recorded with.
    ///
    /// ```
    /// # use streamexec::Variable;
    /// let position = Variable::new(0u32);
    /// let copy = position;
    /// assert_eq!((copy, copy.value()), (position, 0));
    /// assert_ne!(position, Variable::new(0)); // another variable, with the same value
    /// ```
    pub fn new(value: T) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self { value, id: MADE.fetch_add(1, Ordering::Relaxed) % u32::MAX + 1 }
    }

    /// The value that it was made with.
    pub fn value(&self) -> T {
        self.value
    }
}

/// A constant, for use where a variable is expected.
impl<T: Scalar> From<T> for Variable<T> {
    fn from(value: T) -> Self {
        Self { value, id: 0 }
    }
}

impl<T: Scalar> From<Variable<T>> for Arg<'_> {
    fn from(variable: Variable<T>) -> Self {
        let mut arg = variable.value.into();
        arg.variable = variable.id;
        arg
    }
}
