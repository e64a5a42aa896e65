//! Opens the device that a session's options name, and keeps its streams usable.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use streamexec::{
    DeviceOptions, Executor, Format, MemoryLimit, Options, PluginConfig, Selector, Stream,
};

const PLUGIN_KINDS: [&str; 2] = ["blas", "dnn"];

pub fn selector(spec: &str) -> Selector {
    Selector::new(spec).require_format(Format::PORTABLE)
}

/// `device` is a spec, and a kind of plugin names its provider. All other keys are device options.
pub fn open(options: &Options) -> Result<Arc<StreamSlot>> {
    let chosen = PLUGIN_KINDS.into_iter().filter_map(|kind| Some((kind, options.get(kind)?)));
    let plugins = chosen.fold(PluginConfig::new(), |all, (kind, name)| all.with(kind, name));
    let own = PLUGIN_KINDS.into_iter().chain(["device"]);
    let rest = own.fold(options.clone(), |rest, key| rest.with(key, ""));
    let selector = selector(options.get("device").unwrap_or("auto"));
    // As an option of the context, the limit would hold until the process ends.
    let mut device_options = DeviceOptions::parse(&rest)?;
    let limit = device_options.memory_limit.take();
    let slot =
        StreamSlot::new(&selector.with_plugins(plugins).with_options(device_options).open()?)?;
    limit.into_iter().try_for_each(|limit| slot.executor.set_memory_limit(limit))?;
    Ok(slot)
}

/// Shared by all users of a device. When the last is dropped, the memory limit is lifted and the
/// cached memory is freed.
struct InUse(Executor);

impl Drop for InUse {
    fn drop(&mut self) {
        _ = self.0.set_memory_limit(MemoryLimit::Fraction(1.0));
        _ = self.0.trim();
    }
}

/// A stream that is replaced when its work has failed, so that one failed run does not fail later
/// ones.
pub struct StreamSlot {
    pub executor: Executor,
    stream: Mutex<Stream>,
    _in_use: Arc<InUse>,
}

impl StreamSlot {
    pub fn new(executor: &Executor) -> Result<Arc<Self>> {
        let _in_use = executor.resource(|| Ok(InUse(executor.clone())))?;
        Ok(Arc::new(Self {
            executor: executor.clone(),
            stream: Mutex::new(executor.stream()?),
            _in_use,
        }))
    }

    /// The stream for new work. The readers of what failed work should have written still get its
    /// error.
    pub fn stream(&self) -> Result<Stream> {
        let last = self.stream.lock().clone();
        if last.check().is_ok() { Ok(last) } else { self.renew() }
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
