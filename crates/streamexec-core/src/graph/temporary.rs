//! What has happened to a temporary, inside the recording and outside it.
//!
//! A recorded command takes effect at each replay. A *direct* use, such as a mapping or another
//! stream's command, takes effect once and before any replay. The two agree with the order of the
//! calls only while no direct use has to follow a recorded one.

use std::ops::Range;

use super::byte_set::ByteSet;
use crate::error::{Error, Result, invalid};
use crate::fork;
use crate::memory::view::View;
use crate::order::tracker::Mode;

/// Memory that a recording allocated, and which may serve for several temporaries in turn.
pub(super) struct Temporary {
    pub whole: View,
    /// How many nodes there were when it was last reused. Those nodes can be moved to any other
    /// memory.
    pub reused_at: Option<usize>,
    history: History,
}

/// Since the memory was last handed out.
#[derive(Default)]
struct History {
    has_direct_use: bool,
    /// A kernel finds it by its address, so that must not change.
    is_indirect: bool,
    /// The bytes of the recorded commands.
    used: ByteSet,
    written: ByteSet,
    /// The bytes that the recorded commands read before they replace them.
    inputs: ByteSet,
    /// The bytes that direct uses wrote.
    preset: ByteSet,
    /// The bytes of `preset` that a recorded command has used since.
    consumed: ByteSet,
    conflict: Option<Error>,
}

impl History {
    fn conflict_with(&self, bytes: &Range<usize>, mode: Mode) -> Option<Error> {
        let (direct, recorded) = match mode {
            Mode::Read if self.written.overlaps(bytes.clone()) => ("read or frozen", "writes"),
            Mode::Read => return None,
            _ if self.written.overlaps(bytes.clone()) => ("written", "writes"),
            _ if self.consumed.overlaps(bytes.clone()) => ("written again", "reads"),
            // A command that reads bytes which nothing has set may as well see what is set later.
            _ => return None,
        };
        let error = invalid!(
            "bytes {bytes:?} of a temporary were {direct} outside the recording, after a recorded \
             command that {recorded} them, and that command runs only at a replay"
        );
        Some(error.with_fix("use the recording stream for this too, or do it after the replay"))
    }
}

impl Temporary {
    pub fn new(whole: View) -> Self {
        whole.block.tracker.lock().set_logging(true);
        Self { whole, reused_at: None, history: History::default() }
    }

    /// Hands the memory out again, when the recording has `nodes` nodes.
    pub fn reuse(&mut self, nodes: usize) {
        (self.reused_at, self.history) = (Some(nodes), History::default());
    }

    /// Adds the direct uses that the tracker has logged since the last call.
    fn catch_up(&mut self) {
        let history = &mut self.history;
        for (bytes, mode) in self.whole.block.tracker.lock().take_log() {
            history.has_direct_use = true;
            history.conflict =
                history.conflict.take().or_else(|| history.conflict_with(&bytes, mode));
            if mode != Mode::Read {
                history.preset.insert(bytes);
            }
        }
    }

    pub fn add_recorded(&mut self, bytes: Range<usize>, mode: Mode, is_indirect: bool) {
        self.catch_up();
        let history = &mut self.history;
        history.is_indirect |= is_indirect;
        history.consumed.extend(history.preset.within(bytes.clone()));
        let first = history.used.insert(bytes.clone());
        if mode != Mode::Replace {
            history.inputs.extend(first);
        }
        if mode != Mode::Read {
            history.written.insert(bytes);
        }
    }

    /// Fails if no replay could do what the calls would have done directly.
    pub fn check(&mut self) -> Result<()> {
        self.catch_up();
        self.history.conflict.clone().map_or(Ok(()), Err)
    }

    pub fn has_direct_use(&mut self) -> bool {
        self.catch_up();
        self.history.has_direct_use
    }

    /// Whether its commands could as well use any other memory.
    pub fn can_move(&mut self) -> bool {
        !self.has_direct_use() && !self.history.is_indirect
    }

    /// If a replay overwrites what direct uses set for it to read, all such inputs. The commands
    /// then have to work on a copy of them.
    pub fn inputs_to_copy(&self) -> Result<Option<Vec<Range<usize>>>> {
        let History { inputs, preset, written, is_indirect, .. } = &self.history;
        let presets = Vec::from_iter(inputs.ranges().flat_map(|input| preset.within(input)));
        match presets.iter().find(|bytes| written.overlaps((*bytes).clone())) {
            Some(bytes) if *is_indirect => Err(invalid!(
                "bytes {bytes:?} of an indirect temporary were set outside the recording, and a \
                 replay would overwrite them"
            )
            .with_fix("set them on the recording stream, or keep the buffer")),
            overwritten => Ok(overwritten.is_some().then_some(presets)),
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !fork::in_child() {
            self.whole.block.tracker.lock().set_logging(false);
        }
    }
}
