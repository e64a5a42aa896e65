//! What the types of OpenCL C parameters are.
//!
//! A driver tells only how a type is spelt. So a source with typedefs or structs among its
//! parameters is compiled once more, with a probe kernel that writes out what each of those is.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use streamexec_core::ScalarType::{self, *};
use streamexec_core::bytemuck::{cast_slice, try_pod_read_unaligned};
use streamexec_core::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::call;
use crate::memory::ClMemory;
use crate::program::Program;

/// Each with the preprocessor condition under which the device has it.
const SCALARS: [(&str, ScalarType, &str); 11] = [
    ("uchar", U8, "1"),
    ("char", I8, "1"),
    ("ushort", U16, "1"),
    ("short", I16, "1"),
    ("uint", U32, "1"),
    ("int", I32, "1"),
    ("ulong", U64, "1"),
    ("long", I64, "1"),
    ("float", F32, "1"),
    ("half", F16, "defined(cl_khr_fp16)"),
    ("double", F64, "defined(cl_khr_fp64)"),
];
/// A vector's suffix, and the lanes that it has room for.
const WIDTHS: [(&str, usize); 6] = [("", 1), ("2", 2), ("3", 4), ("4", 4), ("8", 8), ("16", 16)];
const OBJECTS: [(&str, &str); 2] = [("sampler_t", "1"), ("queue_t", "SX_HAS_QUEUES")];

/// What the probe writes for a type: its size, and a code. The code is 0, or one more than an index
/// into `SCALARS`, or this.
const OBJECT: u64 = 100;
type Answer = [u64; 2];

#[derive(Clone, Copy)]
pub(crate) enum Type {
    /// Its size, which is 0 for `void`, and the number that it is or is a vector of.
    Data(usize, Option<ScalarType>),
    /// One of the driver's own, such as an image or a sampler.
    Object,
}

/// The type of a value, or that a pointer points to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TypeName {
    pub name: String,
    /// The name is a typedef of the pointer itself.
    names_pointer: bool,
}

impl TypeName {
    pub fn new(written: &str, is_pointer: bool) -> Self {
        let names_pointer = is_pointer && !written.contains('*');
        Self { name: written.strip_suffix('*').unwrap_or(written).trim().into(), names_pointer }
    }

    pub fn built_in(&self) -> Option<Type> {
        let name = &*self.name;
        let is_image = name.starts_with("image") && name.ends_with("_t") && self.names_pointer;
        if is_image || OBJECTS.iter().any(|(object, _)| *object == name) {
            return Some(Type::Object);
        }
        let vector = SCALARS.iter().find_map(|(lane, scalar, _)| {
            let (_, lanes) =
                WIDTHS.iter().find(|(width, _)| name.strip_prefix(lane) == Some(width))?;
            Some(Type::Data(lanes * scalar.size(), Some(*scalar)))
        });
        vector.or((name == "void").then_some(Type::Data(0, None)))
    }

    /// The probe's statements for this type.
    fn probe_statements(&self, number: usize) -> String {
        let name = &self.name;
        let of = if self.names_pointer { format!("__typeof__(*({name})0)") } else { name.clone() };
        let test = |names: Vec<String>, needs: &str, code: u64| {
            // What a pointer points to has its address space in its type.
            let is = names.iter().map(|other| {
                format!("SX_IS({of}, {other}) || SX_IS({of}, __global {other}) || SX_IS({of}, __constant {other})")
            });
            let is = if code == OBJECT {
                format!("SX_IS({of}, {})", names[0])
            } else {
                Vec::from_iter(is).join(" || ")
            };
            format!("#if {needs}\nif ({is}) sx_out[{}] = {code};\n#endif\n", 2 * number + 1)
        };
        let scalars = SCALARS.iter().zip(1..).flat_map(|((lane, _, needs), code)| {
            let vectors = WIDTHS[1..].iter().map(|(width, _)| format!("{lane}{width}"));
            // `half` is a storage type on every device.
            let alone = test(vec![(*lane).into()], if *lane == "half" { "1" } else { needs }, code);
            [alone, test(vectors.collect(), needs, code)]
        });
        let objects =
            OBJECTS.iter().map(|(object, needs)| test(vec![(*object).into()], needs, OBJECT));
        let size = format!("sx_out[{0}] = sizeof({of}); sx_out[{0} + 1] = 0;\n", 2 * number);
        // The source may go on to make a macro of a type's name.
        let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let undefine = words.filter(|word| !word.is_empty()).map(|word| format!("#undef {word}\n"));
        String::from_iter(undefine.chain([size]).chain(scalars).chain(objects))
    }
}

