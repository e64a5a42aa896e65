//! The type that C gives a scalar expression, as far as its own text and declarations show.

use super::tree::{Expression, Function, Shape};
use crate::source::signature::ScalarType;

/// In the order of C's conversions: an operation has the larger of its operands'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Number {
    /// Made of integer literals.
    Literal,
    /// An integer of up to 32 bits.
    Word,
    Long,
    Float,
    Double,
}

impl Number {
    fn of_type(declared: Option<ScalarType>) -> Option<Self> {
        Some(match declared? {
            ScalarType::F16 | ScalarType::Bf16 => return None,
            ScalarType::F32 => Self::Float,
            ScalarType::F64 => Self::Double,
            ScalarType::I64 | ScalarType::U64 => Self::Long,
            _ => Self::Word,
        })
    }

    pub fn of(expression: &Expression<'_>, function: &Function<'_>) -> Option<Self> {
        let of = |operand| Self::of(operand, function);
        match expression {
            Expression::Integer(_) | Expression::Literal { .. } => Some(Self::Literal),
            Expression::Other(text) if text.starts_with("GROUP") => {
                matches!(text.strip_suffix(['X', 'Y', 'Z']), Some("GROUP_" | "GROUPS_"))
                    .then_some(Self::Long)
            }
            Expression::Other(text)
                if text.parse::<f64>().is_ok() && text.contains(['.', 'e', 'E']) =>
            {
                Some(Self::Double)
            }
            Expression::Other(text) => {
                text.strip_suffix(['f', 'F'])?.parse::<f32>().is_ok().then_some(Self::Float)
            }
            Expression::Variable(..) | Expression::Index(..) => {
                let (id, subscripts) = expression.root()?;
                let variable = &function.variables[id];
                let depth = variable.dimensions + usize::from(variable.shape == Shape::Pointer);
                Self::of_type(variable.number.filter(|_| subscripts == depth))
            }
            Expression::Cast(_, to, operand) => Self::of_type(*to).map(|to| {
                if to <= Self::Long && of(operand) == Some(Self::Literal) {
                    Self::Literal
                } else {
                    to
                }
            }),
            Expression::Binary("<<" | ">>", left, right) => {
                Some(of(left)?.max(of(right)?.min(Self::Word)))
            }
            Expression::Binary("+" | "-" | "*" | "/" | "%" | "&" | "|" | "^" | "~", a, b)
            | Expression::Ternary(_, a, b) => Some(of(a)?.max(of(b)?)),
            _ => None,
        }
    }
}
