//! The disk cache of compiled modules.
//!
//! # Format, version 1
//!
//! Every later release has to open these files. `tests/formats/cache-1` has a sample.
//!
//! An entry's *key* is made of strings: the parts that the backend gives, and then the source's
//! compiler options. Each is written as its length in bytes in decimal, a colon and its text. The
//! key starts with the total length of those, as 8 little-endian bytes.
//!
//! An entry is one file, whose name is the key's XXH3-128 in 32 lower-case hexadecimal digits.
//!
//! | Bytes | Content |
//! |---|---|
//! | 7 | `sxcache` |
//! | 1 | The format's version: 1 |
//! | 16 | The XXH3-128 of all that follows, little-endian |
//! | 8, and the length that they give | The key |
//! | The rest | The compiled code |
//!
//! An entry is written to a temporary file in the same folder and then renamed, so no reader sees
//! half of it. If its header, checksum or key does not match, the module is built again. So is a
//! module whose prelude a later release has changed, since the prelude is in the text that the
//! backend puts in the key.

use twox_hash::XxHash3_128;

use super::files::may_read_files;
use super::folder::Folder;
use super::input::Source;
use crate::error::Result;

/// Its last byte is the format's version. Another version needs other file names too, so that two
/// releases can share a cache without replacing each other's entries.
const MAGIC: &[u8; 8] = b"sxcache\x01";

/// Loads a module from the user's disk cache, or builds it and stores it there.
///
/// `key` holds whatever decides the result besides `source`'s options: the whole text to compile,
/// the compiler and the device. `load` makes a module from stored code. `build` makes one from
/// source, and also returns the code to store, if there is any.
///
/// An entry that is damaged, or that `load` refuses, is built again. The cache is skipped if it
/// cannot be used, or if the source's text or options may make the compiler read a file, since that
/// file can change unseen.
///
/// # Errors
/// Only those of `build`.
pub fn load_or_build<M>(
    source: &Source,
    key: &[&str],
    load: impl FnOnce(&[u8]) -> Result<M>,
    build: impl FnOnce() -> Result<(M, Option<Vec<u8>>)>,
) -> Result<M> {
    if may_read_files(source) {
        tracing::debug!("building without the module cache, since the compiler may read files");
        return build().map(|(module, _)| module);
    }
    let Ok(folder) = Folder::open().inspect_err(|error| tracing::warn!(%error, "no module cache"))
    else {
        return build().map(|(module, _)| module);
    };
    let parts = key.iter().copied().chain(source.compiler_options().iter().map(String::as_str));
    let key: String = parts.map(|part| format!("{}:{part}", part.len())).collect();
    let key = [&(key.len() as u64).to_le_bytes(), key.as_bytes()].concat();
    let name = format!("{:032x}", XxHash3_128::oneshot(&key));

    if let Ok(entry) = folder.read(&name) {
        match code_of(&entry, &key).map(load) {
            Some(Ok(module)) => {
                tracing::debug!(name, "loaded from the module cache");
                return Ok(module);
            }
            Some(Err(error)) => tracing::warn!(name, %error, "a cached module did not load"),
            None => tracing::warn!(name, "a cached module is damaged"),
        }
    }
    tracing::debug!(name, "building a module that is not in the cache");
    let (module, code) = build()?;
    if let Some(Err(error)) = code.map(|code| folder.store(&name, &entry_of(&key, &code))) {
        tracing::warn!(name, %error, "a module was not cached");
    }
    Ok(module)
}

/// Whether [`load_or_build`], given the same `source`, would try to store the code that it builds.
///
/// If not, `build` need not return any. That saves time with a driver that is slow to hand it out.
/// Storing can still fail, as on a full or read-only disk. Like `load_or_build`, this creates the
/// cache's folder if it is missing.
pub fn is_cacheable(source: &Source) -> bool {
    !may_read_files(source) && Folder::open().is_ok()
}

/// Loads what [`load_or_build`] has stored, for a backend whose compiler is missing.
///
/// A part of `key` that is `None`, such as the compiler's name, matches anything. The first part
/// must be known. The entries that match are tried until `load` takes one.
pub fn load_cached<M>(
    source: &Source,
    key: &[Option<&str>],
    mut load: impl FnMut(&[u8]) -> Result<M>,
) -> Option<M> {
    let folder = Folder::open().ok().filter(|_| !may_read_files(source))?;
    let options = source.compiler_options().iter().map(|option| Some(option.as_str()));
    let (wanted, first) = (Vec::from_iter(key.iter().copied().chain(options)), (*key.first()?)?);
    let mut load = |entry: Vec<u8>| {
        let body = entry.get(MAGIC.len() + 16..)?;
        let key = body.get(
            ..usize::try_from(u64::from_le_bytes(*body.first_chunk()?)).ok()?.checked_add(8)?,
        )?;
        let mut rest = std::str::from_utf8(&key[8..]).ok()?;
        for wanted in &wanted {
            let (len, after) = rest.split_once(':')?;
            let (part, after) = after.split_at_checked(len.parse().ok()?)?;
            rest = wanted.is_none_or(|wanted| wanted == part).then_some(after)?;
        }
        load(code_of(&entry, key).filter(|_| rest.is_empty())?).ok()
    };
    // The file's name is a hash of the whole key. The first part's length rules out most of them.
    let names =
        folder.names_with_bytes_at(MAGIC.len() + 16 + 8, format!("{}:", first.len()).as_bytes());
    names.iter().find_map(|name| load(folder.read(name).ok()?))
}

fn entry_of(key: &[u8], code: &[u8]) -> Vec<u8> {
    let body = [key, code].concat();
    [MAGIC, &XxHash3_128::oneshot(&body).to_le_bytes()[..], &body].concat()
}

fn code_of<'a>(entry: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let (checksum, body) = entry.strip_prefix(MAGIC)?.split_first_chunk()?;
    body.strip_prefix(key).filter(|_| XxHash3_128::oneshot(body).to_le_bytes() == *checksum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damaged_entry_gives_code() {
        for mut random in (0..2000).map(fastrand::Rng::with_seed) {
            let [key, code] =
                [(); 2].map(|()| Vec::from_iter((0..random.u8(1..40)).map(|_| random.u8(..))));
            let mut entry = entry_of(&key, &code);
            assert_eq!(code_of(&entry, &key), Some(&code[..]));
            let at = random.usize(..entry.len());
            match random.u8(..4) {
                0 => entry.truncate(at),
                1 => entry.insert(at, random.u8(..)),
                2 => _ = entry.remove(at),
                _ => entry[at] ^= random.u8(1..),
            }
            assert_eq!(code_of(&entry, &key), None);
        }
    }
}
