//! A decode step: runs one token of each of several sequences through the model, as one graph.

use streamexec::{Buffer, Claims, Graph, Grid, Result, Stream};

use crate::cache::Cache;
use crate::kernels::MAX_SPLITS;
use crate::matmul::Epilogue;
use crate::model::{Chosen, Input, Model};

/// It serves the same sequences for as long as it lives.
pub(crate) struct DecodeStep {
    stream: Stream,
    graph: Graph,
    inputs: Buffer<Input>,
    chosen: Buffer<Chosen>,
}

impl DecodeStep {
    /// Records the step for sequences with these pages.
    pub fn record(model: &Model, cache: &Cache, pages: &[&[u32]]) -> Result<Self> {
        let (config, kernels, tokens) = (model.config(), &model.kernels, pages.len());
        let (stream, max_pages) =
            (kernels.executor.stream()?, pages.iter().map(|own| own.len()).fold(1, usize::max));
        stream.set_name("generating");
        let table =
            pages.iter().flat_map(|own| (0..max_pages).map(|at| own[at.min(own.len() - 1)]));
        let (table, claims) =
            (stream.upload(&Vec::from_iter(table))?, cache.claims(&pages.concat(), Claims::write));
        let (inputs, chosen) = (stream.alloc(tokens)?, stream.alloc(tokens)?);
        let (attend, merge, fields) =
            (kernels.get("attend")?, kernels.get("merge_splits")?, inputs.cast::<u32>()?);

        // A long context is split among enough groups to fill the device twice.
        let max_groups = max_pages
            .min(MAX_SPLITS)
            .div_ceil(kernels.group_splits())
            .min(MAX_SPLITS / kernels.group_splits());
        let groups = (2 * kernels.units()).div_ceil(tokens * config.kv_heads).min(max_groups);
        let splits = groups * kernels.group_splits();

        let graph = kernels.executor.graph(|on| {
            let [x, angles] = model.embed(on, &inputs, 1)?;
            let features = |count: usize| on.alloc::<f32>(tokens * count);
            let (qkv, inner) =
                (features(model.layers[0].qkv.outputs(Epilogue::Store))?, features(config.inner)?);
            let (parts, attended) = (
                features(config.heads * splits * (config.head + 2))?,
                features(config.heads * config.head)?,
            );
            for (at, layer) in (0i64..).zip(&model.layers) {
                kernels.dots(on, &x, Some(&layer.norms[0]), &layer.qkv, Epilogue::Store, &qkv)?;
                let pages = cache.buffer.write().claiming(&claims);
                let args = (
                    fields.read(),
                    qkv.read(),
                    angles.read(),
                    table.read(),
                    max_pages as i64,
                    at,
                    pages,
                    parts.write(),
                );
                // SAFETY: the buffers have the model's shape, and the kernel uses only the claimed pages.
                unsafe {
                    on.launch(&attend, Grid::groups_3d(groups, config.kv_heads, tokens), args)?;
                    on.launch(
                        &merge,
                        Grid::groups_2d(config.heads, tokens),
                        (parts.read(), splits as i64, attended.write()),
                    )?;
                }
                kernels.dots(on, &attended, None, &layer.attention_out, Epilogue::Add, &x)?;
                kernels.dots(
                    on,
                    &x,
                    Some(&layer.norms[1]),
                    &layer.mlp_up,
                    model.activation(),
                    &inner,
                )?;
                kernels.dots(on, &inner, None, &layer.mlp_down, Epilogue::Add, &x)?;
            }
            model.choose(on, &inputs, &x, &chosen)
        })?;
        Ok(Self { stream, graph, inputs, chosen })
    }

    pub fn run(&self, inputs: &[Input]) -> Result<Vec<Chosen>> {
        self.stream.upload_into(inputs, &self.inputs)?;
        self.stream.replay(&self.graph)?;
        self.stream.download(&self.chosen)
    }
}
