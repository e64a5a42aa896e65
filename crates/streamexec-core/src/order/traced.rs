//! Puts events around commands, while somebody listens.

use crate::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::command::{HostTask, Place, Step, Work};
use super::issue::Issuer;
use super::timeline::Timeline;
use crate::error::Result;
use crate::trace::command::{CommandId, CommandKind, CommandTrace, NamedRange};
use crate::trace::range::Replayed;
use crate::trace::tracer::Pending;

impl Work<'_> {
    fn describe(&self) -> (CommandKind, Arc<str>, usize) {
        static WORDS: LazyLock<[Arc<str>; 7]> = LazyLock::new(|| {
            ["copy", "upload", "download", "fill", "callback", "event", "wait"].map(Arc::from)
        });
        let [copy, upload, download, fill, callback, event, wait] = &*WORDS;
        let (kind, name, bytes) = match self {
            Self::Copy { source, target, shape, .. } => {
                let name = match (source, target) {
                    (Place::Device(_), Place::Device(_)) => copy,
                    (Place::Device(_), _) => download,
                    _ => upload,
                };
                (CommandKind::Copy, name, shape.width * shape.rows)
            }
            Self::Fill { target, .. } | Self::FillByCopy { target, .. } => {
                (CommandKind::Fill, fill, target.len)
            }
            Self::Launch { entry, .. } => (CommandKind::Launch, &entry.name, 0),
            Self::Native { call, .. } => (CommandKind::Native, &call.name, 0),
            Self::Host(HostTask { name, may_run_on_waiter: true, .. }) => {
                return (CommandKind::Callback, Arc::from(*name), 0);
            }
            Self::Host(_) => (CommandKind::Callback, callback, 0),
            Self::Record { .. } => (CommandKind::Marker, event, 0),
            Self::Nothing | Self::Graph(_) => (CommandKind::Marker, wait, 0),
        };
        (kind, name.clone(), bytes)
    }
}

pub(super) fn begin(
    timeline: &Timeline,
    number: u64,
    work: &Work<'_>,
    waits: Vec<(u64, u64)>,
) -> Pending {
    let (device, (kind, name, bytes)) = (&timeline.device, work.describe());
    let [live_bytes, reserved_bytes] = device.tracer.memory.each_ref().map(|n| n.load(Relaxed));
    let (groups, members) = match work {
        Work::Launch { geometry, .. } => (geometry.groups, geometry.members),
        _ => Default::default(),
    };
    let ranges = timeline.ranges.of(number);
    let trace = CommandTrace {
        platform: device.platform.clone(),
        ordinal: device.ordinal,
        stream: timeline.id,
        stream_name: timeline.name.lock().clone(),
        sequence: number,
        kind,
        name,
        bytes: bytes as u64,
        groups,
        members,
        ranges,
        replayed: false,
        waits: waits.into_iter().map(|(stream, sequence)| CommandId { stream, sequence }).collect(),
        submitted: Instant::now(),
        ran: None,
        failed: false,
        live_bytes,
        reserved_bytes,
        missed: 0,
    };
    let monitor = timeline.monitor.clone();
    Pending { trace, monitor, start: None, end: None }
}

/// Like [`Issuer::run`], and with the same conditions. A graph runs command by command.
pub(super) unsafe fn run(
    timeline: &Timeline,
    issuer: Issuer<'_>,
    count: u64,
    work: &Work<'_>,
    waits: &mut Vec<(u64, u64)>,
    calls: &mut usize,
) -> Result<()> {
    let (is_timed, mut last_end, mut replayed) =
        (timeline.device.timing, None, Replayed::default());
    let mut run = |work: &Work<'_>, recorded: Option<&[NamedRange]>, calls: &mut usize| {
        let mut pending = begin(timeline, count, work, std::mem::take(waits));
        let start = last_end.take().or_else(|| is_timed.then(|| timeline.record(true)).flatten());
        // SAFETY: the caller's promise.
        unsafe { issuer.run(count, work, calls)? };
        (pending.start, pending.end) = (start, timeline.record(is_timed));
        last_end = pending.end.clone().filter(|_| is_timed);
        pending.trace.replayed = recorded.is_some();
        pending.trace.ranges.extend(recorded.into_iter().flatten().map(|range| replayed.of(range)));
        timeline.device.tracer.push(pending);
        Ok(())
    };
    match work {
        Work::Graph(plan) if !plan.steps.is_empty() => {
            let (mut result, mut each) = (Ok(()), |step: &Arc<Step>| {
                run(&step.0, Some(&step.1), calls).map(|()| *calls += 1)
            });
            issuer.native.batch(&mut || result = plan.steps.iter().try_for_each(&mut each));
            result
        }
        Work::Host(_) => Ok(()),
        _ => run(work, None, calls),
    }
}
