//! One recorded command, and the work that it compiles to with the buffers that are bound now.

use std::borrow::Cow;
use std::sync::Arc;

use crate::error::{Error, Result, invalid};
use crate::executor::Executor;
use crate::kernel::args::Arg;
use crate::kernel::bind::bind_owned;
use crate::kernel::grid::Grid;
use crate::kernel::module::{Kernel, Module};
use crate::kernel::owned::OwnedArg;
use crate::memory::view::View;
use crate::memory::work::{copy_work, fill_work, rows_overlap};
use crate::order::command::{Arguments, NativeWork, Shape, Step, StoredArgument, Work};
use crate::order::tracker::Mode;
use crate::trace::command::NamedRange;

enum Action {
    Launch(Kernel, Grid, Vec<OwnedArg>),
    Native(Arc<NativeWork>, Vec<OwnedArg>),
    Copy(Shape),
    Fill(Vec<u8>),
}

pub(crate) struct Node {
    action: Action,
    /// As they were recorded, in the order of the arguments.
    pub(super) views: Vec<(View, Mode)>,
    /// The view that is bound in place of each of `views`, if any.
    pub(super) bound: Vec<Option<View>>,
    /// Absent after a change.
    pub(super) compiled: Option<Compiled>,
    pub(super) has_changed: bool,
    pub(super) ranges: Vec<NamedRange>,
}

pub(super) struct Compiled {
    pub step: Arc<Step>,
    /// The bytes that it uses.
    pub views: Vec<(View, Mode)>,
}

impl Node {
    fn new(action: Action, views: Vec<(View, Mode)>) -> Self {
        Self {
            action,
            bound: vec![None; views.len()],
            views,
            compiled: None,
            has_changed: false,
            ranges: Vec::new(),
        }
    }

