//! `streamexec summary`.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufReader, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;

use crate::table;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file that STREAMEXEC_TRACE has named
    timeline: PathBuf,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Timeline {
    #[serde(rename = "traceEvents")]
    events: Vec<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    ph: String,
    pid: u64,
    tid: u64,
    name: String,
    cat: String,
    ts: f64,
    dur: f64,
    args: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    name: String,
    #[serde(rename = "missed before")]
    missed: u64,
    /// A range that does not nest is drawn in pieces, which have the same number here.
    range: Option<u64>,
}

/// All commands, or ranges, of one name on one device.
struct Row {
    device: String,
    kind: String,
    name: String,
    count: u64,
    micros: f64,
}

/// The longest first. A range takes from its first command's start to its last one's end.
fn rows(events: &[Event]) -> Vec<Row> {
    let (mut devices, mut open, mut sums) =
        (HashMap::new(), HashMap::<_, Vec<&Event>>::new(), HashMap::new());
    let mut seen = HashSet::new();
    for event in events {
        let (first, micros) = match &*event.ph {
            "M" if event.name == "process_name" => {
                devices.insert(event.pid, &event.args.name);
                continue;
            }
            "B" => {
                open.entry(event.tid).or_default().push(event);
                continue;
            }
            "E" if let Some(first) = open.get_mut(&event.tid).and_then(Vec::pop) => {
                (first, event.ts - first.ts)
            }
            "X" if event.cat != "Marker" => (event, event.dur),
            _ => continue,
        };
        let (count, total) = sums.entry((first.pid, &first.cat, &first.name)).or_insert((0, 0.0));
        let is_new =
            first.args.range.is_none_or(|range| seen.insert((first.pid, &first.name, range)));
        (*count, *total) = (*count + u64::from(is_new), *total + micros);
    }
    let row = |((pid, kind, name), (count, micros)): ((u64, &String, &String), _)| {
        let device = devices.get(&pid).map_or("unknown".into(), ToString::to_string);
        Row { device, kind: kind.to_lowercase(), name: name.clone(), count, micros }
    };
    let mut rows = Vec::from_iter(sums.into_iter().map(row));
    rows.sort_by(|a, b| {
        b.micros.total_cmp(&a.micros).then_with(|| (&a.device, &a.name).cmp(&(&b.device, &b.name)))
    });
    rows
}

pub fn run(Arguments { timeline, json }: &Arguments, out: &mut impl Write) -> Result<()> {
    let file =
        File::open(timeline).with_context(|| format!("cannot open {}", timeline.display()))?;
    let Timeline { events } = serde_json::from_reader(BufReader::new(file))
        .with_context(|| format!("{} is not a timeline", timeline.display()))?;
    let missed = events.iter().map(|event| event.args.missed).fold(0, u64::saturating_add);
    let (ranges, commands): (Vec<_>, Vec<_>) =
        rows(&events).into_iter().partition(|row| row.kind == "range");
    if *json {
        let [commands, ranges] = [commands, ranges].map(|rows| {
            Vec::from_iter(rows.into_iter().map(|Row { device, kind, name, count, micros }| {
                let mean = micros / count as f64;
                json!({ "device": device, "kind": kind, "name": name, "count": count, "total_us": micros, "mean_us": mean })
            }))
        });
        return Ok(writeln!(
            out,
            "{:#}",
            json!({ "commands": commands, "ranges": ranges, "missed": missed })
        )?);
    }
    writeln!(out, "{}", text("COMMAND", &commands))?;
    if !ranges.is_empty() {
        writeln!(out, "\n{}", text("RANGE", &ranges))?;
    }
    if missed > 0 {
        writeln!(out, "\n{missed} more commands came too fast to be traced")?;
    }
    Ok(())
}

fn text(title: &str, rows: &[Row]) -> String {
    let time = |micros: f64| match micros {
        ..1e3 => format!("{micros:.1} µs"),
        ..1e6 => format!("{:.2} ms", micros / 1e3),
        _ => format!("{:.2} s", micros / 1e6),
    };
    let line = |Row { device, name, count, micros, .. }: &Row| {
        [
            table::printable(device),
            table::printable(name),
            count.to_string(),
            time(*micros),
            time(micros / *count as f64),
        ]
    };
    let head = ["DEVICE", title, "COUNT", "TOTAL", "MEAN"].map(String::from);
    table::aligned(&Vec::from_iter([head].into_iter().chain(rows.iter().map(line))))
}
