//! The operators, and which nodes we claim.

mod attention;
mod call;
mod conv_pool;
mod elementwise;
mod gathers;
mod layers;
mod matmul;
mod norms;
mod rearrange;
mod reductions;
mod resize;
mod sizes;
#[cfg(test)]
mod table;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;

pub use self::call::Call;
pub use self::layers::{Layer, layers};
use crate::model::{Attribute, Node};
use crate::tensor::{Tensor, Type};

/// A later opset may give an operator another meaning, so its nodes are left to the runtime.
const NEWEST_OPSET: i32 = 28;
/// With more, a kernel would have too many parameters.
pub const MAX_AXES: usize = 9;

/// Gives a node's outputs, which are then cast to their declared types.
type Run = fn(&Call<'_>) -> Result<Vec<Tensor>>;

pub struct Operator {
    name: &'static str,
    /// The oldest opset version of it that we implement.
    since: i32,
    /// The types that its first input may have.
    types: Types,
    /// Which nodes we claim: in words for the manual, and as a test.
    limit: (&'static str, fn(&Node) -> bool),
    /// The inputs whose elements it needs on the host.
    pub sizes: &'static [usize],
    /// Given inputs on the host, it makes its outputs there.
    pub runs_on_host: bool,
    pub run: Run,
}

#[derive(Clone, Copy)]
enum Types {
    All,
    Numbers,
    Floats,
    Integers,
    Booleans,
}

impl Types {
    fn contains(self, ty: Type) -> bool {
        match self {
            Self::All => true,
            Self::Numbers => ty != Type::Bool,
            Self::Floats => ty.is_float(),
            Self::Integers => !ty.is_float() && ty != Type::Bool,
            Self::Booleans => ty == Type::Bool,
        }
    }
}

fn op(name: &'static str, since: i32, types: Types, run: Run) -> Operator {
    Operator { name, since, types, limit: ("", |_| true), sizes: &[], runs_on_host: false, run }
}

impl Operator {
    fn only(self, description: &'static str, test: fn(&Node) -> bool) -> Self {
        Self { limit: (description, test), ..self }
    }

    fn with_sizes(self, sizes: &'static [usize]) -> Self {
        Self { sizes, ..self }
    }

    fn on_host(self) -> Self {
        Self { runs_on_host: true, ..self }
    }
}

static OPERATORS: LazyLock<BTreeMap<&str, Operator>> = LazyLock::new(|| {
    let families = [
        attention::operators,
        elementwise::operators,
        gathers::operators,
        rearrange::operators,
        norms::operators,
        matmul::operators,
        reductions::operators,
        resize::operators,
        sizes::operators,
        conv_pool::operators,
    ];
    families.into_iter().flat_map(|family| family()).map(|it| (it.name, it)).collect()
});

/// The node's operator, if we implement it for that opset and those types and attributes.
pub fn find(node: &Node) -> Option<&'static Operator> {
    let operator = OPERATORS.get(&*node.op).filter(|_| ["", "ai.onnx"].contains(&&*node.domain))?;
    let mut values = node.inputs.iter().chain(&node.outputs).flatten();
    let is_implemented = (operator.since..=NEWEST_OPSET).contains(&node.version)
        && values.all(|value| value.ty.is_some() && value.rank.is_none_or(|rank| rank <= MAX_AXES))
        && node.attributes.values().all(|attribute| !matches!(attribute, Attribute::Other))
        && operator.types.contains(node.input(0)?.ty?)
        && (operator.limit.1)(node);
    is_implemented.then_some(operator)
}

fn one(result: impl Into<Tensor>) -> Result<Vec<Tensor>> {
    Ok(vec![result.into()])
}

/// Evaluates an expression with `$T` as the Rust type of a float [`Type`].
macro_rules! with_float {
    ($ty:expr, $T:ident => $body:expr) => {
        match $ty {
            $crate::tensor::Type::F16 => {
                type $T = half::f16;
                $body
            }
            _ => {
                type $T = f32;
                $body
            }
        }
    };
}
use with_float;
