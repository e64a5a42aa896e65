//! A launch's arguments, and their check against the kernel's parameters.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;

use super::claims::Claims;
use super::element::{Element, number_suits};
use crate::contract::module::Argument;
use crate::error::{Result, invalid};
use crate::memory::buffer::Buffer;
use crate::memory::view::View;
use crate::order::command::StoredArgument;
use crate::order::tracker::Mode;
use crate::scratch::List;
use crate::source::signature::{Parameter, ParameterKind, ResolvedType, ScalarType};

/// One argument of a launch.
///
/// Numbers convert into arguments, and must have the parameter's type; only a `usize` suits any
/// integer parameter that can hold it. Buffers become arguments with [`Buffer::read`] and
/// [`Buffer::write`].
#[derive(Clone, Copy)]
pub struct Arg<'a> {
    pub(super) kind: Kind<'a>,
    /// The kernel gets it as a parameter.
    pub(crate) passed: bool,
    /// The id of the variable that it is, or 0.
    pub(crate) variable: u32,
    pub(super) claims: Option<&'a Claims>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind<'a> {
    Scalar(ScalarType, [u8; 8]),
    Size(u64),
    Bytes(&'a [u8]),
    Shared(usize),
    Buffer { view: &'a View, mode: Mode, element: Option<ScalarType>, describe: fn() -> Element },
}

pub(crate) enum Exact<'a> {
    Scalar(&'a [u8]),
    Buffer(&'a View, Mode),
}

impl<'a> Arg<'a> {
    #[inline]
    fn new(kind: Kind<'a>) -> Self {
        Self { kind, passed: true, variable: 0, claims: None }
    }

    /// Any plain value, such as a struct, passed as its bytes.
    pub fn value<T: Pod>(value: &'a T) -> Self {
        Self::new(Kind::Bytes(bytemuck::bytes_of(value)))
    }

    /// Memory for a group's threads to share, for a parameter such as OpenCL's `__local float *`.
    pub fn shared(bytes: usize) -> Self {
        Self::new(Kind::Shared(bytes))
    }

    /// Declares a buffer that the kernel reaches in some other way. It orders the launch, but takes
    /// no place among the parameters.
    #[must_use]
    pub fn indirect(self) -> Self {
        Self { passed: false, ..self }
    }

    /// Lets a buffer of bytes suit a pointer to any type for which it is aligned, as a runtime with
    /// dynamic types needs. One float type is still never accepted for another.
    #[must_use]
    pub fn untyped(mut self) -> Self {
        if let Kind::Buffer { element, .. } = &mut self.kind {
            *element = None;
        }
        self
    }

    /// Passes the whole buffer, but orders the command only by the claimed ranges of it, as a paged
    /// KV cache needs. Commands with other ranges can run at the same time, and its failure poisons
    /// only the ranges that it claims to write. A second call replaces the claims of the first.
    ///
    /// The command must touch no other element, so a host closure takes the buffer with
    /// `Group::cells`, and not with `Group::slice`. On a device without
    /// [`concurrent_writes`](crate::Capabilities::concurrent_writes), a write is still ordered
    /// against every use of the buffer, and conflicts with every guard of it.
    #[must_use]
    pub fn claiming(self, claims: &'a Claims) -> Self {
        Self { claims: Some(claims), ..self }
    }

    pub(crate) fn check_claims(&self) -> Result<()> {
        match (self.claims, self.kind) {
            (None, _) => Ok(()),
            (Some(claims), Kind::Buffer { view, mode, describe, .. }) => {
                claims.check(view, mode, describe().size)
            }
            (Some(_), _) => Err(invalid!("has claims, but is no buffer")),
        }
    }

    /// The most that [`visit_uses`](Self::visit_uses) visits.
    #[inline]
    pub(crate) fn max_uses(&self) -> usize {
        1 + self.claims.map_or(0, Claims::len)
    }

    /// Visits the bytes of its buffer's block that the command uses. Its claims must have been checked.
    pub(crate) fn visit_uses(&self, mut visit: impl FnMut(&'a View, Range<usize>, Mode)) {
        let Kind::Buffer { view, mode, describe, .. } = self.kind else { return };
        match self.claims {
            _ if view.len == 0 => {}
            None => visit(view, view.range(), mode),
            Some(claims) => {
                let mut ranges = claims.bytes(view, describe().size).peekable();
                if ranges.peek().is_none() {
                    // The backend is given the memory even so. No other use can name this byte, so
                    // a read of it orders nothing, and keeps the block until the command has run.
                    visit(view, usize::MAX - 1..usize::MAX, Mode::Read);
                }
                ranges.for_each(|(bytes, mode)| visit(view, bytes, mode));
            }
        }
    }

    #[inline]
    pub(crate) fn buffer(&self) -> Option<(&'a View, Mode)> {
        match self.kind {
            Kind::Buffer { view, mode, .. } => Some((view, mode)),
            _ => None,
        }
    }

    /// The fast path of `bind`: the scalar or buffer, if it matches the parameter exactly.
    #[inline]
    pub(crate) fn as_exactly(&self, parameter: &Parameter) -> Option<Exact<'_>> {
        match (&self.kind, parameter.kind) {
            _ if !self.passed || self.claims.is_some() => None,
            (
                &Kind::Buffer { view, mode: mode @ Mode::Read, element, .. },
                ParameterKind::Read(wanted),
            )
            | (
                &Kind::Buffer { view, mode: mode @ Mode::Update, element, .. },
                ParameterKind::Write(wanted),
            ) => (element == wanted && (wanted.is_some() || parameter.resolved.is_none()))
                .then_some(Exact::Buffer(view, mode)),
            (Kind::Scalar(given, bytes), ParameterKind::Scalar(wanted)) => {
                (*given == wanted).then(|| Exact::Scalar(&bytes[..given.size()]))
            }
            (Kind::Size(size), ParameterKind::Scalar(wanted)) => {
                narrow(size, wanted).map(Exact::Scalar)
            }
            _ => None,
        }
    }

    /// Adds what to pass for a parameter to `list`.
    pub(crate) fn bind<'s>(
        &'s self,
        declared: Option<&Parameter>,
        list: &mut List<'_, Argument<'s>>,
    ) -> Result<()> {
        use ParameterKind as Takes;
        let parameter = declared.map_or(Takes::Unknown, |declared| declared.kind);
        let resolved = declared.and_then(|declared| declared.resolved.as_ref());
        if let (Takes::Value, Some(wanted)) = (parameter, resolved) {
            return self.as_value(wanted).map(|bytes| list.push(Argument::Value(bytes)));
        }
        let untyped = matches!(parameter, Takes::Value | Takes::Unknown);
        match (&self.kind, parameter) {
            (&Kind::Buffer { view, mode, element, describe }, _) => {
                // Only a graph's binding can have misaligned it.
                if let Some(element) =
                    element.filter(|e| view.len > 0 && !view.offset.is_multiple_of(e.size()))
                {
                    return Err(invalid!(
                        "starts at byte {}, which is not aligned for {element}",
                        view.offset
                    ));
                }
                let wanted = match parameter {
                    Takes::Read(wanted) => wanted,
                    Takes::Write(wanted) if mode != Mode::Read => wanted,
                    Takes::Write(wanted)
                        if declared.is_some_and(|it| it.takes_frozen)
                            && (view.len == 0 || view.block.is_frozen()) =>
                    {
                        wanted
                    }
                    Takes::Unknown => None,
                    _ => return Err(self.mismatch(parameter)),
                };
                match (wanted, resolved) {
                    (Some(wanted), _) if Some(wanted) != element => {
                        self.check_elements(view, element, describe(), wanted, parameter)?;
                    }
                    (None, Some(wanted)) => check_resolved_elements(view, describe(), wanted)?,
                    _ => {}
                }
                match view.region() {
                    None => list.push(Argument::Empty),
                    Some(region) if mode == Mode::Read => list.push(Argument::Read(region)),
                    Some(region) => list.push(Argument::Write(region)),
                }
            }
            (Kind::Scalar(given, bytes), _) if untyped || parameter == Takes::Scalar(*given) => {
                list.push(Argument::Value(&bytes[..given.size()]));
            }
            (Kind::Size(size), Takes::Scalar(wanted)) => {
                list.push(Argument::Value(
                    narrow(size, wanted).ok_or_else(|| self.mismatch(parameter))?,
                ));
            }
            (Kind::Size(size), _) if untyped => {
                list.push(Argument::Value(bytemuck::bytes_of(size)))
            }
            (Kind::Bytes(bytes), Takes::Scalar(wanted)) if bytes.len() == wanted.size() => {
                list.push(Argument::Value(bytes));
            }
            (Kind::Bytes(bytes), _) if untyped => list.push(Argument::Value(bytes)),
            (Kind::Shared(bytes), Takes::Shared | Takes::Unknown) => {
                list.push(Argument::Shared(*bytes))
            }
            _ => return Err(self.mismatch(parameter)),
        }
        Ok(())
    }

    /// An owned form of what `bind` made of this.
    pub(crate) fn keep(&self, bound: &Argument<'_>) -> StoredArgument {
        let extent = self.buffer().and_then(|(view, _)| view.extent());
        match (bound, extent) {
            (Argument::Value(bytes), _) => StoredArgument::Value(bytes.to_vec()),
            (Argument::Shared(bytes), _) => StoredArgument::Plain(Argument::Shared(*bytes)),
            (Argument::Read(_), Some(extent)) => StoredArgument::Read(extent.to_static()),
            (Argument::IndirectRead(_), Some(extent)) => {
                StoredArgument::IndirectRead(extent.to_static())
            }
            (Argument::IndirectWrite(_), Some(extent)) => {
                StoredArgument::IndirectWrite(extent.to_static())
            }
            (_, Some(extent)) => StoredArgument::Write(extent.to_static()),
            (_, None) => StoredArgument::Plain(Argument::Empty),
        }
    }

    fn as_value(&self, wanted: &ResolvedType) -> Result<&[u8]> {
        let bytes = match (&self.kind, wanted.scalar) {
            (Kind::Bytes(bytes), _) => Some(*bytes),
            (Kind::Size(size), Some(scalar)) => narrow(size, scalar),
            (Kind::Size(size), None) => Some(bytemuck::bytes_of(size)),
            (Kind::Scalar(given, bytes), _) => {
                Some(&bytes[..given.size()]).filter(|bytes| number_suits(*given, bytes, wanted))
            }
            (Kind::Shared(_) | Kind::Buffer { .. }, _) => None,
        };
        (bytes.filter(|bytes| bytes.len() == wanted.size))
            .ok_or_else(|| invalid!("takes {wanted}, but was given {self:?}"))
    }

    /// A type that we don't know, such as a struct, only has to be aligned.
    fn check_elements(
        &self,
        view: &View,
        given: Option<ScalarType>,
        element: Element,
        wanted: ScalarType,
        parameter: ParameterKind,
    ) -> Result<()> {
        match (given, wanted) {
            (Some(ScalarType::U16), ScalarType::F16 | ScalarType::Bf16) => Ok(()),
            (Some(_), _) => Err(self.mismatch(parameter).with_fix("cast the buffer")),
            _ if !element.suits_scalar(wanted) => Err(self.mismatch(parameter)),
            _ if view.offset.is_multiple_of(wanted.size()) => Ok(()),
            _ => Err(invalid!("starts at byte {}, which is not aligned for {wanted}", view.offset)),
        }
    }

    #[cold]
    fn mismatch(&self, parameter: ParameterKind) -> crate::error::Error {
        invalid!("takes {parameter}, but was given {self:?}")
    }
}

fn check_resolved_elements(view: &View, given: Element, wanted: &ResolvedType) -> Result<()> {
    let Element { name, size } = given;
    if !given.suits(wanted) {
        let error =
            invalid!("takes a buffer of {wanted}, but was given one of {name} ({size} bytes)");
        return Err(error.with_fix("if the layouts do agree, cast the buffer to bytes"));
    }
    match view.len {
        // A kernel may read the end of a buffer of vectors as numbers.
        len @ 1.. if len < wanted.size && wanted.scalar.is_none() => {
            Err(invalid!("takes a buffer of {wanted}, but was given only {len} bytes"))
        }
        _ => Ok(()),
    }
}

#[inline]
fn padded<const N: usize>(bytes: [u8; N]) -> [u8; 8] {
    let mut all = [0; 8];
    all[..N].copy_from_slice(&bytes);
    all
}

/// The bytes of `size` as an integer of that type, if it fits one.
#[inline]
fn narrow(size: &u64, to: ScalarType) -> Option<&[u8]> {
    use ScalarType::{I8, I16, I32, I64, U8, U16, U32, U64};
    let bits = match to {
        U8 | U16 | U32 | U64 => 8 * to.size(),
        I8 | I16 | I32 | I64 => 8 * to.size() - 1,
        _ => return None,
    };
    let start = if cfg!(target_endian = "little") { 0 } else { 8 - to.size() };
    (u128::from(*size) >> bits == 0).then(|| &bytemuck::bytes_of(size)[start..][..to.size()])
}

impl fmt::Debug for Arg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Scalar(scalar, _) => write!(f, "{scalar}"),
            Kind::Size(size) => write!(f, "the usize {size}"),
            Kind::Bytes(bytes) => write!(f, "a value of {} bytes", bytes.len()),
            Kind::Shared(bytes) => write!(f, "{bytes} bytes of shared memory"),
            Kind::Buffer { mode, describe, .. } => {
                let to = if mode == Mode::Read { "read" } else { "write" };
                write!(f, "a buffer of {} to {to}", describe().name)
            }
        }
    }
}

macro_rules! scalar_args {
    ($($rust:ty => $scalar:ident),*) => {$(
        impl From<$rust> for Arg<'_> {
            #[inline]
            fn from(value: $rust) -> Self {
                Self::new(Kind::Scalar(ScalarType::$scalar, padded(value.to_ne_bytes())))
            }
        }
    )*};
}
scalar_args!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64,
    i64 => I64, f32 => F32, f64 => F64);

impl From<usize> for Arg<'_> {
    #[inline]
    fn from(value: usize) -> Self {
        Self::new(Kind::Size(value as u64))
    }
}

impl<T: Pod> Buffer<T> {
    /// This buffer as an argument that the kernel only reads.
    #[inline]
    pub fn read(&self) -> Arg<'_> {
        Arg::new(Kind::Buffer {
            view: &self.view,
            mode: Mode::Read,
            element: ScalarType::of::<T>(),
            describe: Element::of::<T>,
        })
    }

    /// This buffer as an argument that the kernel may read and write.
    #[inline]
    pub fn write(&self) -> Arg<'_> {
        let element = ScalarType::of::<T>();
        Arg::new(Kind::Buffer {
            view: &self.view,
            mode: Mode::Update,
            element,
            describe: Element::of::<T>,
        })
    }
}
