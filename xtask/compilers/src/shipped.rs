//! Every portable source of the project.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use streamexec::bytemuck::Pod;
use streamexec::plugins::blas::{Gemm, GemmInto};
use streamexec::plugins::collectives::{Communicator, Reducible, Reduction};
use streamexec::plugins::rng::Philox;
use streamexec::plugins::{bf16, f16};
use streamexec::{Executor, Source, Stream};
use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};

use crate::{layers, recorder};

/// Where kernels stand as whole files, as strings, or as a manual's samples.
const PLACES: [&str; 5] = [
    "README.md",
    "docs",
    "crates/streamexec/examples",
    "crates/streamexec-conformance/src",
    "xtask/bench",
];
/// Their kernels are templates, which the code around them completes for a shape.
const TEMPLATES: [&str; 2] = ["crates/streamexec-plugins/src", "crates/streamexec-llm/src"];
/// These are plain C.
const PEERS: [&str; 2] = ["intrinsics.c", "vkfft.c"];
/// No GPU is given this one.
const FOR_CPUS: &str = "product_strips.c";
/// The macros that the other kernels' callers define.
const SIZES: [(&str, u32); 5] =
    [("TOKENS", 512), ("WIDTH", 768), ("FEATURES", 16), ("ROWS", 32), ("COLUMNS", 64)];

pub fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// A source's name and macros.
pub fn label(source: &Source) -> String {
    let directives = source.directives();
    let defines = directives.lines().filter_map(|line| line.strip_prefix("#define "));
    defines.fold(source.name().into(), |all, it| format!("{all} {}", it.replacen(' ', "=", 1)))
}

pub fn all() -> Result<Vec<Source>> {
    let mut sources = recorder::sources_of(|gpu| {
        products(&gpu.stream()?).and_then(|()| models(gpu))?;
        Philox::new(0).uniform(&gpu.stream()?, &gpu.alloc::<f32>(8)?)?;
        layers::all(&gpu.stream()?).and_then(|()| reductions(gpu))
    })?;
    for (file, text) in
        texts(&TEMPLATES).filter(|(file, _)| is_c(file) && !file.ends_with(FOR_CPUS))
    {
        let is_used = sources.iter().any(|it| it.as_text().is_ok_and(|all| all.contains(&text)));
        ensure!(is_used, "nothing in {} has {} compiled", file!(), file.display());
    }
    for (file, text) in
        texts(&PLACES).filter(|(file, _)| !PEERS.iter().any(|it| file.ends_with(it)))
    {
        let kernels = if is_c(&file) { vec![&*text] } else { kernels_within(&text) };
        for (number, text) in kernels.into_iter().enumerate() {
            let name = format!("{}#{number}", file.strip_prefix(root())?.display());
            let is_open =
                |size: &str| text.contains(size) && !text.contains(&format!("#define {size}"));
            let sizes = SIZES.into_iter().filter(|(size, _)| is_open(size));
            let source = Source::portable(text).with_name(name.trim_end_matches("#0"));
            sources
                .push(sizes.fold(source, |source, (size, value)| source.with_define(size, value)));
        }
    }
    let mut seen = BTreeSet::new();
    sources.retain(|source| seen.insert(label(source)));
    Ok(sources)
}

fn is_c(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "c")
}

fn texts(places: &[&str]) -> impl Iterator<Item = (PathBuf, String)> {
    fn files_under(path: PathBuf) -> BTreeSet<PathBuf> {
        match fs::read_dir(&path) {
            Ok(entries) => entries.flatten().flat_map(|entry| files_under(entry.path())).collect(),
            Err(_) => [path].into(),
        }
    }
    let files = places.iter().flat_map(|place| files_under(root().join(place)));
    // The suite's Rust has only source that is wrong on purpose.
    let is_suite = |file: &Path| file.starts_with(root().join("crates/streamexec-conformance"));
    let files = files.filter(move |file| is_c(file) || !is_suite(file));
    files.filter_map(|file| fs::read_to_string(&file).ok().map(|text| (file, text)))
}

/// Fenced C, and strings that start with a kernel or ask for version 2.
fn kernels_within(text: &str) -> Vec<&str> {
    let fenced = text.split("```c\n").skip(1).filter_map(|rest| rest.split("```").next());
    let quoted = text.split('"').filter(|part| {
        ["KERNEL void", "#define STREAMEXEC_DIALECT 2\n"]
            .iter()
            .any(|it| part.trim_start().starts_with(it))
    });
    fenced.chain(quoted).filter(|text| text.contains("KERNEL")).collect()
}

