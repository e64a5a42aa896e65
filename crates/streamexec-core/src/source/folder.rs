//! The folder of the module cache: whether it can be trusted, and its size.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use etcetera::BaseStrategy;
use etcetera::base_strategy::{choose_base_strategy, choose_native_strategy};

/// Past this many bytes or entries, the least recently used are evicted.
const MAX_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: usize = 4096;
/// What an entry's name starts with while it is written.
const UNFINISHED: &str = ".streamexec-";

pub(super) struct Folder(PathBuf);

impl Folder {
    pub fn open() -> io::Result<Self> {
        let root = crate::text::env_var("STREAMEXEC_CACHE_DIR")
            .map_or_else(default_root, |it| Ok(it.into()))?;
        let (folder, mut builder) = (root.join("modules"), fs::DirBuilder::new());
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&folder).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot create {}: {error}", folder.display()))
        })?;
        let own = fs::symlink_metadata(&folder)?;
        // Another user's link could lead to any folder of this one's.
        check_private(&folder, &own, !own.is_symlink())?;
        check_private(&folder, &fs::metadata(&folder)?, true).map(|()| Self(folder))
    }

    /// The open file is checked too, since whoever can write a folder above can exchange this one.
    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let (path, mut entry) = (self.0.join(name), Vec::new());
        let file = File::open(&path)?;
        check_private(&path, &file.metadata()?, true)?;
        // A cache that is read-only still serves.
        _ = file.set_modified(SystemTime::now());
        file.take(MAX_BYTES).read_to_end(&mut entry).map(|_| entry)
    }

    /// The entries that have these bytes at that offset.
    pub fn names_with_bytes_at(&self, offset: usize, bytes: &[u8]) -> Vec<String> {
        let names = fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .filter_map(|file| file.ok()?.file_name().into_string().ok());
        let has = |name: &String| {
            let mut start = vec![0; offset + bytes.len()];
            let read =
                File::open(self.0.join(name)).and_then(|mut file| file.read_exact(&mut start));
            read.is_ok() && start.ends_with(bytes)
        };
        names.filter(|name| is_cache_file(name)).filter(has).collect()
    }

    /// Writes beside the entry and renames, so that no reader sees half of it.
    pub fn store(&self, name: &str, entry: &[u8]) -> io::Result<()> {
        let room = MAX_BYTES.checked_sub(entry.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        self.shrink_to(room)?;
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.0)?;
        file.write_all(entry)?;
        file.persist(self.0.join(name)).map(drop).map_err(|failure| failure.error)
    }

    /// A killed writer's temporary file is evicted like any entry. Other processes may be removing
    /// files too.
    fn shrink_to(&self, mut room: u64) -> io::Result<()> {
        let files = fs::read_dir(&self.0)?.filter_map(|file| {
            let file = file.ok().filter(|it| it.file_name().to_str().is_some_and(is_cache_file))?;
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), file.path()))
        });
        let mut files = Vec::from_iter(files);
        files.sort_unstable();
        let kept = files.iter().rev().take(MAX_ENTRIES - 1);
        let kept =
            kept.map_while(|(_, len, _)| room.checked_sub(*len).map(|left| room = left)).count();
        files[..files.len() - kept].iter().for_each(|(.., file)| _ = fs::remove_file(file));
        Ok(())
    }
}

/// Where the system keeps caches. Only on macOS do the two conventions differ. There XDG's still
/// holds for a user who asks for it, or has a cache in that place.
fn default_root() -> io::Result<PathBuf> {
    let base = choose_base_strategy().map_err(io::Error::other)?.cache_dir().join("streamexec");
    let native = choose_native_strategy().map_err(io::Error::other)?.cache_dir().join("streamexec");
    Ok(if base.exists() || crate::text::env_var("XDG_CACHE_HOME").is_some() {
        base
    } else {
        native
    })
}

/// The folder may also hold the user's own files, which must be left alone.
fn is_cache_file(name: &str) -> bool {
    name.starts_with(UNFINISHED)
        || name.len() == 32 && name.bytes().all(|it| it.is_ascii_hexdigit())
}

/// Entries are native code, so nobody else may be able to write them.
#[cfg(unix)]
fn check_private(path: &Path, metadata: &Metadata, has_mode: bool) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: geteuid takes nothing and cannot fail.
    if metadata.uid() != unsafe { libc::geteuid() } || has_mode && metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("another user can write to {}", path.display())));
    }
    Ok(())
}

#[cfg(not(unix))]
fn check_private(_: &Path, _: &Metadata, _: bool) -> io::Result<()> {
    Ok(())
}
