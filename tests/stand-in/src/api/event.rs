//! Events.

use crate::codes::*;
use crate::entry::{Out, entry_points};
use crate::state::{CHANGED, Event, Handle, Mark, State, Work, finish};

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;

fn event(state: &mut State, handle: Handle) -> Outcome<&mut Event> {
    state.owned(state.events.get(&handle).map(|event| event.device))?;
    Ok(state.events.get_mut(&handle).unwrap())
}

fn elapsed(state: &mut State, milliseconds: &Out<f32>, start: Handle, end: Handle) -> Outcome {
    let mut time = |handle| -> Outcome<_> {
        let event = event(state, handle)?;
        let mark = event.mark.clone().filter(|_| event.flags & DISABLE_TIMING == 0);
        let mark = mark.ok_or(broken(INVALID_HANDLE, "both events must be timed and recorded"))?;
        unless(state.has_reached(mark.stream, mark.place), NOT_READY)?;
        Ok(*mark.time.get().ok_or(NOT_READY)?)
    };
    let (start, end) = (time(start)?, time(end)?);
    milliseconds.put(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
}

entry_points! {
    fn cuEventCreate(state, event: Out<Handle>, flags: u32) {
        let (device, handle) = (state.current()?, state.handle());
        rule(flags < 4, INVALID_VALUE, "the stand-in knows two flags")?;
        state.events.insert(handle, Event { device, flags, mark: None });
        event.put(handle)
    }

    fn cuEventDestroy_v2(state, handle: Handle) {
        event(state, handle)?;
        state.events.remove(&handle);
        Ok(())
    }

    fn cuEventRecord(state, handle: Handle, stream: Handle) {
        let place = state.stream(stream)?.queued + 1;
        let mark = Mark { stream, place, time: Default::default() };
        event(state, handle)?.mark = Some(mark.clone());
        state.queue(stream, Work::Record(mark)).map(drop)
    }

    // An event that was never recorded is complete.
    fn cuEventQuery(state, handle: Handle) {
        while state.queries_hang {
            CHANGED.wait(state);
        }
        state.current_outside_capture()?;
        let mark = event(state, handle)?.mark.clone();
        unless(mark.is_none_or(|mark| state.want(mark.stream, mark.place)), NOT_READY)
    }

    fn cuEventSynchronize(state, handle: Handle) {
        state.current_outside_capture()?;
        let Event { flags, mark, .. } = event(state, handle)?;
        let asleep = *flags & BLOCKING_SYNC != 0;
        mark.clone().map_or(Ok(()), |mark| finish(state, mark.stream, mark.place, asleep))
    }

    fn cuEventElapsedTime(state, milliseconds: Out<f32>, start: Handle, end: Handle) {
        elapsed(state, &milliseconds, start, end)
    }

    fn cuEventElapsedTime_v2(state, milliseconds: Out<f32>, start: Handle, end: Handle) {
        elapsed(state, &milliseconds, start, end)
    }
}
