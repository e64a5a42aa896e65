//! From an opcode and its operands to what it does.

use std::cmp::Ordering;

use super::floats::{self, Floats};
use super::integers;
use super::program::{Action, Shuffle, Value};
use super::types::{Function, Kind, Opcode, Type, function};

/// Each operand is a list, which has one value unless it is a vector or a pair.
pub fn action(opcode: &Opcode<'_>, operands: &[Vec<Value>]) -> Option<Action> {
    let of = opcode.types.first().copied();
    let targets =
        || operands.first()?.iter().map(|value| value.register).collect::<Option<Vec<_>>>();
    let one = |at: usize| operands.get(at).map_or(Value::default(), |operand| operand[0]);
    let is_vector = |at: usize| operands.get(at).is_some_and(|operand| operand.len() > 1);
    let part =
        |at: usize| Some(Type { kind: Kind::Unsigned, bits: of?.bits / operands[at].len() as u32 });
    Some(match opcode.name {
        "ret" | "exit" => Action::Exit,
        "trap" => Action::Trap,
        // A warp's barrier is a shuffle whose result nobody takes.
        "bar" if opcode.has("warp") => {
            let none = Value::default();
            Action::Shuffle(Shuffle {
                targets: Vec::new(),
                mode: "bfly",
                sources: [none, none, none, one(0)],
            })
        }
        "bar" | "barrier" if opcode.has("sync") => Action::Barrier,
        "ld" => Action::Load {
            targets: targets()?,
            address: one(1),
            of: of?,
            polls: opcode.has("acquire") || opcode.has("volatile"),
        },
        // Every access takes effect at once here.
        "membar" | "fence" => Action::Nothing,
        "st" => Action::Store { address: one(0), sources: operands.get(1)?.clone(), of: of? },
        "atom" | "red" => {
            let (target, at) = if opcode.name == "atom" { (one(0).register, 1) } else { (None, 0) };
            let (sources, function) = ([one(at + 1), one(at + 2)], atomic(opcode, of?)?);
            Action::Atomic { target, address: one(at), sources, of: of?, function }
        }
        "shfl" => {
            let mode = opcode.which(&["up", "down", "bfly", "idx"])?;
            Action::Shuffle(Shuffle { targets: targets()?, mode, sources: [1, 2, 3, 4].map(one) })
        }
        "mov" if is_vector(0) => {
            Action::Split { targets: targets()?, source: one(1), part: part(0)? }
        }
        "mov" if is_vector(1) => {
            let (part, count) = (part(1)?, operands[1].len());
            let sources = [0, 1, 2, 3].map(|at| operands[1].get(at).copied().unwrap_or_default());
            let join = move |parts: [u64; 4]| {
                parts[..count].iter().rev().fold(0, |all, next| all << part.bits | part.cut(*next))
            };
            Action::Compute { target: one(0).register?, sources, function: function(join)? }
        }
        _ if is_vector(0) => return None,
        name => {
            let (of, sources) = (of?, [1, 2, 3, 4].map(one));
            let function = match name {
                "mov" | "cvta" => function(move |[a, ..]| of.cut(a)),
                "selp" => {
                    function(move |[a, b, chosen, _]| of.cut(if chosen != 0 { a } else { b }))
                }
                "setp" => comparison(opcode, of),
                "cvt" => floats::convert(opcode, of, *opcode.types.get(1)?),
                _ => arithmetic(opcode, name, of),
            };
            Action::Compute { target: one(0).register?, sources, function: function? }
        }
    })
}

fn arithmetic(opcode: &Opcode<'_>, name: &str, of: Type) -> Option<Function> {
    let decode = if of.kind == Kind::Float { floats::decode } else { integers::decode };
    decode(opcode, name, of)
}

fn atomic(opcode: &Opcode<'_>, of: Type) -> Option<Function> {
    match opcode.which(&["exch", "cas", "add", "min", "max", "and", "or", "xor"])? {
        "exch" => function(|[_, new, ..]| new),
        "cas" => {
            function(move |[old, expected, new, _]| if old == of.cut(expected) { new } else { old })
        }
        name => arithmetic(opcode, name, of),
    }
}

fn comparison(opcode: &Opcode<'_>, of: Type) -> Option<Function> {
    let relation = *opcode.words.first()?;
    let if_unordered = relation == "nan" || relation.ends_with('u');
    let holds: fn(Ordering) -> bool = match relation.trim_end_matches('u') {
        _ if opcode.which(&["and", "or", "xor"]).is_some() => return None,
        "eq" => Ordering::is_eq,
        "ne" => Ordering::is_ne,
        "lt" | "lo" => Ordering::is_lt,
        "le" | "ls" => Ordering::is_le,
        "gt" | "hi" => Ordering::is_gt,
        "ge" | "hs" => Ordering::is_ge,
        "num" => |_| true,
        "nan" => |_| false,
        _ => return None,
    };
    let floats = Floats::new(opcode, of);
    function(move |[a, b, ..]| {
        let order = match of.kind {
            Kind::Float => floats.read(a).partial_cmp(&floats.read(b)),
            _ => of.integer(a).partial_cmp(&of.integer(b)),
        };
        order.map_or(if_unordered, holds).into()
    })
}
