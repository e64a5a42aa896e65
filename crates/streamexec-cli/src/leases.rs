//! `streamexec leases`.

use std::io::Write;
use std::time::SystemTime;

use anyhow::Result;
use serde_json::{Value, json};
use streamexec::DeviceIdentity;
use streamexec::machine::{Claim, Leases};

use crate::table;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let claims = Leases::new().claims()?;
    if arguments.json {
        let (waiters, holders): (Vec<_>, Vec<_>) = claims.iter().partition(|claim| claim.waiting);
        let [holders, waiters] =
            [holders, waiters].map(|all| Vec::from_iter(all.into_iter().map(to_json)));
        writeln!(out, "{:#}", json!({ "holders": holders, "waiters": waiters }))?;
    } else if claims.is_empty() {
        writeln!(out, "nobody holds a lease")?;
    } else {
        let head = ["DEVICE", "MODE", "STATE", "FOR", "PROCESS", "USER", "LABEL"].map(String::from);
        let rows = Vec::from_iter([head].into_iter().chain(claims.iter().map(row)));
        writeln!(out, "{}", table::aligned(&rows))?;
    }
    Ok(())
}

fn to_json(claim: &Claim) -> Value {
    let since = claim.since.and_then(|since| since.duration_since(SystemTime::UNIX_EPOCH).ok());
    json!({
        "devices": Vec::from_iter(claim.devices.iter().map(DeviceIdentity::as_str)),
        "exclusive": claim.exclusive,
        "pid": claim.pid,
        "uid": claim.uid,
        "since": since.map(|since| since.as_secs()),
        "label": claim.label,
    })
}

fn row(claim: &Claim) -> [String; 7] {
    let device = match &claim.devices[..] {
        [] => None,
        [one] => Some(one.to_string()),
        [first, others @ ..] => Some(format!("{first} and {} more", others.len())),
    };
    let age = claim.since.map(|since| since.elapsed().unwrap_or_default().as_secs());
    [
        device,
        Some(if claim.exclusive { "exclusive" } else { "shared" }.into()),
        Some(if claim.waiting { "waiting" } else { "held" }.into()),
        age.map(|age| format!("{}:{:02}:{:02}", age / 3600, age / 60 % 60, age % 60)),
        claim.pid.map(|id| id.to_string()),
        claim.uid.map(|id| id.to_string()),
        claim.label.as_deref().map(table::printable),
    ]
    .map(|cell| cell.unwrap_or("unknown".into()))
}
