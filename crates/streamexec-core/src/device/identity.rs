//! Names for a device that don't depend on the platform that reaches it.

use std::fmt;
use std::str::FromStr;

use super::cpus::CpuSet;
use super::partition::Partition;
use crate::error::{Error, Result, invalid};
use crate::text::{MAX_SPEC, clipped};

/// How many levels of sub-devices a device can have.
pub(crate) const MAX_PARTITION_DEPTH: usize = 8;

/// A device's place on the PCI bus. It displays and parses as `0000:3b:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    /// An address from its four parts.
    pub fn new(domain: u32, bus: u8, device: u8, function: u8) -> Self {
        Self { domain, bus, device, function }
    }

    /// Its domain, bus, device and function, as [`new`](Self::new) takes them.
    pub fn to_parts(self) -> (u32, u8, u8, u8) {
        (self.domain, self.bus, self.device, self.function)
    }

    /// The NUMA node that the system reports for this address.
    pub fn numa_node(&self) -> Option<u32> {
        let path = format!("/sys/bus/pci/devices/{self}/numa_node");
        parse_numa_node(&std::fs::read_to_string(path).ok()?)
    }
}

/// Linux writes -1 where it doesn't know.
fn parse_numa_node(text: &str) -> Option<u32> {
    text.trim().parse().ok()
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (rest, function) = text.trim().rsplit_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            let byte = |digits| u8::from_str_radix(digits, 16).ok();
            let domain = u32::from_str_radix(domain, 16).ok()?;
            Some(Self::new(domain, byte(bus)?, byte(device)?, byte(function)?))
        };
        parse().ok_or_else(|| invalid!("{text:?} is not a PCI address like 0000:3b:00.0"))
    }
}

/// A device's stable identity, which is also a device spec.
///
/// | Form | Used for |
/// |---|---|
/// | `uuid:1b4e28ba-2fa1-11d2-883f-0016d3cca427` | a device with a UUID |
/// | `pci:0000:3b:00.0` | one with only a PCI address |
/// | `cpus:0-3,8` | a set of this machine's CPUs |
/// | `driver:portable-computing-language/0` | any other: its driver, and its index there |
/// | `driver:…/0@equally:2/1` | a sub-device that is not a known set of CPUs: its parent, the partition, and its index |
///
/// Parsing also takes a bare UUID or PCI address, and NVIDIA's `GPU-` prefix.
///
/// ```
/// # use streamexec::DeviceIdentity;
/// # let executor = streamexec::open("host")?;
/// let identity: DeviceIdentity = "3B:00.0".parse()?;
/// assert_eq!(identity.as_str(), "pci:0000:3b:00.0");
///
/// let own = &executor.description().identity;
/// assert_eq!(&streamexec::open(&format!("host:{own}"))?.description().identity, own);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceIdentity(String);

impl DeviceIdentity {
    pub(crate) const SCHEMES: [&str; 4] = ["uuid", "pci", "cpus", "driver"];

    /// The identity of a device with a UUID.
    pub fn uuid(bytes: [u8; 16]) -> Self {
        let hex = format!("{:032x}", u128::from_be_bytes(bytes));
        let parts = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        Self(format!("uuid:{}", parts.join("-")))
    }

    /// The identity of a device with a PCI address and no UUID.
    pub fn pci(address: PciAddress) -> Self {
        Self(format!("pci:{address}"))
    }

    /// The identity of a set of this machine's CPUs.
    pub fn cpus(cpus: &CpuSet) -> Self {
        Self(format!("cpus:{cpus}"))
    }

    /// The identity of one of this device's sub-devices, where that is not a known set of CPUs.
    #[must_use]
    pub fn part(&self, partition: &Partition, index: usize) -> Self {
        Self(format!("{self}@{partition}/{index}"))
    }

    /// The parent, partition and index of a sub-device's identity that [`part`](Self::part) made.
    pub fn to_part(&self) -> Option<(Self, Partition, usize)> {
        let (parent, step) = self.0.rsplit_once('@')?;
        parse_step(step).map(|(partition, index)| (Self(parent.to_owned()), partition, index))
    }

