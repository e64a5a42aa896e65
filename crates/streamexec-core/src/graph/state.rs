//! What a graph's next replay does, and which of that the backend has graphs for.
//!
//! A backend's graph cannot be changed, and making one costs more than a replay saves. So a command
//! that has ever been changed runs by itself, between graphs of the others, until nothing has
//! changed for some replays.

use std::collections::HashSet;
use std::sync::Arc;

use super::index::Index;
use super::node::Node;
use super::uses;
use crate::contract::executor::StreamRequest;
use crate::contract::monitor::Monitor;
use crate::contract::stream::Graph;
use crate::device::config::Priority;
use crate::error::{Error, Result, invalid};
use crate::executor::Executor;
use crate::fork::ParentOwned;
use crate::kernel::args::Arg;
use crate::kernel::module::Module;
use crate::memory::view::View;
use crate::order::command::{Plan, Step, Work};
use crate::order::issue::Issuer;
use crate::order::tracker::Mode;
use crate::tuning::REPLAYS_BEFORE_CAPTURE;

pub(super) struct State {
    /// Absent after a change. It comes first, to be dropped before its kernels.
    ready: Option<Ready>,
    /// The replays since the last change.
    unchanged: usize,
    /// A graph for each run of commands that have never changed. Cleared when one of those changes.
    runs: Option<Vec<Arc<Step>>>,
    uses: Option<Arc<[(View, Mode)]>>,
    nodes: Vec<Node>,
    index: Index,
    /// Each variable's id with a node that has it, sorted.
    variables: Vec<(u32, usize)>,
    modules: Arc<[Module]>,
    /// The blocks that nothing outside the graph sees.
    private: HashSet<usize>,
}

#[derive(Clone)]
pub(crate) struct Ready {
    pub plan: Arc<Plan>,
    pub uses: Arc<[(View, Mode)]>,
    pub modules: Arc<[Module]>,
}

impl State {
    pub fn new(executor: &Executor, mut nodes: Vec<Node>, private: HashSet<usize>) -> Result<Self> {
        let (index, runs, mut variables) = (Index::of(&nodes), None, Vec::new());
        for (at, node) in nodes.iter_mut().enumerate() {
            variables.extend(node.args_mut().iter().filter_map(|arg| Some((arg.variable()?, at))));
        }
        variables.sort_unstable();
        let mut seen = HashSet::new();
        let modules = nodes
            .iter()
            .filter_map(Node::module)
            .filter(|it| seen.insert(it.id()))
            .cloned()
            .collect();
        let mut state = Self {
            ready: None,
            unchanged: REPLAYS_BEFORE_CAPTURE,
            runs,
            uses: None,
            nodes,
            index,
            variables,
            modules,
            private,
        };
        state.ready(executor).map(|_| state)
    }

    pub fn is_native(&self) -> bool {
        self.ready.as_ref().is_some_and(|ready| ready.plan.native().is_some())
    }

    pub fn ready(&mut self, executor: &Executor) -> Result<Ready> {
        let ready = match &self.ready {
            Some(ready) => ready.clone(),
            None => self.prepare(executor).map(|ready| self.ready.insert(ready).clone())?,
        };
        self.unchanged = self.unchanged.saturating_add(1);
        if self.unchanged > REPLAYS_BEFORE_CAPTURE {
            make_native(executor, &ready.plan);
        }
        Ok(ready)
    }

    fn prepare(&mut self, executor: &Executor) -> Result<Ready> {
        self.nodes.iter_mut().try_for_each(|node| node.compile(executor))?;
        let views = || self.nodes.iter().flat_map(|node| &node.compiled).flat_map(|it| &it.views);
        let uses =
            self.uses.get_or_insert_with(|| uses::merged(views(), &self.private).into()).clone();
        let steps = |nodes: &[Node]| {
            Vec::from_iter(nodes.iter().flat_map(|node| &node.compiled).map(|it| it.step.clone()))
        };
        let plan = |nodes, pieces| Plan::new(pieces, steps(nodes));
        let parts = || self.nodes.chunk_by(|a, b| a.has_changed == b.has_changed);
        let is_run =
            |part: &&[Node]| !part[0].has_changed && (2..self.nodes.len()).contains(&part.len());
        let run = |part| {
            let plan = plan(part, steps(part));
            make_native(executor, &plan);
            Arc::new(Step(Work::Graph(plan), Vec::new()))
        };
        let mut runs =
            self.runs.get_or_insert_with(|| parts().filter(is_run).map(run).collect()).iter();
        let pieces = parts().flat_map(|part| {
            if is_run(&part) { Vec::from_iter(runs.next().cloned()) } else { steps(part) }
        });
        Ok(Ready { plan: plan(&self.nodes, pieces.collect()), uses, modules: self.modules.clone() })
    }

    fn changed(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        (self.ready, self.unchanged, node.compiled) = (None, 0, None);
        self.runs.take_if(|_| !node.has_changed);
        node.has_changed = true;
    }

    /// The two must be as long as each other, and not empty.
    pub fn bind(&mut self, recorded: &View, other: &View) -> Result<()> {
        let uses = self.index.within(recorded)?;
        if uses.iter().any(|it| self.nodes[it.node].is_indirect(it.argument)) {
            return Err(invalid!("a command reaches it indirectly, and would go on doing so"));
        }
        let needed = uses.iter().map(|it| self.nodes[it.node].views[it.argument].0.alignment).max();
        if let Some(needed) =
            needed.filter(|needed| !recorded.offset.abs_diff(other.offset).is_multiple_of(*needed))
        {
            return Err(invalid!(
                "the other buffer is not aligned to {needed} bytes as the recorded one is"
            ));
        }
        let part =
            |bytes: &std::ops::Range<usize>| other.part(bytes.start - recorded.offset, bytes.len());
        for (node, argument, view) in
            Vec::from_iter(uses.iter().map(|it| (it.node, it.argument, part(&it.bytes))))
        {
            self.nodes[node].bound[argument] = Some(view);
            self.changed(node);
        }
        self.uses = None;
        Ok(())
    }

    pub fn set(&mut self, value: Arg<'static>) -> Result<()> {
        let [first, end] = [0, usize::MAX]
            .map(|node| self.variables.partition_point(|it| *it < (value.variable, node)));
        for at in first..end {
            let node = self.variables[at].1;
            self.nodes[node].args_mut().iter_mut().for_each(|arg| arg.set(value));
            self.changed(node);
        }
        if first == end { Err(invalid!("the graph was not recorded with it")) } else { Ok(()) }
    }
}

/// Captures the plan as a backend's graph. If that fails, core replays command by command, and then
/// runs into any real error again.
fn make_native(executor: &Executor, plan: &Plan) {
    let warn = |error: &Error| tracing::warn!(%error, "the driver did not take a graph");
    plan.native.get_or_init(|| {
        capture(executor, plan).inspect_err(warn).ok().flatten().map(ParentOwned::new)
    });
}

fn capture(executor: &Executor, plan: &Plan) -> Result<Option<Box<dyn Graph>>> {
    let (context, monitor) = (executor.context(), Monitor::new(executor.platform_name().into(), 0));
    let copies_rows = context.description.capabilities.copy_2d;
    let request = StreamRequest::new(Priority::Normal, monitor.clone());
    context.backend.capture(&request, &mut |native| {
        let issuer = Issuer { native, copies_rows };
        // SAFETY: this stream runs nothing. Each replay is ordered, and the plan keeps the rest.
        plan.steps.iter().try_for_each(|step| unsafe { issuer.run(1, &step.0, &mut 0) })?;
        monitor.failure(1).map_or(Ok(()), Err)
    })
}
