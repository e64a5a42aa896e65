//! A model's shape, as `config.json` gives it.

use std::f32::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

const MAX_SIZE: usize = 1 << 24;

/// How a model's layers are built.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// LayerNorm, learnt positions and GELU.
    Gpt2,
    /// RMSNorm, RoPE, grouped-query attention and SwiGLU.
    Llama,
}

/// The sizes of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// How its layers are built.
    pub family: Family,
    /// The hidden size: the features of a token between layers.
    pub width: usize,
    /// The intermediate size: the features within a layer's MLP.
    pub inner: usize,
    /// The query heads in a layer.
    pub heads: usize,
    /// The key and value heads, which the query heads share.
    pub kv_heads: usize,
    /// The head dimension: the features of one head.
    pub head: usize,
    /// The number of layers.
    pub layers: usize,
    /// The context length: the most tokens that it takes as input.
    pub context: usize,
    /// The vocabulary's size.
    pub vocabulary: usize,
    pub(crate) epsilon: f32,
    /// RoPE's angle for each position, for each pair of a head's features.
    pub(crate) frequencies: Vec<f32>,
    /// The tokens' embeddings are the output layer too.
    pub(crate) is_tied: bool,
}

/// A JSON object in which `null` counts as absent.
#[derive(Clone, Copy)]
struct Keys<'a>(&'a Value);

impl<'a> Keys<'a> {
    fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    fn size(self, key: &str, default: Option<usize>) -> Result<usize> {
        let Some(value) = self.get(key) else {
            return default.with_context(|| format!("it has no {key}"));
        };
        let size = value.as_u64().filter(|size| (1..=MAX_SIZE as u64).contains(size));
        Ok(size.with_context(|| format!("{key} is {value}, and not from 1 to {MAX_SIZE}"))?
            as usize)
    }

    fn number(self, key: &str, default: Option<f32>) -> Result<f32> {
        let Some(value) = self.get(key) else {
            return default.with_context(|| format!("it has no {key}"));
        };
        let number = value.as_f64().map(|it| it as f32).filter(|it| it.is_finite() && *it >= 0.0);
        number.with_context(|| format!("{key} is {value}, and not a number from 0 up"))
    }

    /// Refuses any other value. The first is the default.
    fn one_of<const N: usize>(self, key: &str, ours: [Value; N]) -> Result<Value> {
        let theirs = self.get(key).unwrap_or(&ours[0]);
        let listed = ours.each_ref().map(Value::to_string).join(" or ");
        ensure!(ours.contains(theirs), "{key} is {theirs}, and only {listed} is supported");
        Ok(theirs.clone())
    }
}

impl Config {
    pub(crate) fn parse(all: &Value) -> Result<Self> {
        let keys = Keys(all);
        keys.one_of("quantization_config", [Value::Null])?;
        match keys.one_of("model_type", [json!("gpt2"), json!("llama")])? == "llama" {
            true => Self::llama(keys),
            false => Self::gpt2(keys),
        }
    }

    fn gpt2(keys: Keys<'_>) -> Result<Self> {
        // These are three names of one formula.
        keys.one_of(
            "activation_function",
            ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"].map(Value::from),
        )?;
        keys.one_of("scale_attn_weights", [json!(true)])?;
        keys.one_of("scale_attn_by_inverse_layer_idx", [json!(false)])?;
        let (width, heads) = (keys.size("n_embd", None)?, keys.size("n_head", None)?);
        ensure!(width % heads == 0, "n_embd is {width}, which {heads} heads cannot share");
        Ok(Self {
            family: Family::Gpt2,
            width,
            inner: keys.size("n_inner", Some(4 * width))?,
            heads,
            kv_heads: heads,
            head: width / heads,
            layers: keys.size("n_layer", None)?,
            context: keys.size("n_positions", None)?,
            vocabulary: keys.size("vocab_size", None)?,
            epsilon: keys.number("layer_norm_epsilon", Some(1e-5))?,
            frequencies: Vec::new(),
            is_tied: keys.one_of("tie_word_embeddings", [json!(true), json!(false)])? == true,
        })
    }

