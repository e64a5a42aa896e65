//! Groups the nodes that we claim into subgraphs.

use std::collections::{BTreeMap, HashMap};

use super::Node;

/// The indices of each subgraph's nodes. `nodes` has producers before their consumers.
///
/// A subgraph runs as one node, so no path may leave it and come back. Each node's *stage* is the most
/// times that a path to it leaves our nodes, and those of one stage form a subgraph.
pub fn partition(nodes: &[Node], claims: impl Fn(&Node) -> bool) -> Vec<Vec<usize>> {
    let mut made_by = HashMap::<usize, (usize, bool)>::new();
    let mut stages = BTreeMap::<usize, Vec<usize>>::new();
    for (at, node) in nodes.iter().enumerate() {
        let is_ours = claims(node);
        let producers = node.input_ids().filter_map(|id| made_by.get(&id));
        let stages_after =
            producers.map(|(stage, was_ours)| stage + usize::from(*was_ours && !is_ours));
        let stage = stages_after.max().unwrap_or(0);
        made_by.extend(node.output_ids().map(|id| (id, (stage, is_ours))));
        if is_ours {
            stages.entry(stage).or_default().push(at);
        }
    }
    stages.into_values().collect()
}
