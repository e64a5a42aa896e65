//! From a file to a registration.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::{fmt, ptr};

use elf::ElfStream;
use elf::endian::AnyEndian;
use libloading::Library;
use parking_lot::Mutex;
use streamexec_core::backend::{Registration, check_not_forked};
use streamexec_core::{Error, ErrorKind, PlatformId, Result};

use super::handle::Table;
use super::platform::LoadedPlatform;
use crate::convert::sized::SizePrefixed;
use crate::convert::{error, text};
use crate::table::{SX_VERSION, sx_backend, sx_entry};

/// Loads a backend's shared library, for [`Manager::register`](streamexec_core::Manager::register).
///
/// The path is that of a file, and is never searched for. The library is never unloaded, and
/// loading it again gives the same registration.
///
/// # Errors
/// The file is missing, is no library, is no backend of this major version, or fails to start. The
/// error names the file.
///
/// # Safety
/// The library must be trusted, and must keep to the header.
///
/// ```
/// // SAFETY: there is no such file, so no code runs.
/// let error = unsafe { streamexec::abi::load("no-such-backend.so") }.unwrap_err();
/// assert_eq!(error.kind(), streamexec::ErrorKind::LibraryMissing);
/// assert!(error.to_string().contains("no-such-backend.so"));
/// ```
pub unsafe fn load(path: impl AsRef<Path>) -> Result<Registration> {
    check_not_forked()?;
    let path = path.as_ref();
    let load = || {
        // The system would look for a bare name in its own folders.
        let path = std::path::absolute(path).map_err(missing)?;
        check_complete(&path)?;
        // SAFETY: the caller's promise.
        unsafe { registration(table_of(&path)?, &path) }
    };
    load().map_err(|error| error.during(format_args!("load {}", path.display())))
}

pub(super) fn missing(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::LibraryMissing, cause)
}

fn unusable(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InitFailed, cause)
}

/// The system's loader blocks on a pipe, and crashes on a library that is cut short.
fn check_complete(path: &Path) -> Result<()> {
    let about = fs::metadata(path).map_err(missing)?;
    if !about.is_file() {
        return Err(missing("it is not a file"));
    }
    let headers = ElfStream::<AnyEndian, _>::open_stream(File::open(path).map_err(missing)?);
    let is_whole = headers.is_ok_and(|headers| {
        headers.segments().iter().all(|at| at.p_offset.saturating_add(at.p_filesz) <= about.len())
    });
    if is_whole || cfg!(any(target_vendor = "apple", windows)) {
        return Ok(());
    }
    Err(missing("it is not a shared library, or it is cut short"))
}

unsafe fn table_of(path: &Path) -> Result<*const sx_backend> {
    let reason = |error: libloading::Error| {
        std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
    };
    // SAFETY: the library is trusted. Its constructors may have started threads, so it stays.
    let opened = unsafe {
        cfg_select! {
            // A missing symbol would otherwise end the process at its first call.
            unix => {
                use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
                unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map(Library::from)
            }
            _ => Library::new(path),
        }
    };
    let library = ManuallyDrop::new(opened.map_err(|error| missing(reason(error)))?);
    // SAFETY: the header gives the symbol this type.
    let entry = unsafe { library.get::<sx_entry>("streamexec_backend") }.map_err(|_| {
        unusable("it has no symbol streamexec_backend").with_fix("name a streamexec backend")
    })?;
    let mut table = ptr::null();
    // SAFETY: the library keeps to the header.
    unsafe { error::check(entry(SX_VERSION, &mut table))? };
    if table.is_null() { Err(unusable("streamexec_backend gave no table")) } else { Ok(table) }
}

unsafe fn registration(original: *const sx_backend, path: &Path) -> Result<Registration> {
    static KNOWN: Mutex<BTreeMap<usize, Registration>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock();
    if let Some(known) = known.get(&original.addr()) {
        return Ok(known.clone());
    }
    // SAFETY: a table of any version starts with its size and its version.
    let entries = unsafe { sx_backend::read(original) };
    check_entries(&entries)?;
    // SAFETY: the table is of our version.
    let (name, [aliases, option_keys, device_option_keys]) = unsafe {
        let lists = [entries.aliases, entries.option_keys, entries.device_option_keys];
        (text::one(entries.name), lists.map(|list| text::list(list)))
    };
    let is_plain =
        |key: &&String| key.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if let Some(key) = option_keys.iter().chain(&device_option_keys).find(|key| !is_plain(key)) {
        return Err(unusable(format_args!(
            "its option {key:?} is not lower case with underscores"
        )));
    }
    let id =
        if entries.id == 0 { PlatformId::of(&name) } else { PlatformId::from_bits(entries.id) };
    let file = path.display().to_string();
    let table = Table { entries, original, name, file, option_keys, device_option_keys };
    let table: &Table = Box::leak(Box::new(table));
    let aliases = Vec::from_iter(aliases.into_iter().map(|alias| &*alias.leak())).leak();
    let made = Registration::from_fn(&table.name, || LoadedPlatform::new(table));
    let made = made.with_id(id).with_aliases(aliases).with_origin(&table.file);
    Ok(known.entry(original.addr()).or_insert(made).clone())
}

fn check_entries(entries: &sx_backend) -> Result<()> {
    if entries.size < std::mem::offset_of!(sx_backend, name) {
        return Err(unusable("its table's size is not set"));
    }
    if entries.version != SX_VERSION {
        let cause = format!("its table is of major version {}, not {SX_VERSION}", entries.version);
        return Err(unusable(cause).with_fix("get a build of it for this version of streamexec"));
    }
    let required = [
        ("name", entries.name.is_null()),
        ("describe", entries.describe.is_none()),
        ("open", entries.open.is_none()),
        ("allocate", entries.allocate.is_none()),
        ("deallocate", entries.deallocate.is_none()),
        ("create_stream", entries.create_stream.is_none()),
        ("copy", entries.copy.is_none()),
        ("wait", entries.record.is_some() && entries.wait.is_none()),
        ("query_event", entries.record.is_some() && entries.query_event.is_none()),
    ];
    match required.iter().find(|(_, is_null)| *is_null) {
        Some((entry, _)) => Err(unusable(format_args!("the required entry {entry} is null"))),
        None => Ok(()),
    }
}
