//! What kernels take.

use std::ptr;

use streamexec_core::backend::KernelInfo;
use streamexec_core::{Parameter, ParameterKind, ScalarType};

use super::sized::{SizePrefixed, code_of, value_of};
use super::text::{self, StringArena};
use crate::table::*;

const SCALARS: [(u32, ScalarType); 12] = [
    (SX_U8, ScalarType::U8),
    (SX_I8, ScalarType::I8),
    (SX_U16, ScalarType::U16),
    (SX_I16, ScalarType::I16),
    (SX_U32, ScalarType::U32),
    (SX_I32, ScalarType::I32),
    (SX_U64, ScalarType::U64),
    (SX_I64, ScalarType::I64),
    (SX_F16, ScalarType::F16),
    (SX_BF16, ScalarType::Bf16),
    (SX_F32, ScalarType::F32),
    (SX_F64, ScalarType::F64),
];

/// The struct, with all that it points at.
pub(crate) struct RawKernelInfo {
    pub raw: sx_kernel_info,
    _held: (Vec<*const sx_parameter>, Vec<sx_parameter>, StringArena),
}

pub(crate) fn write(info: &KernelInfo) -> RawKernelInfo {
    let mut strings = StringArena::default();
    let parameter = |Parameter { name, kind, .. }: &Parameter| {
        let (kind, scalar) = match *kind {
            ParameterKind::Scalar(scalar) => (SX_PARAMETER_SCALAR, Some(scalar)),
            ParameterKind::Read(element) => (SX_PARAMETER_READ, element),
            ParameterKind::Write(element) => (SX_PARAMETER_WRITE, element),
            ParameterKind::Value => (SX_PARAMETER_VALUE, None),
            ParameterKind::Shared => (SX_PARAMETER_SHARED, None),
            _ => (SX_PARAMETER_UNKNOWN, None),
        };
        let scalar = scalar.map_or(0, |scalar| code_of(&SCALARS, &scalar));
        sx_parameter { name: strings.one(name), kind, scalar, ..SizePrefixed::blank() }
    };
    let parameters = Vec::from_iter(info.parameters.iter().flatten().map(parameter));
    let list = Vec::from_iter(parameters.iter().map(ptr::from_ref).chain([ptr::null()]));
    let raw = sx_kernel_info {
        size: size_of::<sx_kernel_info>(),
        parameters: info.parameters.as_ref().map_or(ptr::null(), |_| list.as_ptr()),
        elements_per_group: info.elements_per_group,
        checks_only_shared: info.checks_only_shared.into(),
        members: info.members,
        max_members: info.max_members.unwrap_or(0),
    };
    RawKernelInfo { raw, _held: (list, parameters, strings) }
}

/// `theirs` may be null.
pub(crate) unsafe fn read(theirs: *const sx_kernel_info) -> KernelInfo {
    let parameter = |theirs| {
        // SAFETY: the caller's promise.
        let raw = unsafe { sx_parameter::read(theirs) };
        let kind = match (raw.kind, value_of(&SCALARS, raw.scalar)) {
            (SX_PARAMETER_SCALAR, Some(scalar)) => ParameterKind::Scalar(scalar),
            (SX_PARAMETER_READ, element) => ParameterKind::Read(element),
            (SX_PARAMETER_WRITE, element) => ParameterKind::Write(element),
            (SX_PARAMETER_SCALAR | SX_PARAMETER_VALUE, _) => ParameterKind::Value,
            (SX_PARAMETER_SHARED, _) => ParameterKind::Shared,
            _ => ParameterKind::Unknown,
        };
        // SAFETY: the caller's promise.
        Parameter::new(unsafe { text::one(raw.name) }, kind)
    };
    let raw = if theirs.is_null() {
        SizePrefixed::blank()
    } else {
        // SAFETY: the caller's promise.
        unsafe { SizePrefixed::read(theirs) }
    };
    // SAFETY: the caller's promise.
    let parameters = unsafe { text::pointers(raw.parameters) }.into_iter().map(parameter);
    let mut info = KernelInfo::new((!raw.parameters.is_null()).then(|| parameters.collect()));
    info.elements_per_group = raw.elements_per_group.max(1);
    info.checks_only_shared = raw.checks_only_shared != 0;
    info.members = raw.members.map(|members| members.max(1));
    info.max_members = Some(raw.max_members).filter(|most| *most > 0);
    info
}