/// What the compiler has said of a module's types.
#[derive(Default)]
pub(crate) struct Types(BTreeMap<TypeName, Answer>);

impl Types {
    pub fn get(&self, type_name: &TypeName) -> Option<Type> {
        Some(match *self.0.get(type_name)? {
            [_, OBJECT] => Type::Object,
            [size, code] => {
                let scalar = (code as usize).checked_sub(1).and_then(|at| SCALARS.get(at));
                Type::Data(size as usize, scalar.map(|(_, scalar, _)| *scalar))
            }
        })
    }

    /// From what [`ask`] gave for the same spellings.
    pub fn new(type_names: BTreeSet<TypeName>, answers: &[u8]) -> Self {
        let answers =
            answers.chunks(size_of::<Answer>()).map_while(|it| try_pod_read_unaligned(it).ok());
        Self(type_names.into_iter().zip(answers).collect())
    }
}

/// The text that follows the source.
pub(crate) fn probe(type_names: &[&TypeName]) -> String {
    let questions = String::from_iter(
        type_names.iter().enumerate().map(|(number, it)| it.probe_statements(number)),
    );
    // The source may have made macros of these, as in `#define double float`.
    let vectors = SCALARS
        .iter()
        .flat_map(|(lane, ..)| WIDTHS.map(|(width, _)| format!("#undef {lane}{width}\n")));
    let undefine = String::from_iter(vectors);
    format!(
        "{}{undefine}__kernel void sx_probe(__global ulong *sx_out) {{\n{questions}}}\n",
        include_str!("probe.h")
    )
}

/// Gives the bytes of each type's answer. `build` compiles the source with more text after it.
pub(crate) fn ask(
    context: &Arc<Context>,
    type_names: &[&TypeName],
    build: &dyn Fn(&str) -> Result<Program>,
) -> Result<Vec<u8>> {
    match build(&probe(type_names)) {
        Ok(program) => Ok(cast_slice(&run(context, &program, type_names.len())?).to_vec()),
        Err(error) if error.kind() != ErrorKind::Compile => Err(error),
        // The type has no size, like a struct that is only declared.
        Err(_) if type_names.len() == 1 => Ok(vec![0; size_of::<Answer>()]),
        Err(_) => {
            let (first, second) = type_names.split_at(type_names.len() / 2);
            Ok([ask(context, first, build)?, ask(context, second, build)?].concat())
        }
    }
}

fn run(context: &Arc<Context>, program: &Program, count: usize) -> Result<Vec<Answer>, Error> {
    let mut answers = vec![Answer::default(); count];
    let (kernel, len) = (program.kernel("sx_probe")?, size_of_val(&answers[..]));
    let (out, queue) = (ClMemory::uninitialised(context, 0, len)?, context.queue(0)?);
    let (buffer, one) = (out.handle.raw(), &1usize);
    call!(clSetKernelArg(kernel.raw(), 0, size_of_val(&buffer), (&raw const buffer).cast()))?;
    call!(clEnqueueNDRangeKernel(
        queue.raw(),
        kernel.raw(),
        1,
        null(),
        one,
        one,
        0,
        null(),
        null_mut()
    ))?;
    let to = answers.as_mut_ptr().cast();
    call!(clEnqueueReadBuffer(
        queue.raw(),
        buffer,
        cl3::types::CL_BLOCKING,
        0,
        len,
        to,
        0,
        null(),
        null_mut()
    ))?;
    Ok(answers)
}
