//! Reads CPUs, NUMA nodes and caches from Linux's sysfs.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use streamexec_core::{CpuSet, Error, ErrorKind, Result};

use super::{affinity, field, kibibytes, memory, read, try_read};

/// A machine's CPUs, and what they share.
///
/// ```
/// for node in streamexec::host::Topology::read()?.nodes {
///     println!("node {} has CPUs {}", node.number, node.cpus);
/// }
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topology {
    /// The CPUs that are online.
    pub cpus: CpuSet,
    /// The NUMA nodes, by number. A machine that lists none is node 0, and one whose list is
    /// garbled has none.
    pub nodes: Vec<Node>,
    /// The data caches above level 1, by level and then by first CPU. Those whose files are
    /// garbled are left out.
    pub caches: Vec<Cache>,
}

/// A NUMA node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The system's number for it. There may be gaps between these.
    pub number: u32,
    /// Its CPUs. Some nodes have only memory.
    pub cpus: CpuSet,
    /// Its memory, if that is known.
    pub memory_bytes: Option<u64>,
}

/// A processor's cache.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cache {
    /// 2 for an L2 cache, and so on.
    pub level: u8,
    /// The CPUs that share it.
    pub cpus: CpuSet,
    /// Its size, if that is known.
    pub bytes: Option<u64>,
}

impl Topology {
    /// All of this machine, whichever CPUs the process may use. Without sysfs, it is one node of
    /// those CPUs, with no caches.
    ///
    /// # Errors
    /// The list of CPUs is garbled.
    ///
    /// ```
    /// let topology = streamexec::host::Topology::read()?;
    /// assert!(topology.nodes.iter().all(|node| node.cpus.is_subset(&topology.cpus)));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn read() -> Result<Self> {
        let system = Sysfs::under(Path::new("/"));
        Ok(system.topology(system.online()?.unwrap_or_else(affinity::allowed_cpus)))
    }

    /// The machine whose `sys/` was saved under `root`.
    ///
    /// # Errors
    /// Its list of CPUs is missing or garbled.
    ///
    /// ```
    /// # let root = tempfile::tempdir().unwrap();
    /// let cpu = root.path().join("sys/devices/system/cpu");
    /// # std::fs::create_dir_all(&cpu).unwrap();
    /// std::fs::write(cpu.join("online"), "0-63").unwrap();
    /// let topology = streamexec::host::Topology::read_saved(root.path())?;
    /// assert_eq!((topology.cpus.len(), topology.nodes.len()), (64, 1));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn read_saved(root: impl AsRef<Path>) -> Result<Self> {
        let system = Sysfs::under(root.as_ref());
        Ok(system.topology(system.saved_cpus()?))
    }
}

/// Reads only what it is asked for, so that a bad file elsewhere in the tree does no harm.
pub(crate) struct Sysfs<'a> {
    root: &'a Path,
    cpu: PathBuf,
}

impl<'a> Sysfs<'a> {
    pub fn under(root: &'a Path) -> Self {
        Self { root, cpu: root.join("sys/devices/system/cpu") }
    }

    fn topology(&self, cpus: CpuSet) -> Topology {
        Topology {
            nodes: self.nodes(&cpus).unwrap_or_default(),
            caches: self.caches(&cpus).0,
            cpus,
        }
    }

    pub fn saved_cpus(&self) -> Result<CpuSet> {
        self.online()?.ok_or_else(|| {
            unreadable(&self.cpu, "it lists no CPUs")
                .with_fix("name the folder that has the saved sys/ and proc/")
        })
    }

    /// A CPU that lacks the folder which others have went offline while the tree was read or saved.
    fn online(&self) -> Result<Option<CpuSet>> {
        let is_described = |cpu: &usize| self.cpu.join(format!("cpu{cpu}/topology")).is_dir();
        Ok(self.listed()?.map(|listed| {
            let described: CpuSet = listed.iter().filter(is_described).collect();
            if described.is_empty() { listed } else { described }
        }))
    }

    fn listed(&self) -> Result<Option<CpuSet>> {
        let path = self.cpu.join("online");
        if let Some(listed) = parsed(&path, |text| text.parse::<CpuSet>().ok())? {
            return if listed.is_empty() {
                Err(unreadable(&path, "it is empty"))
            } else {
                Ok(Some(listed))
            };
        }
        // Old kernels have only a flag for each CPU that can be turned off.
        let mut all = numbered(&self.cpu, "cpu")?;
        all.retain(|_, folder| read(folder.join("online")) != "0");
        Ok((!all.is_empty()).then(|| all.into_keys().map(usize::from).collect()))
    }

    /// The nodes, with those of their CPUs that are among `cpus`.
    pub fn nodes(&self, cpus: &CpuSet) -> Result<Vec<Node>> {
        let folder = self.root.join("sys/devices/system/node");
        let mut listed = numbered(&folder, "node")?;
        if let Some(online) =
            read(folder.join("online")).parse::<CpuSet>().ok().filter(|all| !all.is_empty())
        {
            listed.retain(|number, _| online.contains((*number).into()));
        }
        if listed.is_empty() {
            let memory_bytes = memory::total_under(self.root);
            return Ok(vec![Node { number: 0, cpus: cpus.clone(), memory_bytes }]);
        }
        let mut claimed = HashSet::new();
        let node = |(number, folder): (u16, PathBuf)| {
            let mut own = cpu_set(&folder, "cpulist", "cpumap")?;
            // Such a node has only memory, and names the CPUs that are near it.
            if own.iter().any(|cpu| claimed.contains(&cpu)) {
                own = CpuSet::default();
            }
            let info = read(folder.join("meminfo"));
            let memory_bytes = field(&info, &format!("Node {number} MemTotal")).and_then(kibibytes);
            Ok(Node { number: number.into(), cpus: claim(&own, cpus, &mut claimed), memory_bytes })
        };
        listed.into_iter().map(node).collect()
    }

