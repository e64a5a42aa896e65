//! The plans of the lengths that were used last, each as a kernel that owns its tables.
//!
//! The tables are constant host memory, made before any command is queued, so no stream's work can
//! poison or delay them. A queued or recorded launch keeps its kernel, whatever is evicted here.

use std::collections::VecDeque;
use std::slice;

use parking_lot::Mutex;
use rustfft::FftNum;
use rustfft::num_complex::Complex;
use streamexec_core::bytemuck::Pod;
use streamexec_core::{Executor, Kernel, Result, ScalarType};
use streamexec_host::{Closures, Group};

use super::lines::{Algorithm, Share};

/// The oldest plans go once there are more, or their lengths add up to more. The newest always stay,
/// as many as a transform and its inverse can need.
const MAX_PLANS: usize = 64;
const MAX_POINTS: usize = 1 << 22;
const ALWAYS_KEPT: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key {
    pub length: usize,
    pub precision: ScalarType,
    pub is_real: bool,
    pub is_inverse: bool,
}

#[derive(Clone)]
pub(super) struct Plan {
    /// Each group takes `share` of the `lines`, and an equal part of `scratch`.
    pub kernel: Kernel,
    /// See [`Algorithm::scratch_len`].
    pub scratch_len: usize,
}

pub(super) struct Plans {
    /// The most recently used is first.
    kept: Mutex<VecDeque<(Key, Plan)>>,
    executor: Executor,
}

impl Plans {
    pub fn new(executor: &Executor) -> Self {
        Self { kept: Mutex::default(), executor: executor.clone() }
    }

    pub fn get(&self, key: Key) -> Result<Plan> {
        let known = self.kept.lock().iter().find(|(own, _)| *own == key).map(|it| it.1.clone());
        // A long plan takes a while, so it is made with no lock held.
        let plan = match (known, key.precision) {
            (Some(plan), _) => plan,
            (None, ScalarType::F64) => self.make::<f64>(key)?,
            (None, _) => self.make::<f32>(key)?,
        };
        let mut kept = self.kept.lock();
        kept.retain(|(own, _)| *own != key);
        kept.push_front((key, plan.clone()));
        let mut points = 0;
        let fitting = kept.iter().take(MAX_PLANS).take_while(|(own, _)| {
            points += own.length;
            points <= MAX_POINTS
        });
        let count = fitting.count().max(ALWAYS_KEPT);
        kept.truncate(count);
        Ok(plan)
    }

    fn make<T: FftNum + Pod>(&self, key: Key) -> Result<Plan> {
        let algorithm = Algorithm::<T>::new(key.length, key.is_real, key.is_inverse);
        let scratch_len = algorithm.scratch_len();
        let declaration = format!(
            "fft(const void *from, void *to, void *scratch, u64 lines, u64 share, u64 inner, {} scale)",
            key.precision
        );
        let closures = Closures::new().kernel(&declaration, move |group| run(&algorithm, group));
        // SAFETY: loading closures runs nothing.
        let kernel = unsafe { self.executor.compile(closures) }?.kernel("fft")?;
        Ok(Plan { kernel, scratch_len })
    }
}

fn run<T: FftNum + Pod>(algorithm: &Algorithm<T>, group: &Group<'_>) -> Result<()> {
    let number = |argument| group.scalar::<u64>(argument).map(|number| number as usize);
    let start = |argument| group.cells::<u8>(argument).map(|cells| cells.as_ptr().cast_mut());
    let (lines, share, index) = (number(3)?, number(4)?, group.index()[0]);
    let room = group.cells::<u8>(2)?.len() / size_of::<Complex<T>>() / group.groups()[0];
    let scratch = start(2)?.cast::<Complex<T>>().wrapping_add(index * room);
    let share = Share {
        from: start(0)?.cast(),
        to: start(1)?.cast(),
        lines: index * share..lines.min(index * share + share),
        inner: number(5)?,
        scale: group.scalar(6)?,
        // SAFETY: the scratch is aligned and not empty, and this part of it is this group's alone.
        scratch: unsafe { slice::from_raw_parts_mut(scratch, room) },
    };
    // SAFETY: only the provider launches this, on a checked transform, and no two groups share a line.
    unsafe { algorithm.run(share) }
}
