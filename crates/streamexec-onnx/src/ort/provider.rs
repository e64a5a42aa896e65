//! A session's execution provider: it claims subgraphs, and prepares them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::allocator::Allocator;
use super::compute::Compute;
use super::reader::{Reader, initializer, is_final};
use super::status::{array, check, report};
use super::sys::*;
use super::{factory, hand_over, release, stream, value};
use crate::device::StreamSlot;
use crate::model::partition;
use crate::ops;
use crate::run::{Program, Subgraph, weights};
use crate::tensor::View;

#[repr(C)]
pub struct Provider {
    table: OrtEp,
    slot: Arc<StreamSlot>,
    memory: *const OrtMemoryInfo,
}

impl Provider {
    pub fn create(slot: Arc<StreamSlot>, memory: *const OrtMemoryInfo) -> *mut OrtEp {
        let table = OrtEp {
            ort_version_supported: ORT_API_VERSION,
            GetName: Some(factory::name),
            GetCapability: Some(claim),
            Compile: Some(compile),
            ReleaseNodeComputeInfos: Some(release_computes),
            CreateAllocator: Some(create_allocator),
            CreateSyncStreamForDevice: Some(create_stream),
            ..Default::default()
        };
        hand_over(Self { table, slot, memory })
    }

    /// `shared` has the weights of the graph's other subgraphs, by name.
    unsafe fn prepare(
        &self,
        graph: *const OrtGraph,
        fused: *const OrtNode,
        shared: &mut HashMap<Vec<u8>, View>,
    ) -> Result<Subgraph> {
        let mut reader = Reader::default();
        // SAFETY: the caller's promise.
        let ((_, nodes), fused) = unsafe { (reader.graph(graph)?, reader.node(fused)?) };
        let (stream, matmul_rhs_only) = (self.slot.stream()?, weights::matmul_rhs_only(&nodes));
        let mut weights = HashMap::new();
        for (name, value, info) in reader.constants() {
            if !shared.contains_key(name) {
                // SAFETY: the tensor lives as long as the graph.
                let input = unsafe { value::input(initializer(info)?) }?;
                let weight = weights::load(
                    &stream,
                    value,
                    &input,
                    matmul_rhs_only.get(&value.id) == Some(&true),
                );
                shared.insert(
                    name.to_vec(),
                    weight.with_context(|| format!("the weight {:?}", value.name))?,
                );
            }
            weights.insert(value.id, shared[name].clone());
        }
        let ends =
            [fused.inputs, fused.outputs].map(|all| all.into_iter().collect::<Option<Vec<_>>>());
        let [Some(inputs), Some(outputs)] = ends else {
            anyhow::bail!("a subgraph has an unnamed input or output")
        };
        Subgraph::new(&self.slot.executor, Program::new(nodes, [inputs, outputs], weights)?)
    }
}

unsafe extern "C" fn claim(
    _: *mut OrtEp,
    graph: *const OrtGraph,
    claims: *mut OrtEpGraphSupportInfo,
) -> Status {
    // We keep our own copy of each constant.
    let options = OrtNodeFusionOptions {
        ort_version_supported: ORT_API_VERSION,
        drop_constant_initializers: true,
    };
    // SAFETY: the nodes are the graph's, and the runtime copies their list.
    report(|| unsafe {
        if !is_final(graph)? {
            return Ok(());
        }
        let (pointers, nodes) = Reader::default().graph(graph)?;
        for subgraph in partition(&nodes, |node| !node.is_taken && ops::find(node).is_some()) {
            let own = Vec::from_iter(subgraph.into_iter().map(|at| pointers[at]));
            check((ep_api().EpGraphSupportInfo_AddNodesToFuse)(
                claims,
                own.as_ptr(),
                own.len(),
                &options,
            ))?;
        }
        Ok(())
    })
}

unsafe extern "C" fn compile(
    this: *mut OrtEp,
    graphs: *mut *const OrtGraph,
    fused: *mut *const OrtNode,
    count: usize,
    computes: *mut *mut OrtNodeComputeInfo,
    _context_nodes: *mut *mut OrtNode,
) -> Status {
    // SAFETY: it is a provider of ours, and each array has `count` entries.
    report(|| unsafe {
        let (this, mut weights) = (&*this.cast::<Provider>(), HashMap::new());
        let prepared =
            (0..count).map(|at| this.prepare(*graphs.add(at), *fused.add(at), &mut weights));
        for (at, subgraph) in prepared.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            *computes.add(at) = Compute::create(subgraph, this.slot.clone());
        }
        Ok(())
    })
}

unsafe extern "C" fn release_computes(
    _: *mut OrtEp,
    computes: *mut *mut OrtNodeComputeInfo,
    count: usize,
) {
    // SAFETY: `compile` made them.
    unsafe { array(computes, count).iter().for_each(|compute| release::<Compute, _>(*compute)) }
}

unsafe extern "C" fn create_allocator(
    this: *mut OrtEp,
    _: *const OrtMemoryInfo,
    out: *mut *mut OrtAllocator,
) -> Status {
    // SAFETY: it is a provider of ours.
    unsafe {
        let this = &*this.cast::<Provider>();
        *out = Allocator::create(this.memory, Some(this.slot.clone()));
    }
    std::ptr::null_mut()
}

unsafe extern "C" fn create_stream(
    this: *mut OrtEp,
    _: *const OrtMemoryDevice,
    out: *mut *mut OrtSyncStreamImpl,
) -> Status {
    // SAFETY: it is a provider of ours.
    report(|| unsafe {
        let this = &*this.cast::<Provider>();
        StreamSlot::new(&this.slot.executor).map(|slot| *out = stream::create(slot))
    })
}
