//! Writes the kernel around a formula's statements.

use super::{KernelSpec, Sink};
use crate::tensor::Type;

/// The most primitives that a kernel is named after.
const MAX_OP_NAMES: usize = 5;

/// The kernel's name, and its source.
pub fn write(spec: &KernelSpec, is_unit: &[bool]) -> (String, String) {
    let last = spec.rank - 1;
    let rows = joined((0..last).map(|axis| format!("n{axis}")), " * ");
    let (name, parameters) = (name(spec), parameters(spec));
    let [fast, general] = [Some(is_unit), None].map(|is_unit| tasks(spec, is_unit));
    let text = format!(
        "{}\nKERNEL void {name}({parameters}) {{\n\
         i64 rows = {rows}, tasks = rows * ((n{last} + chunk - 1) / chunk);\n\
         if (is_fast) {{\n{fast}}} else {{\n{general}}}\n}}\n",
        include_str!("prelude.h")
    );
    (name, text)
}

fn joined(parts: impl Iterator<Item = String>, between: &str) -> String {
    Vec::from_iter(parts).join(between)
}

fn name(spec: &KernelSpec) -> String {
    let sink = match spec.sink {
        Sink::Store if spec.body.op_names.is_empty() => "copy",
        Sink::Store => "map",
        Sink::Sum => "sum",
        Sink::Max => "max",
        Sink::Product => "product",
        Sink::RunningSum { .. } => "running_sum",
    };
    let op_names = spec.body.op_names.iter().take(MAX_OP_NAMES);
    op_names.fold(format!("{sink}_{}", spec.ty), |name, word| format!("{name}_{word}"))
}

fn stored(ty: Type) -> Type {
    if ty == Type::Bool { Type::U8 } else { ty }
}

/// In the order in which `Launcher::launch` gives them.
fn parameters(KernelSpec { rank, ty, body, .. }: &KernelSpec) -> String {
    let mut all = vec!["i32 is_fast".to_owned(), "i64 chunk".to_owned()];
    all.extend((0..*rank).map(|axis| format!("i64 n{axis}")));
    for (own, (ty, lookups)) in [&(Some(*ty), 0)].into_iter().chain(&body.operands).enumerate() {
        all.extend(ty.map(stored).map(|ty| match own {
            0 => format!("{ty} *x0"),
            _ => format!("const {ty} *restrict x{own}"),
        }));
        all.extend((0..*rank).map(|axis| format!("i64 x{own}_stride{axis}")));
        all.push(format!("i64 x{own}_offset"));
        all.extend(
            (0..*lookups).map(|at| format!("i64 x{own}_len{at}, i64 x{own}_lookup_stride{at}")),
        );
    }
    all.extend(body.scalars.iter().enumerate().map(|(at, ty)| format!("{ty} s{at}")));
    all.join(", ")
}

/// The loop over a group's tasks: the fast one for these strides of 1 and 0, or else the one for any strides.
fn tasks(spec: &KernelSpec, is_unit: Option<&[bool]>) -> String {
    let (last, body) = (spec.rank - 1, &spec.body);
    let mut text = format!(
        "FOR_TEAMS(task, FIRST_TASK(GROUP_X), FIRST_TASK(GROUP_X + 1)) {{\n\
         i64 row = task % rows, begin = task / rows * chunk, end = MIN(begin + chunk, n{last});\n"
    );
    text.extend((0..last).rev().map(|axis| format!("NEXT_INDEX(i{axis}, n{axis});\n")));
    let mut places = Vec::new();
    for own in 0..=body.operands.len() {
        let start = joined((0..last).map(|axis| format!("i{axis} * x{own}_stride{axis}")), " + ");
        text += &format!("i64 start{own} = x{own}_offset + {start};\n");
        places.push(match is_unit.map(|is_unit| is_unit[own]) {
            Some(true) => format!("start{own} + i"),
            Some(false) => format!("start{own}"),
            None => format!("start{own} + i * x{own}_stride{last}"),
        });
    }
    // Loop invariants are hoisted out of the row's loop.
    let varying = (0..places.len()).filter(|own| is_unit.is_none_or(|is_unit| is_unit[*own]));
    let (varying, mut loop_body) = (varying.fold(0, |bits, own| bits | 1 << own), String::new());
    for (at, statement) in body.statements.iter().enumerate() {
        let value = (places.iter().enumerate().rev())
            .fold(statement.value.clone(), |value, (own, place)| {
                value.replace(&format!("AT{own}"), place)
            });
        let line = format!("{} v{at} = {value};\n", statement.ty.wide());
        *(if statement.reads & varying == 0 { &mut text } else { &mut loop_body }) += &line;
    }
    text + &row(spec, &loop_body, &places[0]) + "\n}\n"
}

/// The loop along a row, whose `loop_body` computes element `i`. `place` is that element's index in the
/// output.
fn row(KernelSpec { sink, ty, body, .. }: &KernelSpec, loop_body: &str, place: &str) -> String {
    let value = format!("v{}", body.statements.len() - 1);
    // Signed overflow is undefined in C.
    let total = match ty {
        Type::I64 => "u64",
        Type::F32 => "f32",
        _ => "u32",
    };
    let in_order = |first, statements: String| {
        format!(
            "{total} total = {first};\nfor (i64 i = begin; i < end; i++) {{\n{loop_body}{statements}\n}}"
        )
    };
    match sink {
        Sink::Store if *ty == Type::F16 => {
            format!("FOR(i, begin, end) {{\n{loop_body}x0[{place}] = f32_to_f16({value});\n}}")
        }
        Sink::Store => format!("FOR(i, begin, end) {{\n{loop_body}x0[{place}] = {value};\n}}"),
        Sink::Sum => format!(
            "{total} total = 0;\nfor (; begin < end; begin += TERMS) {{\n\
             FOR_SUM({total}, part, i, begin, MIN(begin + TERMS, end)) {{\n{loop_body}part += {value};\n}}\n\
             total += part;\n}}\nONCE x0[start0] = total;"
        ),
        Sink::Max if ty.is_float() => format!(
            "FOR_REDUCE2(MAX, f32, top, MAX, i32, has_nan, i, begin, end) {{\n{loop_body}\
             top = MAX(top, {value});\nhas_nan = MAX(has_nan, (i32)({value} != {value}));\n}}\n\
             ONCE x0[start0] = has_nan > 0 ? NAN : top;"
        ),
        Sink::Max => format!(
            "FOR_MAX({ty}, top, i, begin, end) {{\n{loop_body}top = MAX(top, {value});\n}}\nONCE x0[start0] = top;"
        ),
        Sink::Product => {
            format!(
                "ONCE {{\n{}\nx0[start0] = total;\n}}",
                in_order(1, format!("total *= {value};"))
            )
        }
        Sink::RunningSum { is_exclusive } => {
            let mut both = [format!("total += {value};"), format!("x0[{place}] = total;")];
            both.rotate_left(usize::from(*is_exclusive));
            format!("ONCE {{\n{}\n}}", in_order(0, both.join("\n")))
        }
    }
}
