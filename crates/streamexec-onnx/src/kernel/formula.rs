//! Writes an expression as C statements, one for each of its terms.
//!
//! Nothing of the model reaches the text but the numbers in its attributes.

use std::collections::HashMap;

use crate::tensor::{Expression, Number, Primitive, Storage, Tensor, Type, View};

/// Past these, an expression is materialised rather than fused further. They leave room for one
/// more operator.
const MAX_TERMS: usize = 64;
const MAX_OPERANDS: usize = 5;
const MAX_SCALARS: usize = 10;

/// A view that a kernel reads, and the size and stride of each of its lookups.
pub struct Operand {
    pub view: View,
    pub lookups: Vec<(usize, i64)>,
}

pub struct Formula {
    pub body: Body,
    pub operands: Vec<Operand>,
    pub scalars: Vec<Number>,
}

/// Statement `k` defines `vk`, and the last is the result. Operands are `x1` and so on, and are read at
/// `AT1`. Scalars are `s0` and so on.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Body {
    pub statements: Vec<Statement>,
    /// Each one's type if it has a buffer, and how many lookups it has.
    pub operands: Vec<(Option<Type>, usize)>,
    pub scalars: Vec<Type>,
    /// The names of its operations, for the kernel's name.
    pub op_names: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Statement {
    pub ty: Type,
    pub value: String,
    /// The operands that it depends on, as bits.
    pub reads: u64,
}

impl Body {
    pub fn copy(ty: Type) -> Self {
        let statements = vec![Statement { ty, value: loaded(ty, "x1[AT1]"), reads: 1 << 1 }];
        Self { statements, operands: vec![(Some(ty), 0)], ..Self::default() }
    }
}

/// How many operands, lookups and scalars there are among these terms.
fn counts(terms: &[Tensor]) -> [usize; 3] {
    let mut counts = [0; 3];
    for term in terms {
        if let Expression::Load(view, lookups) = &*term.expression() {
            match view.storage {
                Storage::Literal(_) => {}
                Storage::Scalar(_) => counts[2] += 1,
                _ => counts = [counts[0] + 1, counts[1] + lookups.len(), counts[2]],
            }
        }
    }
    counts
}

pub fn is_worth_fusing(tensor: &Tensor) -> bool {
    let terms = tensor.terms();
    let [operands, _, scalars] = counts(&terms);
    terms.len() <= MAX_TERMS && operands <= MAX_OPERANDS && scalars <= MAX_SCALARS
}

/// An upper bound on the parameters of its kernel.
pub fn parameters(tensor: &Tensor, rank: usize) -> usize {
    let [operands, lookups, scalars] = counts(&tensor.terms());
    2 + rank + (1 + operands) * (rank + 2) + 2 * lookups + scalars
}

impl Formula {
    pub fn of(tensor: &Tensor) -> Self {
        let mut formula = Self { body: Body::default(), operands: Vec::new(), scalars: Vec::new() };
        let mut places = HashMap::new();
        for term in tensor.terms() {
            let (ty, operands) = (term.ty(), term.operands());
            let used = Vec::from_iter(operands.iter().map(|operand| places[&operand.id()]));
            let names = Vec::from_iter(used.iter().map(|place| format!("v{place}")));
            let all = &formula.body.statements;
            let mut reads = used.iter().fold(0, |reads, place: &usize| reads | all[*place].reads);
            let value = match &*term.expression() {
                Expression::Load(View { storage: Storage::Literal(number), .. }, _) => {
                    literal(*number)
                }
                Expression::Load(View { storage: Storage::Scalar(number), .. }, _) => {
                    formula.scalars.push(*number);
                    formula.body.scalars.push(if ty.is_float() { Type::F32 } else { Type::I64 });
                    format!("s{}", formula.scalars.len() - 1)
                }
                Expression::Load(view, lookups) => {
                    let lookups =
                        lookups.iter().map(|lookup| (lookup.len, lookup.stride)).collect();
                    formula.operands.push(Operand { view: view.clone(), lookups });
                    reads |= 1 << formula.operands.len();
                    formula.body.load(view, &names)
                }
                Expression::Apply(primitive, _) => {
                    formula.body.name_after(*primitive);
                    let wide = operands[operands.len() - 1].ty().wide();
                    converted(ty, wide, &applied(*primitive, wide, &names), *primitive)
                }
            };
            places.insert(term.id(), formula.body.statements.len());
            formula.body.statements.push(Statement { ty, value, reads });
        }
        formula
    }
}

