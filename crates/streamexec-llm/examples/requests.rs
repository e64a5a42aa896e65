//! Answers several messages at once, over one KV cache.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use streamexec_llm::{Checkpoint, Model, Request, Tokenizer, Weights, hub};

/// Answers several messages at once, and prints each answer when it is whole.
#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["Name a planet.", "What is a compiler?", "Say hello in French."])]
    messages: Vec<String>,
    #[arg(long, value_name = "SPEC", default_value = "auto")]
    device: String,
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
}

fn main() -> Result<()> {
    let Arguments { messages, device, model } = Arguments::parse();
    let folder = hub::folder(&model)?;
    // SAFETY: nothing writes a model's file once it has its name.
    let (checkpoint, tokenizer) =
        (unsafe { Checkpoint::open(&folder)? }, Tokenizer::open(&folder)?);
    anyhow::ensure!(tokenizer.can_chat(), "the model has no chat template");
    let model = Model::load(&streamexec::open(&device)?, &checkpoint, Weights::Stored)?;

    let (mut batch, mut answers) = (model.batch(4096)?, BTreeMap::new());
    for message in &messages {
        let request = |ids| Request::new(ids, 100).ending_at(tokenizer.end_tokens());
        match tokenizer.encode_chat(message).and_then(|ids| batch.submit(request(ids))) {
            Ok(request) => _ = answers.insert(request, (message, Vec::new())),
            Err(error) => writeln!(stdout(), "> {message}\nrefused: {error:#}\n")?,
        }
    }
    let (start, mut made) = (Instant::now(), 0);
    while !batch.is_empty() {
        for update in batch.step() {
            let Some((message, ids)) = answers.get_mut(&update.request) else { continue };
            made += 1;
            match update.token {
                Ok(token) if !tokenizer.end_tokens().contains(&token.id) => ids.push(token.id),
                Ok(_) => {}
                Err(error) => eprintln!("{message} has failed: {error:#}"),
            }
            if update.is_last {
                writeln!(stdout(), "> {message}\n{}\n", tokenizer.decode(ids)?)?;
            }
        }
    }
    eprintln!("{made} tokens in {:.2?}", start.elapsed());
    Ok(())
}
