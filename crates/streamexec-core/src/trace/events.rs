//! Commands as events of the Chrome trace format, which Perfetto opens.
//!
//! A device is a process there, and a stream is a thread, which is drawn as one track.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::command::{CommandKind, CommandTrace};

/// How many commands, tracks and unfinished arrows are remembered.
const MAX_REMEMBERED: usize = 1 << 16;
/// The ends of open ranges are written again with every batch, so few tracks keep theirs open.
const MAX_OPEN_TRACKS: usize = 1 << 10;

/// Where a command was drawn: its process, its thread, and a time within it in nanoseconds.
#[derive(Clone, Copy)]
struct Position(usize, u64, u64);

pub(super) struct Events {
    start: Instant,
    /// Each device's process, and the memory that it was last drawn with.
    devices: HashMap<(Arc<str>, usize), (usize, [u64; 2])>,
    /// Each stream's name as it was last written, and where its last command ended.
    tracks: BTreeMap<u64, (Option<Arc<str>>, u64)>,
    /// By track, while it has any.
    open: BTreeMap<u64, OpenRanges>,
    /// By stream and number.
    drawn: HashMap<(u64, u64), Position>,
    by_age: VecDeque<(u64, u64)>,
    /// The heads of arrows whose tails have not been drawn, by what they wait for.
    unfinished: BTreeMap<(u64, u64), Vec<Position>>,
    arrows: u64,
}

/// The ranges of a track's last command, which its next may be in too.
struct OpenRanges {
    ids: Vec<u64>,
    end: Position,
}

impl OpenRanges {
    /// Ends all but the `kept` outermost ranges.
    fn end_after(&self, kept: usize, out: &mut String) {
        let Position(pid, tid, end) = self.end;
        for _ in kept..self.ids.len() {
            _ = write!(
                out,
                r#",{}{{"ph":"E","pid":{pid},"tid":{tid},"ts":{}}}"#,
                '\n',
                Micros(end)
            );
        }
    }
}

struct Micros(u64);

impl std::fmt::Display for Micros {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl Events {
    pub fn new() -> Self {
        let (devices, tracks, open, drawn, by_age, unfinished, arrows) = Default::default();
        Self { start: Instant::now(), devices, tracks, open, drawn, by_age, unfinished, arrows }
    }

    fn nanoseconds(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.start).as_nanos() as u64
    }

