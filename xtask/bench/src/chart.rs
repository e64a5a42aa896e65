//! Draws rows as bars, in SVG.

use crate::row::{Goal, Row, Unit};

const WIDTH: usize = 1080;
const ROW_HEIGHT: usize = 17;
const TOP: usize = 64;
/// Where the axis starts and ends, in pixels and as ratios. It is logarithmic.
const AXIS: [(f64, f64); 2] = [(345.0, 0.125), (720.0, 64.0)];

fn x_of(ratio: f64) -> f64 {
    let [(left, least), (right, most)] = AXIS;
    left + (right - left) * (ratio.clamp(least, most) / least).log(most / least)
}

fn text(x: f64, y: usize, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x:.0}' y='{y}' text-anchor='{anchor}'>{words}</text>\n")
}

fn line(x: f64, [top, bottom]: [usize; 2], colour: &str) -> String {
    format!("<path d='M{x:.1} {top}V{bottom}' stroke='{colour}'/>\n")
}

/// It has the rows that compare a speed with a peer's, and not those of memory or growth.
pub fn draw(rows: &[Row]) -> String {
    let is_speed = |row: &&Row| {
        matches!(row.measured.unit, Unit::Time | Unit::Rate(_) | Unit::Tokens(_))
            && !row.name.starts_with("growth:")
    };
    let rows = Vec::from_iter(rows.iter().filter(is_speed));
    let bottom = TOP + ROW_HEIGHT * rows.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n",
        bottom + ROW_HEIGHT
    );
    let title = "Our speed over the peer's, so right of 1 is faster. A black mark is the target, and an orange bar misses it.";
    svg += &text(WIDTH as f64 / 2.0, 22, "middle", title);
    for ratio in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0] {
        svg += &text(x_of(ratio), TOP - 10, "middle", &ratio.to_string());
        svg += &line(x_of(ratio), [TOP - 4, bottom], if ratio == 1.0 { "#777" } else { "#ddd" });
    }
    for (number, row) in rows.into_iter().enumerate() {
        let (y, peer) = (TOP + ROW_HEIGHT * number, row.measured.peer);
        let speed = peer / row.measured.ours;
        let target = match row.goal {
            Goal::FasterBy(least) => least,
            Goal::CostsAtMost(most) => 1.0 / most,
            Goal::AddsAtMost(more) => peer / (peer + more),
        };
        let (left, width) = (x_of(speed.min(1.0)), (x_of(speed) - x_of(1.0)).abs().max(1.0));
        let colour = if row.is_met() { "#3b7dbf" } else { "#e8801a" };
        svg += &format!(
            "<rect x='{left:.1}' y='{}' width='{width:.1}' height='11' fill='{colour}'/>\n",
            y + 3
        );
        svg += &line(x_of(target), [y + 1, y + ROW_HEIGHT - 1], "black");
        svg += &text(AXIS[0].0 - 5.0, y + 13, "end", row.name);
        svg += &text(AXIS[1].0 + 40.0, y + 13, "end", &format!("{speed:.2}"));
        svg += &text(AXIS[1].0 + 48.0, y + 13, "start", &row.measured.peer_name);
    }
    svg + "</svg>\n"
}
