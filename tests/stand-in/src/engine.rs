//! Each device's thread, which does the work that somebody waits for, and no more.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use parking_lot::MutexGuard;

use crate::memory::Kind;
use crate::state::{CHANGED, Handle, Resident, STATE, State, Work};

pub fn run(device: usize) {
    let mut state = STATE.lock();
    loop {
        let Some((handle, work)) = next(&mut state, device) else {
            CHANGED.wait(&mut state);
            continue;
        };
        if let Err(fault) = MutexGuard::unlocked(&mut state, || perform(work, device)) {
            state.devices[device].fault = Some(fault);
            CHANGED.notify_all();
            return;
        }
        // Releasing the context may have taken the stream away meanwhile.
        let Some(stream) = state.streams.get_mut(&handle) else { continue };
        stream.done += 1;
        if stream.done == stream.wanted {
            if stream.destroyed {
                state.streams.remove(&handle);
            }
            state.wanted.remove(&handle);
        }
        CHANGED.notify_all();
    }
}

/// The most urgent stream goes first, and then the youngest, which is the likeliest to depend on
/// the others.
fn next(state: &mut State, device: usize) -> Option<(Handle, Work)> {
    loop {
        let wanted = state.wanted.iter().rev().map(|handle| (*handle, &state.streams[handle]));
        let (mut ready, mut needed) = (Vec::new(), Vec::new());
        for (handle, stream) in wanted.filter(|(_, s)| s.device == device && !state.stalled) {
            match &stream.work[0] {
                // A device that has faulted does no more, and a wait for it ends with nothing said.
                Work::Wait(mark)
                    if !state.has_reached(mark.stream, mark.place)
                        && !has_faulted(state, mark.stream) =>
                {
                    let is_new = state.streams.get(&mark.stream).filter(|s| s.wanted < mark.place);
                    needed.extend(is_new.map(|_| (mark.stream, mark.place)));
                }
                Work::Resident(kernel) if !kernel.has_ended.load(Ordering::Acquire) => {
                    start(kernel)
                }
                _ => ready.push((stream.priority, handle)),
            }
        }
        if let Some(&(_, handle)) = ready.iter().min_by_key(|(priority, _)| priority) {
            return Some((handle, state.streams.get_mut(&handle)?.work.pop_front()?));
        }
        if needed.is_empty() {
            return None;
        }
        needed.into_iter().for_each(|(stream, place)| _ = state.want(stream, place));
    }
}

fn start(kernel: &Arc<Resident>) {
    let Some(run) = kernel.run.lock().take() else { return };
    let kernel = kernel.clone();
    std::thread::spawn(move || {
        run();
        let _state = STATE.lock();
        kernel.has_ended.store(true, Ordering::Release);
        CHANGED.notify_all();
    });
}

fn perform(work: Work, device: usize) -> Result<(), u32> {
    match work {
        Work::Copy { from, to, width, rows } => (0..rows).for_each(|row| {
            // SAFETY: the rows were checked against their blocks, or the caller vouched for them.
            unsafe { from.start.add(row * from.pitch).copy_to(to.start.add(row * to.pitch), width) }
        }),
        Work::Set { to, pattern, count } => {
            // SAFETY: the bytes were checked against their block.
            let all = unsafe { std::slice::from_raw_parts_mut(to.start, count * pattern.len()) };
            all.chunks_exact_mut(pattern.len()).for_each(|each| each.copy_from_slice(&pattern));
        }
        Work::Launch { launch, _arguments } => launch.run(&|address| {
            let state = STATE.lock();
            let block = state.block_at(address)?;
            let reached = block.device == device
                || block.kind != Kind::Device
                || state.devices[device].peers.contains(&block.device);
            reached.then(|| block.clone())
        })?,
        Work::Library { run, _arguments } => run(),
        Work::Record(mark) => _ = mark.time.set(Instant::now()),
        Work::Resident(_) | Work::Wait(_) => {}
    }
    Ok(())
}

fn has_faulted(state: &State, stream: Handle) -> bool {
    state.streams.get(&stream).is_some_and(|it| state.devices[it.device].fault.is_some())
}
