//! Which identities name some of the same hardware, and the hash that stands for them in a lock.
//!
//! # The device hash
//!
//! It has 45 bits, and is made with XXH3-64:
//!
//! 1. Hash the text of each identity in order. The first has the seed 0, and each later one has the
//!    hash before it as its seed.
//! 2. Replace the low 13 bits of the last hash with those of the root's hash, whose seed is 0. The
//!    root is the first identity up to any `@`, or `cpus` for a set of CPUs.
//! 3. Keep the low 45 bits.

use streamexec_core::{CpuSet, DeviceIdentity, Partition};
use twox_hash::XxHash3_64;

/// A hash of a list of devices that is the same in every process. Its low bits depend only on the
/// root of the first: the device that it is a sub-device of, or else itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct DeviceHash(pub u64);

impl DeviceHash {
    pub const BITS: u32 = 45;
    const ROOT_MASK: u64 = (1 << 13) - 1;

    pub fn of(devices: &[DeviceIdentity]) -> Self {
        let hash = |seed, text: &str| XxHash3_64::oneshot_with_seed(seed, text.as_bytes());
        let first = devices.first().map_or("", DeviceIdentity::as_str);
        let root = first.split_once('@').map_or(first, |(root, _)| root);
        let root_hash = hash(0, if root.starts_with("cpus:") { "cpus" } else { root });
        let exact = devices.iter().fold(0, |seed, device| hash(seed, device.as_str()));
        Self((exact & !Self::ROOT_MASK | root_hash & Self::ROOT_MASK) & ((1 << Self::BITS) - 1))
    }

    /// If not, two single devices are known not to overlap.
    pub fn has_same_root(self, other: Self) -> bool {
        (self.0 ^ other.0) & Self::ROOT_MASK == 0
    }
}

/// The hardware that an identity names.
pub(super) struct Hardware {
    root: DeviceIdentity,
    cpus: Option<CpuSet>,
    /// The partition and index at each level, from the root down to the sub-device.
    path: Vec<(Partition, usize)>,
}

impl Hardware {
    pub fn of(device: &DeviceIdentity) -> Self {
        let (mut root, mut path) = (device.clone(), Vec::new());
        while let Some((parent, partition, index)) = root.to_part() {
            root = parent;
            path.insert(0, (partition, index));
        }
        Self { cpus: root.to_cpus(), root, path }
    }

    /// Sub-devices from two different partitions of a driver's device may share compute units, so
    /// they overlap.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.root != other.root {
            let both = self.cpus.as_ref().zip(other.cpus.as_ref());
            return both.is_some_and(|(own, other)| own.iter().any(|cpu| other.contains(cpu)));
        }
        let divergence = self.path.iter().zip(&other.path).find(|(own, other)| own != other);
        divergence.is_none_or(|((own, _), (other, _))| own != other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_overlap_their_sub_devices_and_siblings_do_not() {
        for (one, other, expected) in [
            ("cpus:0-7", "cpus:7,9", true),
            ("cpus:0-7", "cpus:8-9", false),
            ("cpus:0", "driver:a/0", false),
            ("driver:a/0", "driver:a/1", false),
            ("driver:a/0", "driver:a/0@numa/1@l2/0", true),
            ("driver:a/0@numa/1", "driver:a/0@numa/1@l2/0", true),
            ("driver:a/0@numa/0@l3/0", "driver:a/0@numa/1@l2/0", false),
            ("driver:a/0@equally:2/0", "driver:a/0@equally:4/1", true),
        ] {
            let both: [DeviceIdentity; 2] = [one, other].map(|text| text.parse().unwrap());
            let [a, b] = both.each_ref().map(Hardware::of);
            assert_eq!([a.overlaps(&b), b.overlaps(&a)], [expected; 2], "{one} and {other}");
            assert!(
                !expected || DeviceHash::of(&both[..1]).has_same_root(DeviceHash::of(&both[1..]))
            );
        }
    }
}
