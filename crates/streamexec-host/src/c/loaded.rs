//! Loads a shared library from its bytes, by way of a temporary file.

use std::env::consts::{ARCH, DLL_SUFFIX, OS};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::ops::Deref;

use libloading::Library;
use streamexec_core::{Error, ErrorKind, Result};
use tempfile::TempPath;

/// The variable that names the folder for temporary files.
pub(super) const TEMP_DIR_VARIABLE: &str = if cfg!(windows) { "TMP" } else { "TMPDIR" };
const PREFIX: &str = "streamexec-module-";

pub(crate) struct LoadedLibrary {
    library: Library,
    /// Windows deletes no library that is loaded, so there the file goes after it.
    _file: Option<TempPath>,
}

impl LoadedLibrary {
    /// Binds every symbol at once: a missing one would otherwise end the process at its first call.
    ///
    /// # Safety
    /// The code must be trusted.
    pub(super) unsafe fn open(code: &[u8]) -> Result<Self> {
        let file = write(code).map_err(|error| {
            Error::new(
                ErrorKind::Driver,
                format_args!("no temporary file could be written: {error}"),
            )
            .with_fix(format_args!("point {TEMP_DIR_VARIABLE} at a writable folder"))
        })?;
        // SAFETY: the caller's promise.
        let opened = unsafe {
            cfg_select! {
                unix => {
                    use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
                    unix::Library::open(Some(&*file), RTLD_NOW | RTLD_LOCAL).map(Library::from)
                }
                _ => Library::new(&*file),
            }
        };
        let library = opened.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Error::new(ErrorKind::Compile, format_args!("the compiled code did not load: {cause}"))
                .with_fix(format_args!(
                    "define every function that it calls, use a compiler for {ARCH} {OS}, \
                     and keep {TEMP_DIR_VARIABLE} where programs may run"
                ))
        })?;
        Ok(Self { library, _file: cfg!(windows).then_some(file) })
    }
}

impl Deref for LoadedLibrary {
    type Target = Library;

    fn deref(&self) -> &Library {
        &self.library
    }
}

/// The file is closed, since Windows loads none that is open for writing.
fn write(code: &[u8]) -> io::Result<TempPath> {
    if cfg!(windows) {
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(remove_leftovers);
    }
    // For a name that it has seen, the loader gives the earlier library, though that file is gone. The
    // names of `tempfile` alone repeat in a program that seeds `fastrand`.
    let prefix = format!("{PREFIX}{:016x}", RandomState::new().hash_one(()));
    let mut file = tempfile::Builder::new().prefix(&prefix).suffix(DLL_SUFFIX).tempfile()?;
    file.write_all(code).map(|()| file.into_temp_path())
}

/// A process that ends with modules loaded leaves their files. Windows refuses to remove those that
/// are still in use, and a new one may be about to be loaded.
fn remove_leftovers() {
    const MIN_AGE: std::time::Duration = std::time::Duration::from_secs(600);
    let is_ours = |name: &str| name.starts_with(PREFIX) && name.ends_with(DLL_SUFFIX);
    for file in std::fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
        if file.file_name().to_str().is_some_and(is_ours) && age() > Some(MIN_AGE) {
            _ = std::fs::remove_file(file.path());
        }
    }
}
