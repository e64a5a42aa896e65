//! Finds the nodes of layers.

use std::collections::{HashMap, HashSet};

use streamexec::plugins::dnn::Activation;

use super::{Layer, ScoreStep};
use crate::model::{Node, Value};
use crate::ops::norms::softmax_axis;
use crate::tensor::{Number, Type};

/// The most nodes between attention's first matmul and its softmax.
const MAX_SCORE_STEPS: usize = 8;

/// A layer, and the indices of its nodes.
type Found = (Layer, Vec<usize>);

struct Graph<'a> {
    nodes: &'a [Node],
    /// By the ids of values.
    producers: HashMap<usize, usize>,
    consumers: HashMap<usize, Vec<usize>>,
    outputs: &'a HashSet<usize>,
}

/// All nodes in an order in which they can run: each alone, or with the others of its layer.
pub fn layers(nodes: &[Node], outputs: &HashSet<usize>) -> Vec<(Option<Layer>, Vec<usize>)> {
    let mut graph = Graph { nodes, producers: HashMap::new(), consumers: HashMap::new(), outputs };
    for (at, node) in nodes.iter().enumerate() {
        graph.producers.extend(node.output_ids().map(|id| (id, at)));
        node.input_ids().for_each(|id| graph.consumers.entry(id).or_default().push(at));
    }
    let (mut by_last, mut taken) = (HashMap::new(), HashSet::new());
    for (at, node) in nodes.iter().enumerate() {
        let found = match &*node.op {
            "Conv" | "ConvTranspose" => graph.conv(at),
            "Sqrt" => graph.norm(at),
            "Exp" => graph.softmax(at),
            "Softmax" => graph.attention(at),
            _ => None,
        };
        let Some((layer, mut own)) = found else { continue };
        own.sort_unstable();
        if graph.is_closed(&own) && !own.iter().any(|at| taken.contains(at)) {
            taken.extend(own.iter().copied());
            by_last.insert(own[own.len() - 1], (Some(layer), own));
        }
    }
    let step = |at| by_last.remove(&at).or((!taken.contains(&at)).then(|| (None, vec![at])));
    (0..nodes.len()).filter_map(step).collect()
}

/// A constant that does not change the rank of what it is combined with.
fn scalar(value: &Value) -> Option<f32> {
    value.only_number().filter(|_| value.rank <= Some(1)).map(Number::float)
}

impl<'a> Graph<'a> {
    /// Whether only the last node's result is needed outside.
    fn is_closed(&self, own: &[usize]) -> bool {
        let mut inner = own[..own.len() - 1].iter().flat_map(|at| self.nodes[*at].output_ids());
        let stays_inside =
            |id| self.consumers.get(&id).into_iter().flatten().all(|at| own.contains(at));
        inner.all(|id| !self.outputs.contains(&id) && stays_inside(id))
    }

    fn made_by(&self, value: &Value, op: &str) -> Option<usize> {
        self.producers.get(&value.id).copied().filter(|at| self.nodes[*at].op == op)
    }

