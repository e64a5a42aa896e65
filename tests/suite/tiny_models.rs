//! A tiny Llama and a tiny GPT-2, against ones in `f64` that have no cache and share no code with them.

use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use streamexec::Executor;
use streamexec::plugins::rng::Philox;
use streamexec_llm::{
    Checkpoint, Config, Family, Model, Request, Sampling, Token, Weights, seeded,
};

/// A model's files, and the plain way through them.
pub struct Tiny {
    _folder: tempfile::TempDir,
    file: Vec<u8>,
    checkpoint: Checkpoint,
    weights: Weights,
}

impl Tiny {
    pub fn new(config: &Value, weights: Weights) -> Self {
        let folder = tempfile::tempdir().unwrap();
        seeded::save(config, 3, folder.path()).unwrap();
        // SAFETY: nothing writes those files any more.
        let checkpoint = unsafe { Checkpoint::open(folder.path()) }.unwrap();
        Self {
            file: std::fs::read(folder.path().join("model.safetensors")).unwrap(),
            _folder: folder,
            checkpoint,
            weights,
        }
    }

    pub fn load(&self, executor: &Executor) -> Model {
        Model::load(executor, &self.checkpoint, self.weights).unwrap()
    }

    fn tensor(&self, name: &str) -> Option<Vec<f64>> {
        let tensor = SafeTensors::deserialize(&self.file).unwrap().tensor(name).ok()?;
        let (halves, words) =
            (tensor.data().as_chunks().0.iter(), tensor.data().as_chunks().0.iter());
        Some(match tensor.dtype() {
            Dtype::BF16 => halves.map(|it| bf16::from_le_bytes(*it).into()).collect(),
            Dtype::F16 => halves.map(|it| f16::from_le_bytes(*it).into()).collect(),
            _ => words.map(|it| f32::from_le_bytes(*it).into()).collect(),
        })
    }

    /// With a row for each output, and with the values that its blocks stand for.
    fn matrix(&self, name: &str, inputs: usize) -> Option<Vec<f64>> {
        let mut all = self.tensor(&format!("{name}.weight"))?;
        if name.starts_with("h.") {
            let outputs = all.len() / inputs;
            all = (0..all.len()).map(|at| all[at % inputs * outputs + at / inputs]).collect();
        }
        for block in all.chunks_mut(32).filter(|_| self.weights != Weights::Stored) {
            let most =
                block.iter().fold(0f64, |most, it| if it.abs() > most.abs() { *it } else { most })
                    as f32;
            let scale =
                if self.weights == Weights::Q8_0 { most.abs() / 127.0 } else { most / -8.0 };
            for weight in block {
                let steps = *weight as f32 * (1.0 / scale);
                let steps = if self.weights == Weights::Q8_0 {
                    steps.round()
                } else {
                    (steps + 8.5).floor().min(15.0) - 8.0
                };
                *weight = f64::from(steps) * f16::from_f32(scale).to_f64();
            }
        }
        Some(all)
    }

    fn norm(&self, name: &str, rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let [gain, shift] = ["weight", "bias"].map(|part| self.tensor(&format!("{name}.{part}")));
        let (gain, len, epsilon) =
            (gain.unwrap(), rows[0].len() as f64, if shift.is_some() { 1e-5 } else { 1e-6 });
        let normal = |x: &Vec<f64>| {
            let mean = if shift.is_some() { x.iter().sum::<f64>() / len } else { 0.0 };
            let spread = (x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len + epsilon).sqrt();
            (0..x.len())
                .map(|at| {
                    (x[at] - mean) / spread * gain[at] + shift.as_ref().map_or(0.0, |it| it[at])
                })
                .collect()
        };
        rows.iter().map(normal).collect()
    }

    fn linear(&self, name: &str, rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let (matrix, bias) =
            (self.matrix(name, rows[0].len()).unwrap(), self.tensor(&format!("{name}.bias")));
        let output = |x: &[f64], at, row| {
            dot(row, x) + bias.as_ref().map_or(0.0, |bias: &Vec<f64>| bias[at])
        };
        rows.iter()
            .map(|x| {
                matrix.chunks(x.len()).enumerate().map(|(at, row)| output(x, at, row)).collect()
            })
            .collect()
    }

