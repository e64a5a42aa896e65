//! The library's entry points, and the factory that offers our devices.

use std::ffi::{CStr, c_char};
use std::ptr;

use anyhow::{Context, Result, bail, ensure};
use streamexec::{Candidate, DeviceKind, Format, Manager, Options};

use super::allocator::Allocator;
use super::provider::Provider;
use super::status::{array, c_string, check, report, result, text};
use super::sys::*;
use super::{hand_over, release, stream, transfer};
use crate::device;

pub const NAME: &CStr = c"StreamexecExecutionProvider";
/// It tells our memory from other providers'. No vendor of PCI devices has it, since theirs have 16 bits.
pub const VENDOR_ID: u32 = 0x1_5358;
/// The runtime keeps a provider's options among the session's, under this.
const OPTION_PREFIX: &str = "ep.streamexecexecutionprovider.";

#[repr(C)]
struct Factory {
    table: OrtEpFactory,
    /// One for all devices, since a session's option may name any. A tensor's address identifies
    /// its device.
    memory: *mut OrtMemoryInfo,
}

impl Drop for Factory {
    fn drop(&mut self) {
        // SAFETY: the runtime has released all that the factory made.
        unsafe { (api().ReleaseMemoryInfo)(self.memory) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn CreateEpFactories(
    _name: *const c_char,
    base: *const OrtApiBase,
    _logger: *const OrtLogger,
    factories: *mut *mut OrtEpFactory,
    capacity: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: each table is of the version that we asked for, and every runtime has the first.
    unsafe {
        let OrtApiBase { GetApi: Some(table_of), GetVersionString: Some(version) } = *base else {
            return ptr::null_mut();
        };
        FIRST_API.get_or_init(|| FirstApi::read(table_of(1)));
        report(|| {
            let table = table_of(ORT_API_VERSION);
            if table.is_null() {
                bail!(
                    "ONNX Runtime {} is too old: the provider needs 1.{ORT_API_VERSION} or later",
                    text(version())
                );
            }
            let api = Api::read(table);
            let ep_api = EpApi::read((api.GetEpApi)());
            APIS.get_or_init(|| (api, ep_api));
            ensure!(capacity > 0, "the runtime has no room for a factory");
            (*factories, *count) = (hand_over(Factory::new()?), 1);
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ReleaseEpFactory(factory: *mut OrtEpFactory) -> Status {
    // SAFETY: it is a factory of ours.
    unsafe { release::<Factory, _>(factory) };
    ptr::null_mut()
}

impl Factory {
    fn new() -> Result<Self> {
        let table = OrtEpFactory {
            ort_version_supported: ORT_API_VERSION,
            GetName: Some(name),
            GetVendor: Some(vendor),
            GetSupportedDevices: Some(supported_devices),
            CreateEp: Some(create_provider),
            ReleaseEp: Some(release_made::<Provider, _>),
            GetVendorId: Some(vendor_id),
            GetVersion: Some(version),
            CreateAllocator: Some(create_allocator),
            ReleaseAllocator: Some(release_made::<Allocator, _>),
            CreateDataTransfer: Some(create_transfer),
            IsStreamAware: Some(is_stream_aware),
            CreateSyncStreamForDevice: Some(create_stream),
            ..Default::default()
        };
        let (kind, memory) = (OrtMemoryInfoDeviceType_GPU, OrtDeviceMemoryType_DEFAULT);
        let create = api().CreateMemoryInfo_V2;
        // SAFETY: the name is static.
        let memory = unsafe {
            result(|out| {
                create(
                    c"streamexec".as_ptr(),
                    kind,
                    VENDOR_ID,
                    0,
                    memory,
                    0,
                    OrtDeviceAllocator,
                    out,
                )
            })?
        };
        Ok(Self { table, memory })
    }
}

pub unsafe extern "C" fn name<Table>(_: *const Table) -> *const c_char {
    NAME.as_ptr()
}

unsafe extern "C" fn vendor(_: *const OrtEpFactory) -> *const c_char {
    c"streamexec".as_ptr()
}

unsafe extern "C" fn vendor_id(_: *const OrtEpFactory) -> u32 {
    VENDOR_ID
}

unsafe extern "C" fn version(_: *const OrtEpFactory) -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

unsafe extern "C" fn is_stream_aware(_: *const OrtEpFactory) -> bool {
    true
}

unsafe extern "C" fn release_made<Object, Table>(_: *mut OrtEpFactory, made: *mut Table) {
    // SAFETY: the factory, or a provider, made it.
    unsafe { release::<Object, _>(made) }
}

/// Every device that compiles portable source: first the one that `auto` means, and simulated ones last.
fn offered() -> Result<Vec<Candidate>> {
    let manager = Manager::global();
    let best = device::selector("auto")
        .candidates(manager)
        .ok()
        .and_then(|all| Some(all.first()?.to_string()));
    let mut all = Vec::from_iter(manager.platforms()?.iter().flat_map(Candidate::all_of).flatten());
    all.retain(|it| it.device.capabilities.loads(&Format::PORTABLE));
    all.sort_by_key(|it| (Some(it.to_string()) != best, it.device.kind == DeviceKind::Simulated));
    Ok(all)
}

unsafe fn entries(pairs: *const OrtKeyValuePairs) -> Vec<(String, String)> {
    let (mut keys, mut values, mut len) = (ptr::null(), ptr::null(), 0);
    // SAFETY: the caller's promise.
    unsafe {
        if !pairs.is_null() {
            (api().GetKeyValuePairs)(pairs, &mut keys, &mut values, &mut len);
        }
        array(keys, len)
            .iter()
            .zip(array(values, len))
            .map(|(key, value)| (text(*key), text(*value)))
            .collect()
    }
}

/// The runtime wants each device tied to hardware that it has found itself. That is the GPU at the same
/// PCI address, or else the CPU.
unsafe fn hardware_of(
    device: &Candidate,
    all: &[*const OrtHardwareDevice],
) -> Option<*const OrtHardwareDevice> {
    let address =
        device.device.pci_address.map(|address| ("pci_bus_id".to_owned(), address.to_string()));
    // SAFETY: the caller's promise.
    let rank = |hardware: &*const OrtHardwareDevice| unsafe {
        let (kind, known) = (
            (api().HardwareDevice_Type)(*hardware),
            entries((api().HardwareDevice_Metadata)(*hardware)),
        );
        let is_same_gpu = kind == OrtHardwareDeviceType_GPU
            && address.as_ref().is_some_and(|own| known.contains(own));
        (is_same_gpu, kind == OrtHardwareDeviceType_CPU)
    };
    all.iter().copied().max_by_key(rank)
}

unsafe extern "C" fn supported_devices(
    this: *mut OrtEpFactory,
    hardware: *const *const OrtHardwareDevice,
    hardware_count: usize,
    devices: *mut *mut OrtEpDevice,
    capacity: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: it is a factory of ours, and `devices` has that capacity. The runtime copies the
    // metadata.
    report(|| unsafe {
        *count = 0;
        let offered = offered()?;
        if offered.is_empty() {
            device::selector("auto").candidates(Manager::global())?;
        }
        for device in offered.iter().take(capacity) {
            let hardware = hardware_of(device, array(hardware, hardware_count))
                .context("the runtime has found no CPU")?;
            let mut metadata = ptr::null_mut();
            (api().CreateKeyValuePairs)(&mut metadata);
            let (spec, about) = (device.to_string(), &device.device);
            for (key, value) in [
                (c"device", &*spec),
                (c"name", &about.name),
                (c"identity", about.identity.as_str()),
            ] {
                (api().AddKeyValuePair)(metadata, key.as_ptr(), c_string(value).as_ptr());
            }
            let made =
                result(|out| (ep_api().CreateEpDevice)(this, hardware, metadata, ptr::null(), out));
            (api().ReleaseKeyValuePairs)(metadata);
            let made = made?;
            *devices.add(*count) = made;
            *count += 1;
            check((ep_api().EpDevice_AddAllocatorInfo)(made, (*this.cast::<Factory>()).memory))?;
        }
        Ok(())
    })
}

unsafe extern "C" fn create_provider(
    this: *mut OrtEpFactory,
    _hardware: *const *const OrtHardwareDevice,
    metadata: *const *const OrtKeyValuePairs,
    count: usize,
    session: *const OrtSessionOptions,
    _logger: *const OrtLogger,
    out: *mut *mut OrtEp,
) -> Status {
    // SAFETY: it is a factory of ours, and there is metadata for each device. The session's entries are a copy.
    report(|| unsafe {
        let pairs = result(|out| (api().GetSessionOptionsConfigEntries)(session, out))?;
        let all = entries(pairs);
        (api().ReleaseKeyValuePairs)(pairs);
        let own = all.iter().filter_map(|(key, value)| {
            Some(format!("{}={value}", key.strip_prefix(OPTION_PREFIX)?))
        });
        let mut options = Options::parse(own)?;
        // One device means that one. Several leave the choice to `auto`.
        if let (None, [only]) = (options.get("device"), array(metadata, count)) {
            let spec =
                entries(*only).into_iter().find(|(key, _)| key == "device").unwrap_or_default().1;
            options = options.with("device", &spec);
        }
        *out = Provider::create(device::open(&options)?, (*this.cast::<Factory>()).memory);
        Ok(())
    })
}

unsafe extern "C" fn create_allocator(
    this: *mut OrtEpFactory,
    _: *const OrtMemoryInfo,
    _options: *const OrtKeyValuePairs,
    out: *mut *mut OrtAllocator,
) -> Status {
    // SAFETY: it is a factory of ours.
    unsafe { *out = Allocator::create((*this.cast::<Factory>()).memory, None) };
    ptr::null_mut()
}

unsafe extern "C" fn create_transfer(
    _: *mut OrtEpFactory,
    out: *mut *mut OrtDataTransferImpl,
) -> Status {
    // SAFETY: the runtime's promise.
    unsafe { *out = transfer::create() };
    ptr::null_mut()
}

/// For a stream that a program asks for, outside any session.
unsafe extern "C" fn create_stream(
    _: *mut OrtEpFactory,
    _: *const OrtMemoryDevice,
    _options: *const OrtKeyValuePairs,
    out: *mut *mut OrtSyncStreamImpl,
) -> Status {
    // SAFETY: the runtime's promise.
    report(|| device::open(&Options::new()).map(|slot| unsafe { *out = stream::create(slot) }))
}
