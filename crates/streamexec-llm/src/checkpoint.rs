//! A model's files, as Transformers saves them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::Mmap;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde_json::Value;

use crate::config::Config;
use crate::format::Format;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

/// A model's configuration, and its weights in one or more safetensors files.
pub struct Checkpoint {
    config: Config,
    pub(crate) shards: Vec<Shard>,
    /// Each tensor by name, with the index of its shard. Offsets count from the start of its file.
    tensors: BTreeMap<String, (usize, TensorInfo)>,
}

pub(crate) struct Shard {
    path: Box<Path>,
    pub map: Arc<Mmap>,
}

/// Where a tensor lies.
pub(crate) struct Tensor {
    pub shard: usize,
    pub bytes: Range<usize>,
    pub format: Format,
}

pub(crate) fn read_text(file: &Path) -> Result<String> {
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub(crate) fn read_json(file: &Path) -> Result<Value> {
    serde_json::from_str(&read_text(file)?)
        .with_context(|| format!("cannot read {}", file.display()))
}

pub(crate) fn read_config(folder: &Path) -> Result<Config> {
    let file = folder.join(CONFIG);
    Config::parse(&read_json(&file)?).with_context(|| format!("cannot use {}", file.display()))
}

/// The names of the files that have the weights.
pub(crate) fn shard_names(folder: &Path) -> Result<BTreeSet<String>> {
    if folder.join(WEIGHTS).exists() || !folder.join(INDEX).exists() {
        return Ok([WEIGHTS.into()].into());
    }
    let index = read_json(&folder.join(INDEX))?;
    let files =
        index["weight_map"].as_object().with_context(|| format!("{INDEX} has no weight_map"))?;
    let name = |value: &Value| {
        let name = value.as_str().filter(|name| Path::new(name).file_name() == Some(name.as_ref()));
        name.map(String::from)
            .with_context(|| format!("{INDEX} lists {value}, which is no name of a file beside it"))
    };
    files.values().map(name).collect()
}

impl Checkpoint {
    /// Reads a folder's `config.json`, and maps its `model.safetensors` or the shards of its index.
    ///
    /// # Errors
    /// A file is missing or damaged, or the model is not a Llama or a GPT-2 that this crate supports.
    ///
    /// # Safety
    /// Nothing may change those files while this or a model of it lives.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// // SAFETY: nothing writes those files any more.
    /// let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// assert_eq!(checkpoint.config().layers, 2);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub unsafe fn open(folder: &Path) -> Result<Self> {
        let mut own =
            Self { config: read_config(folder)?, shards: Vec::new(), tensors: BTreeMap::new() };
        ensure!(
            [WEIGHTS, INDEX].iter().any(|name| folder.join(name).exists()),
            "{} has neither {WEIGHTS} nor {INDEX}, which Transformers' save_pretrained writes",
            folder.display()
        );
        for path in shard_names(folder)?.iter().map(|name| folder.join(name)) {
            // SAFETY: the caller's promise.
            let mut add = || own.add(&path, unsafe { Mmap::map(&File::open(&path)?) }?);
            add().with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(own)
    }

    fn add(&mut self, path: &Path, map: Mmap) -> Result<()> {
        use SafeTensorError::{HeaderTooSmall, InvalidHeaderLength, MetadataIncompleteBuffer};
        ensure!(
            !map.starts_with(b"version https://git-lfs"),
            "it is only a pointer; run `git lfs pull`"
        );
        let (header, tensors) = SafeTensors::read_metadata(&map).map_err(|error| match error {
            HeaderTooSmall | InvalidHeaderLength | MetadataIncompleteBuffer => {
                anyhow!(
                    "it is truncated or damaged: its {} bytes do not match its header",
                    map.len()
                )
            }
            other => anyhow!("it is no safetensors file: {other}"),
        })?;
        let start = size_of::<u64>() + header;
        for (name, info) in tensors.tensors() {
            // A model that was saved without its output layer has no such prefix.
            let name = ["transformer.", "model."]
                .iter()
                .find_map(|it| name.strip_prefix(it))
                .unwrap_or(&name);
            let data_offsets = (start + info.data_offsets.0, start + info.data_offsets.1);
            self.tensors.insert(
                name.into(),
                (self.shards.len(), TensorInfo { data_offsets, ..info.clone() }),
            );
        }
        self.shards.push(Shard { path: path.into(), map: Arc::new(map) });
        Ok(())
    }

    /// The model's shape.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub(crate) fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let (shard, info) =
            self.tensors.get(name).with_context(|| format!("the model has no tensor {name}"))?;
        ensure!(
            info.shape == shape,
            "{name} is {:?}, but config.json implies {shape:?}",
            info.shape
        );
        let format = match info.dtype {
            Dtype::F32 => Format::F32,
            Dtype::F16 => Format::F16,
            Dtype::BF16 => Format::Bf16,
            other => bail!("{name} is {other}, and only F32, F16 and BF16 are supported"),
        };
        Ok(Tensor { shard: *shard, bytes: info.data_offsets.0..info.data_offsets.1, format })
    }

    /// Reads some of a tensor's elements. They
    pub(crate) fn read(&self, tensor: &Tensor, elements: Range<usize>) -> Result<Vec<f32>> {
        let (path, size) = (&self.shards[tensor.shard].path, tensor.format.bits() / 8);
        let mut bytes = vec![0; elements.len() * size];
        let mut read = || {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start((tensor.bytes.start + elements.start * size) as u64))?;
            file.read_exact(&mut bytes)
        };
        read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(tensor.format.decode(&bytes))
    }
}