    fn input(&self, node: usize, at: usize) -> Option<&'a Value> {
        self.nodes[node].input(at)
    }

    fn result(&self, node: usize) -> Option<&'a Value> {
        self.nodes[node].output(0)
    }

    /// The one node that reads this one's result.
    fn next(&self, node: usize) -> Option<usize> {
        let id = self.result(node)?.id;
        match self.consumers.get(&id)?[..] {
            [only] if !self.outputs.contains(&id) => Some(only),
            _ => None,
        }
    }

    /// The same if it has this operator, and its other input.
    fn next_with(&self, node: usize, op: &str) -> Option<(usize, &'a Value)> {
        let (next, own) =
            (self.next(node).filter(|next| self.nodes[*next].op == op)?, self.result(node)?.id);
        Some((
            next,
            [0, 1].into_iter().filter_map(|at| self.input(next, at)).find(|it| it.id != own)?,
        ))
    }

    fn conv(&self, conv: usize) -> Option<Found> {
        let next = self.next(conv)?;
        let node = &self.nodes[next];
        let bound = |name, at, none| node.input(at).map_or(Some(node.float(name, none)), scalar);
        let activation = match &*node.op {
            "Relu" => Activation::Relu,
            "LeakyRelu" => Activation::LeakyRelu(node.float("alpha", 0.01)),
            "Clip" => Activation::Clamp(
                bound("min", 1, f32::NEG_INFINITY)?,
                bound("max", 2, f32::INFINITY)?,
            ),
            "Sigmoid" => Activation::Sigmoid,
            "Tanh" => Activation::Tanh,
            "HardSwish" => Activation::HardSwish,
            _ => return None,
        };
        Some((Layer::Conv(conv, activation), vec![conv, next]))
    }

    /// A reduction that makes this value and keeps its one axis, and that axis.
    fn reduction(&self, value: &Value, op: &str) -> Option<(usize, i64)> {
        let at = self.made_by(value, op)?;
        let node = &self.nodes[at];
        let axes = node.input(1).map_or(node.numbers("axes"), |axes| axes.numbers.as_deref())?;
        (axes.len() == 1 && node.int("keepdims", 1) != 0).then(|| (at, axes[0].int()))
    }

    /// If the value is an input minus a reduction of that: the input, the two nodes, and the axis.
    fn minus_reduction(&self, value: &Value, op: &str) -> Option<(&'a Value, [usize; 2], i64)> {
        let sub = self.made_by(value, "Sub")?;
        let (input, (reduction, axis)) =
            (self.input(sub, 0)?, self.reduction(self.input(sub, 1)?, op)?);
        (self.input(reduction, 0)?.id == input.id).then_some((input, [reduction, sub], axis))
    }

    /// With `d = x - max(x)`, either `exp(d) / sum(exp(d))` or `d - log(sum(exp(d)))`.
    fn softmax(&self, exp: usize) -> Option<Found> {
        let (d, powers) = (self.input(exp, 0)?, self.result(exp)?);
        let (x, first, axis) = self.minus_reduction(d, "ReduceMax")?;
        let readers = self.consumers.get(&powers.id)?.iter();
        let (sum, same) = readers
            .filter_map(|at| self.result(*at))
            .find_map(|it| self.reduction(it, "ReduceSum"))?;
        let next = self.next(sum)?;
        let is_log = self.nodes[next].op == "Log";
        let (last, op, left) =
            if is_log { (self.next(next)?, "Sub", d) } else { (next, "Div", powers) };
        (self.nodes[last].op == op && self.input(last, 0)?.id == left.id).then_some(())?;
        let own = [exp, sum, last].into_iter().chain(first).chain(is_log.then_some(next));
        Some((Layer::Softmax { x: x.id, axes: [axis, same], is_log }, own.collect()))
    }

    /// `x / sqrt(mean(x²) + epsilon)`, where `x` may be an input minus its mean, with any gain and
    /// bias.
    fn norm(&self, root: usize) -> Option<Found> {
        let add = self.made_by(self.input(root, 0)?, "Add")?;
        let ((mean, axis), epsilon) = [[0, 1], [1, 0]].into_iter().find_map(|[a, b]| {
            self.reduction(self.input(add, a)?, "ReduceMean").zip(scalar(self.input(add, b)?))
        })?;
        let squares = self.input(mean, 0)?;
        let square = self.made_by(squares, "Pow").or(self.made_by(squares, "Mul"))?;
        let (mut x, second) = (self.input(square, 0)?, self.input(square, 1)?);
        let is_square = if self.nodes[square].op == "Pow" {
            scalar(second) == Some(2.0)
        } else {
            second.id == x.id
        };
        (is_square && epsilon >= 0.0).then_some(())?;

        let mut last = self.next(root)?;
        let (mut own, mut axes, first) =
            (vec![square, mean, add, root, last], vec![axis], self.input(last, 0)?);
        match &*self.nodes[last].op {
            "Div" if first.id == x.id => {}
            op @ ("Div" | "Reciprocal") if op == "Reciprocal" || scalar(first) == Some(1.0) => {
                last = self.next_with(last, "Mul").filter(|(_, other)| other.id == x.id)?.0;
                own.push(last);
            }
            _ => return None,
        }
        let centring = self.minus_reduction(x, "ReduceMean");
        if let Some((input, nodes, axis)) = centring {
            x = input;
            own.extend(nodes);
            axes.push(axis);
        }
        let [gain, bias] = ["Mul", "Add"].map(|op| {
            let (next, row) = self
                .next_with(last, op)
                .filter(|(_, row)| row.is_constant && row.rank == Some(1))?;
            last = next;
            own.push(next);
            Some(row.id)
        });
        Some((Layer::Norm { x: x.id, axes, is_rms: centring.is_none(), epsilon, gain, bias }, own))
    }

    fn attention(&self, softmax: usize) -> Option<Found> {
        self.next(*self.producers.get(&self.input(softmax, 0)?.id)?)?;
        let (first, steps, mut own) = self.scores(self.input(softmax, 0)?, MAX_SCORE_STEPS)?;
        let (mut weights, mut zeroed_rows) = (softmax, None);
        if let Some([test, choice]) = self.nan_to_zero(softmax) {
            own.extend([test, choice]);
            weights = choice;
        }
        while let Some(next) = self.next(weights) {
            match &*self.nodes[next].op {
                "Where"
                    if zeroed_rows.is_none()
                        && self.input(next, 2)?.id == self.result(weights)?.id =>
                {
                    zeroed_rows = Some([self.input(next, 0)?.id, self.input(next, 1)?.id]);
                }
                _ if self.is_float_cast(next) => {}
                _ => break,
            }
            own.push(next);
            weights = next;
        }
        let (second, v) = self.next_with(weights, "MatMul")?;
        (self.input(second, 1)?.id == v.id).then_some(())?;
        own.extend([softmax, second]);
        let tensors = [self.input(first, 0)?.id, self.input(first, 1)?.id, v.id];
        Some((
            Layer::Attention {
                tensors,
                steps,
                axis: softmax_axis(&self.nodes[softmax]),
                zeroed_rows,
            },
            own,
        ))
    }

    /// A cast from floats to floats, which DNN has no need of.
    fn is_float_cast(&self, at: usize) -> bool {
        let is_float =
            |value: Option<&Value>| value.and_then(|it| it.ty).is_some_and(Type::is_float);
        self.nodes[at].op == "Cast" && is_float(self.input(at, 0)) && is_float(self.result(at))
    }

    /// PyTorch gives zeros to a query that sees no key, as DNN does.
    fn nan_to_zero(&self, softmax: usize) -> Option<[usize; 2]> {
        let weights = self.result(softmax)?.id;
        let &[test, choice] = &self.consumers.get(&weights)?[..] else { return None };
        let is_match = self.nodes[choice].op == "Where"
            && self.next(test) == Some(choice)
            && self.made_by(self.input(choice, 0)?, "IsNaN") == Some(test)
            && scalar(self.input(choice, 1)?) == Some(0.0)
            && self.input(choice, 2)?.id == weights;
        is_match.then_some([test, choice])
    }

    /// The matmul from which a value comes, the steps since, and all of those nodes.
    fn scores(&self, value: &Value, depth: usize) -> Option<(usize, Vec<ScoreStep>, Vec<usize>)> {
        let at = *self.producers.get(&value.id)?;
        let op = &*self.nodes[at].op;
        if op == "MatMul" {
            return Some((at, Vec::new(), vec![at]));
        }
        (0..self.nodes[at].inputs.len().min(3)).filter(|_| depth > 0).find_map(|side| {
            let step = match (op, side) {
                ("Add", _) => Some(ScoreStep::Add(self.input(at, 1 - side)?.id)),
                ("Mul", _) => Some(ScoreStep::Mul(self.input(at, 1 - side)?.id)),
                ("Div", 0) => Some(ScoreStep::Div(self.input(at, 1)?.id)),
                ("Where", 1 | 2) => {
                    let low = scalar(self.input(at, 3 - side)?).filter(|low| *low <= -1e30)?;
                    Some(ScoreStep::Mask { condition: self.input(at, 0)?.id, when: side == 2, low })
                }
                _ if self.is_float_cast(at) => None,
                _ => return None,
            };
            let from = self.input(at, side)?;
            self.next(*self.producers.get(&from.id)?)?;
            let (matmul, mut steps, mut own) = self.scores(from, depth - 1)?;
            steps.extend(step);
            own.push(at);
            Some((matmul, steps, own))
        })
    }
}
