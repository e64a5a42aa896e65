//! The weights on a device, and the two ends of the forward pass: embedding and sampling.
//!
//! Launches in this crate rest on three things: weights are checked against the model's shape when
//! they are loaded, tokens are below its vocabulary, and each position has a page.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use streamexec::{Buffer, Executor, Grid, Stream};

use crate::checkpoint::Checkpoint;
use crate::config::{Config, Family};
use crate::format::Weights;
use crate::kernels::Kernels;
use crate::matmul::Epilogue;
use crate::names::OUTPUT;
use crate::weights::{Linear, Loader, Matrix, Norm};

/// A token's id and position, and the bits of the temperature and the draw that choose the next.
pub(crate) type Input = [u32; 4];
/// A token's id, and the bits of the largest logit.
pub(crate) type Chosen = [u32; 2];

/// A generated token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    /// The token that was chosen.
    pub id: u32,
    /// The largest logit, which a sampled token need not have.
    pub top_logit: f32,
}

pub(crate) struct Layer {
    pub norms: [Norm; 2],
    pub qkv: Linear,
    pub attention_out: Linear,
    pub mlp_up: Linear,
    pub mlp_down: Linear,
}

/// A model on a device. Its weights are frozen, so any number of threads can generate with it.
pub struct Model {
    pub(crate) kernels: Kernels,
    /// The embedding tables: of tokens, and for GPT-2 of positions.
    embeddings: Vec<Matrix>,
    frequencies: Buffer<f32>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) last_norm: Norm,
    pub(crate) output: Linear,
    pub(crate) uses_blas: bool,
}

impl Model {
    /// Puts the weights on the device. Kernels are compiled when they are first needed.
    ///
    /// # Errors
    /// A tensor is missing or has another shape or type, 32 does not divide the width of a matrix
    /// that is to be quantised, or the device is full.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, Model, Weights, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Q4_0)?;
    /// assert_eq!(model.config(), checkpoint.config());
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn load(executor: &Executor, checkpoint: &Checkpoint, weights: Weights) -> Result<Self> {
        let (config, stream) = (checkpoint.config(), &executor.stream()?);
        stream.set_name("loading");
        let mut loader = Loader { stream, checkpoint, weights, adopted: HashMap::new() };
        let has = |name: &str| checkpoint.has(&format!("{name}.weight"));
        let ((tokens, positions, last_norm), shape) =
            (config.outer_names(), [config.vocabulary, config.width]);
        // Of two tied tensors, a save keeps either.
        let first = if config.is_tied && !has(tokens) && has(OUTPUT) { OUTPUT } else { tokens };
        let mut embeddings = vec![loader.matrix(first, shape, false, weights)?];
        // Where a tied Llama's file has both, Transformers uses both.
        let has_both = config.family == Family::Llama && has(tokens) && has(OUTPUT);
        let output = match config.is_tied && !has_both {
            true => embeddings[0].clone(),
            false => loader.matrix(OUTPUT, shape, false, weights)?,
        };
        if let Some(name) = positions {
            embeddings.push(loader.matrix(
                name,
                [config.context, config.width],
                false,
                Weights::Stored,
            )?);
        }
        let mut layers = Vec::new();
        for names in (0..config.layers).map(|at| config.layer_names(at)) {
            let norms = [loader.norm(&names.norms[0])?, loader.norm(&names.norms[1])?];
            let [qkv, out, up, down] = names.linears.each_ref().map(|names| loader.linear(names));
            layers.push(Layer {
                norms,
                qkv: qkv?,
                attention_out: out?,
                mlp_up: up?,
                mlp_down: down?,
            });
        }
        let [next, _] = config.layer_names(config.layers).norms;
        ensure!(
            config.family == Family::Gpt2 || !has(&next),
            "the model has {next}.weight, but num_hidden_layers is {}",
            config.layers
        );
        let model = Self {
            kernels: Kernels::new(executor, config),
            embeddings,
            frequencies: stream.upload(&config.frequencies)?,
            layers,
            last_norm: loader.norm(last_norm)?,
            output: Linear { matrices: vec![output], inputs: config.width, bias: stream.alloc(0)? },
            uses_blas: false,
        };
        Ok(stream.synchronize().map(|()| model)?)
    }

    /// Makes prefill use the executor's provider of BLAS for matmuls with weights of `f32`.
    #[must_use]
    pub fn with_blas(self) -> Self {
        Self { uses_blas: true, ..self }
    }

    /// The model's shape.
    pub fn config(&self) -> &Config {
        &self.kernels.config
    }

    pub(crate) fn activation(&self) -> Epilogue {
        if self.config().family == Family::Gpt2 { Epilogue::Gelu } else { Epilogue::Gate }
    }

    /// Gives the first activations, and RoPE's cosines and sines. In both, blocks of `side_by_side`
    /// tokens are interleaved, feature by feature.
    pub(crate) fn embed(
        &self,
        stream: &Stream,
        inputs: &Buffer<Input>,
        side_by_side: usize,
    ) -> streamexec::Result<[Buffer<f32>; 2]> {
        let (config, grid, fields) =
            (self.config(), Grid::groups(inputs.len()), inputs.cast::<u32>()?);
        let (x, angles) = (
            stream.alloc(inputs.len() * config.width)?,
            stream.alloc(inputs.len() * 2 * self.frequencies.len())?,
        );
        for (field, table) in self.embeddings.iter().enumerate() {
            let args = (
                fields.read(),
                field as i32,
                table.bytes.read(),
                config.width as i64,
                side_by_side as i64,
                x.write(),
            );
            // SAFETY: see the invariants at the top of this module.
            unsafe {
                stream.launch(
                    &self.kernels.matrix_kernel("embed", table.format, &[])?,
                    grid,
                    args,
                )?
            };
        }
        if !angles.is_empty() {
            let args =
                (fields.read(), self.frequencies.read(), side_by_side as i64, angles.write());
            // SAFETY: there is a frequency for each pair of a head's features.
            unsafe { stream.launch(&self.kernels.get("rope_angles")?, grid, args)? };
        }
        Ok([x, angles])
    }

    /// Chooses the token that follows each input, from the last layer's `[token][feature]`.
    pub(crate) fn choose(
        &self,
        stream: &Stream,
        inputs: &Buffer<Input>,
        x: &Buffer<f32>,
        chosen: &Buffer<Chosen>,
    ) -> streamexec::Result<()> {
        let logits = stream.alloc(inputs.len() * self.config().vocabulary)?;
        self.kernels.dots(
            stream,
            x,
            Some(&self.last_norm),
            &self.output,
            Epilogue::Store,
            &logits,
        )?;
        let (fields, chosen) = (inputs.cast::<u32>()?, chosen.cast::<u32>()?);
        // SAFETY: all three have a row for each input.
        unsafe {
            stream.launch(
                &self.kernels.get("choose")?,
                Grid::groups(inputs.len()),
                (fields.read(), logits.read(), chosen.write()),
            )
        }
    }
}