    /// Appends the command's events, each after a comma.
    pub fn write(&mut self, command: &CommandTrace, out: &mut String) {
        let ran = command.ran.clone().unwrap_or(command.submitted..command.submitted);
        let [start, end] = [ran.start, ran.end].map(|time| self.nanoseconds(time));
        let (pid, tid) = (self.device(command, out), command.stream + 1);
        let is_new = !self.tracks.contains_key(&tid);
        if is_new && self.tracks.len() >= MAX_REMEMBERED {
            self.tracks.pop_first();
        }
        let (name, free_from) = self.tracks.entry(tid).or_default();
        if is_new || *name != command.stream_name {
            name.clone_from(&command.stream_name);
            let shown = name.as_deref().map_or(format!("stream {}", command.stream), Into::into);
            write_name("thread_name", pid, tid, shown, out);
        }
        // Synchronising the clocks again can move a command a little, and Perfetto drops those that
        // overlap.
        let (start, length) = (start.max(*free_from), (end - start).max(2));
        *free_from = start + length;
        self.move_into_ranges(command, Position(pid, tid, start), length, out);

        let CommandTrace { kind, sequence, bytes, replayed, failed, missed, .. } = command;
        let (name, ts, dur) = (Value::from(&*command.name), Micros(start), Micros(length));
        _ = write!(out, r#",{}{{"ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},"#, '\n');
        _ = write!(out, r#""name":{name},"cat":"{kind:?}","args":{{"sequence":{sequence}"#);
        for (key, value, is_shown) in [
            (
                "bytes",
                bytes as &dyn std::fmt::Display,
                matches!(kind, CommandKind::Copy | CommandKind::Fill),
            ),
            ("replayed", replayed, *replayed),
            ("failed", failed, *failed),
            ("missed before", missed, *missed > 0),
        ] {
            if is_shown {
                _ = write!(out, r#","{key}":{value}"#);
            }
        }
        if *kind == CommandKind::Launch {
            _ = write!(out, r#","groups":{:?},"members":{:?}"#, command.groups, command.members);
        }
        out.push_str("}}");
        self.connect(
            command,
            Position(pid, tid, start + 1),
            Position(pid, tid, start + length - 1),
            out,
        );
    }

    /// Ends the track's ranges that the command is not in, and begins those that it is the first
    /// in.
    fn move_into_ranges(
        &mut self,
        command: &CommandTrace,
        Position(pid, tid, start): Position,
        length: u64,
        out: &mut String,
    ) {
        let (ids, mut kept) = (Vec::from_iter(command.ranges.iter().map(|range| range.id)), 0);
        if let Some(last) = self.open.remove(&tid) {
            kept = last.ids.iter().zip(&ids).take_while(|(a, b)| a == b).count();
            last.end_after(kept, out);
        }
        for range in &command.ranges[kept..] {
            let (name, ts, id) = (Value::from(&*range.name), Micros(start), range.id);
            _ = write!(
                out,
                r#",{}{{"ph":"B","pid":{pid},"tid":{tid},"ts":{ts},"name":{name},"cat":"Range","args":{{"range":{id}}}}}"#,
                '\n'
            );
        }
        if !ids.is_empty() {
            self.open.insert(tid, OpenRanges { ids, end: Position(pid, tid, start + length) });
        }
        if self.open.len() > MAX_OPEN_TRACKS {
            self.open.pop_first().inspect(|(_, oldest)| oldest.end_after(0, out));
        }
    }

    /// Events that end every range with its latest command.
    pub fn ends(&self) -> String {
        let mut out = String::new();
        self.open.values().for_each(|ranges| ranges.end_after(0, &mut out));
        out
    }

    fn device(&mut self, command: &CommandTrace, out: &mut String) -> usize {
        let (next, ts) = (self.devices.len() + 1, Micros(self.nanoseconds(command.submitted)));
        let key = (command.platform.clone(), command.ordinal);
        let (pid, drawn) = self.devices.entry(key).or_insert_with(|| {
            write_name(
                "process_name",
                next,
                0,
                format!("{}:{}", command.platform, command.ordinal),
                out,
            );
            (next, [u64::MAX; 2])
        });
        let memory @ [live, reserved] = [command.live_bytes, command.reserved_bytes];
        if std::mem::replace(drawn, memory) != memory {
            let cached = reserved.saturating_sub(live);
            _ = write!(out, r#",{}{{"ph":"C","pid":{pid},"ts":{ts},"name":"memory","#, '\n');
            _ = write!(out, r#""args":{{"live":{live},"cached":{cached}}}}}"#);
        }
        *pid
    }

    /// Draws the arrows that end at a command's head, and those that were waiting for its tail.
    fn connect(
        &mut self,
        command: &CommandTrace,
        head: Position,
        tail: Position,
        out: &mut String,
    ) {
        for awaited in command.waits.iter().map(|id| (id.stream, id.sequence)) {
            match self.drawn.get(&awaited) {
                Some(from) => self.arrow(*from, head, out),
                None => self.unfinished.entry(awaited).or_default().push(head),
            }
        }
        let own = (command.stream, command.sequence);
        for head in self.unfinished.remove(&own).unwrap_or_default() {
            self.arrow(tail, head, out);
        }
        if self.drawn.insert(own, tail).is_none() {
            self.by_age.push_back(own);
        }
        if self.by_age.len() > MAX_REMEMBERED {
            self.by_age.pop_front().and_then(|oldest| self.drawn.remove(&oldest));
        }
        if self.unfinished.len() > MAX_REMEMBERED {
            self.unfinished.clear();
        }
    }

    fn arrow(&mut self, from: Position, to: Position, out: &mut String) {
        self.arrows += 1;
        for (phase, Position(pid, tid, time)) in [(r#""s""#, from), (r#""f","bp":"e""#, to)] {
            let (id, ts) = (self.arrows, Micros(time));
            _ = write!(out, r#",{}{{"ph":{phase},"pid":{pid},"tid":{tid},"ts":{ts},"#, '\n');
            _ = write!(out, r#""id":{id},"name":"wait","cat":"wait"}}"#);
        }
    }
}

fn write_name(what: &str, pid: usize, tid: u64, name: String, out: &mut String) {
    _ = write!(out, r#",{}{{"ph":"M","pid":{pid},"tid":{tid},"name":"{what}","#, '\n');
    _ = write!(out, r#""args":{{"name":{}}}}}"#, Value::from(name));
}
