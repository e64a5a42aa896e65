//! The command that answers a message.

mod common;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use streamexec::PluginConfig;
use streamexec_llm::{Model, Weights};

const DEFAULT_TOKENS: usize = 512;

/// Answers a message with a language model, on any device.
#[derive(Parser)]
#[command(after_help = "Examples:
  streamexec-llm \"Explain what a GPU is in one sentence.\"
  streamexec-llm --device opencl --weights q8_0 --raw --tokens 20 -- \"Once upon a time\"")]
struct Arguments {
    /// The message, or with --raw the text to continue
    prompt: String,
    /// A folder, or a name on the Hugging Face Hub. It has to be a Llama or a GPT-2
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// How the matrices are kept on the device
    #[arg(long, value_name = "FORMAT", default_value = "stored", ignore_case = true)]
    weights: Weights,
    /// Leave out the model's chat template
    #[arg(long)]
    raw: bool,
    /// The most tokens to make [default: 512, or what the context has room for]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    #[command(flatten)]
    common: common::Common,
}

fn main() -> ExitCode {
    common::status(run(Arguments::parse()))
}

fn run(Arguments { prompt, model, weights, raw, tokens, common }: Arguments) -> Result<()> {
    anyhow::ensure!(!prompt.is_empty(), "the prompt is empty");
    let executor = common.open_device(PluginConfig::new())?;
    let (checkpoint, tokenizer) = common::open_model(&model)?;
    let (before, ids) = match raw || !tokenizer.can_chat() {
        true => (&*prompt, tokenizer.encode(&prompt)?),
        false => ("", tokenizer.encode_chat(&prompt)?),
    };
    let tokens = tokens.unwrap_or(DEFAULT_TOKENS.min(checkpoint.config().room_after(&ids)));
    checkpoint.config().check_prompt(&ids, tokens)?;
    let model = Model::load(&executor, &checkpoint, weights)?;
    if !raw && !tokenizer.can_chat() {
        writeln!(io::stderr(), "The model has no chat template, so it continues the text.")?;
    }
    let (made, common::Speeds { prompt, answer }) =
        common.generate(&model, &tokenizer, before, &ids, tokens)?;
    let (name, read, made) = (&executor.description().name, ids.len(), made.len());
    if made > 0 {
        writeln!(
            io::stderr(),
            "{executor} ({name}): read {read} tokens at {prompt:.0} a second, and made {made} at {answer:.0} a second"
        )?;
    }
    Ok(())
}
