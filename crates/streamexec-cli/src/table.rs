//! Text in columns.

/// One line for each row, with no newline at the end.
pub fn aligned<const N: usize>(rows: &[[String; N]]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
        };
        row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}

/// For text that somebody else wrote, whose control characters must not reach the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
