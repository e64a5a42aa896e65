//! Models as people save them. Each has to give the plain save's results.

use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use streamexec::bytemuck::{cast_slice, pod_collect_to_vec};

use super::*;

type Tensor = (String, Vec<usize>, Vec<f32>);

/// With values that every format holds exactly.
pub fn tensors(model: &TempDir) -> Vec<Tensor> {
    let file = fs::read(model.path().join("model.safetensors")).unwrap();
    let values = |bytes| {
        pod_collect_to_vec::<u8, f32>(bytes).into_iter().map(|it| (it * 64.0).round() / 64.0)
    };
    let all = SafeTensors::deserialize(&file).unwrap().tensors().into_iter();
    all.map(|(name, it)| (name, it.shape().into(), values(it.data()).collect())).collect()
}

fn save(model: &TempDir, file: &str, tensors: &[Tensor], dtype: Dtype) {
    let encode = |values: &[f32]| match dtype {
        Dtype::F16 => values.iter().flat_map(|it| f16::from_f32(*it).to_le_bytes()).collect(),
        Dtype::BF16 => values.iter().flat_map(|it| bf16::from_f32(*it).to_le_bytes()).collect(),
        _ => cast_slice(values).to_vec(),
    };
    let bytes = Vec::from_iter(tensors.iter().map(|(.., values)| encode(values)));
    let views = tensors.iter().zip(&bytes).map(|((name, shape, _), bytes)| {
        (name, TensorView::new(dtype, shape.clone(), bytes).unwrap())
    });
    fs::write(model.path().join(file), safetensors::serialize(views, None).unwrap()).unwrap();
}

pub fn save_in_shards(model: &TempDir, tensors: &[Tensor]) {
    let mut files = json!({});
    for (at, shard) in tensors.chunks(tensors.len() / 2 + 1).enumerate() {
        let file = format!("model-0000{}-of-00002.safetensors", at + 1);
        save(model, &file, shard, Dtype::F32);
        shard.iter().for_each(|(name, ..)| files[name] = json!(file));
    }
    set(model, "model.safetensors.index.json", "weight_map", files);
    fs::remove_file(model.path().join("model.safetensors")).unwrap();
}

#[test]
fn every_kind_of_save_gives_the_same_tokens() {
    let mut llama = seeded::tiny_llama();
    (llama["dtype"], llama["tie_word_embeddings"]) = (json!("float32"), json!(true));
    for (config, embedding, prefix) in [
        (seeded::tiny_gpt2(), "wte.weight", "transformer."),
        (llama, "embed_tokens.weight", "model."),
    ] {
        let model = tiny(&config);
        let (mut all, file) = (tensors(&model), model.path().join("model.safetensors"));
        let ids = || report(&mut on(&model, llm(&["--tokens", "8", "αβγ"])))["ids"].clone();
        let found = [Dtype::F32, Dtype::F16, Dtype::BF16]
            .map(|dtype| (save(&model, "model.safetensors", &all, dtype), ids()).1);
        assert_eq!([&found[1], &found[2]], [&found[0]; 2]);

        // One more space in the header misaligns every tensor.
        let mut bytes = fs::read(&file).unwrap();
        let header = u64::from_le_bytes(bytes[..8].try_into().unwrap());
        bytes.insert(8 + header as usize, b' ');
        bytes[..8].copy_from_slice(&(header + 1).to_le_bytes());
        fs::write(&file, bytes).unwrap();
        assert_eq!(ids(), found[0]);

        for (name, ..) in &mut all {
            *name =
                if name == embedding { "lm_head.weight".into() } else { format!("{prefix}{name}") };
        }
        set(&model, "config.json", "activation_function", json!("gelu_pytorch_tanh"));
        save_in_shards(&model, &all);
        assert_eq!(ids(), found[0]);

        fs::remove_file(model.path().join("model-00002-of-00002.safetensors")).unwrap();
        assert_refused(&mut on(&model, llm(&["α"])), "model-00002-of-00002.safetensors");
        set(&model, "model.safetensors.index.json", "weight_map", json!({ "a": "../other" }));
        assert_refused(&mut on(&model, llm(&["α"])), "no name of a file beside it");
    }
}

#[test]
fn a_damaged_weight_is_an_error_in_every_format() {
    let mut config = seeded::tiny_llama();
    config["dtype"] = json!("float32");
    let model = tiny(&config);
    let mut all = tensors(&model);
    all.iter_mut().find(|(name, ..)| name == "layers.1.mlp.up_proj.weight").unwrap().2[40] =
        f32::NAN;
    save(&model, "model.safetensors", &all, Dtype::BF16);
    for weights in ["stored", "q8_0", "q4_0"] {
        assert_refused(
            &mut on(&model, llm(&["--weights", weights, "α"])),
            "the weights are damaged",
        );
    }
}
