//! The ways to divide a device into sub-devices.

use std::fmt;
use std::str::FromStr;

use super::cpus::CpuSet;
use crate::error::{Error, Result, invalid};
use crate::text;

/// How to divide a device into sub-devices, each of which is a device itself.
///
/// A unit is a CPU on the host, and a compute unit elsewhere. As text, a partition is `equally:4`,
/// `counts:2,6`, `numa`, `l3`, `l2` or `cpus:0-3`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Partition {
    /// As many sub-devices of this many units as fit. Units that are left over are not used.
    Equally(usize),
    /// One sub-device of each of these sizes.
    Counts(Vec<usize>),
    /// One sub-device for each NUMA node that has units.
    Numa,
    /// One sub-device for each level 3 cache.
    L3,
    /// One sub-device for each level 2 cache.
    L2,
    /// One sub-device, of just these CPUs.
    Cpus(CpuSet),
}

impl Partition {
    /// The size of each sub-device of a device with this many units, if the partition is by size.
    ///
    /// # Errors
    /// A sub-device would be empty, or the device is too small.
    ///
    /// ```
    /// # use streamexec::Partition;
    /// let partition: Partition = "equally:3".parse()?;
    /// assert_eq!(partition.sizes(8)?, Some(vec![3, 3]));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn sizes(&self, units: usize) -> Result<Option<Vec<usize>>> {
        let counts = match self {
            Self::Equally(each) => std::slice::from_ref(each),
            Self::Counts(counts) => counts,
            _ => return Ok(None),
        };
        let needed: u128 = counts.iter().map(|count| *count as u128).sum();
        match self {
            _ if needed == 0 || counts.contains(&0) => {
                Err(invalid!("a sub-device cannot have zero units"))
            }
            _ if needed > units as u128 => {
                Err(invalid!("it needs {needed} CPUs or compute units, and the device has {units}"))
            }
            Self::Equally(each) => Ok(Some(vec![*each; units / each])),
            _ => Ok(Some(counts.to_vec())),
        }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Equally(each) => write!(f, "equally:{each}"),
            Self::Counts(counts) => {
                write!(
                    f,
                    "counts:{}",
                    Vec::from_iter(counts.iter().map(usize::to_string)).join(",")
                )
            }
            Self::Numa => f.write_str("numa"),
            Self::L3 => f.write_str("l3"),
            Self::L2 => f.write_str("l2"),
            Self::Cpus(cpus) => write!(f, "cpus:{cpus}"),
        }
    }
}

impl FromStr for Partition {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        if typed.len() > text::MAX_SPEC {
            return Err(invalid!("a partition is at most {} bytes", text::MAX_SPEC));
        }
        let wrong = || {
            invalid!("{:?} is not a partition", text::clipped(typed))
                .with_fix("write it like equally:4, counts:2,6, numa, l3 or l2")
        };
        let number = |digits: &str| digits.trim().parse().map_err(|_| wrong());
        let (name, rest) = typed.split_once(':').unwrap_or((typed, ""));
        match (&*text::canonical_key(name), rest.trim()) {
            ("equally", each) => number(each).map(Self::Equally),
            ("counts", counts) => {
                let counts = counts.trim_end_matches(',').split(',');
                counts.map(number).collect::<Result<_>>().map(Self::Counts)
            }
            ("numa", "") => Ok(Self::Numa),
            ("l3", "") => Ok(Self::L3),
            ("l2", "") => Ok(Self::L2),
            ("cpus", cpus) => cpus.parse().map(Self::Cpus),
            _ => Err(wrong()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_parse_as_people_type_them() {
        for (typed, canonical) in
            [(" Equally : 4 ", "equally:4"), ("COUNTS: 2, 6,", "counts:2,6"), ("L3\r\n", "l3")]
        {
            assert_eq!(typed.parse::<Partition>().unwrap().to_string(), canonical);
        }
        for wrong in ["", "equally", "equally:-1", "counts:", "counts:1,,2", "numa:2", "l1"] {
            assert!(wrong.parse::<Partition>().is_err(), "{wrong}");
        }
    }
}