    /// The set of CPUs that this names, if it names one.
    pub fn to_cpus(&self) -> Option<CpuSet> {
        self.0.strip_prefix("cpus:")?.parse().ok()
    }

    /// The identity of a device whose driver gives neither UUID nor PCI address.
    pub fn indexed(driver: &str, index: usize) -> Self {
        let driver = driver.to_lowercase();
        let words: Vec<&str> =
            driver.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        Self(format!("driver:{}/{index}", words.join("-")))
    }

    /// The identity as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for DeviceIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for DeviceIdentity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_SPEC {
            return Err(invalid!("a device identity is at most {MAX_SPEC} bytes"));
        }
        let plain = text.to_lowercase();
        let mut steps = plain.splitn(1 + MAX_PARTITION_DEPTH, '@');
        let plain = steps.next().unwrap_or_default().trim();
        let uuid = |text: &str| {
            let hex = text.strip_prefix("gpu-").unwrap_or(text).replace('-', "");
            let number = u128::from_str_radix(&hex, 16).ok().filter(|_| hex.len() == 32)?;
            Some(Self::uuid(number.to_be_bytes()))
        };
        let pci = |text: &str| text.parse().ok().map(Self::pci);
        match plain.split_once(':').map(|(scheme, rest)| (scheme.trim(), rest.trim())) {
            Some(("uuid", rest)) => uuid(rest),
            Some(("pci", rest)) => pci(rest),
            Some(("cpus", rest)) => rest
                .parse()
                .ok()
                .filter(|cpus: &CpuSet| !cpus.is_empty())
                .map(|cpus| Self::cpus(&cpus)),
            Some(("driver", rest)) => (rest.rsplit_once('/')).and_then(|(driver, index)| {
                Some(Self::indexed(driver, index.trim().parse().ok()?))
            }),
            _ => uuid(plain).or_else(|| pci(plain)),
        }
        .and_then(|whole| {
            steps.try_fold(whole, |parent, step| {
                parse_step(step).map(|(partition, index)| parent.part(&partition, index))
            })
        })
        .ok_or_else(|| {
            invalid!("{:?} is not a device identity", clipped(text))
                .with_fix("`streamexec devices` shows each device's identity")
        })
    }
}

fn parse_step(step: &str) -> Option<(Partition, usize)> {
    let (partition, index) = step.split_once('/')?;
    partition.parse().ok().zip(index.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numa_node_of_minus_one_is_unknown() {
        assert_eq!(["-1\n", "", "3\n"].map(parse_numa_node), [None, None, Some(3)]);
    }

    #[test]
    fn identities_parse_as_other_tools_print_them() {
        let uuid = "uuid:1b4e28ba-2fa1-11d2-883f-0016d3cca427";
        for (typed, canonical) in [
            ("GPU-1B4E28BA-2FA1-11D2-883F-0016D3CCA427", uuid),
            (uuid, uuid),
            ("00000000:3B:00.0", "pci:0000:3b:00.0"),
            (" PCI: 3b:00.0 ", "pci:0000:3b:00.0"),
            ("cpus:8, 2,0-1", "cpus:0-2,8"),
            ("driver:Some Driver (R)/1", "driver:some-driver-r/1"),
            ("driver:a b/0 @ Counts:1, 2/1@L2/0", "driver:a-b/0@counts:1,2/1@l2/0"),
        ] {
            assert_eq!(typed.parse::<DeviceIdentity>().unwrap().as_str(), canonical);
        }
        assert_eq!("1:3b:02.4".parse::<PciAddress>().unwrap().to_parts(), (1, 0x3b, 2, 4));
        for wrong in [
            "uuid:12",
            "pci:3b",
            "cpus:3-1",
            "cpus:0-99999999999",
            "cpus:",
            "driver:x",
            "driver:x/0@l2",
            "host:0",
        ] {
            assert!(wrong.parse::<DeviceIdentity>().is_err(), "{wrong}");
        }
    }
}