    fn attention(&self, [queries, keys, values]: [Vec<Vec<f64>>; 3]) -> Vec<Vec<f64>> {
        let &Config { head, heads, kv_heads, .. } = self.checkpoint.config();
        let heard = |(position, query): (usize, &Vec<f64>)| {
            let mut sums = vec![0.0; query.len()];
            for (at, (query, sums)) in query.chunks(head).zip(sums.chunks_mut(head)).enumerate() {
                let first = at / (heads / kv_heads) * head;
                let scores = keys[..=position]
                    .iter()
                    .map(|key| dot(query, &key[first..]) / (head as f64).sqrt());
                softmax(scores)
                    .into_iter()
                    .zip(&values)
                    .for_each(|(share, value)| add(sums, share, &value[first..]));
            }
            sums
        };
        queries.iter().enumerate().map(heard).collect()
    }

    fn rope(&self, mut rows: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
        let half = self.checkpoint.config().head / 2;
        for (position, row) in rows.iter_mut().enumerate() {
            for (head, pair) in (0..row.len())
                .step_by(2 * half)
                .flat_map(|head| (0..half).map(move |pair| (head, pair)))
            {
                let (sin, cos) =
                    (position as f64 * 1e4f64.powf(-(pair as f64) / half as f64)).sin_cos();
                let (a, b) = (row[head + pair], row[head + half + pair]);
                (row[head + pair], row[head + half + pair]) =
                    (a * cos - b * sin, b * cos + a * sin);
            }
        }
        rows
    }

    /// Those after each token.
    pub fn logits(&self, tokens: &[u32]) -> Vec<Vec<f64>> {
        let &Config { width, layers, family, .. } = self.checkpoint.config();
        let [embedding, last] =
            if family == Family::Gpt2 { ["wte", "ln_f"] } else { ["embed_tokens", "norm"] };
        let table = self.matrix(embedding, width).unwrap();
        let mut x =
            Vec::from_iter(tokens.iter().map(|id| table[*id as usize * width..][..width].to_vec()));
        let add_rows = |x: &mut Vec<Vec<f64>>, rows: Vec<Vec<f64>>| {
            x.iter_mut().zip(rows).for_each(|(x, row)| add(x, 1.0, &row))
        };
        add_rows(
            &mut x,
            self.tensor("wpe.weight").unwrap_or_default().chunks(width).map(Vec::from).collect(),
        );
        for layer in 0..layers {
            let name = |part: &str| {
                format!("{}.{layer}.{part}", if family == Family::Gpt2 { "h" } else { "layers" })
            };
            if family == Family::Gpt2 {
                let qkv = self.linear(&name("attn.c_attn"), &self.norm(&name("ln_1"), &x));
                let heard =
                    self.attention([0, 1, 2].map(|at| {
                        qkv.iter().map(|row| row[at * width..][..width].to_vec()).collect()
                    }));
                add_rows(&mut x, self.linear(&name("attn.c_proj"), &heard));
                let mut inner = self.linear(&name("mlp.c_fc"), &self.norm(&name("ln_2"), &x));
                for v in inner.iter_mut().flatten() {
                    *v *= (1.0
                        + ((2.0 / std::f64::consts::PI).sqrt() * (*v + 0.044715 * v.powi(3)))
                            .tanh())
                        / 2.0;
                }
                add_rows(&mut x, self.linear(&name("mlp.c_proj"), &inner));
            } else {
                let normal = self.norm(&name("input_layernorm"), &x);
                let [q, k, v] = ["q", "k", "v"]
                    .map(|it| self.linear(&name(&format!("self_attn.{it}_proj")), &normal));
                add_rows(
                    &mut x,
                    self.linear(
                        &name("self_attn.o_proj"),
                        &self.attention([self.rope(q), self.rope(k), v]),
                    ),
                );
                let normal = self.norm(&name("post_attention_layernorm"), &x);
                let [gate, mut up] =
                    ["gate", "up"].map(|it| self.linear(&name(&format!("mlp.{it}_proj")), &normal));
                up.iter_mut()
                    .flatten()
                    .zip(gate.iter().flatten())
                    .for_each(|(up, gate)| *up *= gate / (1.0 + (-gate).exp()));
                add_rows(&mut x, self.linear(&name("mlp.down_proj"), &up));
            }
        }
        self.linear(
            if self.tensor("lm_head.weight").is_some() { "lm_head" } else { embedding },
            &self.norm(last, &x),
        )
    }

