//! Reads many tokens of one text at once, in blocks of a page.

use streamexec::{Buffer, Claims, Grid, Result, Rows, Stream};

use crate::cache::Cache;
use crate::format::Format;
use crate::kernels::PAGE;
use crate::model::{Chosen, Input, Model};
use crate::products::Finish;
use crate::weights::{Linear, Norm};

/// The most tokens of one text that are read at once.
pub(crate) const CHUNK: usize = 8 * PAGE;

/// Some tokens on their way through the model.
pub(crate) struct Prompt<'a> {
    model: &'a Model,
    stream: &'a Stream,
    /// The last block is filled up with the last token.
    inputs: Buffer<Input>,
    len: usize,
    x: Buffer<f32>,
}

impl<'a> Prompt<'a> {
    /// Queues all layers. The inputs start at a page, and `pages` are those of the whole text.
    pub fn read(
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
        let (queries, heard) =
            (own.features(config.heads * config.head)?, own.features(config.heads * config.head)?);
        for (at, layer) in (0i64..).zip(&model.layers) {
            let qkv = own.after_norm(&layer.norms[0], &layer.qkv, Finish::Store)?;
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
                let args = (queries.read(), from_cache, table.read(), earlier, at, heard.write());
                stream.launch(&attend, Grid::groups_2d(config.heads, blocks), args)?;
            }
            own.product(&heard, &layer.attention_out, Finish::Add, &own.x)?;
            let inner = own.after_norm(&layer.norms[1], &layer.mlp_up, model.activation())?;
            own.product(&inner, &layer.mlp_down, Finish::Add, &own.x)?;
        }
        Ok(own)
    }

    fn features(&self, count: usize) -> Result<Buffer<f32>> {
        self.stream.alloc(self.inputs.len() * count)
    }

    fn product(
        &self,
        x: &Buffer<f32>,
        linear: &Linear,
        finish: Finish,
        y: &Buffer<f32>,
    ) -> Result<()> {
        match self.model.uses_blas && linear.matrices[0].format == Format::F32 {
            true => self.model.kernels.gemm(self.stream, x, linear, finish, y),
            false => self.model.kernels.tiles(self.stream, x, linear, finish, y),
        }
    }

    fn after_norm(&self, norm: &Norm, linear: &Linear, finish: Finish) -> Result<Buffer<f32>> {
        let (normal, y) = (self.features(linear.inputs)?, self.features(linear.outputs(finish))?);
        let args = (self.x.read(), norm.gain.read(), norm.shift.read(), normal.write());
        // SAFETY: all have the model's width.
        unsafe {
            self.stream.launch(
                &self.model.kernels.get("norm")?,
                Grid::groups(self.inputs.len() / PAGE),
                args,
            )?
        };
        self.product(&normal, linear, finish, &y).map(|()| y)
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
        self.after_norm(&self.model.last_norm, &self.model.output, Finish::Store)
    }
}
