//! What the driver tells of a kernel's parameters.

use cl3::kernel::{self as raw, get_kernel_arg_info, get_kernel_info};
use streamexec_core::{Error, ErrorKind, Parameter, ParameterKind, ResolvedType, Result};

use crate::driver::{Handle, checked_call};
use crate::types::{Type, TypeName, Types};

pub(crate) fn parameter_count(kernel: &Handle) -> Result<u32> {
    Ok(checked_call("clGetKernelInfo", || get_kernel_info(kernel.raw(), raw::CL_KERNEL_NUM_ARGS))?
        .to_uint())
}

/// Whether the driver tells the kernel's parameters. Some forget them in a binary.
pub(crate) fn is_known(kernel: &Handle) -> bool {
    parameter_count(kernel).is_ok_and(|count| count == 0 || Declared::read(kernel, 0).is_some())
}

/// The types of the kernel's parameters that only the compiler can resolve.
pub(crate) fn type_names(kernel: &Handle) -> impl Iterator<Item = TypeName> {
    let all = (0..parameter_count(kernel).unwrap_or(0)).filter_map(|at| Declared::read(kernel, at));
    all.filter(|it| !it.is_object && it.space != raw::CL_KERNEL_ARG_ADDRESS_LOCAL)
        .map(|declared| declared.type_name)
        .filter(|type_name| type_name.built_in().is_none())
}

/// # Errors
/// One of them has a type that no argument can be made for.
pub(crate) fn parameters(kernel: &Handle, types: &Types) -> Result<Vec<Parameter>> {
    let parameter = |index| match Declared::read(kernel, index) {
        Some(declared) => declared.resolve(index, types),
        None => Ok(Parameter::new("", ParameterKind::Unknown)),
    };
    (0..parameter_count(kernel)?).map(parameter).collect()
}

struct Declared {
    name: String,
    type_name: TypeName,
    space: u32,
    is_const: bool,
    /// An image or a pipe, whatever its type is called.
    is_object: bool,
}

impl Declared {
    fn read(kernel: &Handle, index: u32) -> Option<Self> {
        let about = |what| {
            checked_call("clGetKernelArgInfo", || get_kernel_arg_info(kernel.raw(), index, what))
                .ok()
        };
        let qualifiers = about(raw::CL_KERNEL_ARG_TYPE_QUALIFIER)?.to_ulong();
        let has = |qualifier: u32| qualifiers & u64::from(qualifier) != 0;
        let space = about(raw::CL_KERNEL_ARG_ADDRESS_QUALIFIER)?.to_uint();
        let written = String::from(about(raw::CL_KERNEL_ARG_TYPE_NAME)?);
        let access = about(raw::CL_KERNEL_ARG_ACCESS_QUALIFIER)?.to_uint();
        Some(Self {
            name: about(raw::CL_KERNEL_ARG_NAME)?.into(),
            is_const: has(raw::CL_KERNEL_ARG_TYPE_CONST),
            is_object: has(raw::CL_KERNEL_ARG_TYPE_PIPE)
                || access != raw::CL_KERNEL_ARG_ACCESS_NONE && !written.ends_with('*'),
            type_name: TypeName::new(&written, space != raw::CL_KERNEL_ARG_ADDRESS_PRIVATE),
            space,
        })
    }

    fn resolve(self, index: u32, types: &Types) -> Result<Parameter> {
        let Self { name, type_name, .. } = &self;
        let built_in = type_name.built_in();
        let (mut scalar, mut resolved) = (None, None);
        match if self.is_object {
            Some(Type::Object)
        } else {
            built_in.or_else(|| types.get(type_name))
        } {
            Some(Type::Object) => {
                let cause = format!(
                    "parameter {index} (`{name}`) has type `{}`, which cannot be passed",
                    type_name.name
                );
                let fix = "a kernel can take buffers, numbers, vectors, structs and shared memory";
                return Err(Error::new(ErrorKind::Unsupported, cause).with_fix(fix));
            }
            Some(Type::Data(size, Some(own))) if built_in.is_some() && size == own.size() => {
                scalar = Some(own)
            }
            Some(Type::Data(size @ 1.., lane)) => {
                resolved = Some(ResolvedType::new(&type_name.name, size, lane))
            }
            _ => {}
        }
        let kind = match self.space {
            raw::CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Shared,
            raw::CL_KERNEL_ARG_ADDRESS_CONSTANT => ParameterKind::Read(scalar),
            raw::CL_KERNEL_ARG_ADDRESS_GLOBAL if self.is_const => ParameterKind::Read(scalar),
            raw::CL_KERNEL_ARG_ADDRESS_GLOBAL => ParameterKind::Write(scalar),
            _ => scalar.map_or(ParameterKind::Value, ParameterKind::Scalar),
        };
        let mut parameter = Parameter::new(self.name, kind);
        (parameter.resolved, parameter.takes_frozen) = (resolved, true);
        Ok(parameter)
    }
}
