//! A model's nodes, as we copy them from the runtime.

mod partition;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

pub use self::partition::partition;
use crate::tensor::{Number, Type};

/// What is known of a node's input or output before a run.
#[derive(Default)]
pub struct Value {
    /// Its number among the values of its graph.
    pub id: usize,
    pub name: String,
    /// It has none if it is no tensor, or of a type that we lack.
    pub ty: Option<Type>,
    pub rank: Option<usize>,
    pub is_constant: bool,
    /// The elements of a small constant.
    pub numbers: Option<Vec<Number>>,
}

pub enum Attribute {
    /// One number, a list, or a tensor's elements.
    Numbers(Vec<Number>),
    Text(String),
    Other,
}

#[derive(Default)]
pub struct Node {
    pub name: String,
    pub domain: String,
    pub op: String,
    /// The opset in which its operator last changed.
    pub version: i32,
    /// An optional one that is left out is `None`.
    pub inputs: Vec<Option<Arc<Value>>>,
    pub outputs: Vec<Option<Arc<Value>>>,
    /// What its own subgraphs, such as the branches of an `If`, read from outside.
    pub implicit_inputs: Vec<Arc<Value>>,
    pub attributes: HashMap<String, Attribute>,
    /// Another execution provider has claimed it already.
    pub is_taken: bool,
}

impl Node {
    pub fn input(&self, at: usize) -> Option<&Value> {
        self.inputs.get(at)?.as_deref()
    }

    pub fn output(&self, at: usize) -> Option<&Value> {
        self.outputs.get(at)?.as_deref()
    }

    pub fn input_ids(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().flatten().chain(&self.implicit_inputs).map(|value| value.id)
    }

    pub fn output_ids(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().flatten().map(|value| value.id)
    }

    pub fn numbers(&self, name: &str) -> Option<&[Number]> {
        match self.attributes.get(name)? {
            Attribute::Numbers(numbers) => Some(numbers),
            _ => None,
        }
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        Some(self.numbers(name)?.iter().map(|number| number.int()).collect())
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.numbers(name).and_then(<[_]>::first).map_or(default, |number| number.int())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.numbers(name).and_then(<[_]>::first).map_or(default, |number| number.float())
    }

    pub fn text<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        match self.attributes.get(name) {
            Some(Attribute::Text(text)) if !text.is_empty() => text,
            _ => default,
        }
    }
}

impl Value {
    /// The one element of a constant.
    pub fn only_number(&self) -> Option<Number> {
        match self.numbers.as_deref()? {
            [only] => Some(*only),
            _ => None,
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.outputs.iter().flatten().next() {
            Some(output) if self.name.is_empty() => {
                write!(f, "the {} node that makes {:?}", self.op, output.name)
            }
            _ => write!(f, "{} node {:?}", self.op, self.name),
        }
    }
}
