//! What a kernel takes.

use std::any::TypeId;
use std::fmt;

/// A number type that kernels and their callers agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is its own description")]
pub enum ScalarType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

pub(crate) const SCALAR_TYPES: [ScalarType; 12] = {
    use ScalarType::*;
    [U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64]
};

impl ScalarType {
    pub(crate) fn is_integer(self) -> bool {
        !matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Its size in bytes, which is also its alignment on a device.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// The scalar type that `T` is, if it is one of Rust's fixed-width numbers.
    #[inline]
    pub fn of<T: 'static>() -> Option<Self> {
        macro_rules! first_match {
            ($($rust:ty => $scalar:ident),*) => {
                $(if TypeId::of::<T>() == TypeId::of::<$rust>() { Some(Self::$scalar) } else)* { None }
            };
        }
        first_match!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32,
            u64 => U64, i64 => I64, f32 => F32, f64 => F64)
    }

    /// The type that C spells so. Types whose size or sign varies, such as `long`, are left out.
    pub(crate) fn from_c(spelling: &str) -> Option<Self> {
        Some(match spelling {
            "u8" | "uint8_t" | "unsigned char" => Self::U8,
            "i8" | "int8_t" | "signed char" => Self::I8,
            "u16" | "uint16_t" | "unsigned short" => Self::U16,
            "i16" | "int16_t" | "short" => Self::I16,
            "u32" | "uint32_t" | "unsigned" | "unsigned int" => Self::U32,
            "i32" | "int32_t" | "int" => Self::I32,
            "u64" | "uint64_t" => Self::U64,
            "i64" | "int64_t" => Self::I64,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "f32" | "float" => Self::F32,
            "f64" | "double" => Self::F64,
            _ => return None,
        })
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name, or nothing where that is not known.
    pub name: String,
    /// What it takes.
    pub kind: ParameterKind,
    /// What its type is, or a buffer's element type, where `kind` names no scalar.
    pub resolved: Option<ResolvedType>,
    /// It takes a frozen buffer's [`read`](crate::Buffer::read) even if it is not declared `const`.
    pub takes_frozen: bool,
}

impl Parameter {
    /// A parameter from its name and what it takes.
    pub fn new(name: impl Into<String>, kind: ParameterKind) -> Self {
        Self { name: name.into(), kind, resolved: None, takes_frozen: false }
    }
}

/// A typedef, a vector or a struct, as the kernel's compiler has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResolvedType {
    /// How the source spells it.
    pub name: String,
    /// Its size in bytes.
    pub size: usize,
    /// The number type that it is, or is a vector of.
    pub scalar: Option<ScalarType>,
}

impl ResolvedType {
    /// A type from its three fields.
    pub fn new(name: impl Into<String>, size: usize, scalar: Option<ScalarType>) -> Self {
        Self { name: name.into(), size, scalar }
    }
}

impl fmt::Display for ResolvedType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, size, scalar } = self;
        match scalar {
            Some(scalar) if scalar.size() == *size => write!(f, "`{name}` ({scalar})"),
            Some(scalar) => write!(f, "`{name}` ({size} bytes of {scalar})"),
            None => write!(f, "`{name}` ({size} bytes)"),
        }
    }
}

/// What a kernel's parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A number.
    Scalar(ScalarType),
    /// A buffer that the kernel only reads, with its element type where that is a scalar.
    Read(Option<ScalarType>),
    /// A buffer that the kernel may write, with its element type where that is a scalar.
    Write(Option<ScalarType>),
    /// Some other value, such as a struct.
    Value,
    /// Memory that a group's threads share, sized at launch.
    Shared,
    /// The backend cannot tell.
    Unknown,
}

impl fmt::Display for ParameterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => write!(f, "{scalar}"),
            Self::Read(Some(element)) => write!(f, "a buffer of {element} to read"),
            Self::Write(Some(element)) => write!(f, "a buffer of {element} to write"),
            Self::Read(None) => f.write_str("a buffer to read"),
            Self::Write(None) => f.write_str("a buffer to write"),
            Self::Value => f.write_str("a value"),
            Self::Shared => f.write_str("shared memory"),
            Self::Unknown => f.write_str("anything"),
        }
    }
}
