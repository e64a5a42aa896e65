//! Turns a transform into a list of launches, and the scratch memory that they need.

use streamexec_core::{Error, ErrorKind, Result};

use super::factors;
use super::kernels::File;
use crate::fft::axis::Axis;
use crate::fft::transform::Transform;

/// A buffer that a launch uses. All but the first two are scratch, which later launches use again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BufferId {
    Input,
    Output,
    /// The other side of a pass that cannot run in place.
    Spare,
    Twiddles,
    /// The complex rows of a real transform.
    Rows,
    /// The input of a real inverse, once its columns are transformed.
    Spectrum,
    Chirp,
    Filter,
    /// The array of Bluestein's convolution.
    Padded,
}

pub(super) const BUFFER_IDS: usize = BufferId::Padded as usize + 1;

/// What a launch shares among its groups.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Elements(usize),
    Lines { count: usize, length: usize },
}

/// A kernel's parameters are `reads`, `writes`, `integers` and `reals`, in that order.
pub(super) struct Launch {
    pub kernel: (File, &'static str),
    pub work: Work,
    pub reads: Vec<BufferId>,
    /// Each with the complex numbers that it must have room for, if it is scratch.
    pub writes: Vec<(BufferId, usize)>,
    pub integers: Vec<usize>,
    pub reals: Vec<f64>,
}

/// The exponent's direction as the kernels take it, and the factor of the results.
#[derive(Clone, Copy)]
struct Direction {
    sign: f64,
    scale: f64,
}

const FORWARD: Direction = Direction { sign: 1.0, scale: 1.0 };
const INVERSE: Direction = Direction { sign: -1.0, scale: 1.0 };

pub(super) fn launches(transform: &Transform) -> Result<Vec<Launch>> {
    let (mut plan, rows) = (Plan(Vec::new()), transform.rows());
    let unscaled = if transform.is_inverse { INVERSE } else { FORWARD };
    let scaled = Direction { scale: transform.scale, ..unscaled };
    let mut from = if transform.is_in_place { BufferId::Output } else { BufferId::Input };
    if transform.is_real && transform.is_inverse {
        for axis in transform.columns() {
            plan.complex([from, BufferId::Spectrum], axis, unscaled)?;
            from = BufferId::Spectrum;
        }
        plan.inverse_real(from, rows, scaled)?;
    } else {
        match transform.is_real {
            true => plan.forward_real(rows, scaled)?,
            false => plan.complex([from, BufferId::Output], rows, scaled)?,
        }
        for axis in transform.columns() {
            plan.complex([BufferId::Output; 2], axis, unscaled)?;
        }
    }
    Ok(plan.0)
}

struct Plan(Vec<Launch>);

impl Plan {
    fn forward_real(&mut self, rows: Axis, direction: Direction) -> Result<()> {
        if rows.length.is_multiple_of(2) {
            let pairs = Axis { length: rows.length / 2, ..rows };
            self.complex([BufferId::Input, BufferId::Rows], pairs, direction)?;
            self.convert("unpack", [BufferId::Rows, BufferId::Output], pairs);
        } else {
            self.convert("to_complex", [BufferId::Input, BufferId::Rows], rows);
            self.complex([BufferId::Rows; 2], rows, direction)?;
            self.convert("crop", [BufferId::Rows, BufferId::Output], rows);
        }
        Ok(())
    }

    fn inverse_real(&mut self, from: BufferId, rows: Axis, direction: Direction) -> Result<()> {
        if rows.length.is_multiple_of(2) {
            let pairs = Axis { length: rows.length / 2, ..rows };
            self.convert("pack", [from, BufferId::Rows], pairs);
            self.complex([BufferId::Rows, BufferId::Output], pairs, direction)?;
        } else {
            self.convert("mirror", [from, BufferId::Rows], rows);
            self.complex([BufferId::Rows; 2], rows, direction)?;
            self.convert("real_parts", [BufferId::Rows, BufferId::Output], rows);
        }
        Ok(())
    }

