//! The types of elements, and their values on the host.

use std::fmt;

use half::f16;
use streamexec::bytemuck::{bytes_of, pod_read_unaligned as read};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    F32,
    F16,
    I64,
    I32,
    I8,
    U8,
    Bool,
}

/// An element of any type. A boolean is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Float(f32),
    Int(i64),
}

impl Type {
    /// From a `TensorProto.DataType`.
    pub fn from_onnx(code: i64) -> Option<Self> {
        Some(match code {
            1 => Self::F32,
            2 => Self::U8,
            3 => Self::I8,
            6 => Self::I32,
            7 => Self::I64,
            9 => Self::Bool,
            10 => Self::F16,
            _ => return None,
        })
    }

    pub fn size(self) -> usize {
        match self {
            Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::F16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16)
    }

    /// The type in which its arithmetic is done.
    pub fn wide(self) -> Self {
        match self {
            Self::F32 | Self::F16 => Self::F32,
            Self::I64 => Self::I64,
            Self::I32 | Self::I8 | Self::U8 | Self::Bool => Self::I32,
        }
    }

    /// As `Cast` does. ONNX leaves floats that are out of range undefined; we saturate the wide type.
    pub fn convert(self, number: Number) -> Number {
        let int = match number {
            Number::Float(x) if self != Self::I64 => (x as i32).into(),
            _ => number.int(),
        };
        match self {
            Self::F32 => number.float().into(),
            Self::F16 => f16::from_f32(number.float()).to_f32().into(),
            Self::I64 => int.into(),
            Self::I32 => Number::Int((int as i32).into()),
            Self::I8 => Number::Int((int as i8).into()),
            Self::U8 => Number::Int((int as u8).into()),
            Self::Bool => (number.float() != 0.0).into(),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<Number> {
        let decode = |bytes: &[u8]| match self {
            Self::F32 => Number::Float(read(bytes)),
            Self::F16 => Number::Float(read::<f16>(bytes).to_f32()),
            Self::I64 => Number::Int(read(bytes)),
            Self::I32 => Number::Int(read::<i32>(bytes).into()),
            Self::I8 | Self::U8 | Self::Bool => self.convert(Number::Int(bytes[0].into())),
        };
        bytes.chunks_exact(self.size()).map(decode).collect()
    }

    pub fn encode(self, numbers: &[Number]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(numbers.len() * self.size());
        for number in numbers {
            match self {
                Self::F32 => bytes.extend(bytes_of(&number.float())),
                Self::F16 => bytes.extend(bytes_of(&f16::from_f32(number.float()))),
                Self::I64 => bytes.extend(bytes_of(&number.int())),
                Self::I32 => bytes.extend(bytes_of(&(number.int() as i32))),
                Self::I8 | Self::U8 | Self::Bool => bytes.push(number.int() as u8),
            }
        }
        bytes
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::I64 => "i64",
            Self::I32 => "i32",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::Bool => "bool",
        })
    }
}

impl Number {
    pub fn float(self) -> f32 {
        match self {
            Self::Float(x) => x,
            Self::Int(n) => n as f32,
        }
    }

    pub fn int(self) -> i64 {
        match self {
            Self::Float(x) => x as i64,
            Self::Int(n) => n,
        }
    }
}

impl From<f32> for Number {
    fn from(x: f32) -> Self {
        Self::Float(x)
    }
}

impl From<i64> for Number {
    fn from(n: i64) -> Self {
        Self::Int(n)
    }
}

impl From<bool> for Number {
    fn from(is: bool) -> Self {
        Self::Int(is.into())
    }
}
