//! The command that continues a text.

mod common;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use streamexec::PluginConfig;
use streamexec_llm::{Model, Weights};

/// Continues a text with GPT-2, on any device.
#[derive(Parser)]
#[command(
    name = "streamexec-gpt2",
    after_help = "Examples:
  streamexec-gpt2 \"The best device layer\"
  streamexec-gpt2 --device opencl --temperature 0.8 --seed 1 -- \"Once upon a time\""
)]
struct Arguments {
    /// The text to continue
    prompt: String,
    /// A folder, or a name on the Hugging Face Hub such as openai-community/gpt2
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: PathBuf,
    /// How many tokens to make
    #[arg(long, value_name = "N", default_value_t = 40)]
    tokens: usize,
    /// Read the prompt with this provider of BLAS, in place of the model's own kernels
    #[arg(long, value_name = "PROVIDER")]
    blas: Option<String>,
    #[command(flatten)]
    common: common::Common,
}

fn main() -> ExitCode {
    common::status(run(Arguments::parse()))
}

fn run(Arguments { prompt, model, tokens, blas, common }: Arguments) -> Result<()> {
    let executor = common
        .open_device(blas.iter().fold(PluginConfig::new(), |all, name| all.with("blas", name)))?;
    let (checkpoint, tokenizer) = common::open_model(&model)?;
    let ids = tokenizer.encode_plain(&prompt)?;
    checkpoint.config().check_prompt(&ids, tokens)?;
    let model = Model::load(&executor, &checkpoint, Weights::Stored)?;
    let model = if blas.is_some() { model.with_blas() } else { model };
    common.generate(&model, &tokenizer, &prompt, &ids, tokens).map(drop)
}
