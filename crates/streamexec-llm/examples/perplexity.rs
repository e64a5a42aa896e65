//! What quantising costs a model, on a text of your choice.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use streamexec_llm::{Checkpoint, Model, Tokenizer, Weights, hub};

/// Prints a model's perplexity with each format of weights. The text is read in parts of 512 tokens.
#[derive(Parser)]
struct Arguments {
    file: PathBuf,
    #[arg(long, value_name = "SPEC", default_value = "auto")]
    device: String,
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
}

fn main() -> Result<()> {
    let Arguments { file, device, model } = Arguments::parse();
    let text = std::fs::read_to_string(&file)
        .with_context(|| format!("cannot read {}", file.display()))?;
    let (folder, executor) = (hub::folder(&model)?, streamexec::open(&device)?);
    // SAFETY: nothing writes a model's file once it has its name.
    let (checkpoint, ids) =
        (unsafe { Checkpoint::open(&folder)? }, Tokenizer::open(&folder)?.encode_plain(&text)?);
    ensure!(ids.len() > 1, "{} has no token to predict", file.display());
    for weights in [Weights::Stored, Weights::Q8_0, Weights::Q4_0] {
        let model = Model::load(&executor, &checkpoint, weights)?;
        let parts =
            ids.chunks(model.config().context.min(512)).map(|part| model.log_probabilities(part));
        let all = parts.collect::<Result<Vec<_>>>()?.concat();
        let perplexity = (-all.iter().sum::<f64>() / all.len() as f64).exp();
        println!("{weights:?}: {perplexity:.3} over {} tokens", all.len());
    }
    Ok(())
}
