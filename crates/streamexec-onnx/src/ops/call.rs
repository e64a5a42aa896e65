//! One node's inputs and attributes during a run.

use std::collections::HashMap;
use std::ops::Deref;

use anyhow::{Context as _, Result, ensure};

use crate::model::Node;
use crate::run::Context;
use crate::tensor::{Tensor, View, axis_of};

pub struct Call<'a> {
    context: &'a Context<'a>,
    pub node: &'a Node,
    inputs: Vec<Option<Tensor>>,
}

impl<'a> Deref for Call<'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Self::Target {
        self.context
    }
}

impl<'a> Call<'a> {
    pub fn new(
        context: &'a Context<'a>,
        node: &'a Node,
        values: &HashMap<usize, Tensor>,
    ) -> Result<Self> {
        let tensor = |at| {
            let Some(value) = node.input(at) else { return Ok(None) };
            let tensor =
                values.get(&value.id).with_context(|| format!("nothing gives {:?}", value.name))?;
            Ok(Some(tensor.clone()))
        };
        Ok(Self {
            context,
            node,
            inputs: (0..node.inputs.len()).map(tensor).collect::<Result<_>>()?,
        })
    }

    pub fn optional(&self, at: usize) -> Option<&Tensor> {
        self.inputs.get(at)?.as_ref()
    }

    pub fn input(&self, at: usize) -> Result<&Tensor> {
        self.optional(at).with_context(|| format!("input {at} is missing"))
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().flatten()
    }

    pub fn view_of(&self, at: usize) -> Result<View> {
        self.view(self.input(at)?)
    }

    /// An optional input of one element, which may stay on the device.
    pub fn scalar(&self, at: usize) -> Result<Option<Tensor>> {
        let scalar = |given: &Tensor| match given.rank() {
            0 => Ok(given.clone()),
            _ => Ok(self.reshape(given, &[])?.into()),
        };
        self.optional(at).map(scalar).transpose()
    }

    /// A list that older opsets have as an attribute, and newer ones as an input.
    pub fn list(&self, name: &str, at: usize) -> Result<Option<Vec<i64>>> {
        self.optional(at).map_or(Ok(self.node.ints(name)), |given| self.ints(given).map(Some))
    }

    pub fn required_list(&self, name: &str, at: usize) -> Result<Vec<i64>> {
        self.list(name, at)?.with_context(|| format!("`{name}` is missing"))
    }

    /// The attribute `axis`, among the axes of the first input.
    pub fn axis(&self, default: i64) -> Result<usize> {
        axis_of(self.node.int("axis", default), self.input(0)?.rank())
    }
}

/// The axes from 0 up, in the given order. None may appear twice.
pub fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut all = Vec::new();
    for axis in axes {
        let axis = axis_of(*axis, rank)?;
        ensure!(!all.contains(&axis), "axis {axis} is given twice");
        all.push(axis);
    }
    Ok(all)
}

/// The sizes of a tensor that has to have `N` axes.
pub fn sizes<const N: usize>(name: &str, shape: &[usize]) -> Result<[usize; N]> {
    shape
        .try_into()
        .ok()
        .with_context(|| format!("{name} has the shape {shape:?}, but needs {N} axes"))
}

pub fn expect_shape(name: &str, shape: &[usize], expected: &[usize]) -> Result<()> {
    ensure!(shape == expected, "{name} has the shape {shape:?}, where {expected:?} would fit");
    Ok(())
}
