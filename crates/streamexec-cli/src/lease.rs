//! `streamexec lease`.

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, path};

use anyhow::{Context, Result};
use streamexec::machine::{Inventory, LeaseRequest, Leases};
use streamexec::{DeviceDescription, Manager, Selector};

use crate::child;
use crate::options::OptionArguments;
use crate::plugins::PluginArguments;

/// Tells the requests that the program makes which leases it runs under.
const ENCLOSING: &str = "STREAMEXEC_LEASES";

#[derive(clap::Args)]
pub struct Arguments {
    /// One device, such as cuda:1, or a platform, gpu or auto for the least loaded of several
    #[arg(long, value_name = "SPEC", default_value = "auto")]
    device: String,
    #[command(flatten)]
    options: OptionArguments,
    #[command(flatten)]
    plugins: PluginArguments,
    /// Share the device with no other lease
    #[arg(long)]
    exclusive: bool,
    /// Fail if the lease has not come after this long; 0 does not wait
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    timeout: Option<Duration>,
    /// What others see of the lease; the default is the program's name
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn seconds(typed: &str) -> Result<Duration, &'static str> {
    let seconds = typed.trim().parse().ok().filter(|seconds| *seconds >= 0.0);
    let seconds = seconds.ok_or("write a number of seconds, such as 30 or 0.5")?;
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    arguments.plugins.load_all()?;
    let list = |selector: Selector| {
        selector.candidates(Manager::global()).map(|all| (all[0].platform.name().to_owned(), all))
    };
    let (candidates, platform, _) = arguments.options.choose(&arguments.device, list)?;
    let identities = Inventory::lease_identities(Manager::global(), &candidates)?;

    // All users can read the label, and arguments may be secret.
    let program = path::Path::new(&arguments.command[0]).file_name().unwrap_or_default();
    let label = arguments.label.as_deref().map_or(program.to_string_lossy(), Into::into);
    let request = LeaseRequest::any(1, &identities).with_label(&label);
    let request = if arguments.exclusive { request.exclusive() } else { request };
    let lease = Leases::new().take_timeout(&request, arguments.timeout.unwrap_or(Duration::MAX))?;
    let index = identities.iter().position(|identity| identity == lease.device());
    let device = &candidates[index.context("no device")?].device;

    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    command.env("STREAMEXEC_DEVICE", format!("{}:{}", platform.name(), device.identity));
    let mut leases = env::var_os(ENCLOSING).unwrap_or_default();
    leases.push(format!(" {}={}", std::process::id(), lease.device()));
    command.env(ENCLOSING, leases);
    add_to_plugin_path(&arguments.plugins, &mut command)?;
    if platform.name() == "cuda" {
        command.env("CUDA_VISIBLE_DEVICES", nvidia_device_name(device));
    }
    if let Some(cpus) = &device.cpus {
        // A saved machine's CPUs need not exist here.
        let is_saved = device.attributes.contains_key("sysroot");
        (child::pin(cpus).or_else(|error| if is_saved { Ok(()) } else { Err(error) }))
            .with_context(|| format!("cannot move to CPUs {cpus}"))?;
    }
    child::run(&mut command).with_context(|| format!("cannot run {:?}", arguments.command[0]))
}

fn add_to_plugin_path(plugins: &PluginArguments, command: &mut Command) -> Result<()> {
    const VARIABLE: &str = "STREAMEXEC_PLUGIN_PATH";
    if !plugins.files.is_empty() {
        let mut all = Vec::from_iter(env::var_os(VARIABLE).iter().flat_map(env::split_paths));
        for file in &plugins.files {
            all.push(path::absolute(file)?);
        }
        command.env(VARIABLE, env::join_paths(all)?);
    }
    Ok(())
}

/// By UUID, since an ordinal depends on what the variable was before.
fn nvidia_device_name(device: &DeviceDescription) -> String {
    let prefix = if device.name.contains(" MIG ") { "MIG-" } else { "GPU-" };
    device.identity.as_str().replacen("uuid:", prefix, 1)
}
