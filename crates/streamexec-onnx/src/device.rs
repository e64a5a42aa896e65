//! Opens the device that a session's options name, and keeps its streams usable.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use streamexec::{DeviceOptions, Executor, Format, Options, PluginConfig, Selector, Stream};

const PLUGIN_KINDS: [&str; 2] = ["blas", "dnn"];

pub fn selector(spec: &str) -> Selector {
    Selector::new(spec).require_format(Format::PORTABLE)
}

/// `device` is a spec, and a kind of plugin names its provider. All other keys are device options.
pub fn open(options: &Options) -> Result<Executor> {
    let chosen = PLUGIN_KINDS.into_iter().filter_map(|kind| Some((kind, options.get(kind)?)));
    let plugins = chosen.fold(PluginConfig::new(), |all, (kind, name)| all.with(kind, name));
    let own = PLUGIN_KINDS.into_iter().chain(["device"]);
    let rest = own.fold(options.clone(), |rest, key| rest.with(key, ""));
    let selector = selector(options.get("device").unwrap_or("auto"));
    Ok(selector.with_plugins(plugins).with_options(DeviceOptions::parse(&rest)?).open()?)
}

/// A stream that is replaced when its work has failed, so that one failed run spoils no later one.
pub struct StreamSlot {
    pub executor: Executor,
    stream: Mutex<Stream>,
}

impl StreamSlot {
    pub fn new(executor: &Executor) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { executor: executor.clone(), stream: Mutex::new(executor.stream()?) }))
    }

    /// For new work. The readers of what failed work should have written still get its error.
    pub fn stream(&self) -> Result<Stream> {
        let last = self.stream.lock().clone();
        if last.query().is_ok() { Ok(last) } else { self.renew() }
    }

    /// Waits for its work, and reports a failure once.
    pub fn synchronize(&self) -> Result<()> {
        let last = self.stream.lock().clone();
        Ok(last.synchronize().inspect_err(|_| drop(self.renew()))?)
    }

    fn renew(&self) -> Result<Stream> {
        let new = self.executor.stream()?;
        *self.stream.lock() = new.clone();
        Ok(new)
    }
}
