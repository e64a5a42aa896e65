//! A device that describes itself as a large GPU, keeps each source that it is given, and runs no
//! kernel. The plugins and the language models choose the same kernels for it as for a real one.

use std::sync::{Arc, Mutex};

use streamexec::backend::{
    self, AllocateRequest, CopyCommand, Declaration, ExecutorCache, HeapMemory, KernelInfo,
    LaunchCommand, LoadRequest, Memory, OpenRequest, Registration, Side, StreamRequest,
};
use streamexec::{
    DeviceDescription, DeviceIdentity, DeviceKind, Executor, Format, Manager, Options, Result,
    Source,
};

/// Those of an H100.
const MULTIPROCESSORS: u32 = 132;

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<Source>>>);

/// The sources that `work` has compiled on such a device.
pub fn sources_of(
    work: impl FnOnce(&Executor) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Source>> {
    let (manager, recorder) = (Manager::new(), Recorder::default());
    let shared = recorder.clone();
    let platform = move || Platform(ExecutorCache::new(), shared.clone());
    manager.register(Registration::from_fn("recorder", platform))?;
    work(&manager.open("recorder")?)?;
    Ok(recorder.0.lock().unwrap().clone())
}

struct Platform(ExecutorCache, Recorder);

// SAFETY: no kernel has any effect.
unsafe impl backend::Platform for Platform {
    fn executor_cache(&self) -> &ExecutorCache {
        &self.0
    }

    fn devices(&self, _: &Options) -> Result<Vec<DeviceDescription>> {
        let identity = DeviceIdentity::indexed("recorder", 0);
        let mut device = DeviceDescription::new("recorder", DeviceKind::Gpu, identity, 8 << 30);
        device.capabilities.formats.push(Format::PORTABLE);
        (device.compute_units, device.capabilities.f64) = (MULTIPROCESSORS, true);
        Ok(vec![device])
    }

    fn open(&self, _: &OpenRequest<'_>) -> Result<Box<dyn backend::Executor>> {
        Ok(Box::new(self.1.clone()))
    }
}

// SAFETY: each allocation is new heap memory.
unsafe impl backend::Executor for Recorder {
    fn allocate(&self, request: &AllocateRequest) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HeapMemory::zeroed(request.bytes, request.alignment)?))
    }

    fn stream(&self, _: &StreamRequest) -> Result<Box<dyn backend::Stream>> {
        Ok(Box::new(self.clone()))
    }

    unsafe fn load(&self, request: &LoadRequest<'_>) -> Result<Box<dyn backend::Module>> {
        self.0.lock().unwrap().push(request.source.clone());
        Ok(Box::new(Module(request.portable.iter().flat_map(|it| it.declarations()).collect())))
    }
}

// SAFETY: each command is done when the call returns.
unsafe impl backend::Stream for Recorder {
    unsafe fn copy(&self, command: &CopyCommand<'_>) -> Result<()> {
        let start = |side| match side {
            Side::Host(pointer) => Ok(pointer),
            Side::Device(at) => {
                at.memory.downcast::<HeapMemory>().map(|own| own.as_ptr().wrapping_add(at.offset))
            }
        };
        let (source, target) = (start(command.source)?, start(command.target)?);
        // SAFETY: core's promise.
        unsafe { source.copy_to_nonoverlapping(target, command.width) };
        Ok(())
    }

    unsafe fn launch(&self, _: &LaunchCommand<'_>) -> Result<()> {
        Ok(())
    }
}

struct Module(Vec<Declaration>);

impl backend::Module for Module {
    fn kernel_names(&self) -> Vec<String> {
        self.0.iter().map(|kernel| kernel.name.clone()).collect()
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn backend::Kernel>> {
        Ok(Box::new(Kernel(self.0.iter().find(|kernel| kernel.name == name).cloned())))
    }
}

struct Kernel(Option<Declaration>);

impl backend::Kernel for Kernel {
    fn info(&self) -> KernelInfo {
        KernelInfo::new(self.0.clone().map(|declaration| declaration.parameters))
    }
}