    fn convert(&mut self, kernel: &'static str, [from, to]: [BufferId; 2], rows: Axis) {
        self.0.push(Launch {
            kernel: (File::Real, kernel),
            work: Work::Elements(rows.count()),
            reads: vec![from],
            writes: vec![(to, rows.count())],
            integers: vec![rows.outer, rows.length],
            reals: Vec::new(),
        });
    }

    /// The two buffers may be the same. Otherwise the first is only read.
    fn complex(&mut self, places: [BufferId; 2], axis: Axis, direction: Direction) -> Result<()> {
        match factors::passes(axis.length) {
            Some(passes) => self.stockham(places, axis, direction, &passes),
            None => self.bluestein(places, axis, direction)?,
        }
        Ok(())
    }

    fn stockham(
        &mut self,
        [mut from, last]: [BufferId; 2],
        axis: Axis,
        Direction { sign, scale }: Direction,
        passes: &[usize],
    ) {
        // Only the last pass can run in place, so the others alternate. Where they are free to,
        // they end in the destination, and two passes need no spare.
        let first_spare = if from == last { 0 } else { (passes.len() + 1) % 2 };
        let mut done = 1;
        for (number, &length) in passes.iter().enumerate() {
            let is_last = number + 1 == passes.len();
            let to = if !is_last && number % 2 == first_spare { BufferId::Spare } else { last };
            if done > 1 {
                self.0.push(Launch {
                    kernel: (File::Pass, "twiddles"),
                    work: Work::Elements(length * done),
                    reads: Vec::new(),
                    writes: vec![(BufferId::Twiddles, length * done)],
                    integers: vec![length, done],
                    reals: Vec::new(),
                });
            }
            let (count, across) = (axis.count() / length, axis.length / length * axis.inner);
            self.0.push(Launch {
                kernel: (File::Pass, "pass"),
                work: Work::Lines { count, length },
                // The first pass reads no table.
                reads: vec![from, if done > 1 { BufferId::Twiddles } else { from }],
                writes: vec![(to, axis.count())],
                integers: vec![count, across, done, axis.inner, length, factors::radices(length)],
                reals: vec![sign, if is_last { scale } else { 1.0 }],
            });
            (from, done) = (to, done * length);
        }
    }

    fn bluestein(
        &mut self,
        [from, to]: [BufferId; 2],
        axis: Axis,
        Direction { sign, scale }: Direction,
    ) -> Result<()> {
        // The kernel squares an index in 64 bits.
        if u32::try_from(axis.length).is_err() {
            let cause = format!("the length {} has a prime factor above 7", axis.length);
            return Err(Error::new(ErrorKind::Unsupported, cause + ", and is not below 2^32"));
        }
        let length = factors::padded(2 * axis.length - 1);
        let padded = Axis { length, ..axis };
        self.0.push(Launch {
            kernel: (File::Bluestein, "chirps"),
            work: Work::Elements(length),
            reads: Vec::new(),
            writes: vec![(BufferId::Chirp, axis.length), (BufferId::Filter, length)],
            integers: vec![axis.length, length],
            reals: Vec::new(),
        });
        let normalised = Direction { scale: (length as f64).recip(), ..FORWARD };
        self.complex([BufferId::Filter; 2], Axis { outer: 1, length, inner: 1 }, normalised)?;

        let modulate =
            |[from, factors, to]: [BufferId; 3], [old, new]: [Axis; 2], reals: [f64; 3]| Launch {
                kernel: (File::Bluestein, "modulate"),
                work: Work::Elements(new.count()),
                reads: vec![from, factors],
                writes: vec![(to, new.count())],
                integers: vec![new.count(), old.length, new.length, new.inner],
                reals: reals.into(),
            };
        let work = BufferId::Padded;
        self.0.push(modulate([from, BufferId::Chirp, work], [axis, padded], [sign, 1.0, 1.0]));
        self.complex([work; 2], padded, FORWARD)?;
        self.0.push(modulate([work, BufferId::Filter, work], [padded; 2], [1.0; 3]));
        self.complex([work; 2], padded, INVERSE)?;
        self.0.push(modulate([work, BufferId::Chirp, to], [padded, axis], [1.0, sign, scale]));
        Ok(())
    }
}
