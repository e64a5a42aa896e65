//! What the operating system says of this machine, and of this process's share of it.

pub(crate) mod affinity;
pub(crate) mod memory;
pub(crate) mod processor;
pub(crate) mod topology;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// No more of a file is read. The longest list of CPUs is shorter.
const MAX_FILE_BYTES: u64 = 128 << 10;

fn try_read(path: &Path) -> io::Result<String> {
    let (mut bytes, mut options) = (Vec::with_capacity(128), File::options());
    // A pipe in a saved tree would otherwise block.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    let file = options.read(true).open(path)?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    // Some kernels end a list with a NUL.
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches(['\0', '\n', '\r', ' ']).to_owned())
}

/// For facts that may be unknown.
fn read(path: impl AsRef<Path>) -> String {
    try_read(path.as_ref()).unwrap_or_default()
}

/// The value of the first `key: value` line with this key.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

/// The bytes in `512K` or `512 kB`.
fn kibibytes(text: &str) -> Option<u64> {
    text.strip_suffix(" kB").or(text.strip_suffix('K'))?.parse::<u64>().ok()?.checked_mul(1024)
}