    fn with_args(args: &[Arg<'_>], action: impl FnOnce(Vec<OwnedArg>) -> Action) -> Self {
        let views = args.iter().filter_map(Arg::buffer).map(|(view, mode)| (view.clone(), mode));
        Self::new(action(args.iter().map(OwnedArg::of).collect()), views.collect())
    }

    pub fn launch(kernel: &Kernel, grid: Grid, args: &[Arg<'_>]) -> Self {
        Self::with_args(args, |args| Action::Launch(kernel.clone(), grid, args))
    }

    pub fn native(call: Arc<NativeWork>, args: &[Arg<'_>]) -> Self {
        Self::with_args(args, |args| Action::Native(call, args))
    }

    pub fn copy(source: &View, target: &View, shape: Shape) -> Self {
        let views = vec![(source.clone(), Mode::Read), (target.clone(), shape.mode_of(target.len))];
        Self::new(Action::Copy(shape), views)
    }

    pub fn fill(target: &View, period: &[u8]) -> Self {
        Self::new(Action::Fill(period.into()), vec![(target.clone(), Mode::Replace)])
    }

    /// Whether the buffer at this index of `views` is an indirect argument.
    pub(super) fn is_indirect(&self, buffer: usize) -> bool {
        let (Action::Launch(.., args) | Action::Native(_, args)) = &self.action else {
            return false;
        };
        let mut buffers = args.iter().filter(|arg| matches!(arg, OwnedArg::Buffer { .. }));
        matches!(buffers.nth(buffer), Some(OwnedArg::Buffer { passed: false, .. }))
    }

    /// Whether any buffer of this block is an indirect argument.
    pub(super) fn reaches_indirectly(&self, block: usize) -> bool {
        self.views
            .iter()
            .enumerate()
            .any(|(at, (view, _))| view.block_id() == block && self.is_indirect(at))
    }

    pub(super) fn module(&self) -> Option<&Module> {
        if let Action::Launch(kernel, ..) = &self.action { Some(kernel.module()) } else { None }
    }

    pub(super) fn args_mut(&mut self) -> &mut [OwnedArg] {
        if let Action::Launch(.., args) | Action::Native(_, args) = &mut self.action {
            args
        } else {
            &mut []
        }
    }

    pub(super) fn compile(&mut self, executor: &Executor) -> Result<()> {
        if self.compiled.is_none() {
            self.compiled = Some(self.work(executor)?);
        }
        Ok(())
    }

    fn work(&self, executor: &Executor) -> Result<Compiled> {
        let now = |((view, mode), bound): (&(View, Mode), &Option<View>)| {
            (bound.as_ref().unwrap_or(view).clone(), *mode)
        };
        let mut views = Vec::from_iter(self.views.iter().zip(&self.bound).map(now));
        let mut claimed = None;
        let mut arguments = |args: &[OwnedArg], parameters| {
            check_aliases(&self.views, &views)?;
            let mut views = views.iter().map(|(view, _)| view);
            let args = Vec::from_iter(args.iter().filter_map(|arg| arg.borrow(&mut views)));
            let (stored, uses) =
                (bind_owned(executor, &args, parameters)?, claimed.insert(Vec::new()));
            args.iter().for_each(|arg| {
                arg.visit_uses(|view, bytes, mode| uses.push((view.with_block_range(bytes), mode)))
            });
            Ok::<_, Error>(stored)
        };
        let work = match &self.action {
            Action::Launch(kernel, grid, args) => {
                let (entry, geometry) = (&kernel.loaded.entry, kernel.geometry(executor, grid)?);
                let kept = arguments(args, kernel.parameters())?;
                if geometry.groups.contains(&0) {
                    return Ok(Compiled {
                        step: Arc::new(Step(Work::Nothing, self.ranges.clone())),
                        views: Vec::new(),
                    });
                }
                let plain = Vec::from_iter(kept.iter().map(StoredArgument::argument));
                entry.kernel.check(&entry.launch(0, &geometry, &plain))?;
                Work::Launch {
                    entry: Cow::Owned(entry.clone()),
                    geometry,
                    arguments: Arguments::Owned(kept),
                }
            }
            Action::Native(call, args) => Work::Native {
                call: call.clone(),
                arguments: Arguments::Owned(arguments(args, None)?),
            },
            Action::Copy(shape) => {
                let (source, target) = (&views[0].0, &views[1].0);
                if rows_overlap(source, target, *shape) {
                    return Err(invalid!("the source and the target of a copy overlap"));
                }
                let is_local = |view: &View| view.executor().shares_context(executor);
                let work = copy_work(source, target, *shape, executor)
                    .filter(|_| is_local(source) && is_local(target));
                let not_local =
                    || invalid!("a graph copies only within its device, or with its host buffers");
                work.ok_or_else(not_local)?.into_static()
            }
            Action::Fill(period) => {
                let (work, seed) = fill_work(&views[0].0, period)?;
                let work = work.into_static();
                views.extend(seed.map(|seed| (seed, Mode::Read)));
                work
            }
        };
        Ok(Compiled {
            step: Arc::new(Step(work, self.ranges.clone())),
            views: claimed.unwrap_or(views),
        })
    }
}

/// The user vouched for a kernel with its arguments overlapping as they did, and in no other way.
fn check_aliases(recorded: &[(View, Mode)], bound: &[(View, Mode)]) -> Result<()> {
    let shift = |all: &[(View, Mode)], at: usize, other: usize| {
        let (own, other) = (&all[at].0, &all[other].0);
        own.overlaps(other).then(|| own.offset.wrapping_sub(other.offset))
    };
    let pairs = (0..bound.len()).flat_map(|at| (0..at).map(move |other| (at, other)));
    let mut pairs =
        pairs.filter(|(at, other)| (bound[*at].1, bound[*other].1) != (Mode::Read, Mode::Read));
    let is_new = |(at, other)| {
        shift(bound, at, other).is_some_and(|now| Some(now) != shift(recorded, at, other))
    };
    match pairs.any(is_new) {
        true => {
            Err(invalid!("as they are bound, a command's output overlaps another of its buffers"))
        }
        false => Ok(()),
    }
}
