//! Host tasks that work on their command's buffers, and may wait for other streams or processes.

use std::collections::BTreeMap;

use super::handle::Stream;
use crate::error::{Result, invalid};
use crate::kernel::bind::{accesses_of, check_claims};
use crate::kernel::list::Args;
use crate::memory::buffer::Buffer;
use crate::memory::view::View;
use crate::order::command::{Command, HostTask, Work};
use crate::order::point::{Point, Points};
use crate::order::tracker::{Mode, Need, Tracker};
use crate::order::wait::wait;
use crate::pool::block::{Block, Origin};

impl Stream {
    /// Lends buffers to `borrower` for the length of one command, which is ordered by them. This is
    /// how a collective is built. `name` says what it does, as in "cannot *broadcast*".
    ///
    /// When the command starts, `borrower` gets a second handle to each buffer, which any other
    /// stream can use at once. The command ends when it has returned and that work has finished. It
    /// may block, on a helper thread or on a thread that waits for it, and its error or panic fails
    /// the stream. If the command is skipped it gets the cause instead, so that it can tell others.
    ///
    /// # Errors
    /// An argument is no buffer of this device, or is mapped. `borrower` is then only dropped, as it
    /// is on a lost device. If the stream is known to have failed, it is still called.
    ///
    /// # Safety
    /// The handles must not be frozen, or be used or mapped once `borrower` has returned. Only those
    /// that were given with [`write`](Buffer::write) may be written, and of a buffer with
    /// [claims](crate::Arg::claiming) only the claimed ranges may be used.
    ///
    /// ```
    /// let executor = streamexec::open("host")?;
    /// let (stream, side) = (executor.stream()?, executor.stream()?);
    /// let buffer = stream.zeros::<u8>(2)?;
    /// // SAFETY: the handle stays in the closure, and is for writing.
    /// unsafe { stream.lend("set", [buffer.write()], move |lent| side.fill(&lent?[0], 7))? };
    /// assert_eq!(stream.download(&buffer)?, [7, 7]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub unsafe fn lend<'a>(
        &self,
        name: &'static str,
        buffers: impl Args<'a>,
        borrower: impl FnOnce(Result<&[Buffer<u8>]>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let args = buffers.into_list();
        let view = |(index, arg): (usize, &crate::Arg<'a>)| match arg.buffer() {
            Some((view, _)) if view.is_on(self.executor()) => Ok(view),
            _ => Err(invalid!("argument {index} is no buffer of this device")),
        };
        let views = args.as_ref().iter().enumerate().map(view).collect::<Result<Vec<_>>>();
        let views =
            check_claims(args.as_ref()).and(views).map_err(|error| self.report(error, name))?;
        let accesses = accesses_of(args.as_ref(), self.timeline());
        self.submit(Command::new(loan(name, &views, true, borrower), &accesses))?.check()
    }
}

/// The task that lends these views. Its command has to have accesses for them.
pub(super) fn loan(
    name: &'static str,
    views: &[&View],
    may_block: bool,
    borrower: impl FnOnce(Result<&[Buffer<u8>]>) -> Result<()> + Send + 'static,
) -> Work<'static> {
    let lent = Lent::of(views);
    let run = move |ready: Result<()>, command: &Point| match ready {
        Ok(()) => {
            let mut loan = Loan { lent, command };
            borrower(Ok(&loan.lent.handles)).and(loan.wait())
        }
        Err(cause) => borrower(Err(cause)),
    };
    Work::Host(HostTask { name, may_run_on_waiter: true, may_block, run: Box::new(run) })
}

/// The same memory in blocks of its own, whose trackers know nothing of the command. It does not keep
/// the lenders' blocks, so a dropped buffer goes to the pool as pending, as behind any other command.
struct Lent {
    /// One for each of the lenders' blocks, so that handles which overlap are still ordered.
    wholes: BTreeMap<usize, View>,
    handles: Vec<Buffer<u8>>,
}

/// A loan whose command has started.
struct Loan<'a> {
    lent: Lent,
    command: &'a Point,
}

impl Lent {
    fn of(views: &[&View]) -> Self {
        let mut wholes = BTreeMap::new();
        let handle = |view: &&View| {
            let whole = wholes.entry(view.block_id()).or_insert_with(|| {
                let (block, executor) = (&view.block, view.executor());
                let tracker =
                    Tracker::new(executor.context().device_pool.rules.indivisible, Points::new());
                let alias = Block::new(
                    block.span.clone(),
                    block.size,
                    tracker,
                    block.location,
                    Origin::Foreign,
                );
                View::of(alias, executor, 0..block.size)
            });
            Buffer::from_view(whole.with_block_range(view.range()))
        };
        let handles = views.iter().map(handle).collect();
        Self { wholes, handles }
    }
}

impl Loan<'_> {
    /// Waits for all work on the handles. It fails if a write did.
    fn wait(&mut self) -> Result<()> {
        let (mut uses, mut outcome) = (Vec::new(), Ok(()));
        for whole in std::mem::take(&mut self.lent.wholes).into_values() {
            whole.block.tracker.lock().dependencies(&whole.range(), Mode::Update, |at, need| {
                uses.extend((!at.has_succeeded()).then(|| (at.clone(), need)));
            });
        }
        for (point, need) in uses {
            let waited = wait(&point.timeline, point.count, None);
            if let Some(cause) = waited.err().or_else(|| point.abandonment()) {
                self.command.timeline.abandon(self.command.count, cause);
            } else if need == Need::Data {
                outcome = outcome.and(point.timeline.outcome(point.count));
            }
        }
        outcome
    }
}

/// For a borrower that panics.
impl Drop for Loan<'_> {
    fn drop(&mut self) {
        _ = self.wait();
    }
}