impl Body {
    fn load(&mut self, view: &View, indices: &[String]) -> String {
        let has_buffer = !matches!(view.storage, Storage::Offsets);
        self.operands.push((has_buffer.then_some(view.ty), indices.len()));
        let own = self.operands.len();
        let mut place = format!("AT{own}");
        for (at, index) in indices.iter().enumerate() {
            place +=
                &format!(" + clamped_index({index}, x{own}_len{at}) * x{own}_lookup_stride{at}");
            self.add_op_name("gather".into());
        }
        if has_buffer { loaded(view.ty, &format!("x{own}[{place}]")) } else { place }
    }

    fn name_after(&mut self, primitive: Primitive) {
        self.add_op_name(match primitive {
            Primitive::Call(function) => format!("{function:?}").to_lowercase(),
            _ => format!("{primitive:?}").to_lowercase(),
        });
    }

    fn add_op_name(&mut self, op_name: String) {
        if !self.op_names.contains(&op_name) {
            self.op_names.push(op_name);
        }
    }
}

fn loaded(ty: Type, element: &str) -> String {
    match ty {
        Type::F16 => format!("f16_to_f32({element})"),
        Type::Bool => format!("{element} != 0"),
        _ => element.into(),
    }
}

fn literal(number: Number) -> String {
    match number {
        Number::Float(x) if x.is_finite() => format!("{x:e}f"),
        Number::Float(x) => format!("f32_from_bits({:#x}u)", x.to_bits()),
        Number::Int(n) => format!("(i64){n:#x}ULL"),
    }
}

/// `wide` is the type of the operands' variables.
fn applied(primitive: Primitive, wide: Type, names: &[String]) -> String {
    let [a, b, c] = [0, 1, 2].map(|at| &names[at % names.len()]);
    // Signed overflow is undefined in C.
    let unsigned = if wide == Type::I64 { "u64" } else { "u32" };
    let wrapping = |sign| match wide {
        Type::F32 => format!("{a} {sign} {b}"),
        _ => format!("({unsigned}){a} {sign} ({unsigned}){b}"),
    };
    match primitive {
        Primitive::Cast => a.clone(),
        Primitive::Neg if wide == Type::F32 => format!("-{a}"),
        Primitive::Neg => format!("0 - ({unsigned}){a}"),
        Primitive::Add => wrapping('+'),
        Primitive::Sub => wrapping('-'),
        Primitive::Mul => wrapping('*'),
        Primitive::Div if wide == Type::F32 => format!("{a} / {b}"),
        Primitive::Div => format!("safe_quotient({a}, {b})"),
        Primitive::Rem => format!("safe_remainder({a}, {b})"),
        Primitive::Pow => format!("powf({a}, {b})"),
        Primitive::Max if wide != Type::F32 => format!("MAX({a}, {b})"),
        Primitive::Min if wide != Type::F32 => format!("MIN({a}, {b})"),
        Primitive::Max => format!("({a} > {b}) | ({a} != {a}) ? {a} : {b}"),
        Primitive::Min => format!("({a} < {b}) | ({a} != {a}) ? {a} : {b}"),
        Primitive::Equal => format!("{a} == {b}"),
        Primitive::Less => format!("{a} < {b}"),
        Primitive::LessOrEqual => format!("{a} <= {b}"),
        Primitive::And => format!("{a} & {b}"),
        Primitive::Or => format!("{a} | {b}"),
        Primitive::Xor => format!("{a} ^ {b}"),
        Primitive::Select => format!("{a} ? {b} : {c}"),
        Primitive::Call(function) => format!("{function:?}f({a})").to_lowercase(),
    }
}

/// As [`Type::convert`] does, for the result of a primitive on operands of the type `wide`.
fn converted(ty: Type, wide: Type, value: &str, primitive: Primitive) -> String {
    match (ty, wide) {
        (Type::Bool, _) if primitive == Primitive::Cast => format!("{value} != 0"),
        (Type::Bool, _) | (Type::F32, Type::F32) => value.into(),
        (Type::F16, _) => format!("f16_to_f32(f32_to_f16((f32)({value})))"),
        (_, Type::F32) => format!("({ty})saturated_{}({value})", ty.wide()),
        _ => format!("({ty})({value})"),
    }
}
