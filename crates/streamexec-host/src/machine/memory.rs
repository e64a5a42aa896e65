//! How much memory the machine has, and this process may use.

use std::path::Path;

use super::{field, kibibytes, read};

/// The machine's memory, or the process's control group's limit if that is lower.
pub(crate) fn total() -> u64 {
    memory_cgroups(Path::new("/")).iter().map(|group| group.limit).fold(installed(), u64::min)
}

/// Where the system does not say, only its refusals limit the pool.
fn installed() -> u64 {
    cfg_select! {
        unix => {
            // SAFETY: sysconf takes any number.
            let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(u64::MAX);
            ask(libc::_SC_PHYS_PAGES).saturating_mul(ask(libc::_SC_PAGESIZE))
        }
        windows => status().map_or(u64::MAX, |status| status.ullTotalPhys),
        _ => u64::MAX,
    }
}

#[cfg(windows)]
fn status() -> Option<windows_sys::Win32::System::SystemInformation::MEMORYSTATUSEX> {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the struct is live, and has its length set.
    (unsafe { GlobalMemoryStatusEx(&mut status) } != 0).then_some(status)
}

/// The memory of a saved machine.
pub(crate) fn total_under(root: &Path) -> Option<u64> {
    kibibytes(field(&read(root.join("proc/meminfo")), "MemTotal")?)
}

/// How much more could be used without swapping or passing a control group's limit.
pub(crate) fn free() -> Option<u64> {
    let available = cfg_select! {
        windows => status()?.ullAvailPhys,
        _ => kibibytes(field(&read("/proc/meminfo"), "MemAvailable")?)?,
    };
    let groups = memory_cgroups(Path::new("/"));
    Some(
        groups.iter().map(|group| group.limit.saturating_sub(group.used)).fold(available, u64::min),
    )
}

#[derive(Debug, PartialEq)]
struct CgroupMemory {
    limit: u64,
    /// Without the file cache that the system can drop.
    used: u64,
}

/// The control groups with a memory limit that this process is in, directly or not. In a container
/// only the upper folders of its path may exist.
fn memory_cgroups(root: &Path) -> Vec<CgroupMemory> {
    let mut groups = Vec::new();
    for line in read(root.join("proc/self/cgroup")).lines() {
        let (mount, path, [limit, used, idle]) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("", path, ["memory.max", "memory.current", "inactive_file "]),
            [_, controllers, path] if controllers.split(',').any(|name| name == "memory") => {
                let names =
                    ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file "];
                ("memory", path, names)
            }
            _ => continue,
        };
        for group in Path::new(path.trim_start_matches('/')).ancestors() {
            let folder = root.join("sys/fs/cgroup").join(mount).join(group);
            let number = |file| read(folder.join(file)).trim().parse::<u64>().ok();
            let Some(limit) = number(limit) else { continue };
            let statistics = read(folder.join("memory.stat"));
            let idle = statistics.lines().find_map(|line| line.strip_prefix(idle)?.parse().ok());
            let used = number(used).unwrap_or(0).saturating_sub(idle.unwrap_or(0));
            groups.push(CgroupMemory { limit, used });
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn groups_in(files: &[(&str, &str)]) -> Vec<CgroupMemory> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        memory_cgroups(root.path())
    }

    #[test]
    fn a_parent_groups_limit_counts_where_the_own_group_has_none() {
        let groups = groups_in(&[
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "4096\n"),
            ("sys/fs/cgroup/job/memory.current", "3000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 5\ninactive_file 1000\n"),
        ]);
        assert_eq!(groups, [CgroupMemory { limit: 4096, used: 2000 }]);
    }

    #[test]
    fn a_version_one_limit_is_found_at_a_containers_root() {
        let groups = groups_in(&[
            ("proc/self/cgroup", "5:cpu:/\ngarbled\n4:blkio,memory:/docker/a:b\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n"),
        ]);
        assert_eq!(groups, [CgroupMemory { limit: 8192, used: 0 }]);
    }
}
