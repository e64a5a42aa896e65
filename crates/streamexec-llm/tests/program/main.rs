//! The commands, on real models and on broken ones.

mod hub;
mod saves;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use streamexec_llm::seeded;
use tempfile::TempDir;

fn program(path: &str, words: &[&str]) -> Command {
    let mut command = Command::new(path);
    command.env("STREAMEXEC_DEVICE", "host").args(words);
    command
}

fn gpt2(words: &[&str]) -> Command {
    program(env!("CARGO_BIN_EXE_streamexec-gpt2"), words)
}

fn llm(words: &[&str]) -> Command {
    program(env!("CARGO_BIN_EXE_streamexec-llm"), words)
}

#[track_caller]
fn text(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn report(command: &mut Command) -> Value {
    serde_json::from_str(&text(command.arg("--json"))).unwrap()
}

#[track_caller]
fn assert_refused(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && output.stdout.is_empty() && error.contains(words),
        "{error}"
    );
}

/// A model whose tokens are Greek letters and those after them.
fn tiny(config: &Value) -> TempDir {
    let (folder, ids) = (tempfile::tempdir().unwrap(), 0..config["vocab_size"].as_u64().unwrap());
    let vocabulary = Value::from_iter(('α'..).zip(ids).map(|(c, id)| (c.to_string(), id)));
    let tokenizer = json!({ "model": { "type": "BPE", "vocab": vocabulary, "merges": [] }, "decoder": { "type": "Fuse" } });
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    seeded::save(config, 3, folder.path()).unwrap();
    folder
}

/// Sets a key of a JSON file, which need not exist.
fn set(folder: &TempDir, file: &str, key: &str, value: Value) {
    let file = folder.path().join(file);
    let mut all =
        fs::read(&file).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
    all[key] = value;
    fs::write(file, all.to_string()).unwrap();
}

fn on(folder: impl AsRef<Path>, mut command: Command) -> Command {
    command.arg("--model").arg(folder.as_ref());
    command
}

/// The expected values are from PyTorch 2.16 with Transformers 5.27.
#[test]
#[ignore = "downloads distilgpt2"]
fn distilgpt2_continues_a_text_as_pytorch_does() {
    let cases = [
        (
            "The harbour master opened the log and wrote",
            [262, 3850, 284, 262, 10654, 13, 198, 198],
            [-59.657, -58.1376, -61.2459, -50.4259, -59.8496, -59.2511, -62.8909, -76.9366],
            " the letter to the captain.\n\n",
        ),
        (
            "Ångström — 京都の京都の京都の",
            [12859, 105, 32849, 121, 5641, 12859, 105, 32849],
            [-14.0081, -51.4316, -5.5757, -60.0087, -7.597, -23.5626, -64.2591, -21.4981],
            "京都の京�",
        ),
    ];
    for (prompt, ids, logits, continuation) in cases {
        let found = report(&mut gpt2(&["--tokens", "8", prompt]));
        assert_eq!((&found["ids"], &found["text"]), (&json!(ids), &json!(continuation)));
        for (at, logit) in logits.into_iter().enumerate() {
            assert!((found["top_logits"][at].as_f64().unwrap() - logit).abs() < 0.002, "{found}");
        }
        assert_eq!(
            text(&mut gpt2(&["--tokens", "8", "--", prompt])),
            format!("{prompt}{continuation}\n")
        );
    }
}

#[test]
fn a_seed_repeats_a_sample_and_only_json_goes_past_the_end() {
    let model = tiny(&seeded::tiny_gpt2());
    let sample = |seed| {
        report(&mut on(
            &model,
            gpt2(&["--tokens", "12", "--temperature", "1", "--seed", seed, "αβ"]),
        ))
    };
    let first = sample("1");
    assert_eq!((&first["prompt_ids"], &first["ids"]), (&json!([0, 1]), &sample("1")["ids"]));
    assert_ne!(first["ids"], sample("2")["ids"]);
    set(&model, "config.json", "eos_token_id", first["ids"][3].clone());
    let shown =
        text(&mut on(&model, gpt2(&["--tokens", "12", "--temperature", "1", "--seed", "1", "αβ"])));
    assert_eq!(
        shown,
        format!("αβ{}\n", String::from_iter(first["text"].as_str().unwrap().chars().take(3)))
    );
    assert_eq!(sample("1")["ids"], first["ids"]);
    assert_eq!(report(&mut on(&model, gpt2(&["--tokens", "0", "α"])))["ids"], json!([]));
}

#[test]
fn a_wrong_prompt_or_model_is_an_error_that_names_the_cause() {
    let model = tiny(&seeded::tiny_gpt2());
    assert_refused(&mut on(&model, gpt2(&[""])), "the prompt is empty");
    assert_refused(
        &mut on(&model, gpt2(&[&"α".repeat(20)])),
        "20 tokens, past the context length of 19",
    );
    assert_refused(&mut on(&model, gpt2(&["--tokens", "19", "αα"])), "room for 18 tokens");
    assert_refused(&mut gpt2(&["--model", "../nowhere", "α"]), "neither a folder nor a name");
    for (key, value, words) in [
        ("n_layer", json!(3), "no tensor h.2.ln_1.weight"),
        ("n_embd", json!(24), "config.json implies [301, 24]"),
        ("n_head", json!(0), "n_head is 0"),
        ("activation_function", json!("relu"), "activation_function is \"relu\""),
    ] {
        let model = tiny(&seeded::tiny_gpt2());
        set(&model, "config.json", key, value);
        assert_refused(&mut on(&model, gpt2(&["--tokens", "1", "α"])), words);
    }
    let file = model.path().join("model.safetensors");
    let whole = fs::read(&file).unwrap();
    for len in [0, 5, 100, whole.len() - 1] {
        fs::write(&file, &whole[..len]).unwrap();
        assert_refused(&mut on(&model, gpt2(&["α"])), "model.safetensors: it is truncated");
    }
}

