//! Kernel launches.

use std::borrow::Cow;

use super::handle::Stream;
use crate::contract::module::{Argument, LaunchCommand};
use crate::error::{Error, Result};
use crate::graph::node::Node;
use crate::kernel::args::Arg;
use crate::kernel::bind::{self, check_claims, visit_accesses};
use crate::kernel::globals::GlobalBuffer;
use crate::kernel::grid::Grid;
use crate::kernel::list::Args;
use crate::kernel::module::{Kernel, Loaded};
use crate::kernel::parameter::Exact;
use crate::order::command::{Access, Arguments, Command, Geometry, Work};
use crate::order::tracker::Mode;
use crate::scratch::{INLINE, InlineStorage, List, inline_slots};

impl Stream {
    /// Runs a kernel once for each group of `grid`.
    ///
    /// # Errors
    /// The kernel or a buffer is of another device, the arguments don't match the kernel's
    /// parameters, the grid is past the device's limits, or a buffer is mapped.
    ///
    /// # Safety
    /// With these arguments the kernel must stay within its buffers and what they
    /// [claim](Arg::claiming), write only those given with
    /// [`write`](crate::Buffer::write), and have no data race among its groups and threads. Where
    /// the kernel's parameters are not known, the arguments must match them. A host closure that
    /// takes a buffer with `Group::slice` thereby reads all of it, so it takes one with claims
    /// with `Group::cells`.
    ///
    /// On a stream that records a [graph](crate::Executor::graph), this must hold at every replay,
    /// with any buffers of the same lengths and whatever they then contain.
    ///
    /// ```
    /// # use streamexec::{Grid, Source};
    /// let executor = streamexec::open("host")?;
    /// let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// // SAFETY: the source is our own.
    /// let scale = unsafe { executor.compile(Source::portable(source))? }.kernel("scale")?;
    /// let stream = executor.stream()?;
    /// let x = stream.upload(&[1.0f32, 2.0])?;
    /// // SAFETY: `scale` touches the first `n` elements of `x`.
    /// unsafe { stream.launch(&scale, Grid::cover(x.len()), (3.0f32, x.write(), x.len()))? };
    /// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub unsafe fn launch<'a>(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: impl Args<'a>,
    ) -> Result<()> {
        let args = args.into_list();
        let launched = match kernel.module().globals().has_any() {
            true => self.launch_with_globals(kernel, &grid, args.as_ref()),
            false => self.launch_list(kernel, &grid, args.as_ref()),
        };
        launched.map_err(|error| self.report(error, format_args!("launch {}", kernel.name())))
    }

    #[cold]
    fn launch_with_globals(&self, kernel: &Kernel, grid: &Grid, args: &[Arg<'_>]) -> Result<()> {
        let globals = kernel.module().globals().handed_out();
        let all = args.iter().copied().chain(globals.iter().map(GlobalBuffer::as_arg));
        self.launch_list(kernel, grid, &Vec::from_iter(all))
    }

    /// The fast path. Most launches match their parameters exactly, and follow only their own
    /// stream's work.
    fn launch_list(&self, kernel: &Kernel, grid: &Grid, args: &[Arg<'_>]) -> Result<()> {
        let (executor, timeline) = (self.executor(), self.timeline());
        let parameters = match kernel.parameters() {
            Some(all)
                if all.len() == args.len() && all.len() <= INLINE && self.recorder().is_none() =>
            {
                all
            }
            _ => return self.launch_slow_path(kernel, grid, args),
        };
        let geometry = kernel.geometry(executor, grid)?;
        let (mut for_bound, mut for_accesses) = (inline_slots(), inline_slots());
        let (mut bound, mut accesses) = (List::new(&mut for_bound), List::new(&mut for_accesses));
        for (arg, parameter) in args.iter().zip(parameters) {
            match arg.as_exactly(parameter) {
                Some(Exact::Scalar(bytes)) => bound.push(Argument::Value(bytes)),
                Some(Exact::Buffer(view, mode))
                    if view.is_on(executor)
                        && let Some(region) = view.region() =>
                {
                    if view.needs_access(mode, timeline) {
                        accesses.push(view.access(mode));
                    }
                    bound.push(if mode == Mode::Read {
                        Argument::Read(region)
                    } else {
                        Argument::Write(region)
                    });
                }
                _ => return self.launch_slow_path(kernel, grid, args),
            }
        }
        self.launch_bound(kernel, geometry, args, &bound, &accesses)
    }

    #[inline(never)]
    fn launch_slow_path(&self, kernel: &Kernel, grid: &Grid, args: &[Arg<'_>]) -> Result<()> {
        if let Some(recorder) = self.recorder() {
            kernel.module().globals().note_recording();
            return check_claims(args)
                .and_then(|()| recorder.add(Node::launch(kernel, *grid, args)));
        }
        let geometry = kernel.geometry(self.executor(), grid)?;
        let (mut for_bound, mut for_accesses) = (InlineStorage::new(), InlineStorage::new());
        let mut bound = for_bound.list(args.len());
        bind::bind(self.executor(), args, kernel.parameters(), &mut bound)?;
        let mut accesses = for_accesses.list(args.iter().map(Arg::max_uses).sum());
        visit_accesses(args, self.timeline(), |access| accesses.push(access));
        self.launch_bound(kernel, geometry, args, &bound, &accesses)
    }

    #[inline(always)]
    fn launch_bound(
        &self,
        kernel: &Kernel,
        geometry: Geometry,
        args: &[Arg<'_>],
        bound: &[Argument<'_>],
        accesses: &[Access<'_>],
    ) -> Result<()> {
        let [x, y, z] = geometry.groups;
        if x == 0 || y == 0 || z == 0 {
            return self.submit_nothing();
        }
        let Loaded { entry, info } = &*kernel.loaded;
        let mut launch = entry.launch(0, &geometry, bound);
        if geometry.shared_bytes > 0 || !info.checks_only_shared {
            entry.kernel.check(&launch)?;
        }
        kernel.module().launching_streams().insert(self.timeline());
        match self.queue().try_launch(&mut launch, accesses) {
            Some(Ok(())) => Ok(()),
            tried => {
                self.submit_launch(kernel, &launch, args, accesses, tried.and_then(Result::err))
            }
        }
    }

    /// Submits the launch like any other command. `error` is from the shortcut, if that got to the
    /// backend.
    #[inline(never)]
    fn submit_launch(
        &self,
        kernel: &Kernel,
        launch: &LaunchCommand<'_>,
        args: &[Arg<'_>],
        accesses: &[Access<'_>],
        error: Option<Error>,
    ) -> Result<()> {
        let LaunchCommand { groups, members, shared_bytes, is_cooperative, arguments, .. } =
            *launch;
        let geometry =
            Geometry { groups, members, shared_bytes: shared_bytes as u32, is_cooperative };
        let keep = || bind::keep(args, arguments);
        let submit = || {
            let (entry, arguments) =
                (Cow::Borrowed(&kernel.loaded.entry), Arguments::Borrowed(arguments, &keep));
            self.submit(Command::new(Work::Launch { entry, geometry, arguments }, accesses))
        };
        let accepted = match error.map_or_else(submit, Err) {
            // A driver may take memory for a kernel's stacks only now.
            Err(error) if self.executor().context().trim_if_out_of_memory(&error) => submit(),
            other => other,
        };
        accepted
            .map_err(|error| bind::name_refused_argument(args, kernel.parameters(), error))?
            .check()
    }
}
