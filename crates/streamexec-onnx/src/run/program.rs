//! A subgraph's nodes as steps, and one pass through them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use streamexec::{Buffer, Stream};

use super::checks::CheckResults;
use super::context::{Context, SideEffects};
use crate::kernel::{self, Kernels, Launcher};
use crate::model::{Node, Value};
use crate::ops::{self, Layer, Operator};
use crate::tensor::{Tensor, View, elements};

/// One node, or the nodes of a layer.
struct Step {
    layer: Option<Layer>,
    nodes: Vec<usize>,
    /// The values that no later step reads.
    last_uses: Vec<usize>,
}

pub struct Program {
    pub nodes: Vec<Node>,
    pub inputs: Vec<Arc<Value>>,
    pub outputs: Vec<Arc<Value>>,
    /// For each input, whether some node computes sizes or axes from its elements.
    pub gives_sizes: Vec<bool>,
    operators: Vec<(&'static Operator, Kernels)>,
    output_kernels: Kernels,
    weights: HashMap<usize, View>,
    steps: Vec<Step>,
}

/// What one pass has queued.
pub struct Queued {
    /// Each output's shape, and its dense elements.
    pub outputs: Vec<(Vec<usize>, Buffer<u8>)>,
    pub check_results: CheckResults,
    pub is_repeatable: bool,
}

impl Program {
    /// `nodes` has producers before their consumers, and `weights` each constant by its id.
    pub fn new(
        mut nodes: Vec<Node>,
        [inputs, outputs]: [Vec<Arc<Value>>; 2],
        weights: HashMap<usize, View>,
    ) -> Result<Self> {
        let operator = |node: &Node| {
            let operator = ops::find(node).with_context(|| format!("{node} is not implemented"))?;
            Ok((operator, Kernels::default()))
        };
        let operators = nodes.iter().map(operator).collect::<Result<Vec<_>>>()?;

        // Its other input only gives a type, so it should not count as a use.
        nodes
            .iter_mut()
            .filter(|node| node.op == "CastLike")
            .for_each(|node| node.inputs.truncate(1));

        let mut sizes = HashSet::new();
        for (node, (operator, _)) in nodes.iter().zip(&operators).rev() {
            let gives_sizes =
                operator.runs_on_host && node.output_ids().any(|id| sizes.contains(&id));
            let read =
                (0..node.inputs.len()).filter(|at| gives_sizes || operator.sizes.contains(at));
            sizes.extend(read.filter_map(|at| node.input(at)).map(|value| value.id));
        }
        let gives_sizes = inputs.iter().map(|input| sizes.contains(&input.id)).collect();

        let mut needed = HashSet::from_iter(outputs.iter().map(|output| output.id));
        let mut steps = Vec::new();
        for (layer, own) in ops::layers(&nodes, &needed).into_iter().rev() {
            let used =
                own.iter().flat_map(|at| nodes[*at].input_ids().chain(nodes[*at].output_ids()));
            let last_uses = used.filter(|id| needed.insert(*id)).collect();
            steps.push(Step { layer, nodes: own, last_uses });
        }
        steps.reverse();
        let output_kernels = Kernels::default();
        Ok(Self { nodes, inputs, outputs, gives_sizes, operators, output_kernels, weights, steps })
    }

    /// Queues all nodes on `stream`, which may be recording. `uploads` is not.
    pub fn queue(&self, stream: &Stream, uploads: &Stream, inputs: &[View]) -> Result<Queued> {
        let side_effects = SideEffects::default();
        let context = |node, kernels| Context {
            launcher: Launcher { stream, uploads, kernels },
            side_effects: &side_effects,
            node,
        };
        let ids = self.inputs.iter().map(|input| input.id);
        let mut values = HashMap::from_iter(ids.zip(inputs.iter().cloned().map(Tensor::from)));
        for step in &self.steps {
            for id in step.nodes.iter().flat_map(|at| self.nodes[*at].input_ids()) {
                if let Some(weight) = self.weights.get(&id) {
                    values.entry(id).or_insert_with(|| weight.clone().into());
                }
            }
            let last = step.nodes[step.nodes.len() - 1];
            let mut run = |at: usize, layer: Option<&Layer>| {
                let named = match layer {
                    Some(Layer::Conv(conv, _)) => &self.nodes[*conv],
                    _ => &self.nodes[at],
                };
                let _range = stream.range(named);
                let ran = self.run_node(&context(at, &self.operators[at].1), layer, &mut values);
                ran.with_context(|| named.to_string())
            };
            if step.layer.is_none() || !run(last, step.layer.as_ref())? {
                step.nodes.iter().try_for_each(|at| run(*at, None).map(drop))?;
            }
            step.last_uses.iter().for_each(|id| drop(values.remove(id)));
        }

        let output = |value: &Arc<Value>| {
            let tensor = values.get(&value.id).context("no node makes it")?;
            Ok((tensor.shape().to_vec(), context(0, &self.output_kernels).dense(tensor)?))
        };
        let named = |value: &Arc<Value>| -> Result<_> {
            let made: Result<_> = output(value);
            made.with_context(|| self.producer_of(value))
        };
        let outputs = self.outputs.iter().map(named).collect::<Result<_>>()?;
        let check_results = CheckResults::collect(stream, side_effects.checks.take())?;
        Ok(Queued { outputs, check_results, is_repeatable: !side_effects.has_downloaded.get() })
    }

    /// For a message.
    pub fn producer_of(&self, output: &Value) -> String {
        let node = self.nodes.iter().find(|node| node.output_ids().any(|id| id == output.id));
        node.map_or_else(|| format!("output {:?}", output.name), Node::to_string)
    }

    /// Runs a node, or the layer that ends in it. It returns false if the tensors don't suit the layer.
    fn run_node(
        &self,
        context: &Context<'_>,
        layer: Option<&Layer>,
        values: &mut HashMap<usize, Tensor>,
    ) -> Result<bool> {
        let (node, (operator, _)) = (&self.nodes[context.node], &self.operators[context.node]);
        let results = match layer {
            Some(layer) => match layer.run(context, &self.nodes, values)? {
                Some(result) => vec![result],
                None => return Ok(false),
            },
            None => (operator.run)(&ops::Call::new(context, node, values)?)?,
        };
        for (at, output) in node.outputs.iter().enumerate() {
            let Some(output) = output else { continue };
            let result = results.get(at).with_context(|| format!("it has no output {at}"))?;
            let result = result.cast(output.ty.context("an output has no type")?);
            ensure!(
                result.rank() <= ops::MAX_AXES,
                "a tensor has more than {} axes",
                ops::MAX_AXES
            );
            // It may never be stored, but going through it would take as long.
            let bytes = elements(result.shape())? * result.ty().size();
            ensure!(
                bytes as u64 <= context.launcher.stream.executor().description().memory_bytes,
                "a tensor of the shape {:?} is larger than the device's memory",
                result.shape()
            );
            if !kernel::is_worth_fusing(&result) {
                context.view(&result)?;
            }
            values.insert(output.id, result);
        }
        Ok(true)
    }
}
