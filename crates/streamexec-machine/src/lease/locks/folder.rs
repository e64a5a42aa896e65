//! The lease folder, and descriptors that no forked child keeps.
//!
//! A child would share the locks, and so hold a killed parent's lease for as long as it lived.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags, renameat_with};

type Descriptors = MutexGuard<'static, BTreeSet<RawFd>>;

thread_local! {
    /// The lock, while this thread forks.
    static FORKING: Cell<Option<Descriptors>> = const { Cell::new(None) };
}

/// Unlike `parking_lot`'s, this lock can be released in a child.
fn descriptors() -> Descriptors {
    static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn register_fork_handlers() {
    extern "C" fn before() {
        _ = FORKING.try_with(|lock| lock.set(Some(descriptors())));
    }
    extern "C" fn in_parent() {
        _ = FORKING.try_with(Cell::take);
    }
    extern "C" fn in_child() {
        if let Ok(Some(mut open)) = FORKING.try_with(Cell::take) {
            // SAFETY: each belongs to a `CloseOnFork`, which in this process neither uses nor
            // closes it.
            open.iter().for_each(|descriptor| _ = unsafe { libc::close(*descriptor) });
            std::mem::forget(std::mem::take(&mut *open));
        }
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: in the child the handler only closes descriptors and releases its own lock.
    REGISTERED.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
}

/// A descriptor that is closed in a forked child.
pub(super) struct CloseOnFork<T: AsRawFd> {
    owner: ManuallyDrop<T>,
    process: u32,
}

pub(super) fn open(path: &Path) -> io::Result<CloseOnFork<File>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    CloseOnFork::new(|| Ok(rustix::fs::open(path, flags, Mode::empty())?.into()))
}

impl<T: AsRawFd> CloseOnFork<T> {
    pub fn new(make: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        register_fork_handlers();
        let mut open = descriptors();
        let owner = make()?;
        open.insert(owner.as_raw_fd());
        Ok(Self { owner: ManuallyDrop::new(owner), process: std::process::id() })
    }

    /// Whether this is not a forked child's copy, which must not be used.
    pub fn is_own(&self) -> bool {
        self.process == std::process::id()
    }
}

/// Makes a folder that all users can write from the moment that it appears.
pub(super) fn make_shared(path: &Path) -> io::Result<()> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent)?;
    let draft = tempfile::tempdir_in(parent)?;
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o1777))?;
    // A plain rename would replace an empty folder that somebody has just opened.
    renameat_with(CWD, draft.path(), CWD, path, RenameFlags::NOREPLACE)?;
    _ = draft.keep();
    Ok(())
}

impl<T: AsRawFd> Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.owner
    }
}

impl<T: AsRawFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        if self.is_own() {
            let mut open = descriptors();
            open.remove(&self.owner.as_raw_fd());
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}
