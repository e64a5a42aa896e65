//! `streamexec devices`.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};
use streamexec::backend::ByteSize;
use streamexec::{DeviceDescription, Error, Manager, PlatformId, ProviderDescription};

use crate::options::OptionArguments;
use crate::plugins::PluginArguments;
use crate::table;

#[derive(clap::Args)]
pub struct Arguments {
    /// List only this platform, and fail if it is unavailable
    #[arg(long, value_name = "NAME")]
    platform: Option<String>,
    #[command(flatten)]
    options: OptionArguments,
    #[command(flatten)]
    plugins: PluginArguments,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

type Device = (DeviceDescription, Vec<ProviderDescription>);

struct Listing {
    name: String,
    id: PlatformId,
    devices: Result<Vec<Device>, Error>,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<bool> {
    let (manager, mut not_loaded) = (Manager::global(), arguments.plugins.load_each());
    let (mut listings, mut succeeded) = (Vec::new(), false);
    match arguments.platform.as_deref().map(|name| (name, manager.platform(name))) {
        Some((name, Err(error))) => {
            let name = name.trim().to_lowercase();
            listings.push(Listing { id: PlatformId::of(&name), name, devices: Err(error) });
        }
        named => {
            let platforms = match named {
                Some((_, platform)) => vec![platform?],
                None => manager.platforms()?,
            };
            let outcomes;
            (outcomes, succeeded) =
                arguments.options.route(&platforms)?.apply_to_all(&platforms)?;
            for (platform, applied) in platforms.iter().zip(outcomes) {
                let described = |device: DeviceDescription| {
                    platform.providers(device.ordinal).map(|all| (device, all))
                };
                let devices: Result<_, _> =
                    applied.and_then(|()| platform.devices()?.into_iter().map(described).collect());
                succeeded &= devices.is_ok() || arguments.platform.is_none();
                listings.push(Listing { name: platform.name().into(), id: platform.id(), devices });
            }
        }
    }
    succeeded &= not_loaded.is_empty();
    let listed = manager.not_loaded().iter().filter(|_| arguments.platform.is_none());
    not_loaded.extend(listed.filter_map(|file| Some((file.spec.clone(), file.error.clone()?))));
    for (name, error) in not_loaded {
        listings.push(Listing { id: PlatformId::of(&name), name, devices: Err(error) });
    }
    if arguments.json {
        writeln!(
            out,
            "{:#}",
            json!({ "platforms": Vec::from_iter(listings.iter().map(platform_json)) })
        )?;
    } else {
        print_table(&listings, out)?;
    }
    Ok(succeeded)
}

fn platform_json(Listing { name, id, devices }: &Listing) -> Value {
    json!({
        "name": name,
        "id": id.to_string(),
        "available": devices.is_ok(),
        "reason": devices.as_ref().err().map(Error::to_string),
        "devices": Vec::from_iter(devices.iter().flatten().map(device_json)),
    })
}

/// Each provider, and whether it is the default of its kind.
fn with_defaults(
    all: &[ProviderDescription],
) -> impl Iterator<Item = (&ProviderDescription, bool)> {
    all.iter().map(|own| {
        let first = all.iter().find(|other| other.kind == own.kind && other.unavailable.is_none());
        (own, first.is_some_and(|first| first.name == own.name))
    })
}

fn device_json((device, providers): &Device) -> Value {
    let provider = |(provider, is_default): (&ProviderDescription, bool)| {
        let ProviderDescription { kind, name, unavailable, .. } = provider;
        let reason = unavailable.as_ref().map(Error::to_string);
        json!({ "kind": kind, "name": name, "available": reason.is_none(), "default": is_default, "reason": reason })
    };
    json!({
        "ordinal": device.ordinal,
        "name": device.name,
        "identity": device.identity.as_str(),
        "kind": device.kind.to_string(),
        "compute_units": device.compute_units,
        "memory_bytes": device.memory_bytes,
        "numa_node": device.numa_node,
        "cpus": device.cpus.as_ref().map(|cpus| Vec::from_iter(cpus.iter())),
        "vendor": device.vendor,
        "driver": device.driver,
        "driver_version": device.driver_version,
        "pci_address": device.pci_address.map(|address| address.to_string()),
        "formats": Vec::from_iter(device.capabilities.formats.iter().map(|format| format.name())),
        "f64": device.capabilities.f64,
        "atomics_64": device.capabilities.atomics_64,
        "attributes": device.attributes,
        "providers": Vec::from_iter(with_defaults(providers).map(provider)),
    })
}

fn print_table(listings: &[Listing], out: &mut impl Write) -> io::Result<()> {
    let mut rows = vec![
        ["DEVICE", "NAME", "KIND", "UNITS", "MEMORY", "DRIVER", "IDENTITY", "PROVIDERS"]
            .map(String::from),
    ];
    let mut notes = Vec::new();
    for Listing { name, devices, .. } in listings {
        if let Err(error) = devices {
            let code = error.code().map(|code| format!(" (code {code})")).unwrap_or_default();
            let fix = error.fix().map(|fix| format!("\n  fix: {fix}")).unwrap_or_default();
            let during =
                error.operation().map(|what| format!("cannot {what}: ")).unwrap_or_default();
            notes.push(format!("{name} is unavailable: {during}{}{code}{fix}", error.reason()));
        }
        for (device, providers) in devices.iter().flatten() {
            let spec = format!("{name}:{}", device.ordinal);
            if let Some((format, fix)) = device.capabilities.missing_formats.first() {
                notes.push(format!("{spec} cannot compile {format} source\n  fix: {fix}"));
            }
            let mut kinds = Vec::new();
            for own in providers.chunk_by(|a, b| a.kind == b.kind) {
                let available = own.iter().filter(|provider| provider.unavailable.is_none());
                let names = Vec::from_iter(available.map(|provider| &*provider.name));
                kinds.extend(
                    (!names.is_empty()).then(|| format!("{}={}", own[0].kind, names.join(","))),
                );
            }
            // The note above already says why a portable provider is unavailable.
            for provider in providers.iter().filter(|provider| provider.name != "portable") {
                let lacks =
                    |why| format!("{spec} has no {} from {}: {why}", provider.kind, provider.name);
                notes.extend(provider.unavailable.as_ref().map(lacks));
            }
            rows.push([
                spec,
                device.name.clone(),
                device.kind.to_string(),
                device.compute_units.to_string(),
                ByteSize(device.memory_bytes).to_string(),
                format!("{} {}", device.driver, device.driver_version),
                device.identity.to_string(),
                kinds.join(" "),
            ]);
        }
    }
    if rows.len() > 1 {
        notes.insert(0, table::aligned(&rows));
    }
    writeln!(out, "{}", notes.join("\n\n"))
}
