//! The ways to wait for commands.

use std::sync::Arc;
use std::time::Instant;

use super::point::{Point, Points};
use super::timeline::{Outlook, Timeline};
use crate::device::config::WaitMode;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::helpers;
use crate::sync::Signal;
use crate::text::ByteSize;
use crate::tuning::{MAX_DEPTH, MAX_PENDING_BYTES};

/// Refuses a wait that could never end because this thread is part of the work.
pub(crate) fn check_can_wait(timeline: &Arc<Timeline>, count: u64) -> Result<()> {
    if helpers::current_task().is_some() && timeline.outlook(count) == Outlook::Deadlock {
        let error = invalid!("a callback cannot wait for work that is behind it");
        return Err(timeline.device.report(error, "wait"));
    }
    Ok(())
}

/// Waits until a command is over, and returns `false` if the deadline came first.
pub(crate) fn wait(
    timeline: &Arc<Timeline>,
    count: u64,
    deadline: Option<Instant>,
) -> Result<bool> {
    if timeline.is_over(count) {
        return Ok(true);
    }
    check_can_wait(timeline, count)?;
    let mode = timeline.device.wait;
    if mode == WaitMode::Block && deadline.is_none() && !timeline.is_held_back(count) {
        let event = timeline.event_at_or_after(count);
        return Ok(
            event.is_none_or(|it| timeline.note_event_status(&it, it.event.wait().map(|()| true)))
        );
    }
    while !timeline.poll(count) {
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Ok(false);
        }
        match mode {
            WaitMode::Spin => std::hint::spin_loop(),
            WaitMode::Yield => std::thread::yield_now(),
            WaitMode::Block => {
                let (point, signal) = (Point { timeline: timeline.clone(), count }, Arc::default());
                with_watchers(&[point], &signal, || signal.wait(deadline));
            }
        }
    }
    Ok(true)
}

/// Waits until a stream is not [full](super::pressure). It fails only inside a host task that the
/// unfinished work is itself waiting for.
pub(crate) fn wait_for_room(timeline: &Arc<Timeline>) -> Result<()> {
    let (Timeline { counts, pressure, .. }, clock) = (&**timeline, &timeline.device.clock);
    // A later wait then ends when this much has finished, and not the whole queue.
    timeline.record_at_tail();
    while let Some(full) = pressure.check(counts) {
        timeline.device.check()?;
        match timeline.outlook(full.count) {
            Outlook::Finishes => _ = wait(timeline, full.count, None)?,
            Outlook::MayBlock => {
                let point = [Point { timeline: timeline.clone(), count: full.count }];
                let (deadline, signal) = (clock.now() + full.pause, Arc::default());
                while !timeline.poll(full.count) && clock.now() < deadline {
                    with_watchers(&point, &signal, || clock.sleep(&signal, Some(deadline)));
                }
                if timeline.outlook(full.count) == Outlook::MayBlock {
                    pressure.raise_limits(counts, &full);
                }
            }
            Outlook::Deadlock => {
                let load = match full.is_byte_limit {
                    true => format!(
                        "{} of transfers and freed buffers",
                        ByteSize(MAX_PENDING_BYTES as u64)
                    ),
                    false => format!("about {MAX_DEPTH} unfinished commands"),
                };
                let cause = format!("the stream has {load}, and stands still behind this callback");
                return Err(
                    Error::new(ErrorKind::Busy, cause).with_fix("let the callback return first")
                );
            }
        }
    }
    Ok(())
}

/// Has each of the commands raise `signal` if it is over before `sleep` returns.
pub(crate) fn with_watchers(points: &[Point], signal: &Arc<Signal>, sleep: impl FnOnce()) {
    let watch = |point: &Point| {
        let signal = signal.clone();
        point.timeline.watch(point.count, Box::new(move || signal.raise()))
    };
    let ids = Vec::from_iter(points.iter().map(watch));
    if !points.iter().any(Point::is_over) {
        sleep();
    }
    points.iter().zip(ids).for_each(|(point, id)| point.timeline.unwatch(id));
}

/// Drops `thing` once `done` holds for every point, without blocking. If a point is over and `done`
/// does not hold, a device may still be using the thing, and it is leaked.
pub(crate) fn release_after<T: Send + 'static>(points: Points, done: fn(&Point) -> bool, thing: T) {
    points.iter().for_each(|point| point.timeline.demand(point.count));
    release_one_by_one(points, done, thing);
}

fn release_one_by_one<T: Send + 'static>(mut points: Points, done: fn(&Point) -> bool, thing: T) {
    while let Some(point) = points.last() {
        // Work has often finished unseen, and asking costs far less than waking a helper thread.
        if !point.timeline.poll(point.count) {
            let Point { timeline, count } = point.clone();
            timeline.watch(count, Box::new(move || release_one_by_one(points, done, thing)));
            return;
        }
        if !done(point) {
            return std::mem::forget(thing);
        }
        points.pop();
    }
}
