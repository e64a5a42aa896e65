//! The language models: their results on each backend but CUDA, and batches with faults.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use streamexec_llm::{Batch, Request, RequestId, Sampling, Token, Weights, seeded};
use streamexec_sim::{Effect, Operation};

use crate::tiny_models::{Tiny, check_each_kernel};

fn changed(mut config: Value, changes: Value) -> Value {
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

fn every_shape_matches_a_plain_model(spec: &str) {
    let executor = streamexec::open(spec).unwrap();
    // No vector or tile divides these, and a head is wider than a tile.
    let odd = json!({
        "dtype": "float16", "hidden_size": 13, "intermediate_size": 99, "head_dim": 130, "num_attention_heads": 9,
        "num_key_value_heads": 1, "max_position_embeddings": 600, "tie_word_embeddings": true, "num_hidden_layers": 1,
    });
    for (config, weights) in [
        (seeded::tiny_gpt2(), Weights::Stored),
        (changed(seeded::tiny_gpt2(), json!({ "n_embd": 96, "n_positions": 70 })), Weights::Q4_0),
        (seeded::tiny_llama(), Weights::Q8_0),
        (changed(seeded::tiny_llama(), odd), Weights::Stored),
    ] {
        let tiny = Tiny::new(&config, weights);
        let model = tiny.load(&executor);
        let context = model.config().context;
        tiny.check(&model, 1, context.min(70), 0.7);
        tiny.check(&model, context - 9, 10, 0.0);
        tiny.check_batch(&model, 9);
    }
}

#[test]
fn every_shape_matches_a_plain_model_on_the_host() {
    every_shape_matches_a_plain_model("host");
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn every_shape_matches_a_plain_model_on_opencl() {
    every_shape_matches_a_plain_model("opencl");
}

#[test]
fn each_kernel_keeps_to_its_buffers_on_the_simulator() -> streamexec::Result<()> {
    check_each_kernel(&streamexec::open("sim")?)
}

#[test]
fn a_text_is_scored_as_by_a_plain_model() {
    let tiny =
        Tiny::new(&changed(seeded::tiny_llama(), json!({ "dtype": "float32" })), Weights::Stored);
    let text = Vec::from_iter((0..130).map(|at| at * 7 % 101));
    let model = tiny.load(&streamexec::open("host").unwrap());
    for found in [model.log_probabilities(&text), model.with_blas().log_probabilities(&text)]
        .map(Result::unwrap)
    {
        assert_eq!(found.len(), 129);
        for ((found, logits), next) in found.iter().zip(tiny.logits(&text)).zip(&text[1..]) {
            let expected =
                logits[*next as usize] - logits.iter().map(|it| it.exp()).sum::<f64>().ln();
            assert!((found - expected).abs() < 1e-3, "{found}, not {expected}");
        }
    }
}

struct Text {
    prompt: Vec<u32>,
    sampling: Sampling,
    tokens: usize,
    made: Vec<Token>,
}

/// Requests that come and are cancelled at random, in a cache that is too small for all. Gives how many failed.
fn serve(tiny: &Tiny, batch: &mut Batch<'_>, seed: u64) -> usize {
    let (mut random, mut texts, mut failed) =
        (fastrand::Rng::with_seed(seed), BTreeMap::<RequestId, Text>::new(), 0);
    for turn in 0.. {
        if turn < 12 {
            let longest = random.choice([8, 70, 120]).unwrap();
            let prompt = Vec::from_iter((0..random.usize(1..longest)).map(|_| random.u32(..101)));
            let (sampling, tokens) = (
                Sampling { temperature: random.choice([0.0, 1.0]).unwrap(), seed: turn },
                random.usize(1..20),
            );
            let id = batch.submit(Request::new(&*prompt, tokens).with_sampling(sampling)).unwrap();
            texts.insert(id, Text { prompt, sampling, tokens, made: Vec::new() });
        } else if batch.is_empty() {
            break;
        }
        if let Some(id) = random.choice(texts.keys().copied()).filter(|_| random.u8(..12) == 0) {
            batch.cancel(id);
            texts.remove(&id);
        }
        for update in batch.step() {
            let text = texts.get_mut(&update.request).expect("it has not left");
            match update.token {
                Ok(token) => text.made.push(token),
                Err(_) => (text.tokens, failed) = (text.made.len(), failed + 1),
            }
            assert_eq!(update.is_last, text.made.len() == text.tokens);
            if update.is_last {
                tiny.check_tokens(&text.prompt, text.sampling, &text.made);
                texts.remove(&update.request);
            }
        }
    }
    assert!(texts.is_empty());
    failed
}

fn requests_come_and_go(spec: &str, weights: Weights) {
    let tiny = Tiny::new(&seeded::tiny_llama(), weights);
    let model = tiny.load(&streamexec::open(spec).unwrap());
    for (seed, pages) in [3, 6, 30].into_iter().enumerate() {
        assert_eq!(serve(&tiny, &mut model.batch(pages * 64).unwrap(), seed as u64), 0);
    }
}

#[test]
fn requests_come_and_go_on_the_host() {
    requests_come_and_go("host", Weights::Q4_0);
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn requests_come_and_go_on_opencl() {
    requests_come_and_go("opencl", Weights::Stored);
}

#[test]
fn a_fault_fails_at_most_one_request_and_its_pages_serve_again() -> streamexec::Result<()> {
    let executor = streamexec_sim::platform(["devices=1"])?.executor(0)?;
    let (tiny, controls) =
        (Tiny::new(&seeded::tiny_llama(), Weights::Stored), streamexec_sim::controls(&executor)?);
    let (model, mut outcomes) = (tiny.load(&executor), [0; 2]);
    let mut batch = model.batch(8 * 64).unwrap();
    for seed in 0..24 {
        let (operation, among) =
            [(Operation::Launch, 300), (Operation::Copy, 40), (Operation::Allocation, 200)]
                [seed as usize % 3];
        let effect = if seed % 4 == 3 && operation != Operation::Allocation {
            Effect::Refuse
        } else {
            Effect::Fail
        };
        controls.inject(operation, fastrand::Rng::with_seed(seed).u64(1..among), effect);
        let failed = serve(&tiny, &mut batch, seed);
        assert!(failed <= 1, "{failed} failed with the seed {seed}");
        outcomes[failed] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 0), "{outcomes:?}");
    Ok(())
}

#[test]
fn a_wrong_request_is_refused_and_a_lost_device_fails_all() -> streamexec::Result<()> {
    let executor = streamexec_sim::platform(["devices=1"])?.executor(0)?;
    let model = Tiny::new(&seeded::tiny_llama(), Weights::Stored).load(&executor);
    let mut batch = model.batch(100).unwrap();
    for (request, words) in [
        (Request::new([], 1), "empty"),
        (Request::new([101], 1), "knows 101"),
        (Request::new([1], 0), "no token"),
        (Request::new([1], usize::MAX), "room for 140"),
        (Request::new([1], 129), "which holds 128"),
        (Request::new([1], 1).with_sampling(Sampling { temperature: f32::NAN, seed: 0 }), "NaN"),
    ] {
        let error = batch.submit(request).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(batch.is_empty() && model.batch(usize::MAX).is_err());
    (0..3).for_each(|id| _ = batch.submit(Request::new([id], 9)).unwrap());
    assert_eq!(batch.step().len(), 2);
    streamexec_sim::controls(&executor)?.lose();
    let updates = Vec::from_iter((0..3).flat_map(|_| batch.step()));
    assert!(
        batch.is_empty() && updates.len() == 3 && updates.iter().all(|it| it.token.is_err()),
        "{updates:?}"
    );
    Ok(())
}
