//! Turns a command's work into a backend's calls.

use super::command::{Arguments, HostPointer, Place, Shape, StoredArgument, Work};
use crate::contract::memory::Region;
use crate::contract::module::Argument;
use crate::contract::stream::{CopyCommand, FillCommand, ReplayCommand, Side, Stream};
use crate::error::Error;
use crate::scratch::InlineStorage;

/// A backend's stream, or one on which it records a graph.
#[derive(Clone, Copy)]
pub(crate) struct Issuer<'a> {
    pub native: &'a dyn Stream,
    pub copies_rows: bool,
}

impl Issuer<'_> {
    /// Counts in `calls` the backend calls that may have queued something.
    ///
    /// # Safety
    /// When the device runs the work, all conflicting uses of its memory must have finished, and
    /// that memory and its kernel must stay valid until it has.
    pub unsafe fn run(
        self,
        sequence: u64,
        work: &Work<'_>,
        calls: &mut usize,
    ) -> Result<(), Error> {
        type Part<'a> = (Side<'a>, Option<Region<'a>>);
        let copy = |(source, from): Part<'_>, (target, to): Part<'_>, shape| {
            let (Shape { width, rows, source_pitch, target_pitch }, pinned) = (shape, from.or(to));
            let copy = CopyCommand {
                sequence,
                source,
                target,
                pinned,
                width,
                rows,
                source_pitch,
                target_pitch,
            };
            // SAFETY: the caller's promise.
            unsafe { self.native.copy(&copy) }
        };
        match work {
            Work::Nothing | Work::Record { .. } | Work::Host(_) => Ok(()),
            Work::Launch { entry, geometry, arguments } => arguments.with(|arguments| {
                // SAFETY: the caller's promise, and the user has vouched for the kernel.
                unsafe { self.native.launch(&entry.launch(sequence, geometry, arguments)) }
            }),
            Work::Copy { source, target, shape, .. } if shape.rows == 1 || self.copies_rows => {
                copy(part(source, 0, None), part(target, 0, None), *shape)
            }
            Work::Copy { source, target, shape, .. } => (0..shape.rows).try_for_each(|row| {
                let source = part(source, row * shape.source_pitch, Some(shape.width));
                let target = part(target, row * shape.target_pitch, Some(shape.width));
                copy(source, target, Shape::linear(shape.width)).map(|()| *calls += 1)
            }),
            Work::FillByCopy { target, seed, len } => {
                let (all, mut filled) = (Place::Device(target.to_static()), 0);
                while filled < target.len {
                    let (source, more) = match filled.min(target.len - filled) {
                        0 => (part(seed, 0, None), *len),
                        more => (part(&all, 0, Some(more)), more),
                    };
                    copy(source, part(&all, filled, Some(more)), Shape::linear(more))?;
                    *calls += 1;
                    filled += more;
                }
                Ok(())
            }
            Work::Fill { target, pattern, len } => {
                let fill =
                    FillCommand { sequence, target: target.region(), pattern: &pattern[..*len] };
                // SAFETY: the caller's promise.
                unsafe { self.native.fill(&fill) }
            }
            Work::Native { call, arguments } => {
                *calls += 1;
                arguments.with(|arguments| (call.run)(self.native.handle(), arguments))
            }
            Work::Graph(plan) => match plan.native() {
                // SAFETY: the caller's promise, which covers all of the graph's work.
                Some(graph) => unsafe { self.native.replay(&ReplayCommand { sequence, graph }) },
                None => plan.pieces.iter().try_for_each(|step| {
                    // SAFETY: as above.
                    unsafe { self.run(sequence, &step.0, calls) }.map(|()| *calls += 1)
                }),
            },
        }
    }
}

impl Arguments<'_> {
    fn with<R>(&self, call: impl FnOnce(&[Argument<'_>]) -> R) -> R {
        match self {
            Self::Borrowed(arguments, _) => call(arguments),
            Self::Owned(kept) => unpack(kept, call),
        }
    }
}

fn unpack<R>(kept: &[StoredArgument], call: impl FnOnce(&[Argument<'_>]) -> R) -> R {
    let mut storage = InlineStorage::new();
    let mut list = storage.list(kept.len());
    kept.iter().for_each(|kept| list.push(kept.argument()));
    call(&list)
}

/// One side of a copy from byte `start` on, for `len` bytes or to its end, and what that is pinned as.
fn part<'a>(
    place: &'a Place<'_>,
    start: usize,
    len: Option<usize>,
) -> (Side<'a>, Option<Region<'a>>) {
    let cut = |all: Region<'a>| Region {
        offset: all.offset + start,
        len: len.unwrap_or(all.len - start),
        ..all
    };
    let host = |pointer: &HostPointer| Side::Host(pointer.0.as_ptr().wrapping_add(start));
    match place {
        Place::Device(extent) => (Side::Device(cut(extent.region())), None),
        Place::Pinned(extent, pointer) => (host(pointer), Some(cut(extent.region()))),
        Place::Host(pointer) => (host(pointer), None),
    }
}
