//! Timing two things side by side, and judging the result.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use streamexec::{ErrorKind, Executor, Selector};

pub const ROUNDS: usize = 101;
/// Long enough for the other side's threads to go to sleep.
const REST: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub enum Goal {
    /// Our speed over the peer's is at least this.
    FasterBy(f64),
    /// Our time over the peer's is at most this.
    CostsAtMost(f64),
    /// Our time is at most this many seconds above the peer's. That is shown as a ratio too.
    AddsAtMost(f64),
}

pub enum Unit {
    Time,
    /// A time that is shown as the rate at which so many bytes move.
    Rate(usize),
    /// The same for so many tokens.
    Tokens(usize),
    Bytes,
    Libraries,
    Instructions,
}

pub struct Measured {
    /// Seconds for one operation, unless the unit says otherwise.
    pub ours: f64,
    pub peer: f64,
    pub peer_name: String,
    pub unit: Unit,
    /// Heap allocations in one operation, where there have to be none.
    pub allocations: Option<f64>,
}

impl Measured {
    pub fn new(ours: f64, peer: f64, peer_name: &str) -> Self {
        Self { ours, peer, peer_name: peer_name.into(), unit: Unit::Time, allocations: None }
    }
}

/// Why a row has no figure, though nothing went wrong.
#[derive(Debug)]
pub struct Skipped(pub String);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

/// Opens a device, or skips the row if the machine has none such.
pub fn open(selector: Selector) -> Result<Executor> {
    selector.open().map_err(|error| match error.kind() {
        ErrorKind::LibraryMissing | ErrorKind::NoDevices | ErrorKind::Unsupported => {
            Skipped(error.to_string()).into()
        }
        _ => error.into(),
    })
}

/// The folder of something that `cargo xtask bench` installs.
pub fn installed(what: &str) -> Result<PathBuf> {
    let variable = format!("STREAMEXEC_BENCH_{what}");
    let folder = std::env::var_os(&variable).map(PathBuf::from).filter(|folder| folder.is_dir());
    folder.ok_or_else(|| {
        Skipped(format!("{variable} names no folder; `cargo xtask bench` fills one")).into()
    })
}

/// The median time of one operation on each side. A side does `operations` of them in a call, and is
/// warmed before it is timed.
pub fn compare(
    peer_name: &str,
    operations: usize,
    mut ours: impl FnMut() -> Result<()>,
    mut peer: impl FnMut() -> Result<()>,
) -> Result<Measured> {
    let time = |side: &mut dyn FnMut() -> Result<()>| {
        let start = side().map(|()| Instant::now())?;
        side().map(|()| start.elapsed().as_secs_f64() / operations as f64)
    };
    compare_timed(peer_name, ROUNDS, || time(&mut ours), || time(&mut peer))
}

/// For sides that time themselves. They take turns, each going first in half of the rounds.
pub fn compare_timed(
    peer_name: &str,
    rounds: usize,
    mut ours: impl FnMut() -> Result<f64>,
    mut peer: impl FnMut() -> Result<f64>,
) -> Result<Measured> {
    let sides: [&mut dyn FnMut() -> Result<f64>; 2] = [&mut ours, &mut peer];
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for side in [round % 2, 1 - round % 2] {
            std::thread::sleep(REST);
            times[side].push(sides[side]()?);
        }
    }
    let [ours, peer] =
        times.map(|mut times| *times.select_nth_unstable_by(rounds / 2, f64::total_cmp).1);
    Ok(Measured::new(ours, peer, peer_name))
}

pub struct Row {
    pub name: &'static str,
    pub goal: Goal,
    pub measured: Measured,
}

impl Row {
    /// The ratio, the target, how the two have to compare, and whether all is as it should be.
    fn verdict(&self) -> (f64, f64, &'static str, bool) {
        let Measured { ours, peer, allocations, .. } = self.measured;
        // A queue may still double its capacity now and then, which is no cost for each launch.
        let lean = allocations.is_none_or(|each| each < 0.001);
        match self.goal {
            Goal::FasterBy(least) => (peer / ours, least, "at least", lean && peer / ours >= least),
            Goal::CostsAtMost(most) => (ours / peer, most, "at most", lean && ours / peer <= most),
            Goal::AddsAtMost(more) => {
                (ours / peer, 1.0 + more / peer, "at most", ours <= peer + more)
            }
        }
    }

    pub fn is_met(&self) -> bool {
        self.verdict().3
    }

    fn figures(&self) -> (&'static str, [f64; 2]) {
        let times = [self.measured.ours, self.measured.peer];
        match self.measured.unit {
            Unit::Time => ("ns", times.map(|time| time * 1e9)),
            Unit::Rate(bytes) => ("GB/s", times.map(|time| bytes as f64 / time / 1e9)),
            Unit::Tokens(count) => ("tokens/s", times.map(|time| count as f64 / time)),
            Unit::Bytes => ("MiB", times.map(|bytes| bytes / f64::from(1 << 20))),
            Unit::Libraries => ("libraries", times),
            Unit::Instructions => ("instructions", times),
        }
    }

    pub fn to_json(&self) -> Value {
        let ((unit, [ours, peer]), (ratio, target, bound, met)) = (self.figures(), self.verdict());
        json!({
            "name": self.name, "unit": unit, "ours": ours, "peer": peer,
            "peer_name": self.measured.peer_name, "ratio": ratio, "target": target, "bound": bound,
            "allocations": self.measured.allocations, "met": met,
        })
    }
}

/// One line of a table, which is Markdown too.
pub fn line([work, ours, peer, ratio, target, met]: [&str; 6]) -> String {
    format!("| {work:52} | {ours:12} | {peer:44} | {ratio:5} | {target:13} | {met:6} |")
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((unit, figures), (ratio, target, bound, met)) = (self.figures(), self.verdict());
        let [mut ours, peer] = figures.map(|figure| match unit {
            "ns" if figure >= 1e6 => format!("{:.2} ms", figure / 1e6),
            "ns" if figure >= 1e3 => format!("{:.1} µs", figure / 1e3),
            "ns" | "tokens/s" | "libraries" | "instructions" => format!("{figure:.0} {unit}"),
            _ => format!("{figure:.1} {unit}"),
        });
        ours.extend(self.measured.allocations.map(|each| format!(", {each:.4} allocations")));
        let peer = format!("{peer}, {}", self.measured.peer_name);
        let (ratio, target) =
            (format!("{ratio:.2}"), format!("{bound} {}", (target * 100.0).round() / 100.0));
        f.write_str(&line([
            self.name,
            &ours,
            &peer,
            &ratio,
            &target,
            if met { "met" } else { "MISSED" },
        ]))
    }
}
