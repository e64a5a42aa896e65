//! A side of a row that is another process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

/// Each call sends the process a line, and gives the line of JSON that it answers. It ends when its input does.
pub fn served_by(command: &mut Command) -> Result<impl FnMut() -> Result<Value> + use<>> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut requests, answers) =
        child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
    std::thread::spawn(move || child.wait());
    let mut answers = BufReader::new(answers).lines();
    Ok(move || {
        writeln!(requests)?;
        Ok(serde_json::from_str(&answers.next().context("the other process has ended")??)?)
    })
}
