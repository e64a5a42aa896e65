//! Portable source once it has been compiled, as bytes that a program can store and ship.
//!
//! # Format, version 1
//!
//! Every later release has to open these bytes. `tests/formats/binary-1` has a sample.
//!
//! | Bytes | Content |
//! |---|---|
//! | 8 | `sxbinary` |
//! | 1 | The format's version: 1 |
//! | 16 | The XXH3-128 of all that follows, little-endian |
//! | Up to and including the first `\n` | One line of JSON |
//! | The rest | The backend's code |
//!
//! The JSON is an object with these keys:
//!
//! | Key | Value |
//! |---|---|
//! | `backend` | The name of the backend whose code it is |
//! | `target` | What the code needs of a device, in the backend's own words |
//! | `members` | The threads per group that it was compiled for |
//! | `kernels` | A list of the kernels' declarations, each a string such as `scale(f32 a, f32 * x)` |

use serde_json::{Value, json};
use twox_hash::XxHash3_128;

use super::declaration::Declaration;
use super::format::Format;
use super::input::Source;
use super::portable::c_type;
use crate::error::{Error, ErrorKind, Result, invalid};

/// Its last byte is the format's version.
const MAGIC: &[u8; 9] = b"sxbinary\x01";

/// A backend's compiled code, with what is known only from its portable source.
///
/// A backend that declares [`Format::PORTABLE_BINARY`] gives one from
/// [`Module::binary`](crate::backend::Module::binary). It is also sent portable source while its
/// compiler is missing, which it can answer from the [cache](crate::backend::load_cached).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PortableBinary {
    /// The name of the backend whose code it is.
    pub backend: String,
    /// What the code needs of a device, in the backend's own words.
    pub target: String,
    /// The threads per group that it was compiled for.
    pub members: u32,
    /// Its kernels.
    pub declarations: Vec<Declaration>,
    /// The code.
    pub code: Vec<u8>,
}

impl PortableBinary {
    /// One with these fields.
    pub fn new(
        backend: &str,
        target: String,
        members: u32,
        declarations: Vec<Declaration>,
        code: Vec<u8>,
    ) -> Self {
        Self { backend: backend.into(), target, members, declarations, code }
    }

    /// As source in the format [`Format::PORTABLE_BINARY`].
    pub fn to_source(&self) -> Source {
        let spelt = |Declaration { name, parameters }: &Declaration| {
            let each = parameters
                .iter()
                .map(|it| format!("{} {}", c_type(it.kind, false).replace("sx_", ""), it.name));
            format!("{name}({})", Vec::from_iter(each).join(", "))
        };
        let Self { backend, target, members, declarations, code } = self;
        let kernels = Vec::from_iter(declarations.iter().map(spelt));
        let head =
            json!({ "backend": backend, "kernels": kernels, "members": members, "target": target });
        let body = [head.to_string().as_bytes(), b"\n", code].concat();
        let checksum = XxHash3_128::oneshot(&body).to_le_bytes();
        Source::binary(Format::PORTABLE_BINARY, [MAGIC, &checksum[..], &body].concat())
    }

    /// Reads one for the backend of this name.
    ///
    /// # Errors
    /// The bytes are damaged or another backend's, or the source asks for what only a compiler can do.
    ///
    /// ```
    /// use streamexec::backend::PortableBinary;
    ///
    /// let stored = PortableBinary::new("npu", "v2".into(), 64, Vec::new(), vec![1, 2]).to_source();
    /// assert_eq!(PortableBinary::read(&stored, "npu")?.code, [1, 2]);
    /// assert!(PortableBinary::read(&stored, "cuda").is_err());
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn read(source: &Source, backend: &str) -> Result<Self> {
        let refused = |cause: String| {
            Error::new(ErrorKind::Compile, cause)
                .with_fix("compile the source again on such a device")
        };
        let (bytes, name) = (source.as_binary()?, &MAGIC[..8]);
        let binary = match bytes.strip_prefix(MAGIC) {
            Some(rest) => Self::parse(rest)
                .ok_or_else(|| refused("the binary is damaged or cut short".into()))?,
            None if bytes.starts_with(name) => {
                return Err(refused("the binary is of a later release".into()));
            }
            None => {
                return Err(refused(
                    "the bytes are not from Module::binary of portable source".into(),
                ));
            }
        };
        if binary.backend != backend {
            return Err(refused(format!("the binary is for {}, not {backend}", binary.backend)));
        }
        let asks_for_more = !source.defines().is_empty() || !source.compiler_options().is_empty();
        if asks_for_more || source.members().is_some_and(|members| members != binary.members) {
            return Err(invalid!(
                "a binary keeps the defines, options and members that it was compiled with"
            ));
        }
        Ok(binary)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (checksum, body) = bytes.split_first_chunk()?;
        (XxHash3_128::oneshot(body).to_le_bytes() == *checksum).then_some(())?;
        let mut parts = body.splitn(2, |byte| *byte == b'\n');
        let head: Value = serde_json::from_slice(parts.next()?).ok()?;
        let kernels =
            head["kernels"].as_array()?.iter().map(|it| Declaration::parse(it.as_str()?).ok());
        Some(Self {
            backend: head["backend"].as_str()?.into(),
            target: head["target"].as_str()?.into(),
            members: head["members"].as_u64()?.try_into().ok()?,
            declarations: kernels.collect::<Option<_>>()?,
            code: parts.next()?.into(),
        })
    }
}
