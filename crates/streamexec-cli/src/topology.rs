//! `streamexec topology`.

use std::io::{self, Write};

use anyhow::Result;
use streamexec::backend::ByteSize;
use streamexec::host::{Cache, Topology};
use streamexec::machine::{Inventory, PhysicalDevice};
use streamexec::{CpuSet, Manager, Platform};

use crate::options::OptionArguments;
use crate::plugins::PluginArguments;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: OptionArguments,
    #[command(flatten)]
    plugins: PluginArguments,
}

struct Tree(String, Vec<Tree>);

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    arguments.plugins.load_all()?;
    let (all, manager) = (Manager::global().platforms()?, Manager::new());
    let options = arguments.options.route(&all)?;
    let saved = options.get("sysroot");
    for platform in &all {
        let is_drawn = match platform.name() {
            // The other platforms would show this machine's devices.
            name if saved.is_some() => name == "host",
            "sim" => !options.for_platform(platform)?.with("cc", "").is_empty(),
            _ => true,
        };
        if is_drawn {
            manager.register(platform.registration().clone())?;
        }
    }
    let platforms = manager.platforms()?;
    let (outcomes, accepted) = arguments.options.route(&platforms)?.apply_to_all(&platforms)?;
    if !accepted {
        // Where the host has refused too, its reason is the one that holds on any machine.
        let host = platforms.iter().position(|platform| platform.name() == "host");
        host.iter().map(|at| &outcomes[*at]).chain(&outcomes).try_for_each(Clone::clone)?;
    }
    let topology = saved.map_or_else(Topology::read, Topology::read_saved)?;
    draw(&machine(&topology, &Inventory::of(&manager)?.devices), "", out)?;
    platforms.iter().try_for_each(|platform| peers(platform, out))
}

fn machine(topology: &Topology, devices: &[PhysicalDevice]) -> Tree {
    let node_of = |device: &PhysicalDevice| {
        let node = device.routes.iter().find_map(|route| route.device.numa_node);
        node.filter(|number| topology.nodes.iter().any(|node| node.number == *number))
    };
    let on = |node| devices.iter().filter(move |device| node_of(device) == node).map(device_line);
    let all = Vec::from_iter(&topology.caches);
    let nodes = topology.nodes.iter().map(|node| {
        let title =
            format!("NUMA node {}{}: {}", node.number, size(node.memory_bytes), cpus(&node.cpus));
        Tree(title, caches(&all, &node.cpus).into_iter().chain(on(Some(node.number))).collect())
    });
    let has_no_node = |cpu: &usize| !topology.nodes.iter().any(|node| node.cpus.contains(*cpu));
    let rest = caches(&all, &topology.cpus.iter().filter(has_no_node).collect());
    Tree(format!("Machine: {}", cpus(&topology.cpus)), nodes.chain(rest).chain(on(None)).collect())
}

fn device_line(device: &PhysicalDevice) -> Tree {
    let specs = Vec::from_iter(device.routes.iter().map(ToString::to_string)).join(" = ");
    let about = device.description();
    Tree(format!("{specs}: {}, {}", about.name, about.identity), Vec::new())
}

/// The caches that serve these CPUs, the highest level outermost. Equal ones of the lowest level
/// share a line.
fn caches(all: &[&Cache], within: &CpuSet) -> Vec<Tree> {
    let serving =
        all.iter().copied().filter(|cache| cache.cpus.iter().any(|cpu| within.contains(cpu)));
    let Some(level) = serving.clone().map(|cache| cache.level).max() else { return Vec::new() };
    let (top, lower): (Vec<&Cache>, Vec<_>) = serving.partition(|cache| cache.level == level);
    let union =
        |caches: &[&Cache]| CpuSet::from_iter(caches.iter().flat_map(|cache| cache.cpus.iter()));
    let alike = |a: &&Cache, b: &&Cache| {
        lower.is_empty() && (a.bytes, a.cpus.len()) == (b.bytes, b.cpus.len())
    };
    let line = |run: &[&Cache]| {
        let (count, served) = (run.len(), union(run));
        let times = if count > 1 { format!("{count} × ") } else { String::new() };
        let title = format!("{times}L{level}{}: {}", size(run[0].bytes), cpus(&served));
        Tree(title, caches(&lower, &served.intersection(within)))
    };
    let served = union(&top);
    let rest = within.iter().filter(|cpu| !served.contains(*cpu)).collect();
    top.chunk_by(alike).map(line).chain(caches(&lower, &rest)).collect()
}

fn size(bytes: Option<u64>) -> String {
    bytes.map(|bytes| format!(" ({})", ByteSize(bytes))).unwrap_or_default()
}

fn cpus(cpus: &CpuSet) -> String {
    match cpus.len() {
        0 => "no CPUs".into(),
        1 => format!("CPU {cpus}"),
        _ => format!("CPUs {cpus}"),
    }
}

fn draw(Tree(title, children): &Tree, margin: &str, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{title}")?;
    children.iter().enumerate().try_for_each(|(at, child)| {
        let (branch, stem) =
            if at + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        write!(out, "{margin}{branch}")?;
        draw(child, &format!("{margin}{stem}"), out)
    })
}

fn peers(platform: &Platform, out: &mut impl Write) -> Result<()> {
    let (name, count) = (platform.name(), platform.devices().map_or(0, |devices| devices.len()));
    if count == 1 {
        writeln!(out, "\nPeers on {name}: it has one device")?;
    } else if count > 1 {
        writeln!(out, "\nPeers on {name} (x: the row reaches the column's memory directly)")?;
        let width = count.to_string().len() + 1;
        let head: String = (0..count).map(|peer| format!("{peer:width$}")).collect();
        writeln!(out, "{:width$}{head}", "")?;
        for device in 0..count {
            write!(out, "{device:width$}")?;
            for peer in 0..count {
                let sign = if platform.can_access_peer(device, peer)? { 'x' } else { '.' };
                write!(out, "{:>width$}", if device == peer { '-' } else { sign })?;
            }
            writeln!(out)?;
        }
    }
    Ok(())
}