    fn llama(keys: Keys<'_>) -> Result<Self> {
        keys.one_of(
            "architectures",
            [json!(["LlamaForCausalLM"]), json!(["LLaMAForCausalLM"]), json!(["LlamaModel"])],
        )?;
        keys.one_of("hidden_act", [json!("silu"), json!("swish")])?;
        keys.one_of("sliding_window", [Value::Null])?;
        for key in ["attention_bias", "mlp_bias", "rope_interleaved"] {
            keys.one_of(key, [json!(false)])?;
        }
        let (width, heads) =
            (keys.size("hidden_size", None)?, keys.size("num_attention_heads", None)?);
        let kv_heads = keys.size("num_key_value_heads", Some(heads))?;
        ensure!(
            heads % kv_heads == 0,
            "num_key_value_heads is {kv_heads}, which {heads} heads cannot share"
        );
        let head = keys.size("head_dim", (width % heads == 0).then_some(width / heads));
        let head = head.with_context(|| format!("hidden_size is {width}, with {heads} heads"))?;
        ensure!(head % 2 == 0, "a head has {head} features, but RoPE turns them in pairs");
        ensure!(
            heads <= MAX_SIZE / head,
            "{heads} heads of {head} are more than {MAX_SIZE} features"
        );
        Ok(Self {
            family: Family::Llama,
            width,
            inner: keys.size("intermediate_size", None)?,
            heads,
            kv_heads,
            head,
            layers: keys.size("num_hidden_layers", None)?,
            context: keys.size("max_position_embeddings", Some(2048))?,
            vocabulary: keys.size("vocab_size", None)?,
            epsilon: keys.number("rms_norm_eps", Some(1e-6))?,
            frequencies: frequencies(keys, head)?,
            is_tied: keys.one_of("tie_word_embeddings", [json!(false), json!(true)])? == true,
        })
    }

    /// How many tokens can follow a prompt. The last is generated but never fed back, so it takes
    /// no place in the context.
    pub fn room_after(&self, prompt: &[u32]) -> usize {
        (self.context + 1).saturating_sub(prompt.len())
    }

    /// Refuses a prompt that is empty, has an unknown token, or leaves no room for `more` tokens.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// let config = checkpoint.config();
    /// assert_eq!((config.context, config.room_after(&[1, 2, 3])), (140, 138));
    /// assert!(config.check_prompt(&[1, 2, 3], 138).is_ok());
    /// assert!(config.check_prompt(&[1, 2, 3], 139).is_err());
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn check_prompt(&self, prompt: &[u32], more: usize) -> Result<()> {
        let (len, room, Self { context, vocabulary, .. }) =
            (prompt.len(), self.room_after(prompt), self);
        ensure!(len > 0, "the prompt is empty");
        ensure!(room > 0, "the prompt has {len} tokens, past the context length of {context}");
        ensure!(
            more <= room,
            "the context length of {context} has room for {room} tokens after the prompt's {len}, not {more}"
        );
        let largest = prompt.iter().max().map_or(0, |id| *id as usize);
        ensure!(
            largest < *vocabulary,
            "the prompt has token {largest}, but the model knows {vocabulary}"
        );
        Ok(())
    }
}

/// Transformers 5 writes `rope_parameters`, where 4 wrote `rope_theta` and `rope_scaling`.
fn frequencies(keys: Keys<'_>, head: usize) -> Result<Vec<f32>> {
    let name = if keys.get("rope_scaling").is_some() { "rope_scaling" } else { "rope_parameters" };
    let rope = Keys(keys.get(name).unwrap_or_default());
    for keys in [keys, rope] {
        keys.one_of("partial_rotary_factor", [json!(1.0), json!(1)])?;
    }
    let theta = rope.number("rope_theta", Some(keys.number("rope_theta", Some(1e4))?))?;
    ensure!(theta > 0.0, "rope_theta is 0");
    let plain = (0..head / 2).map(|pair| 1.0 / theta.powf(2.0 * pair as f32 / head as f32));
    match rope.get("rope_type").or(rope.get("type")) {
        None if rope.0.is_null() || rope.0.is_object() && rope.get("factor").is_none() => {
            Ok(plain.collect())
        }
        Some(kind) if kind == "default" => Ok(plain.collect()),
        // Long wavelengths are scaled up, short ones are kept, and those between are interpolated.
        Some(kind) if kind == "llama3" => {
            let number = |key| rope.number(key, None).with_context(|| format!("{name} is wrong"));
            let (factor, trained) =
                (number("factor")?, number("original_max_position_embeddings")?);
            let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
            ensure!(factor > 0.0 && low < high, "{name} is wrong: {}", rope.0);
            let scaled = plain.map(|frequency| {
                let kept = ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                (1.0 - kept) * frequency / factor + kept * frequency
            });
            Ok(scaled.collect())
        }
        _ => bail!("{name} is {}, and only the types default and llama3 are supported", rope.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are from Transformers 5.27.
    #[test]
    fn llama3_keeps_mixes_and_stretches_its_frequencies() {
        let rope = json!({
            "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 256,
        });
        let found =
            frequencies(Keys(&json!({ "rope_theta": 5e5, "rope_scaling": rope })), 8).unwrap();
        let expected = [1.00000e+00, 1.05382e-02, 1.76777e-04, 6.64787e-06];
        assert!((0..4).all(|at| (found[at] / expected[at] - 1.0).abs() < 1e-5), "{found:?}");
    }
}