    /// The caches of `cpus`, with those of their CPUs that are among these, and the error for each
    /// CPU with a cache that could not be read.
    pub fn caches(&self, cpus: &CpuSet) -> (Vec<Cache>, Vec<(usize, Error)>) {
        let (mut caches, mut errors, mut claimed) = (Vec::new(), Vec::new(), BTreeMap::new());
        for cpu in cpus.iter() {
            let folders = numbered(&self.cpu.join(format!("cpu{cpu}/cache")), "index");
            errors.extend(folders.as_ref().err().map(|error| (cpu, error.clone())));
            for folder in folders.unwrap_or_default().into_values() {
                match cache(&folder, cpu, cpus, &mut claimed) {
                    Ok(new) => caches.extend(new),
                    Err(error) => errors.push((cpu, error)),
                }
            }
        }
        caches.sort_by_key(|cache| cache.level);
        (caches, errors)
    }

    /// The CPUs of each cache of one level. An error matters only if it leaves a CPU with none.
    pub fn cpus_per_cache(&self, cpus: &CpuSet, level: u8) -> Result<Vec<CpuSet>> {
        let (caches, errors) = self.caches(cpus);
        let sets = Vec::from_iter(caches.into_iter().filter(|c| c.level == level).map(|c| c.cpus));
        let covered: CpuSet = sets.iter().flat_map(|set| set.iter()).collect();
        errors
            .into_iter()
            .find(|(cpu, _)| !covered.contains(*cpu))
            .map_or(Ok(sets), |(_, e)| Err(e))
    }
}

/// One of a CPU's caches, unless it is known already or of no interest.
fn cache(
    folder: &Path,
    cpu: usize,
    among: &CpuSet,
    claimed: &mut BTreeMap<u8, HashSet<usize>>,
) -> Result<Option<Cache>> {
    let level = parsed(&folder.join("level"), |text| text.trim().parse().ok())?;
    let Some(level @ 2..) = level else { return Ok(None) };
    let claimed = claimed.entry(level).or_default();
    if claimed.contains(&cpu) || read(folder.join("type")) == "Instruction" {
        return Ok(None);
    }
    let mut shared_cpus = cpu_set(folder, "shared_cpu_list", "shared_cpu_map")?;
    if !shared_cpus.contains(cpu) {
        // Some old kernels list no CPU for a core's own cache.
        let core =
            cpu_set(&folder.join("../../topology"), "thread_siblings_list", "thread_siblings");
        shared_cpus = core.unwrap_or_default().iter().chain([cpu]).collect();
    }
    let bytes = kibibytes(&read(folder.join("size"))).filter(|bytes| *bytes > 0);
    Ok(Some(Cache { level, cpus: claim(&shared_cpus, among, claimed), bytes }))
}

/// Faulty firmware can put a CPU in two domains of one kind. It then belongs to the first.
fn claim(listed: &CpuSet, among: &CpuSet, claimed: &mut HashSet<usize>) -> CpuSet {
    listed.iter().filter(|cpu| among.contains(*cpu) && claimed.insert(*cpu)).collect()
}

/// The entries that are named like `node3`. A folder that is absent has none.
fn numbered(folder: &Path, prefix: &str) -> Result<BTreeMap<u16, PathBuf>> {
    let entries = present(folder, fs::read_dir(folder))?.into_iter().flatten().flatten();
    let named = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, entry.path()))
    };
    Ok(entries.filter_map(named).collect())
}

/// Older kernels have only the map: words of 32 bits in hexadecimal, the highest first.
fn cpu_set(folder: &Path, list: &str, map: &str) -> Result<CpuSet> {
    let from_map = |text: &str| {
        let words = text.rsplit(',').map(|word| u32::from_str_radix(word.trim(), 16).ok());
        let words: Vec<u32> = words.collect::<Option<_>>()?;
        Some((0..32 * words.len()).filter(|cpu| words[cpu / 32] >> (cpu % 32) & 1 == 1).collect())
    };
    match parsed(&folder.join(list), |text| text.parse().ok())? {
        Some(cpus) => Ok(cpus),
        None => parsed(&folder.join(map), from_map)?
            .ok_or_else(|| unreadable(&folder.join(list), "it is missing")),
    }
}

/// `None` means that there is no such file.
fn parsed<T>(path: &Path, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let garbled = |text: &str| {
        unreadable(path, format_args!("{:?} is garbled", &text[..text.floor_char_boundary(40)]))
    };
    present(path, try_read(path))?
        .map(|text| parse(&text).ok_or_else(|| garbled(&text)))
        .transpose()
}

fn present<T>(path: &Path, opened: io::Result<T>) -> Result<Option<T>> {
    match opened {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| unreadable(path, error)),
    }
}

fn unreadable(path: &Path, why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InitFailed, format_args!("{}: {why}", path.display()))
}
