//! Portable source as CUDA C++.

use streamexec_core::backend::{Declaration, Program};
use streamexec_core::{Parameter, ParameterKind, Result};

use super::{Layout, lay_out};

/// Keeps a kernel that is named like a built-in function apart from that.
pub(crate) const PREFIX: &str = "sx_kernel_";

/// The namespace lets the user's names hide CUDA's. C linkage keeps the kernels' names, and makes
/// two declarations that differ an error instead of an overload.
pub(crate) fn assemble(program: &Program<'_>, members: u32) -> Result<String> {
    let (own, shared) = (include_str!("prelude.h"), Program::DIALECT);
    let second = if program.version() >= 2 { include_str!("prelude_2.h") } else { "" };
    // They come last, since the prelude is C++.
    let keywords = include_str!("keywords.h");
    let prelude = format!(
        "#define SX_MEMBERS {members}\n#line 1 \"<streamexec>\"\n{own}{second}{keywords}\n\
         namespace sx_user {{ extern \"C\" {{\n{shared}"
    );
    // Unless it is told that one group on a multiprocessor is enough, ptxas spills a kernel's tiles
    // and lanes so that more fit.
    let bounds = if program.version() >= 2 { "SX_MEMBERS, 1" } else { "SX_MEMBERS" };
    Ok(program.assemble(&prelude, |kernel, as_c| head(kernel, as_c, bounds))? + "\n}}\n")
}

fn head(Declaration { name, .. }: &Declaration, as_c: &[String], bounds: &str) -> String {
    let list = as_c.join(", ");
    format!("__global__ void __launch_bounds__({bounds}) {PREFIX}{name}({list}) {{ char sx_scope;")
}

pub(crate) fn layout(parameters: &[Parameter]) -> Layout {
    let size = |parameter: &Parameter| match parameter.kind {
        ParameterKind::Scalar(scalar) => scalar.size(),
        _ => size_of::<u64>(),
    };
    lay_out(parameters.iter().map(size).map(|size| (size, size)))
}
