//! The simulated machine that the platform's options describe.

use std::collections::HashSet;

use streamexec_core::{MemoryLimit, Options, Result};

use crate::error::invalid;

pub(crate) const KEYS: [&str; 7] = ["cc", "devices", "memory", "numa", "peers", "reuse", "seed"];
const MAX_DEVICES: usize = 1024;
const MIN_MEMORY: u64 = 1024;

pub(crate) struct Layout {
    pub memory: Vec<u64>,
    pub nodes: Vec<Option<u32>>,
    /// `None` means all pairs.
    peers: Option<HashSet<(usize, usize)>>,
    pub seed: u64,
    pub reuse: bool,
}

impl Layout {
    pub fn parse(options: &Options) -> Result<Self> {
        let size = |text: &str| match text.parse() {
            Ok(MemoryLimit::Bytes(bytes @ MIN_MEMORY..)) => Some(bytes),
            _ => None,
        };
        let node = |text: &str| match text {
            "unknown" | "-1" => Some(None),
            _ => text.parse().ok().map(Some),
        };
        let count = |text: &str| text.parse().ok().filter(|n| (1..=MAX_DEVICES).contains(n));
        let switch = |text: &str| ["off", "on"].iter().position(|word| *word == text);

        let memory = list(options, "memory", "a size of 1 KiB or more", MAX_DEVICES, size)?;
        let nodes = list(options, "numa", "a node's number or unknown", MAX_DEVICES, node)?;
        let listed = Some(memory.len().max(nodes.len())).filter(|len| *len > 1);
        let devices = list(options, "devices", "a number from 1 to 1024", 1, count)?;
        let devices = devices.first().copied().or(listed).unwrap_or(2);
        let seed = list(options, "seed", "a whole number", 1, |text| text.parse().ok())?;
        Ok(Self {
            memory: per_device("memory", memory, 1 << 30, devices)?,
            nodes: per_device("numa", nodes, None, devices)?,
            peers: peers(options, devices)?,
            seed: seed.first().copied().unwrap_or(0),
            reuse: list(options, "reuse", "on or off", 1, switch)? == [1],
        })
    }

    pub fn are_peers(&self, device: usize, peer: usize) -> bool {
        self.peers.as_ref().is_none_or(|pairs| pairs.contains(&(device, peer)))
    }
}

/// The values of an option, which has none if it is unset.
pub(crate) fn list<T>(
    options: &Options,
    key: &str,
    expected: &str,
    most: usize,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>> {
    let values =
        options.get(key).into_iter().flat_map(|text| text.trim_end_matches(',').split(','));
    let parse = |(at, text): (usize, &str)| {
        if at == most {
            return Err(invalid(format_args!(
                "option {key} has more values than the {most} allowed"
            )));
        }
        let shown = &text[..text.floor_char_boundary(40)];
        let wrong = || invalid(format_args!("option {key} has {shown:?}, which is not {expected}"));
        parse(&text.trim().to_lowercase()).ok_or_else(wrong)
    };
    values.enumerate().map(parse).collect()
}

fn per_device<T: Copy>(key: &str, given: Vec<T>, default: T, devices: usize) -> Result<Vec<T>> {
    match given.len() {
        0 | 1 => Ok(vec![given.first().copied().unwrap_or(default); devices]),
        len if len == devices => Ok(given),
        len => Err(invalid(format_args!("option {key} has {len} values for {devices} devices"))),
    }
}

fn peers(options: &Options, devices: usize) -> Result<Option<HashSet<(usize, usize)>>> {
    match options.get("peers").map(str::to_lowercase).as_deref() {
        None | Some("all") => return Ok(None),
        Some("none") => return Ok(Some(HashSet::new())),
        Some(_) => {}
    }
    let ordinal = |text: &str| text.trim().parse().ok().filter(|at| *at < devices);
    let pair = |text: &str| {
        let (from, to) = text.split_once(['-', '>'])?;
        let (from, to) = (ordinal(from)?, ordinal(to)?);
        (from != to)
            .then_some([(from, to), if text.contains('-') { (to, from) } else { (from, to) }])
    };
    let expected = format!("a pair of devices below {devices}, such as 0-1 or 0>1");
    let pairs = list(options, "peers", &expected, devices * devices, pair)?;
    Ok(Some(pairs.into_iter().flatten().collect()))
}
