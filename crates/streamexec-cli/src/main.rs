//! The `streamexec` program. Its exit status is 0 for success, 1 for failure and 2 for wrong usage.

#[cfg(target_os = "linux")]
mod child;
mod options;
mod plugins;
mod table;

mod check;
mod devices;
#[cfg_attr(not(target_os = "linux"), path = "no_lease.rs")]
mod lease;
mod leases;
mod summary;
mod topology;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use streamexec_sim as _;

/// Lists, checks and leases the devices that streamexec can use.
#[derive(Parser)]
#[command(
    name = "streamexec",
    version,
    after_help = "Examples:
  streamexec devices
  streamexec check --device host
  streamexec lease --device gpu --exclusive -- python3 train.py"
)]
enum Command {
    /// List each platform's devices, or why it has none
    #[command(after_help = "Examples:
  streamexec devices --json
  streamexec devices --platform host --option partition=numa")]
    Devices(devices::Arguments),
    /// Run the conformance suite on one device
    #[command(after_help = "Examples:
  streamexec check --device opencl:1
  streamexec check --plugin ./libnpu.so --device npu --json")]
    Check(check::Arguments),
    /// Draw the NUMA nodes, caches and devices, and which devices are peers
    #[command(after_help = "Examples:
  streamexec topology")]
    Topology(topology::Arguments),
    /// Run a program on a leased device
    #[command(after_help = "Examples:
  streamexec lease --device cuda --exclusive --timeout 60 -- python3 train.py
  streamexec lease --device host --option partition=numa -- ./serve")]
    Lease(lease::Arguments),
    /// List who holds leases, and who waits for one
    #[command(after_help = "Examples:
  streamexec leases
  streamexec leases --json")]
    Leases(leases::Arguments),
    /// Add up a timeline's commands and ranges by name
    #[command(after_help = "Examples:
  streamexec summary trace.json")]
    Summary(summary::Arguments),
}

fn main() -> ExitCode {
    let out = &mut io::stdout();
    let succeeded = match Command::parse() {
        Command::Devices(arguments) => devices::run(&arguments, out),
        Command::Check(arguments) => check::run(&arguments, out),
        Command::Topology(arguments) => topology::run(&arguments, out).map(|()| true),
        Command::Lease(arguments) => return lease::run(&arguments).unwrap_or_else(report),
        Command::Leases(arguments) => leases::run(&arguments, out).map(|()| true),
        Command::Summary(arguments) => summary::run(&arguments, out).map(|()| true),
    };
    succeeded.map_or_else(report, |succeeded| ExitCode::from(u8::from(!succeeded)))
}

fn report(error: anyhow::Error) -> ExitCode {
    // A reader that has stopped, such as `head`, wants no more output of any kind.
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        _ = writeln!(io::stderr(), "error: {error:#}");
    }
    ExitCode::from(if error.is::<options::WrongUsage>() { 2 } else { 1 })
}
