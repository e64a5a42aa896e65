//! The formats of weights.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use streamexec::bytemuck::{cast_slice, pod_collect_to_vec};

/// The weights that share a scale.
pub(crate) const BLOCK: usize = 32;

/// How a model's matrices are kept on the device.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Weights {
    /// As in the file: f32, f16 or bf16
    Stored,
    /// 8 bits each, with a scale for each 32
    Q8_0,
    /// 4 bits each, with a scale for each 32
    Q4_0,
}

/// The format of one matrix. `kernels/matrix.h` has the layouts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    F32,
    F16,
    Bf16,
    Q8_0,
    Q4_0,
}

impl Format {
    pub fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Q8_0 => 8,
            Self::Q4_0 => 4,
        }
    }

    pub fn is_quantised(self) -> bool {
        self.bits() < 16
    }

    pub fn row_bytes(self, len: usize) -> usize {
        match self.is_quantised() {
            true => len.next_multiple_of(2 * BLOCK) / BLOCK * (2 + BLOCK * self.bits() / 8),
            false => len * self.bits() / 8,
        }
    }

    /// Only for the formats of files.
    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::F16 => pod_collect_to_vec::<_, f16>(bytes).to_f32_vec(),
            Self::Bf16 => pod_collect_to_vec::<_, bf16>(bytes).to_f32_vec(),
            _ => pod_collect_to_vec(bytes),
        }
    }

    pub fn append_row(self, row: &[f32], out: &mut Vec<u8>) {
        let (end, blocks) = (out.len() + self.row_bytes(row.len()), row.as_chunks().0.iter());
        match self {
            Self::F32 => out.extend_from_slice(cast_slice(row)),
            Self::F16 => out.extend(row.iter().flat_map(|it| f16::from_f32(*it).to_le_bytes())),
            Self::Bf16 => out.extend(row.iter().flat_map(|it| bf16::from_f32(*it).to_le_bytes())),
            Self::Q8_0 => blocks.for_each(|block| append_q8_0(block, out)),
            Self::Q4_0 => blocks.for_each(|block| append_q4_0(block, out)),
        }
        out.resize(end, 0);
    }
}

/// A NaN counts as the largest, so that a damaged weight is not lost.
fn largest_magnitude(block: &[f32; BLOCK]) -> f32 {
    f32::from_bits(block.iter().fold(0, |most, it| most.max(it.abs().to_bits())))
}

/// Appends a block's scale, and returns the factor that quantises its weights.
fn append_scale(scale: f32, out: &mut Vec<u8>) -> f32 {
    out.extend(f16::from_f32(scale).to_le_bytes());
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

fn append_q8_0(block: &[f32; BLOCK], out: &mut Vec<u8>) {
    let factor = append_scale(largest_magnitude(block) / 127.0, out);
    // This rounds as `round` does, without a call for each weight.
    let half = 0.5f32.next_down();
    out.extend(block.map(|weight| (weight * factor + half.copysign(weight)) as i8 as u8));
}

/// The first weight of the largest magnitude becomes -8.
fn append_q4_0(block: &[f32; BLOCK], out: &mut Vec<u8>) {
    let magnitude = largest_magnitude(block);
    let factor = append_scale(
        block.iter().find(|it| it.abs() == magnitude).unwrap_or(&magnitude) / -8.0,
        out,
    );
    let nibbles = block.map(|weight| ((weight * factor + 8.5) as u8).min(15));
    out.extend((0..BLOCK / 2).map(|at| nibbles[at] | nibbles[at + BLOCK / 2] << 4));
}