/// Each form of kernel in `f32`, with each layout. The other types get each form in one layout.
fn products(stream: &Stream) -> Result<()> {
    fn run<T: GemmInto<C>, C: Pod>(stream: &Stream, gemm: Gemm) -> Result<()> {
        let input = stream.alloc::<T>(ROOM)?;
        Ok(gemm.run(stream, &input, &input, &stream.alloc::<C>(ROOM)?)?)
    }
    fn mixed<W: GemmInto<f32>>(stream: &Stream, gemm: Gemm) -> Result<()> {
        Ok(gemm.run_mixed(
            stream,
            &stream.alloc(ROOM)?,
            &stream.alloc::<W>(ROOM)?,
            &stream.alloc(ROOM)?,
        )?)
    }
    const ROOM: usize = 2048 * 2048;
    for (m, n) in [(1, 512), (1, 32_768), (4, 512), (33, 33), (64, 64), (2048, 2048)] {
        let plain = Gemm::new(m, n, 64);
        for gemm in
            [plain, plain.transpose_a(), plain.transpose_b(), plain.transpose_a().transpose_b()]
        {
            run::<f32, f32>(stream, gemm)?;
        }
        for gemm in [plain.transpose_b()].into_iter().chain((m == 1).then_some(plain)) {
            run::<f64, f64>(stream, gemm)?;
            run::<f16, f16>(stream, gemm)?;
            run::<bf16, f32>(stream, gemm)?;
            mixed::<bf16>(stream, gemm)?;
        }
    }
    Ok(())
}

fn reductions(gpu: &Executor) -> Result<()> {
    fn run<T: Reducible>(ranks: &[Communicator], how: Reduction) -> Result<()> {
        let streams = ranks.iter().map(|rank| {
            let stream = rank.executor().stream()?;
            let x = stream.zeros::<T>(8)?;
            rank.all_reduce(&stream, &x, &x, how).map(|()| stream)
        });
        let streams = streams.collect::<Result<Vec<_>, _>>()?;
        Ok(streams.iter().try_for_each(Stream::synchronize)?)
    }
    let ranks = &Communicator::among(&[gpu.clone(), gpu.clone()], Duration::MAX)?;
    let (sum, min, max) = (Reduction::Sum, Reduction::Min, Reduction::Max);
    run::<f32>(ranks, sum).and(run::<f64>(ranks, min)).and(run::<f16>(ranks, max))?;
    run::<bf16>(ranks, sum).and(run::<i64>(ranks, sum)).and(run::<u8>(ranks, max))
}

/// One layer of each shape, for one request and for eight.
fn models(gpu: &Executor) -> Result<()> {
    let one_layer = |mut config: Value, layers: &str| {
        (config[layers], config["vocab_size"]) = (1.into(), 8192.into());
        config
    };
    let small = one_layer(seeded::smollm2(), "num_hidden_layers");
    // The heads and the width of the usual Llamas of 8 billion parameters.
    let wide = json!({
        "model_type": "llama", "dtype": "float16", "hidden_size": 4096, "intermediate_size": 4096,
        "num_attention_heads": 32, "num_key_value_heads": 8, "num_hidden_layers": 1, "vocab_size": 4096,
        "max_position_embeddings": 8192,
    });
    let stored = &[Weights::Stored][..];
    for (config, formats) in [
        (small, &[Weights::Stored, Weights::Q8_0, Weights::Q4_0][..]),
        (wide, stored),
        (one_layer(seeded::distilgpt2(), "n_layer"), stored),
    ] {
        let folder = tempfile::tempdir()?;
        seeded::save(&config, 0, folder.path())?;
        // SAFETY: nothing else writes there.
        let checkpoint = unsafe { Checkpoint::open(folder.path()) }?;
        for weights in formats {
            let model = Model::load(gpu, &checkpoint, *weights)?.with_blas();
            for requests in [1, 8] {
                let mut batch = model.batch(1024)?;
                (0..requests)
                    .try_for_each(|_| batch.submit(Request::new(vec![1; 20], 12)).map(drop))?;
                while !batch.is_empty() {
                    batch.step().into_iter().try_for_each(|update| update.token.map(drop))?;
                }
            }
        }
    }
    Ok(())
}
