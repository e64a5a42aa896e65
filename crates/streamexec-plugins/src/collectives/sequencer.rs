//! What the providers share: a batch becomes a loan of its buffers, after the rank's earlier ones.

use streamexec_core::{Buffer, Error, ErrorKind, Result, Stream};

use super::call::Call;
use super::kind::{Batch, Seat};

/// Runs one rank's batches in the order of their submission.
pub(super) struct Sequencer {
    /// Each of the rank's commands claims to write it, which orders them across streams.
    pub token: Buffer<u8>,
    /// The side stream, which does the work on lent buffers.
    pub side: Stream,
}

impl Sequencer {
    pub fn new(seat: &Seat) -> Result<Self> {
        let side = seat.executor.stream()?;
        side.set_name(&format!("collectives of rank {}", seat.rank));
        Ok(Self { token: side.alloc(1)?, side })
    }

    /// Queues a batch. `run` gets its calls with the lent buffers, or why they are skipped.
    ///
    /// # Safety
    /// `run` may write only the outputs, and nothing may use the buffers once it has returned.
    pub unsafe fn submit(
        &self,
        batch: &Batch,
        run: impl FnOnce(Result<Vec<Call>>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let name = match &batch.calls[..] {
            [only] => only.operation.verb(),
            _ => "run a group of collectives",
        };
        let mut buffers = Vec::new();
        for Call { input, output, .. } in &batch.calls {
            buffers.extend(input.iter().map(Buffer::read).chain(output.iter().map(Buffer::write)));
        }
        buffers.push(self.token.write());
        // The buffers are left out, so that one which the caller drops counts as freed.
        let calls = Vec::from_iter(batch.calls.iter().map(|call| {
            (call.operation, call.element, [&call.input, &call.output].map(Option::is_some))
        }));
        let borrower = move |lent: Result<&[Buffer<u8>]>| {
            run(lent.map(|lent| {
                let mut lent = lent.iter().cloned();
                Vec::from_iter(calls.into_iter().map(|(operation, element, sides)| {
                    let [input, output] = sides.map(|has| if has { lent.next() } else { None });
                    Call { operation, element, input, output }
                }))
            }))
        };
        // SAFETY: the caller's promise.
        unsafe { batch.stream.lend(name, buffers, borrower) }
    }
}

/// What the other ranks are told of a rank's own failure.
pub(super) fn failure_of(rank: usize, cause: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorKind::Failed, format_args!("rank {rank} failed: {cause}"))
}

pub(super) fn has_left(rank: usize) -> Error {
    Error::new(ErrorKind::Failed, format_args!("rank {rank} has left the communicator"))
}

pub(super) fn timed_out(seat: &Seat, whom: &str) -> Error {
    let Seat { rank, timeout, .. } = seat;
    Error::new(ErrorKind::TimedOut, format_args!("rank {rank} waited {timeout:?} for {whom}")).with_fix(
        "make the same calls on every rank, each on a stream of its own, check any network between them, or allow a longer timeout",
    )
}
