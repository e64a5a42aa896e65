//! Checks one argument against the kernel's parameter, and converts it to what a backend takes.

use super::args::{Arg, Kind};
use super::element::{Element, number_suits};
use crate::contract::module::Argument;
use crate::error::{Result, invalid};
use crate::memory::view::View;
use crate::order::command::StoredArgument;
use crate::order::tracker::Mode;
use crate::scratch::List;
use crate::source::signature::{Parameter, ParameterKind, ResolvedType, ScalarType};

/// An argument that matches its parameter exactly, and so needs no further check.
pub(crate) enum Exact<'a> {
    Scalar(&'a [u8]),
    Buffer(&'a View, Mode),
}

impl Arg<'_> {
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
