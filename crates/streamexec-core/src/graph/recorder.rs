//! Collects the commands of a stream that records.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use crate::sync::{Mutex, rank};
use crate::tuning::TEMPORARIES_PER_SEARCH;

use super::node::Node;
use super::temporary::Temporary;
use crate::error::{Result, invalid};
use crate::executor::Executor;
use crate::fork;
use crate::memory::view::View;
use crate::order::command::Shape;
use crate::pool::block::Location;
use crate::pool::cache::User;

pub(crate) struct Recorder {
    executor: Executor,
    /// Gone once the graph has been made.
    recording: Mutex<Option<Recording>, { rank::GRAPH }>,
}

#[derive(Default)]
struct Recording {
    nodes: Vec<Node>,
    /// By their blocks.
    temporaries: HashMap<usize, Temporary>,
    /// The temporaries' blocks, with the most recently handed out last.
    order: VecDeque<usize>,
    /// For each block, how many references to it the nodes have.
    node_refs: HashMap<usize, usize>,
}

/// Whether only the recording still has a temporary.
fn is_dropped(Temporary { whole, .. }: &Temporary, node_refs: &HashMap<usize, usize>) -> bool {
    Arc::strong_count(&whole.block) == 1 + node_refs.get(&whole.block_id()).unwrap_or(&0)
}

impl Recording {
    fn add(&mut self, node: Node) -> Result<()> {
        let Recording { nodes, temporaries, node_refs, .. } = self;
        let uses = || node.compiled.iter().flat_map(|it| &it.views);
        // Another buffer may be unmapped, or bound to another, in time for a replay.
        for (view, mode) in uses().filter(|(view, _)| view.len > 0) {
            if temporaries.contains_key(&view.block_id()) {
                view.block.tracker.lock().check_unguarded(&view.range(), *mode)?;
            }
        }
        for (view, mode) in uses() {
            if let Some(temporary) = temporaries.get_mut(&view.block_id()) {
                temporary.add_recorded(
                    view.range(),
                    *mode,
                    node.reaches_indirectly(view.block_id()),
                );
            }
        }
        for (view, _) in node.views.iter().chain(uses()) {
            *node_refs.entry(view.block_id()).or_default() += 1;
        }
        nodes.push(node);
        Ok(())
    }

    /// A view of `bytes` bytes in the smallest of the recent temporaries that can be reused.
    fn reuse(&mut self, bytes: usize) -> Option<View> {
        let suits = |(at, block): (usize, &usize)| {
            let temporary = self.temporaries.get_mut(block)?;
            let fits = (bytes..=bytes.saturating_mul(2)).contains(&temporary.whole.len);
            (fits && is_dropped(temporary, &self.node_refs) && temporary.can_move())
                .then_some((at, temporary.whole.len))
        };
        let latest = self.order.iter().enumerate().rev().take(TEMPORARIES_PER_SEARCH);
        let (at, _) = latest.filter_map(suits).min_by_key(|(_, len)| *len)?;
        let block = self.order.remove(at)?;
        self.order.push_back(block);
        let temporary = self.temporaries.get_mut(&block)?;
        temporary.reuse(self.nodes.len());
        Some(temporary.whole.with_block_range(0..bytes))
    }
}

impl Recorder {
    pub fn new(executor: &Executor) -> Self {
        Self { executor: executor.clone(), recording: Mutex::new(Some(Recording::default())) }
    }

    fn with_recording<R>(&self, work: impl FnOnce(&mut Recording) -> Result<R>) -> Result<R> {
        self.executor.check()?;
        work(
            self.recording
                .lock()
                .as_mut()
                .ok_or_else(|| invalid!("the stream's graph has been made"))?,
        )
    }

    pub fn add(&self, mut node: Node) -> Result<()> {
        self.executor.check()?;
        node.ranges = crate::trace::range::open_on(self);
        node.compile(&self.executor)?;
        self.with_recording(|recording| recording.add(node))
    }

    /// A graph's commands run in order, so a temporary that the user has dropped can be reused,
    /// if only those commands have used it.
    pub fn allocate<T>(&self, len: usize) -> Result<View> {
        let bytes = len.saturating_mul(size_of::<T>());
        if let Some(again) = self.with_recording(|recording| Ok(recording.reuse(bytes)))? {
            return again.cast::<T>();
        }
        let made = View::allocate::<T>(&self.executor, Location::Device, len, User::Unknown)?;
        self.with_recording(|recording| {
            recording.order.push_back(made.block_id());
            recording.temporaries.insert(made.block_id(), Temporary::new(made.clone()));
            Ok(made)
        })
    }

    /// Ends a recording of which no graph will be made.
    pub fn abandon(&self) {
        if !fork::in_child() {
            let _dropped_after_the_lock = self.recording.lock().take();
        }
    }

    /// Gives the nodes, and the blocks of the temporaries that the user has not kept.
    pub(super) fn finish(&self) -> Result<(Vec<Node>, HashSet<usize>)> {
        self.executor.check()?;
        let Recording { mut nodes, mut temporaries, node_refs, .. } =
            self.recording.lock().take().unwrap_or_default();
        let report = |error| self.executor.status().report(error, "record a graph");
        let (mut private, mut moved, mut numbered) = (HashSet::new(), HashMap::new(), Vec::new());
        for (block, temporary) in &mut temporaries {
            // In this order, since another thread may use it until it is dropped.
            let is_dropped = is_dropped(temporary, &node_refs);
            temporary.check().map_err(report)?;
            let inputs =
                if is_dropped { temporary.inputs_to_copy().map_err(report)? } else { None };
            let is_seen = !is_dropped || temporary.has_direct_use();
            private.extend(is_dropped.then_some(*block));
            // Whoever sees the memory must not see the temporaries that had it before.
            let until = match inputs {
                Some(_) => Some(nodes.len()),
                None => temporary.reused_at.filter(|_| is_seen),
            };
            let Some(until) = until else { continue };
            let whole = &temporary.whole;
            let other =
                View::allocate::<u8>(&self.executor, Location::Device, whole.len, User::Unknown)?;
            for bytes in inputs.into_iter().flatten() {
                let (from, to) =
                    (whole.with_block_range(bytes.clone()), other.with_block_range(bytes));
                let copy = Node::copy(&from, &to, Shape::linear(from.len));
                numbered.push((temporary.reused_at.unwrap_or(0), copy));
            }
            private.insert(other.block_id());
            moved.insert(*block, (until, other));
        }
        for (at, node) in nodes.iter_mut().enumerate() {
            for (view, _) in &mut node.views {
                if let Some((_, other)) =
                    moved.get(&view.block_id()).filter(|(until, _)| at < *until)
                {
                    (*view, node.compiled) = (other.with_block_range(view.range()), None);
                }
            }
        }
        // Each copy goes before the node that has its number.
        numbered.extend(nodes.into_iter().enumerate());
        numbered.sort_by_key(|(at, _)| *at);
        let nodes = Vec::from_iter(numbered.into_iter().map(|(_, node)| node));
        // A block that no node keeps is about to go, and a buffer that is bound later may get its id.
        let views = nodes.iter().flat_map(|node| &node.views);
        let private =
            views.map(|(view, _)| view.block_id()).filter(|id| private.contains(id)).collect();
        Ok((nodes, private))
    }
}
