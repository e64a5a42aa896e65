//! The file beside each slot, which says whose claim is there.
//!
//! A file is written before its slot is locked and is never truncated or removed, so it means
//! nothing while its slot is free. Line feeds overwrite a longer record's tail.
//!
//! # Format
//!
//! Slot N's file is `streamexec-N.lease`. All users can read it.
//!
//! ```text
//! streamexec-lease 1 PID TIME LABEL_BYTES IDENTITY... [job=HASH/RANK]
//! LABEL
//! ```
//!
//! | Field | Meaning |
//! |---|---|
//! | `PID` | The process id |
//! | `TIME` | The Unix time, in seconds |
//! | `LABEL_BYTES` | The label's length in bytes |
//! | `IDENTITY...` | A holder's one device, or all that a waiter has named |
//! | `HASH` | Only for a rank of a job: XXH3-64 of the job's name, in hexadecimal |
//! | `RANK` | Its local rank |
//!
//! Single spaces separate the words of the first line. Other words with `=` among the identities
//! are for later releases, and a reader skips them. It also ignores whatever follows the label,
//! which may be an older record's tail.
//!
//! A file is damaged if its identities don't match the device hash in the slot's lock.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags, fchmod, openat};
use rustix::io::Errno;
use streamexec_core::{DeviceIdentity, Result};

use super::overlap::DeviceHash;
use super::table::{Entry, Table};
use crate::lease::request::{MAX_IDENTITY_BYTES, MAX_LABEL_BYTES};

const HEADER: &str = "streamexec-lease 1 ";
const MAX_FILE_BYTES: usize = MAX_IDENTITY_BYTES + 2 * MAX_LABEL_BYTES;
/// No link is followed, and a pipe or a terminal has no effect.
const SAFE_OPEN_FLAGS: OFlags =
    OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

pub(super) struct Record {
    pub devices: Vec<DeviceIdentity>,
    pub process: u32,
    pub user: u32,
    pub since: SystemTime,
    pub label: String,
    pub job_rank: Option<JobRank>,
}

/// A process of a job that a launcher has started.
#[derive(Clone, Copy)]
pub(super) struct JobRank {
    /// A hash of the job's name.
    pub job: u64,
    pub rank: usize,
}

impl JobRank {
    fn parse(word: &str) -> Option<Self> {
        let (job, rank) = word.strip_prefix("job=")?.split_once('/')?;
        Some(Self { job: u64::from_str_radix(job, 16).ok()?, rank: rank.parse().ok()? })
    }
}

fn name(slot: u64) -> String {
    format!("streamexec-{slot}.lease")
}

/// Returns `false` if something that is not this user's own plain file has the slot's name.
pub(super) fn write(
    table: &Table,
    slot: u64,
    devices: &[DeviceIdentity],
    label: &str,
    job_rank: Option<JobRank>,
) -> Result<bool> {
    let (name, readable) = (name(slot), Mode::from_raw_mode(0o644));
    let open =
        |flags| openat(&*table.folder, &name, OFlags::WRONLY | SAFE_OPEN_FLAGS | flags, readable);
    let mut old_len = 0;
    let file = match open(OFlags::empty()) {
        Ok(file) => {
            let (file, user) = (File::from(file), rustix::process::geteuid().as_raw());
            let is_own = |metadata: std::fs::Metadata| {
                old_len = metadata.len().min(MAX_FILE_BYTES as u64) as usize;
                metadata.is_file()
                    && metadata.uid() == user
                    && metadata.nlink() == 1
                    && metadata.mode() & 0o44 == 0o44
            };
            if !file.metadata().is_ok_and(is_own) {
                return Ok(false);
            }
            file
        }
        Err(Errno::NOENT) => match open(OFlags::CREATE | OFlags::EXCL) {
            // Other users have to read it, whatever the umask is.
            Ok(file) => fchmod(&file, readable).map(|()| file.into()),
            Err(Errno::EXIST) => return Ok(false),
            Err(error) => Err(error),
        }
        .map_err(|error| table.folder_error("write to", error))?,
        Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::ROFS)) => {
            return Err(table.folder_error("write to", error));
        }
        Err(_) => return Ok(false),
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let mut text = format!("{HEADER}{} {now} {}", std::process::id(), label.len());
    text.extend(devices.iter().flat_map(|device| [" ", device.as_str()]));
    text.extend(job_rank.map(|JobRank { job, rank }| format!(" job={job:x}/{rank}")));
    text.extend(["\n", label, "\n"]);
    text += &"\n".repeat(old_len.saturating_sub(text.len()));
    file.write_all_at(text.as_bytes(), 0).map_err(|error| table.folder_error("write to", error))?;
    Ok(true)
}

/// `None` means that the file is gone or damaged.
pub(super) fn read(table: &Table, entry: &Entry) -> Option<Record> {
    let file =
        openat(&*table.folder, name(entry.slot), OFlags::RDONLY | SAFE_OPEN_FLAGS, Mode::empty());
    let (file, mut bytes) = (File::from(file.ok()?), Vec::new());
    let user = file.metadata().ok().filter(|metadata| metadata.is_file())?.uid();
    file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let (line, rest) = text.strip_prefix(HEADER)?.split_once('\n')?;
    let mut words = line.split(' ');
    let process = words.next()?.parse().ok()?;
    let since =
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(words.next()?.parse().ok()?))?;
    let label = rest.get(..words.next()?.parse().ok()?)?.to_owned();
    let job_rank = words.clone().find_map(JobRank::parse);
    // Later releases may add more words like `key=value`. No identity has that sign.
    let words = words.filter(|word| !word.contains('='));
    let devices: Vec<_> = words.map(|word| word.parse().ok()).collect::<Option<_>>()?;
    (DeviceHash::of(&devices) == entry.device_hash).then_some(Record {
        devices,
        process,
        user,
        since,
        label,
        job_rank,
    })
}
