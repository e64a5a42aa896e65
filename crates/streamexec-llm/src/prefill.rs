//! Prefill: runs many tokens of one sequence through the model at once, in blocks of a page.

use streamexec::{Buffer, Claims, Grid, Result, Rows, Stream};

use crate::cache::Cache;
use crate::format::Format;
use crate::kernels::PAGE;
use crate::matmul::Epilogue;
use crate::model::{Chosen, Input, Model};
use crate::weights::{Linear, Norm};

/// The most tokens of one sequence that are prefilled at once.
pub(crate) const CHUNK: usize = 8 * PAGE;

/// The prefill of one chunk of a sequence.
pub(crate) struct Prefill<'a> {
    model: &'a Model,
    stream: &'a Stream,
    /// The last block is padded with the last token.
    inputs: Buffer<Input>,
    len: usize,
    x: Buffer<f32>,
}

impl<'a> Prefill<'a> {
    /// Queues all layers. The inputs start at a page, and `pages` are those of the whole sequence.
    pub fn queue(
        model: &'a Model,
        stream: &'a Stream,
        cache: &Cache,
        pages: &[u32],
        inputs: &[Input],
    ) -> Result<Self> {
        let (config, kernels, len) = (model.config(), &model.kernels, inputs.len());
        let (earlier, blocks) = (inputs[0][1] as usize / PAGE, len.div_ceil(PAGE));
        let inputs =
            stream.upload(&Vec::from_iter((0..blocks * PAGE).map(|at| inputs[at.min(len - 1)])))?;
        let [x, angles] = model.embed(stream, &inputs, PAGE)?;
        let (pages, own) = (&pages[..earlier + blocks], Self { model, stream, inputs, len, x });
        let (written, read) =
            (cache.claims(&pages[earlier..], Claims::write), cache.claims(pages, Claims::read));
        let (table, earlier) = (stream.upload(pages)?, earlier as i64);
        let (append_kv, attend) = (kernels.get("append_kv")?, kernels.get("attend_prompt")?);
        let (queries, attended) = (
            own.alloc_activations(config.heads * config.head)?,
            own.alloc_activations(config.heads * config.head)?,
        );
        for (at, layer) in (0i64..).zip(&model.layers) {
            let qkv = own.norm_and_matmul(&layer.norms[0], &layer.qkv, Epilogue::Store)?;
            let (to_cache, from_cache) =
                (cache.buffer.write().claiming(&written), cache.buffer.read().claiming(&read));
            // SAFETY: the buffers have the model's shape, and the kernels use only the claimed pages.
            unsafe {
                let args = (
                    qkv.read(),
                    angles.read(),
                    table.read(),
                    earlier,
                    at,
                    to_cache,
                    queries.write(),
                );
                stream.launch(&append_kv, Grid::groups_2d(config.kv_heads, blocks), args)?;
                let args =
                    (queries.read(), from_cache, table.read(), earlier, at, attended.write());
                stream.launch(&attend, Grid::groups_2d(config.heads, blocks), args)?;
            }
            own.matmul(&attended, &layer.attention_out, Epilogue::Add, &own.x)?;
            let inner = own.norm_and_matmul(&layer.norms[1], &layer.mlp_up, model.activation())?;
            own.matmul(&inner, &layer.mlp_down, Epilogue::Add, &own.x)?;
        }
        Ok(own)
    }

    fn alloc_activations(&self, count: usize) -> Result<Buffer<f32>> {
        self.stream.alloc(self.inputs.len() * count)
    }

    fn matmul(
        &self,
        x: &Buffer<f32>,
        linear: &Linear,
        epilogue: Epilogue,
        y: &Buffer<f32>,
    ) -> Result<()> {
        match self.model.uses_blas && linear.matrices[0].format == Format::F32 {
            true => self.model.kernels.gemm(self.stream, x, linear, epilogue, y),
            false => self.model.kernels.tiles(self.stream, x, linear, epilogue, y),
        }
    }

    fn norm_and_matmul(
        &self,
        norm: &Norm,
        linear: &Linear,
        epilogue: Epilogue,
    ) -> Result<Buffer<f32>> {
        let (normalised, y) = (
            self.alloc_activations(linear.inputs)?,
            self.alloc_activations(linear.outputs(epilogue))?,
        );
        let args = (self.x.read(), norm.gain.read(), norm.shift.read(), normalised.write());
        // SAFETY: all have the model's width.
        unsafe {
            self.stream.launch(
                &self.model.kernels.get("norm")?,
                Grid::groups(self.inputs.len() / PAGE),
                args,
            )?
        };
        self.matmul(&normalised, linear, epilogue, &y).map(|()| y)
    }

    /// Queues the choice of the token that follows the last.
    pub fn choose(&self) -> Result<Buffer<Chosen>> {
        let (stream, width, last) = (self.stream, self.model.config().width, self.len - 1);
        let (row, chosen) = (stream.alloc(width)?, stream.alloc(1)?);
        let column = self.x.view(last / PAGE * PAGE * width + last % PAGE..)?;
        stream.copy_2d(&column, &row, Rows::new(width, 1).with_source_pitch(PAGE))?;
        self.model.choose(stream, &self.inputs.view(last..=last)?, &row, &chosen).map(|()| chosen)
    }

    /// Queues every token's logits, as `[block][logit][token]`.
    pub fn logits(&self) -> Result<Buffer<f32>> {
        self.norm_and_matmul(&self.model.last_norm, &self.model.output, Epilogue::Store)
    }
}
