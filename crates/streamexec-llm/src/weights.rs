//! Puts a checkpoint's tensors on a device, frozen.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Result, ensure};
use streamexec::{Buffer, DeviceKind, Stream};

use crate::checkpoint::{Checkpoint, Tensor};
use crate::config::Family;
use crate::format::{BLOCK, Format, Weights};
use crate::names::LinearNames;

/// How many weights are converted at a time.
const CHUNK: usize = 1 << 17;

/// It has a row for each output.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub bytes: Buffer<u8>,
    pub format: Format,
    pub rows: usize,
}

/// Up to three matrices of one format, which multiply the same input.
pub(crate) struct Linear {
    pub matrices: Vec<Matrix>,
    pub inputs: usize,
    /// It may be empty.
    pub bias: Buffer<f32>,
}

pub(crate) struct Norm {
    pub gain: Buffer<f32>,
    /// It is empty for RMSNorm.
    pub shift: Buffer<f32>,
}

pub(crate) struct Loader<'a> {
    pub stream: &'a Stream,
    pub checkpoint: &'a Checkpoint,
    pub weights: Weights,
    /// Whole files, by shard. Views of one cost no copy where each tensor alone would be misaligned.
    pub adopted: HashMap<usize, Buffer<u8>>,
}

impl Loader<'_> {
    fn is_gpt2(&self) -> bool {
        self.checkpoint.config().family == Family::Gpt2
    }

    fn vector(&self, name: &str, len: usize) -> Result<Buffer<f32>> {
        let values = self.checkpoint.read(&self.checkpoint.tensor(name, &[len])?, 0..len)?;
        let vector = self.stream.upload(&values)?;
        Ok(vector.freeze().map(|()| vector)?)
    }

    fn bias(&self, name: &str, len: usize) -> Result<Buffer<f32>> {
        let name = format!("{name}.bias");
        if self.is_gpt2() {
            return self.vector(&name, len);
        }
        ensure!(
            !self.checkpoint.has(&name),
            "the model has {name}, but config.json implies no biases"
        );
        Ok(self.stream.alloc(0)?)
    }

    pub fn norm(&self, name: &str) -> Result<Norm> {
        let width = self.checkpoint.config().width;
        Ok(Norm {
            gain: self.vector(&format!("{name}.weight"), width)?,
            shift: self.bias(name, width)?,
        })
    }

    /// GPT-2 has one matrix in each, with a row for each input.
    pub fn linear(&mut self, (parts, inputs): &LinearNames) -> Result<Linear> {
        let (mut matrices, mut biases) = (Vec::new(), Vec::new());
        for (name, outputs) in parts {
            matrices.push(self.matrix(name, [*outputs, *inputs], self.is_gpt2(), self.weights)?);
            biases.push(self.bias(name, *outputs)?);
            let [first, own] = [0, matrices.len() - 1].map(|at| matrices[at].format);
            ensure!(own == first, "{name} is {own:?}, but {} is {first:?}", parts[0].0);
        }
        Ok(Linear { matrices, inputs: *inputs, bias: biases.swap_remove(0) })
    }

    pub fn matrix(
        &mut self,
        name: &str,
        [rows, columns]: [usize; 2],
        is_transposed: bool,
        weights: Weights,
    ) -> Result<Matrix> {
        let shape = if is_transposed { [columns, rows] } else { [rows, columns] };
        let tensor = self.checkpoint.tensor(&format!("{name}.weight"), &shape)?;
        let format = match weights {
            Weights::Stored => tensor.format,
            Weights::Q8_0 => Format::Q8_0,
            Weights::Q4_0 => Format::Q4_0,
        };
        ensure!(
            !format.is_quantised() || columns % BLOCK == 0,
            "{name} has a width of {columns}, which {format:?}'s blocks of {BLOCK} do not divide"
        );
        if format == tensor.format
            && !is_transposed
            && let Some(bytes) = self.view(&tensor)?
        {
            return Ok(Matrix { bytes, format, rows });
        }
        let (pitch, each) = (format.row_bytes(columns), CHUNK.div_ceil(columns));
        let whole =
            is_transposed.then(|| self.checkpoint.read(&tensor, 0..rows * columns)).transpose()?;
        let (bytes, mut encoded) = (self.stream.alloc(rows * pitch)?, Vec::new());
        for first in (0..rows).step_by(each) {
            let end = rows.min(first + each);
            let values = match &whole {
                Some(all) => {
                    (first..end).flat_map(|row| all[row..].iter().step_by(rows)).copied().collect()
                }
                None => self.checkpoint.read(&tensor, first * columns..end * columns)?,
            };
            encoded.clear();
            values.chunks(columns).for_each(|row| format.append_row(row, &mut encoded));
            self.stream.upload_into(&encoded, &bytes.view(first * pitch..end * pitch)?)?;
        }
        bytes.freeze()?;
        Ok(Matrix { bytes, format, rows })
    }

    /// The tensor within its whole file, unless it is misaligned there or the file is too large.
    fn view(&mut self, tensor: &Tensor) -> Result<Option<Buffer<u8>>> {
        let map = &self.checkpoint.shards[tensor.shard].map;
        let fits = map.len() as u64 <= self.stream.executor().description().limits.max_allocation;
        // GPT-2 uses little of its file as it is stored, and a GPU would get a copy of it all.
        let is_wasted =
            self.is_gpt2() && self.stream.executor().description().kind != DeviceKind::Cpu;
        if !fits || is_wasted || !tensor.bytes.start.is_multiple_of(tensor.format.bits() / 8) {
            return Ok(None);
        }
        let file = match self.adopted.entry(tensor.shard) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(file) => {
                file.insert(self.stream.adopt_host(map.clone(), 0..map.len())?.buffer)
            }
        };
        Ok(Some(file.view(tensor.bytes.clone())?))
    }
}
