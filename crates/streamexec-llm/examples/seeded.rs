//! Runs models with weights from a seed, and checks a device against the host. It needs no network.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use streamexec::{PluginConfig, Selector};
use streamexec_llm::{Checkpoint, Model, Request, Token, Weights, seeded};

/// Checks SmolLM2's shape on a device in each format, and distilgpt2's with each provider of BLAS.
#[derive(Parser)]
struct Arguments {
    /// The device, such as cuda or opencl:1
    device: String,
    /// Use tiny shapes
    #[arg(long)]
    tiny: bool,
    /// Leave the Llama in this folder, for a peer to run
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
}

/// The tokens after a prompt of this length, and the tokens a second of the prompt and of the steps.
fn generate(model: &Model, len: usize, steps: usize) -> Result<(Vec<Token>, [f64; 2])> {
    let prompt =
        Vec::from_iter((0..len).map(|at| ((at * at + 11) % model.config().vocabulary) as u32));
    let (mut tokens, start) = (model.generate(Request::new(prompt, steps + 2))?, Instant::now());
    let mut all = tokens.by_ref().take(1).collect::<Result<Vec<_>>>()?;
    let reading = len as f64 / start.elapsed().as_secs_f64();
    // The first step records the graph.
    all.extend(tokens.next().transpose()?);
    let start = Instant::now();
    all.extend(tokens.collect::<Result<Vec<_>>>()?);
    Ok((all, [reading, steps as f64 / start.elapsed().as_secs_f64()]))
}

fn compare(label: &str, [model, on_host]: [&Model; 2], len: usize, tiny: bool) -> Result<()> {
    let steps = if tiny { 1 } else { 8 };
    let [(found, _), (expected, _)] =
        [generate(model, len, steps)?, generate(on_host, len, steps)?];
    let mut same = 0;
    for (found, expected) in found.iter().zip(&expected) {
        ensure!(
            (found.top_logit - expected.top_logit).abs() < 0.002,
            "{label}: {found:?}, where the host has {expected:?}"
        );
        // Two logits may be all but equal, and the texts then part.
        if found.id != expected.id {
            break;
        }
        same += 1;
    }
    ensure!(same > 1, "{label}: {found:?}, where the host has {expected:?}");
    print!("{label}, after {len} tokens: {same} of {} as on the host", found.len());
    if !tiny {
        let (_, [reading, decoding]) = generate(model, len, 64)?;
        print!("; it reads {reading:.0} a second, and makes {decoding:.0}");
    }
    println!();
    Ok(())
}

fn main() -> Result<()> {
    let Arguments { device, tiny, keep } = Arguments::parse();
    let (executor, host, scratch) =
        (streamexec::open(&device)?, streamexec::open("host")?, tempfile::tempdir()?);
    let name = &executor.description().name;
    let save = |config, folder: PathBuf| {
        std::fs::create_dir_all(&folder)?;
        // SAFETY: nothing else writes there.
        seeded::save(&config, 1, &folder).and_then(|()| unsafe { Checkpoint::open(&folder) })
    };

    let llama = save(
        if tiny { seeded::tiny_llama() } else { seeded::smollm2() },
        keep.unwrap_or(scratch.path().join("llama")),
    )?;
    for weights in [Weights::Stored, Weights::Q8_0, Weights::Q4_0] {
        let [model, on_host] = [&executor, &host].map(|it| Model::load(it, &llama, weights));
        let (model, on_host) = (model?, on_host?);
        for len in if tiny { &[5][..] } else { &[8, 512, 4096] } {
            compare(&format!("Llama, {weights:?}, on {name}"), [&model, &on_host], *len, tiny)?;
        }
    }

    let gpt2 = save(
        if tiny { seeded::tiny_gpt2() } else { seeded::distilgpt2() },
        scratch.path().join("gpt2"),
    )?;
    let on_host = Model::load(&host, &gpt2, Weights::Stored)?;
    let platform = streamexec::Manager::global().platform(executor.platform_name())?;
    for provider in platform.providers(executor.ordinal())?.iter().filter(|it| it.kind == "blas") {
        if let Some(why) = &provider.unavailable {
            println!("{}: not run: {why}", provider.name);
            continue;
        }
        let executor = Selector::new(&device)
            .with_plugins(PluginConfig::new().with("blas", &provider.name))
            .open()?;
        let model = Model::load(&executor, &gpt2, Weights::Stored)?.with_blas();
        compare(&format!("GPT-2 with {} on {name}", provider.name), [&model, &on_host], 5, tiny)?;
    }
    Ok(())
}