    /// Each token has to be the one that the logits and the draw choose, but for rounding.
    #[track_caller]
    pub fn check_tokens(
        &self,
        prompt: &[u32],
        Sampling { temperature, seed }: Sampling,
        made: &[Token],
    ) {
        let text = Vec::from_iter(prompt.iter().copied().chain(made.iter().map(|token| token.id)));
        let host = streamexec::open("host").unwrap().stream().unwrap();
        let draws = host.alloc::<f32>(text.len()).unwrap();
        Philox::new(seed).uniform(&host, &draws).unwrap();
        let (draws, all) =
            (draws.map().unwrap(), self.logits(&text[..text.len() - made.len().min(1)]));
        for (token, at) in made.iter().zip(prompt.len() - 1..) {
            let (logits, id) = (&all[at], token.id as usize);
            let top = logits.iter().copied().fold(f64::MIN, f64::max);
            assert!(
                (f64::from(token.top_logit) - top).abs() < 1e-3,
                "{token:?} at {at}, not {top}"
            );
            let is_chosen = temperature == 0.0 && logits[id] > top - 1e-3 || {
                let shares = softmax(logits.iter().map(|logit| logit / f64::from(temperature)));
                (-1e-3..shares[id] + 1e-3)
                    .contains(&(f64::from(draws[at]) - shares[..id].iter().sum::<f64>()))
            };
            assert!(is_chosen, "{token:?} at {at} of {text:?}");
        }
    }

    /// A prompt of this length, and so many tokens after it.
    #[track_caller]
    pub fn check(&self, model: &Model, len: usize, tokens: usize, temperature: f32) {
        let vocabulary = model.config().vocabulary;
        let prompt =
            Vec::from_iter((0..len).map(|at| (vocabulary - 1 - at * at % vocabulary) as u32));
        let sampling = Sampling { temperature, seed: 9 };
        let made = model.generate(Request::new(&*prompt, tokens).with_sampling(sampling)).unwrap();
        let made = Vec::from_iter(made.map(Result::unwrap));
        assert_eq!(made.len(), tokens);
        self.check_tokens(&prompt, sampling, &made);
    }

    /// So many requests of one token, which then share a step.
    #[track_caller]
    pub fn check_batch(&self, model: &Model, requests: u32) {
        let mut batch = model.batch(requests as usize * 64).unwrap();
        (0..requests).for_each(|id| _ = batch.submit(Request::new([id], 2)).unwrap());
        let mut updates = Vec::from_iter((0..2).flat_map(|_| batch.step()));
        updates.sort_by_key(|update| update.request);
        assert_eq!(updates.len(), 2 * requests as usize);
        for (id, own) in (0..).zip(updates.chunks(2)) {
            let made = Vec::from_iter(own.iter().map(|it| *it.token.as_ref().unwrap()));
            self.check_tokens(&[id], Sampling { temperature: 0.0, seed: 0 }, &made);
        }
    }
}

fn add(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn softmax(scores: impl Iterator<Item = f64>) -> Vec<f64> {
    let weights = Vec::from_iter(scores.map(f64::exp));
    let total = weights.iter().sum::<f64>();
    weights.iter().map(|weight| weight / total).collect()
}

/// GPT-2, whose prompt is read with the executor's provider of BLAS.
pub fn check_with_blas(executor: &Executor) -> streamexec::Result<()> {
    let tiny = Tiny::new(&seeded::tiny_gpt2(), Weights::Stored);
    tiny.check(&tiny.load(executor).with_blas(), 5, 3, 0.7);
    Ok(())
}

/// Every kernel that the device uses, in few enough steps for an interpreter. One text goes on into a
/// second page, which a group of its own attends to.
pub fn check_each_kernel(executor: &Executor) -> streamexec::Result<()> {
    let mut config = seeded::tiny_llama();
    config["num_hidden_layers"] = 1.into();
    for (weights, requests) in [(Weights::Stored, 5), (Weights::Q8_0, 1), (Weights::Q4_0, 2)] {
        let tiny = Tiny::new(&config, weights);
        tiny.check_batch(&tiny.load(executor), requests);
    }
    (config["num_attention_heads"], config["num_key_value_heads"]) = (5.into(), 1.into());
    let tiny = Tiny::new(&config, Weights::Stored);
    tiny.check(&tiny.load(executor), 63, 3, 0.0);
    check_with_blas(executor)
}
