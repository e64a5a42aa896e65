//! The operations on elements of which all element-wise operators are made.

use std::ops;

use super::{Expression, Number, Tensor, Type, shape};

/// Each works in the [wide](Type::wide) type of its operands, and converts to the tensor's own.
/// Integers wrap, and dividing one by 0 gives 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Primitive {
    Cast,
    Neg,
    Add,
    Sub,
    Mul,
    Div,
    /// Of integers, with the sign of the dividend.
    Rem,
    Pow,
    /// NaN propagates.
    Max,
    Min,
    Equal,
    Less,
    LessOrEqual,
    And,
    Or,
    Xor,
    Select,
    Call(Function),
}

/// Each has the name of C's function for `double`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Ceil,
    Cos,
    Erf,
    Exp,
    Expm1,
    Fabs,
    Floor,
    Log,
    Log1p,
    Rint,
    Sin,
    Sqrt,
    Tan,
    Tanh,
}

impl Function {
    fn of(self, x: f32) -> f32 {
        match self {
            Self::Ceil => x.ceil(),
            Self::Cos => x.cos(),
            Self::Erf => libm::erff(x),
            Self::Exp => x.exp(),
            Self::Expm1 => x.exp_m1(),
            Self::Fabs => x.abs(),
            Self::Floor => x.floor(),
            Self::Log => x.ln(),
            Self::Log1p => x.ln_1p(),
            Self::Rint => x.round_ties_even(),
            Self::Sin => x.sin(),
            Self::Sqrt => x.sqrt(),
            Self::Tan => x.tan(),
            Self::Tanh => x.tanh(),
        }
    }
}

impl Primitive {
    /// Computes it on the host. It ignores the operands that it does not take.
    pub fn of(self, [a, b, c]: [Number; 3]) -> Number {
        use Number::{Float, Int};
        let either = |floats: fn(f32, f32) -> f32, ints: fn(i64, i64) -> i64| match a {
            Float(a) => Float(floats(a, b.float())),
            Int(a) => Int(ints(a, b.int())),
        };
        let order = match a {
            Float(a) => a.partial_cmp(&b.float()),
            Int(a) => Some(a.cmp(&b.int())),
        };
        match self {
            Self::Cast => a,
            Self::Neg => either(|a, _| -a, |a, _| a.wrapping_neg()),
            Self::Add => either(|a, b| a + b, i64::wrapping_add),
            Self::Sub => either(|a, b| a - b, i64::wrapping_sub),
            Self::Mul => either(|a, b| a * b, i64::wrapping_mul),
            Self::Div => either(|a, b| a / b, |a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
            Self::Rem => Int(a.int().checked_rem(b.int()).unwrap_or(0)),
            Self::Pow => Float(a.float().powf(b.float())),
            Self::Max => either(|a, b| if a > b || a.is_nan() { a } else { b }, i64::max),
            Self::Min => either(|a, b| if a < b || a.is_nan() { a } else { b }, i64::min),
            Self::Equal => order.is_some_and(|order| order.is_eq()).into(),
            Self::Less => order.is_some_and(|order| order.is_lt()).into(),
            Self::LessOrEqual => order.is_some_and(|order| order.is_le()).into(),
            Self::And => Int(a.int() & b.int()),
            Self::Or => Int(a.int() | b.int()),
            Self::Xor => Int(a.int() ^ b.int()),
            Self::Select => [c, b][usize::from(a.int() != 0)],
            Self::Call(function) => Float(function.of(a.float())),
        }
    }
}

/// A tensor, or a literal that takes the type of the tensor beside it.
pub trait Operand {
    fn with_type_of(self, other: &Tensor) -> Tensor;
}

impl Operand for Tensor {
    fn with_type_of(self, other: &Tensor) -> Tensor {
        self.cast(other.ty())
    }
}

impl Operand for &Tensor {
    fn with_type_of(self, other: &Tensor) -> Tensor {
        self.cast(other.ty())
    }
}

impl Operand for f32 {
    fn with_type_of(self, other: &Tensor) -> Tensor {
        Tensor::literal(other.ty(), self)
    }
}

/// These don't check that shapes can be broadcast together. Computing the expression does.
impl Tensor {
    fn apply(primitive: Primitive, ty: Type, operands: Vec<Self>) -> Self {
        let shape = shape::broadcast_unchecked(operands.iter().map(Self::shape));
        Self::new(ty, shape, Expression::Apply(primitive, operands))
    }

    pub fn cast(&self, ty: Type) -> Self {
        match ty == self.ty() {
            true => self.clone(),
            false => Self::apply(Primitive::Cast, ty, vec![self.clone()]),
        }
    }

    /// Floats as `f32`, so that an operator of several steps rounds only once.
    pub fn widened(&self) -> Self {
        self.cast(if self.ty().is_float() { Type::F32 } else { self.ty() })
    }

    pub fn call(&self, function: Function) -> Self {
        Self::apply(Primitive::Call(function), self.ty(), vec![self.clone()])
    }

    pub fn with(&self, primitive: Primitive, other: impl Operand) -> Self {
        let ty = match primitive {
            Primitive::Equal | Primitive::Less | Primitive::LessOrEqual => Type::Bool,
            _ => self.ty(),
        };
        Self::apply(primitive, ty, vec![self.clone(), other.with_type_of(self)])
    }

    pub fn max(&self, other: impl Operand) -> Self {
        self.with(Primitive::Max, other)
    }

    pub fn min(&self, other: impl Operand) -> Self {
        self.with(Primitive::Min, other)
    }

    pub fn equals(&self, other: impl Operand) -> Self {
        self.with(Primitive::Equal, other)
    }

    pub fn is_below(&self, other: impl Operand) -> Self {
        self.with(Primitive::Less, other)
    }

    pub fn is_above(&self, other: impl Operand) -> Self {
        other.with_type_of(self).is_below(self)
    }

    pub fn is_nan(&self) -> Self {
        if self.ty().is_float() { !&self.equals(self) } else { Self::literal(Type::Bool, false) }
    }

    pub fn abs(&self) -> Self {
        if self.ty().is_float() {
            self.call(Function::Fabs)
        } else {
            self.is_below(0.0).select(&-self, self)
        }
    }

    pub fn reciprocal(&self) -> Self {
        1.0.with_type_of(self) / self
    }

    /// `then` where this is true.
    pub fn select(&self, then: &Self, otherwise: impl Operand) -> Self {
        let operands = vec![self.clone(), then.clone(), otherwise.with_type_of(then)];
        Self::apply(Primitive::Select, then.ty(), operands)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $primitive:ident),*) => {$(
        impl<T: Operand> ops::$name<T> for &Tensor {
            type Output = Tensor;

            fn $method(self, other: T) -> Tensor {
                self.with(Primitive::$primitive, other)
            }
        }

        impl<T: Operand> ops::$name<T> for Tensor {
            type Output = Tensor;

            fn $method(self, other: T) -> Tensor {
                self.with(Primitive::$primitive, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl ops::Neg for &Tensor {
    type Output = Tensor;

    fn neg(self) -> Tensor {
        Tensor::apply(Primitive::Neg, self.ty(), vec![self.clone()])
    }
}

/// Flips a boolean, or each bit of an integer.
impl ops::Not for &Tensor {
    type Output = Tensor;

    fn not(self) -> Tensor {
        self ^ -1.0
    }
}
