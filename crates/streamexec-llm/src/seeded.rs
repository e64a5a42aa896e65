//! Models with weights from a seed, for tests and for machines that cannot download any.

use std::fs;
use std::path::Path;

use anyhow::Result;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::checkpoint::{CONFIG, WEIGHTS};
use crate::config::{Config, Family};
use crate::format::Format;
use crate::names::OUTPUT;

/// The shape of `distilbert/distilgpt2`.
pub fn distilgpt2() -> Value {
    json!({ "n_embd": 768, "n_head": 12, "n_layer": 6, "n_positions": 1024, "vocab_size": 50257 })
}

/// The shape of `HuggingFaceTB/SmolLM2-135M-Instruct`.
pub fn smollm2() -> Value {
    json!({
        "model_type": "llama", "dtype": "bfloat16", "hidden_size": 576, "intermediate_size": 1536,
        "num_attention_heads": 9, "num_key_value_heads": 3, "num_hidden_layers": 30, "vocab_size": 49152,
        "max_position_embeddings": 8192, "rope_theta": 100000, "tie_word_embeddings": true,
    })
}

/// The shape of a tiny GPT-2, with sizes that no tile or vector divides.
pub fn tiny_gpt2() -> Value {
    json!({ "n_embd": 21, "n_head": 3, "n_layer": 2, "n_positions": 19, "vocab_size": 301 })
}

/// The shape of a tiny Llama, with rows of one, two and three blocks of 32, and a context of three
/// pages.
pub fn tiny_llama() -> Value {
    json!({
        "model_type": "llama", "dtype": "bfloat16", "hidden_size": 32, "intermediate_size": 96, "head_dim": 16,
        "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2, "vocab_size": 101,
        "max_position_embeddings": 140,
    })
}

/// Writes a `config.json`, and random weights of its `dtype`, scaled so that every layer affects
/// the output.
///
/// # Errors
/// The configuration is not supported, or a file cannot be written.
///
/// ```
/// # use streamexec_llm::{Checkpoint, Family, seeded};
/// let folder = tempfile::tempdir()?;
/// seeded::save(&seeded::tiny_gpt2(), 7, folder.path())?;
/// // SAFETY: nothing writes those files any more.
/// let checkpoint = unsafe { Checkpoint::open(folder.path())? };
/// assert_eq!(checkpoint.config().family, Family::Gpt2);
/// # Ok::<(), anyhow::Error>(())
/// ```
pub fn save(json: &Value, seed: u64, folder: &Path) -> Result<()> {
    let config = Config::parse(json)?;
    let (format, dtype) = match json["dtype"].as_str() {
        Some("bfloat16") => (Format::Bf16, Dtype::BF16),
        Some("float16") => (Format::F16, Dtype::F16),
        _ => (Format::F32, Dtype::F32),
    };
    let (mut random, mut tensors) = (fastrand::Rng::with_seed(seed), Vec::new());
    let is_gpt2 = config.family == Family::Gpt2;
    let mut add =
        |name: &str, shape: &[usize], mean: f32, amplitude: f32, biases: Option<usize>| {
            let bias = biases.filter(|_| is_gpt2).map(|len| ("bias", vec![len], 0.0, 0.2));
            for (part, shape, mean, amplitude) in
                [("weight", shape.to_vec(), mean, amplitude)].into_iter().chain(bias)
            {
                let values = (0..shape.iter().product::<usize>())
                    .map(|_| mean + amplitude * (2.0 * random.f32() - 1.0));
                let mut bytes = Vec::new();
                format.append_row(&Vec::from_iter(values), &mut bytes);
                tensors.push((format!("{name}.{part}"), shape, bytes));
            }
        };
    let amplitude = |inputs: usize| if is_gpt2 { 3.0 } else { 2.0 } / (inputs as f32).sqrt();
    let (width, (tokens, positions, last_norm)) = (config.width, config.outer_names());
    for name in [tokens].into_iter().chain((!config.is_tied).then_some(OUTPUT)) {
        add(name, &[config.vocabulary, width], 0.0, amplitude(width), None);
    }
    positions.into_iter().for_each(|name| add(name, &[config.context, width], 0.0, 1.0, None));
    add(last_norm, &[width], 1.0, 0.2, Some(width));
    for layer in (0..config.layers).map(|at| config.layer_names(at)) {
        layer.norms.iter().for_each(|name| add(name, &[width], 1.0, 0.2, Some(width)));
        for (parts, inputs) in layer.linears {
            for (name, outputs) in parts {
                let shape = if is_gpt2 { [inputs, outputs] } else { [outputs, inputs] };
                add(&name, &shape, 0.0, amplitude(inputs), Some(outputs));
            }
        }
    }
    let views = tensors.iter().map(|(name, shape, bytes)| {
        TensorView::new(dtype, shape.clone(), bytes).map(|it| (name, it))
    });
    safetensors::serialize_to_file(
        views.collect::<Result<Vec<_>, _>>()?,
        None,
        &folder.join(WEIGHTS),
    )?;
    Ok(fs::write(folder.join(CONFIG), json.to_string())?)
}
