//! One rank's part in a collective, and what makes it valid.

use std::fmt;

use streamexec_core::{Buffer, Error, Result, ScalarType};

use crate::support::invalid;

/// How the ranks' elements are combined. The minimum and maximum are unspecified for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// Which method of [`Communicator`](super::Communicator) a [`Call`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// It has an input and an output, which are the same bytes or share none.
    AllReduce(Reduction),
    /// From this root, which has only an input. The others have only an output.
    Broadcast(usize),
    /// The input is the rank's own part of the output, or shares no byte with it.
    AllGather,
    /// The output is the rank's own part of the input, or shares no byte with it.
    ReduceScatter(Reduction),
    /// To this rank. It has only an input.
    Send(usize),
    /// From this rank. It has only an output.
    Receive(usize),
    /// It has no buffer.
    Barrier,
}

impl Operation {
    /// The verb for an error message, as in "cannot *broadcast*".
    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::AllReduce(_) => "all-reduce",
            Self::Broadcast(_) => "broadcast",
            Self::AllGather => "all-gather",
            Self::ReduceScatter(_) => "reduce-scatter",
            Self::Send(_) => "send",
            Self::Receive(_) => "receive",
            Self::Barrier => "pass a barrier",
        }
    }
}

/// A call as a provider gets it. Its ranks, lengths, overlap and device have been checked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// What it does.
    pub operation: Operation,
    /// The type that is reduced, or `U8` if none is.
    pub element: ScalarType,
    /// What it reads.
    pub input: Option<Buffer<u8>>,
    /// What it writes.
    pub output: Option<Buffer<u8>>,
}

impl Call {
    /// The bytes of its shorter buffer, on which all participating ranks have to agree.
    pub fn part_len(&self) -> usize {
        self.buffers().map(Buffer::len).min().unwrap_or(0)
    }

    pub(super) fn summary(&self) -> CallSummary {
        CallSummary { operation: self.operation, element: self.element, bytes: self.part_len() }
    }

    pub(super) fn buffers(&self) -> impl Iterator<Item = &Buffer<u8>> {
        self.input.iter().chain(&self.output)
    }

    /// Whether it writes a byte that the other touches.
    pub(super) fn writes_into(&self, other: &Self) -> bool {
        self.output.iter().any(|own| other.buffers().any(|buffer| own.overlaps(buffer)))
    }

    /// `unit` is the size of the caller's elements.
    pub(super) fn check(&self, rank: usize, size: usize, unit: usize) -> Result<()> {
        use Operation::{AllGather, Broadcast, Receive, ReduceScatter, Send};
        if let Broadcast(other) | Send(other) | Receive(other) = self.operation
            && other >= size
        {
            return Err(invalid(format_args!("there is no rank {other} among {size}")));
        }
        let Some((input, output)) = self.input.as_ref().zip(self.output.as_ref()) else {
            return Ok(());
        };
        let (input, output) = (("input", input), ("output", output));
        let ((part_is, part), (whole_is, whole), parts, own) = match self.operation {
            AllGather => (input, output, size, rank),
            ReduceScatter(_) => (output, input, size, rank),
            _ => (input, output, 1, 0),
        };
        if part.len().checked_mul(parts) != Some(whole.len()) {
            let [part, whole] = [part, whole].map(|buffer| buffer.len() / unit);
            let needed = part as u128 * parts as u128;
            return Err(invalid(format_args!(
                "the {part_is} has {part} elements, so the {whole_is} needs {needed}, not {whole}"
            )));
        }
        let is_in_place = part.allocation_offset() == whole.allocation_offset() + own * part.len();
        if part.overlaps(whole) && !is_in_place {
            let place =
                if parts == 1 { "the same as it".into() } else { format!("its part {own}") };
            return Err(invalid(format_args!(
                "the {part_is} overlaps the {whole_is}, but is not {place}"
            )));
        }
        Ok(())
    }
}

/// The properties of a call that have to match the other ranks' calls.
pub(super) struct CallSummary {
    pub operation: Operation,
    pub element: ScalarType,
    pub bytes: usize,
}

/// The error for two ranks whose calls do not match.
pub(super) fn mismatch_error(both: [(usize, CallSummary); 2]) -> Error {
    let [a, b] = both.map(|(rank, call)| format!("rank {rank} is to {call}"));
    invalid(format_args!("the calls differ: {a}, but {b}"))
}

impl fmt::Display for CallSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, bytes, element) = (self.operation.verb(), self.bytes, self.element);
        match self.operation {
            Operation::AllReduce(how) | Operation::ReduceScatter(how) => {
                let how = format!("{how:?}").to_lowercase();
                write!(f, "{verb} the {how} of {} {element}", bytes / element.size())
            }
            Operation::Broadcast(from) | Operation::Receive(from) => {
                write!(f, "{verb} {bytes} bytes from rank {from}")
            }
            Operation::Send(to) => write!(f, "{verb} {bytes} bytes to rank {to}"),
            Operation::AllGather => write!(f, "{verb} {bytes} bytes"),
            Operation::Barrier => f.write_str(verb),
        }
    }
}
