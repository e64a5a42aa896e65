//! Portable source as OpenCL C.

use streamexec_core::backend::{Declaration, Program};
use streamexec_core::{DeviceDescription, DeviceKind, ParameterKind, Result, Source};

use crate::description::version_number;
use crate::offsets;
use crate::program::Options;

/// Keeps a portable kernel that is named like a built-in function apart from that.
pub(crate) const PREFIX: &str = "sx_kernel_";

/// The default threads per group on a GPU.
pub(crate) const DEFAULT_MEMBERS: u32 = 256;

pub(crate) fn members(description: &DeviceDescription, source: &Source) -> Result<u32> {
    // A CPU runs a group on one thread, whose plain loop is the fastest.
    let default = if description.kind == DeviceKind::Cpu { 1 } else { DEFAULT_MEMBERS };
    source.members_within(default, description.limits.max_members)
}

/// The text and the options that such a device's driver would be given, for an offline compiler.
#[doc(hidden)]
pub fn compiler_input(
    description: &DeviceDescription,
    source: &Source,
) -> Result<(String, String)> {
    let mut options = Options::of(source);
    Ok((assemble(description, &Program::parse(source)?, source, &mut options)?, options.line))
}

/// The text to compile. It adds the options that that needs.
pub(crate) fn assemble(
    description: &DeviceDescription,
    program: &Program<'_>,
    source: &Source,
    options: &mut Options,
) -> Result<String> {
    let is_cpu = description.kind == DeviceKind::Cpu;
    let members = members(description, source)?;
    let mut prelude = format!("#define SX_MEMBERS {members}\n");
    let mut second = "";
    if program.version() >= 2 {
        prelude += if is_cpu && members == 1 {
            "#define SX_SIMD\n"
        } else {
            "#define SX_REGISTER_TILES\n"
        };
        if description.kind == DeviceKind::Gpu {
            prelude += "#define SX_GPU\n";
        }
        if let Some((teams, needed)) = teams(description, source, members) {
            prelude.extend(["#define ", teams, "\n"]);
            options.line.extend(needed.into_iter().flat_map(|option| [" ", option]));
        }
        second = include_str!("prelude_2.h");
    }
    let [own, keywords] = [include_str!("prelude.h"), include_str!("keywords.h")];
    prelude.extend(["#line 1 \"<streamexec>\"\n", own, second, keywords, Program::DIALECT]);
    Ok(without_long_long(&program.assemble(&prelude, head)?))
}

/// The prelude's name for what a team is on this device, and the option that that needs.
fn teams(
    description: &DeviceDescription,
    source: &Source,
    members: u32,
) -> Option<(&'static str, Option<&'static str>)> {
    let attribute = |name| description.attributes.get(name).map_or("", String::as_str);
    let has = |extension| attribute("extensions").split(' ').any(|it| it == extension);
    let is_volta_or_later =
        || attribute("compute_capability").parse().is_ok_and(|it: f32| it >= 7.0);
    let chooses_language = source.compiler_options().iter().any(|it| it.contains("-cl-std"));
    match version_number(attribute("opencl_version"))? {
        _ if members == 1 => None,
        _ if has("cl_nv_device_attribute_query") => {
            (members.is_multiple_of(32) && is_volta_or_later()).then_some(("SX_WARPS", None))
        }
        _ if has("cl_intel_subgroups") => Some(("SX_SUB_GROUPS", None)),
        _ if !has("cl_khr_subgroups") || chooses_language => None,
        (2, _) => Some(("SX_SUB_GROUPS", Some("-cl-std=CL2.0"))),
        (3.., _) => Some(("SX_SUB_GROUPS", Some("-cl-std=CL3.0"))),
        _ => None,
    }
}

/// In OpenCL C, `long long` and literals that end in `LL` have 128 bits, and `long` has the 64 that
/// they have elsewhere. Spaces take the place of the second `long` or `L`.
fn without_long_long(text: &str) -> String {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let (mut out, mut follows_long) = (String::with_capacity(text.len()), false);
    for piece in text.split_inclusive(is_separator) {
        let (word, after) = piece.split_at(piece.trim_end_matches(is_separator).len());
        let is_number = word.starts_with(|c: char| c.is_ascii_digit());
        match word.find("LL").or(word.find("ll")).filter(|_| is_number) {
            Some(at) => out.extend([&word[..at], &word[at + 1..], " ", after]),
            None if word == "long" && follows_long => out.extend(["    ", after]),
            None => out += piece,
        }
        follows_long = (word == "long" || follows_long && matches!(word, "" | "unsigned" | "int"))
            && matches!(after, " " | "\t");
    }
    out
}

/// A buffer arrives as its allocation and an offset, from which the named pointer is made.
fn head(Declaration { name, parameters, .. }: &Declaration, as_c: &[String]) -> String {
    let (mut list, mut pointers, mut buffers) = (Vec::new(), String::new(), 0);
    for (parameter, as_c) in parameters.iter().zip(as_c) {
        if let ParameterKind::Scalar(_) = parameter.kind {
            list.push(as_c.clone());
            continue;
        }
        // The compiler heeds `restrict` only on a parameter.
        let base =
            if as_c.starts_with("SX_RESTRICT") { "sx_restrict_base " } else { "GLOBAL uchar *" };
        list.push(format!("{base}sx_base{buffers}"));
        let offset = offsets::expression(buffers);
        pointers += &format!("{as_c} = (GLOBAL void *)(sx_base{buffers} + {offset}); ");
        buffers += 1;
    }
    list.extend(offsets::parameters(buffers));
    let list = if list.is_empty() { "void".to_owned() } else { list.join(", ") };
    format!("SX_KERNEL void {PREFIX}{name}({list}) {{ {pointers}SX_KERNEL_START char sx_scope;")
}