/// The expected values are from PyTorch 2.16 with Transformers 5.27, on weights widened to `f32`.
#[test]
#[ignore = "downloads SmolLM2, and needs an OpenCL driver"]
fn smollm2_answers_as_pytorch_does() {
    let (prompt, ids, logits) = (
        "Name the largest ocean.",
        [504, 3995, 5065, 314, 260, 6125, 7357, 30, 2, 198],
        [32.6417, 17.5316, 28.0811, 30.7555, 15.9545, 12.9221, 20.4063, 29.2317, 19.9649, 34.9108],
    );
    for device in ["host", "opencl"] {
        let found =
            report(&mut llm(&["--device", device, "--tokens", &ids.len().to_string(), prompt]));
        assert_eq!(found["ids"], json!(ids));
        for (at, logit) in logits.into_iter().enumerate() {
            assert!((found["top_logits"][at].as_f64().unwrap() - logit).abs() < 0.002, "{found}");
        }
    }
    assert_eq!(text(&mut llm(&[prompt])), "The largest ocean is the Pacific Ocean.\n");
}

#[test]
fn a_message_goes_into_the_template_and_the_answer_ends_with_the_turn() {
    let model = tiny(&seeded::tiny_llama());
    let run = |words: &[&str]| report(&mut on(&model, llm(words)));
    assert_eq!(run(&["--tokens", "1", "γ"])["prompt_ids"], json!([2]));
    let template = "{{ bos_token }}{% for m in messages %}\n  {% if m.role == 'user' %}{{ m.content.strip('ε') }}{% endif %}\n{% endfor %}{% if add_generation_prompt %}β{% endif %}";
    set(&model, "tokenizer_config.json", "bos_token", json!({ "content": "α" }));
    set(&model, "tokenizer_config.json", "chat_template", json!(template));
    let whole = run(&["--tokens", "9", "γδε"]);
    assert_eq!(whole["prompt_ids"], json!([0, 2, 3, 1]));
    assert_eq!(run(&["--tokens", "9", "--raw", "αγδβ"])["ids"], whole["ids"]);
    assert_eq!(run(&["γ"])["ids"].as_array().unwrap().len(), 138);

    let letters = Vec::from_iter(whole["text"].as_str().unwrap().chars());
    let end = (1..9).find(|at| !letters[..*at].contains(&letters[*at])).unwrap();
    set(&model, "generation_config.json", "eos_token_id", json!([500, whole["ids"][end]]));
    let output = on(&model, llm(&["γδ"])).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), String::from_iter(&letters[..end]) + "\n");
    let told = String::from_utf8_lossy(&output.stderr);
    assert!(
        told.starts_with("host:0 (")
            && told.contains("read 4 tokens at")
            && told.contains(&format!("made {} at", end + 1)),
        "{told}"
    );

    fs::write(model.path().join("chat_template.jinja"), "{{ raise_exception('no users') }}")
        .unwrap();
    assert_refused(&mut on(&model, llm(&["γ"])), "no users");
}

#[test]
fn a_llama_that_we_would_run_wrongly_is_refused_by_name() {
    for (key, value, words) in [
        ("model_type", json!("mamba"), "model_type is \"mamba\""),
        (
            "architectures",
            json!(["LlamaForSequenceClassification"]),
            "LlamaForSequenceClassification",
        ),
        ("rope_scaling", json!({ "type": "linear", "factor": 2.0 }), "rope_scaling is"),
        (
            "rope_scaling",
            json!({ "rope_type": "llama3", "factor": 2.0 }),
            "no original_max_position_embeddings",
        ),
        ("rope_parameters", json!({ "rope_type": "yarn" }), "yarn"),
        ("partial_rotary_factor", json!(0.5), "partial_rotary_factor is 0.5"),
        ("attention_bias", json!(true), "attention_bias is true"),
        ("hidden_act", json!("gelu"), "hidden_act"),
        ("sliding_window", json!(8), "sliding_window is 8"),
        ("quantization_config", json!({ "quant_method": "gptq" }), "gptq"),
        ("num_key_value_heads", json!(3), "num_key_value_heads is 3"),
        (
            "num_key_value_heads",
            json!(4),
            "k_proj.weight is [32, 32], but config.json implies [64, 32]",
        ),
        ("num_hidden_layers", json!(1), "num_hidden_layers is 1"),
        ("head_dim", json!(15), "in pairs"),
        ("rms_norm_eps", json!("small"), "rms_norm_eps is \"small\""),
    ] {
        let model = tiny(&seeded::tiny_llama());
        set(&model, "config.json", key, value);
        assert_refused(&mut on(&model, llm(&["α"])), words);
    }
    let model = tiny(&seeded::tiny_gpt2());
    assert_refused(
        &mut on(&model, llm(&["--weights", "q4_0", "α"])),
        "a width of 21, which Q4_0's blocks of 32",
    );
    assert_refused(&mut on(&model, llm(&[""])), "the prompt is empty");
}
