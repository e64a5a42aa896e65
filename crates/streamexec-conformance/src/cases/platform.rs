//! Descriptions and executors.

use std::sync::Arc;

use streamexec_core::{
    DeviceDescription, DeviceIdentity, Error, ErrorKind, ExecutorConfig, PluginConfig, PluginKind,
    Provider, Result, Stream,
};

use crate::fixture::{CaseResult, Fixture, ensure, on_threads, pattern, refused, same};

/// A kind and a provider that serve no device, so that there is something for a config to name.
struct Nothing;

impl PluginKind for Nothing {
    const NAME: &str = "conformance";
}

impl Provider for Nothing {
    type Kind = Self;
    const NAME: &str = "none";
    const RANK: i32 = 0;

    fn check(_: &str, _: &DeviceDescription) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "it serves no device"))
    }

    fn create(_: &Stream) -> Result<Arc<Self>> {
        Ok(Arc::new(Self))
    }
}

pub fn the_description_is_complete_and_stable(fixture: &Fixture<'_>) -> CaseResult {
    let device = fixture.executor.description();
    let (limits, can) = (&device.limits, &device.capabilities);
    ensure(!device.name.trim().is_empty(), "the device has a name")?;
    ensure(device.compute_units > 0, "it has a compute unit")?;
    ensure((1..=device.memory_bytes).contains(&limits.max_allocation), "max_allocation fits")?;
    ensure(limits.alignment >= 8, "its alignment suits every scalar")?;
    ensure([0, 1, 2, 4, 8, 16].contains(&can.max_fill_pattern), "max_fill_pattern is allowed")?;
    ensure(can.concurrent_writes || !can.splitting, "splitting comes with concurrent_writes")?;
    let parsed: DeviceIdentity = device.identity.as_str().parse()?;
    ensure(parsed == device.identity, "its identity parses back")?;
    let identities = |platform: &streamexec_core::Platform| -> CaseResult<Vec<_>> {
        Ok(platform.devices()?.into_iter().map(|device| (device.name, device.identity)).collect())
    };
    same(
        &identities(&(fixture.open)(0)?.0)?,
        &identities(&fixture.platform)?,
        "the devices, listed again",
    )
}

pub fn executors_of_a_device_share_buffers_and_events(fixture: &Fixture<'_>) -> CaseResult {
    streamexec_core::register_provider::<Nothing>()?;
    let config = ExecutorConfig::new(fixture.executor.ordinal());
    ensure(
        fixture.platform.executor(config.clone())? == fixture.executor,
        "the executor is cached",
    )?;
    let uncached = fixture.platform.uncached_executor(config.clone())?;
    let other = fixture
        .platform
        .executor(config.with_plugins(PluginConfig::new().with("conformance", "none")))?;
    ensure(uncached != fixture.executor && other != fixture.executor, "the other two are new")?;
    let (data, writer, reader) = (pattern(1, 1000), uncached.stream()?, other.stream()?);
    let buffer = fixture.executor.alloc(data.len())?;
    writer.upload_into(&data, &buffer)?;
    reader.wait(&writer.record()?)?;
    same(&reader.download(&buffer)?, &data, "a buffer of a third executor")
}

pub fn reset_refuses_while_handles_live(fixture: &Fixture<'_>) -> CaseResult {
    let (platform, executor) = (fixture.open)(0)?;
    let buffer = executor.stream()?.upload(&[7u8])?;
    drop(executor);
    refused(platform.reset(), ErrorKind::Busy, "alive")?;
    same(&buffer.map()?, &[7], "a buffer after a refused reset")?;
    drop(buffer);
    platform.reset()?;
    ensure(!platform.is_initialized(), "a reset platform is not initialised")?;
    let stream = platform.executor(0)?.stream()?;
    same(&stream.download(&stream.upload(&[8u8])?)?, &[8], "a buffer after the reset")
}

pub fn any_thread_uses_any_device(fixture: &Fixture<'_>) -> CaseResult {
    let streams = [fixture.executor.stream()?, fixture.other_context()?.stream()?];
    let left_over = parking_lot::Mutex::new(None);
    on_threads(8, |thread| {
        (0..20).try_for_each(|iteration| {
            let (here, there) =
                (&streams[(thread + iteration) % 2], &streams[(thread + iteration + 1) % 2]);
            let data = pattern((thread * 100 + iteration) as u32, 500 + iteration);
            let (source, target) = (here.upload(&data)?, there.executor().alloc(data.len())?);
            here.copy(&source, &target)?;
            // Each thread drops what another one allocated.
            let _earlier = left_over.lock().replace(source);
            same(&there.download(&target)?, &data, "a copy")
        })
    })
}
