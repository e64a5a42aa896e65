//! A collective as copies and reductions. Core's ordering of buffers keeps those from racing.

use std::sync::Arc;

use streamexec_core::{Buffer, Result};

use super::reduce::{Worker, reduce};
use crate::collectives::call::{Call, Operation, Reduction};

/// An all-reduce is split among the ranks in slices of at least this many bytes.
const MIN_SLICE: usize = 64 << 10;

/// One rank's call at a rendezvous.
pub(super) struct Participant {
    pub call: Call,
    pub rank: usize,
    pub worker: Arc<Worker>,
}

/// Does the work of calls that agree, and waits for it.
pub(super) fn run(participants: &[Participant]) -> Result<()> {
    let queued = queue(participants);
    participants
        .iter()
        .map(|participant| participant.worker.stream.synchronize())
        .fold(queued, Result::and)
}

fn queue(participants: &[Participant]) -> Result<()> {
    let len = participants[0].call.part_len();
    let targets = || {
        participants
            .iter()
            .filter_map(|participant| Some((participant, participant.call.output.as_ref()?)))
    };
    match participants[0].call.operation {
        Operation::AllReduce(how) => {
            let step = len.div_ceil(participants.len()).next_multiple_of(MIN_SLICE).max(1);
            let slices = (0..len).step_by(step).map(|start| start..len.min(start + step));
            let mut results = Vec::new();
            for (slice, (owner, output)) in slices.zip(targets()) {
                let result = output.view(slice.clone())?;
                reduce_into(participants, owner, slice.start, &result, how)?;
                results.push(result);
            }
            targets().try_for_each(|(participant, output)| gather(participant, &results, output))
        }
        Operation::ReduceScatter(how) => targets().try_for_each(|(owner, output)| {
            reduce_into(participants, owner, owner.rank * len, output, how)
        }),
        _ => {
            let inputs = Vec::from_iter(
                participants.iter().filter_map(|participant| participant.call.input.clone()),
            );
            targets().try_for_each(|(participant, output)| gather(participant, &inputs, output))
        }
    }
}

/// Reduces all inputs from byte `start` on, on the owner's device.
fn reduce_into(
    participants: &[Participant],
    owner: &Participant,
    start: usize,
    result: &Buffer<u8>,
    how: Reduction,
) -> Result<()> {
    let inputs = participants
        .iter()
        .filter_map(|participant| Some((&*participant.worker, participant.call.input.as_ref()?)));
    let inputs =
        inputs.map(|(worker, input)| Ok((worker, input.view(start..start + result.len())?)));
    reduce(&owner.worker, &inputs.collect::<Result<Vec<_>>>()?, result, owner.call.element, how)
}

/// Concatenates the sources into the participant's output. It skips one that is in place already.
fn gather(participant: &Participant, sources: &[Buffer<u8>], output: &Buffer<u8>) -> Result<()> {
    let mut start = 0;
    for source in sources {
        let target = output.view(start..start + source.len())?;
        if !source.overlaps(&target) {
            participant.worker.stream.copy(source, &target)?;
        }
        start += source.len();
    }
    Ok(())
}
