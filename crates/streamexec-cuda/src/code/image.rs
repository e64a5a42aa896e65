//! Compiled code as the driver takes it: by its address alone, with no length.

use std::ffi::c_void;

use streamexec_core::{Error, ErrorKind, Result, Source, bytemuck};

use super::compiler::Architecture;
use super::cubin::Cubin;
use super::{Floats, Kernels, Variables, ptx};
use crate::formats;

const ELF: &[u8] = b"\x7fELF";
const FATBIN: &[u8] = &0xba55_ed50_u32.to_le_bytes();

pub(crate) struct Image {
    /// Aligned for a fatbin's header, and ending in the zero that ends PTX.
    words: Vec<u64>,
    len: usize,
}

impl Image {
    /// From source in one of the compiled formats.
    pub fn of(source: &Source) -> Result<Self> {
        let (format, invalid) = (source.format(), ErrorKind::InvalidArgument);
        if !source.compiler_options().is_empty() || !source.instances().is_empty() {
            return Err(Error::new(
                invalid,
                format_args!("{format} takes no compiler's options or instances"),
            ));
        }
        if *format == formats::PTX {
            return Self::new(source.as_text()?.as_bytes());
        }
        match source.as_binary()? {
            bytes if bytes.starts_with(ELF) || bytes.starts_with(FATBIN) => Self::new(bytes),
            _ => Err(Error::new(ErrorKind::Compile, "the bytes are neither a cubin nor a fatbin")),
        }
    }

    /// Refuses code that is cut short, past whose end the driver would read.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let damaged = |what: String| Error::new(ErrorKind::Compile, what);
        if bytes.starts_with(ELF) {
            Cubin::parse(bytes)
                .map_err(|why| damaged(format!("it is not a whole cubin: {why}")))?;
        } else if bytes.starts_with(FATBIN) && fatbin_len(bytes).is_none_or(|len| len > bytes.len())
        {
            return Err(damaged("the fatbin is cut short".into()));
        }
        let mut words = vec![0; bytes.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Ok(Self { words, len: bytes.len() })
    }

    pub fn as_ptr(&self) -> *const c_void {
        self.words.as_ptr().cast()
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    /// What it is for, if it is a cubin.
    pub fn architecture(&self) -> Option<Architecture> {
        Cubin::parse(self.bytes()).ok().map(|cubin| cubin.architecture())
    }

    /// A fatbin gives none: its parts are compressed, and the driver chooses among them.
    pub fn kernels(&self) -> Kernels {
        match self.bytes() {
            bytes if bytes.starts_with(FATBIN) => Kernels::new(),
            bytes => match Cubin::parse(bytes) {
                Ok(cubin) => cubin.kernels().unwrap_or_default(),
                Err(_) => ptx::kernels(&String::from_utf8_lossy(bytes)),
            },
        }
    }

    fn ptx(&self) -> Option<String> {
        match self.bytes() {
            bytes if bytes.starts_with(FATBIN) => None,
            bytes => Cubin::parse(bytes)
                .map_or_else(|_| Some(String::from_utf8_lossy(bytes).into()), |it| it.ptx()),
        }
    }

    pub fn floats(&self) -> Floats {
        ptx::floats(&self.ptx().unwrap_or_default())
    }

    pub fn variables(&self) -> Variables {
        match Cubin::parse(self.bytes()) {
            Ok(cubin) => cubin.variables().unwrap_or_default(),
            Err(_) => ptx::variables(&self.ptx().unwrap_or_default()),
        }
    }

    pub fn to_source(&self) -> Source {
        match self.bytes() {
            bytes if bytes.starts_with(ELF) => Source::binary(formats::CUBIN, bytes),
            bytes if bytes.starts_with(FATBIN) => Source::binary(formats::FATBIN, bytes),
            bytes => {
                Source::text(formats::PTX, String::from_utf8_lossy(bytes).trim_end_matches('\0'))
            }
        }
    }
}

/// After the magic number and the version come the header's length, and that of the rest.
fn fatbin_len(bytes: &[u8]) -> Option<usize> {
    let header = u16::from_le_bytes(*bytes.get(6..)?.first_chunk()?);
    let rest = u64::from_le_bytes(*bytes.get(8..)?.first_chunk()?);
    usize::try_from(rest).ok()?.checked_add(header.into())
}
