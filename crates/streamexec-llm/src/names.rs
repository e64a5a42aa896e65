//! What each family calls its tensors, without `.weight` and `.bias`.

use crate::config::{Config, Family};

pub(crate) const OUTPUT: &str = "lm_head";

/// Matrices that multiply the same input: each one's name and outputs, and the input's features.
pub(crate) type LinearNames = (Vec<(String, usize)>, usize);

pub(crate) struct LayerNames {
    pub norms: [String; 2],
    /// Those of queries, keys and values; of attention's output; and of the MLP, up and down.
    pub linears: [LinearNames; 4],
}

impl Config {
    /// The embeddings of tokens and of positions, and the last norm.
    pub(crate) fn outer_names(&self) -> (&'static str, Option<&'static str>, &'static str) {
        match self.family {
            Family::Gpt2 => ("wte", Some("wpe"), "ln_f"),
            Family::Llama => ("embed_tokens", None, "norm"),
        }
    }

    pub(crate) fn layer_names(&self, layer: usize) -> LayerNames {
        let Self { width, inner, .. } = *self;
        let (queries, keys) = (self.heads * self.head, self.kv_heads * self.head);
        let prefix = if self.family == Family::Gpt2 { "h" } else { "layers" };
        let name = |part: &str| format!("{prefix}.{layer}.{part}");
        let linear = |parts: &[(&str, usize)], inputs| {
            (parts.iter().map(|(part, outputs)| (name(part), *outputs)).collect(), inputs)
        };
        match self.family {
            Family::Gpt2 => LayerNames {
                norms: ["ln_1", "ln_2"].map(name),
                linears: [
                    linear(&[("attn.c_attn", 3 * width)], width),
                    linear(&[("attn.c_proj", width)], width),
                    linear(&[("mlp.c_fc", inner)], width),
                    linear(&[("mlp.c_proj", width)], inner),
                ],
            },
            Family::Llama => LayerNames {
                norms: ["input_layernorm", "post_attention_layernorm"].map(name),
                linears: [
                    linear(
                        &[
                            ("self_attn.q_proj", queries),
                            ("self_attn.k_proj", keys),
                            ("self_attn.v_proj", keys),
                        ],
                        width,
                    ),
                    linear(&[("self_attn.o_proj", width)], queries),
                    linear(&[("mlp.gate_proj", inner), ("mlp.up_proj", inner)], width),
                    linear(&[("mlp.down_proj", width)], inner),
                ],
            },
        }
    }
}
