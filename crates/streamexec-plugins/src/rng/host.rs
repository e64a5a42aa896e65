//! The generator as a closure, for a host with no C compiler.

use std::f32::consts::TAU;
use std::sync::Arc;

use streamexec_core::{DeviceDescription, Executor, Provider, Result, Stream};
use streamexec_host::{CLOSURES, Closures, Group};

use super::philox::{Distribution, Launcher, Rng};
use crate::support;

const STEP: f32 = 1.0 / (1 << 24) as f32;

pub(super) struct Host;

impl Provider for Host {
    type Kind = dyn Rng;
    const NAME: &str = "host";
    const RANK: i32 = -10;

    fn check(_: &str, device: &DeviceDescription) -> Result<()> {
        support::check_format(device, &CLOSURES)
    }

    fn create(stream: &Stream) -> Result<Arc<dyn Rng>> {
        let declaration =
            "philox(u32 *out, i64 n, u32 kind, u64 seed, u64 low, u64 high, u64 offset)";
        // SAFETY: loading closures runs nothing.
        let load = |executor: &Executor| unsafe {
            executor.compile(Closures::new().kernel(declaration, run))
        };
        Ok(stream
            .executor()
            .lasting_resource(|it| load(it)?.kernel("philox").map(Launcher::<false>))?)
    }
}

fn words(counter: u128, seed: u64) -> [u32; 4] {
    (0..10).fold(
        [0, 32, 64, 96].map(|low| (counter >> low) as u32),
        |[x0, x1, x2, x3], round: u32| {
            let k0 = (seed as u32).wrapping_add(round.wrapping_mul(0x9e37_79b9));
            let k1 = ((seed >> 32) as u32).wrapping_add(round.wrapping_mul(0xbb67_ae85));
            let (p0, p1) = (u64::from(x0) * 0xd251_1f53, u64::from(x2) * 0xcd9e_8d57);
            [(p1 >> 32) as u32 ^ x1 ^ k0, p1 as u32, (p0 >> 32) as u32 ^ x3 ^ k1, p0 as u32]
        },
    )
}

fn run(group: &Group<'_>) -> Result<()> {
    let (out, kind) = (group.cells::<u32>(0)?, group.scalar::<u32>(2)?);
    let [seed, low, high, offset] =
        [group.scalar::<u64>(3)?, group.scalar(4)?, group.scalar(5)?, group.scalar(6)?];
    let (first, skipped) = (u128::from(high) << 64 | u128::from(low), offset as usize % 4);
    for iteration in group.share((skipped + out.len()).div_ceil(4)) {
        let words = words(first.wrapping_add(u128::from(offset / 4) + iteration as u128), seed);
        let uniform = words.map(|word| (word >> 8) as f32 * STEP);
        let normal = |at: usize| {
            let (radius, angle) =
                ((-2.0 * (uniform[at & 2] + STEP).ln()).sqrt(), TAU * uniform[at | 1]);
            radius * if at.is_multiple_of(2) { angle.cos() } else { angle.sin() }
        };
        for at in 0..4 {
            if let Some(cell) =
                (4 * iteration + at).checked_sub(skipped).and_then(|place| out.get(place))
            {
                cell.set(match kind {
                    _ if kind == Distribution::Bits as u32 => words[at],
                    _ if kind == Distribution::Uniform as u32 => uniform[at].to_bits(),
                    _ => normal(at).to_bits(),
                });
            }
        }
    }
    Ok(())
}
