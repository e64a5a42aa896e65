//! The host memory through which a call's chunks pass. A chunk is one or more equal pieces of a buffer.

use streamexec_core::bytemuck::{cast_slice, cast_slice_mut};
use streamexec_core::{Buffer, HostBuffer, Result, ScalarType, Stream, WriteGuard};

use crate::collectives::element::sealed::Number;
use crate::collectives::element::{Reducible, for_element};

/// One direction of a call.
pub(super) struct Staging {
    stream: Stream,
    /// Double buffers, for memory that the host cannot access. The device copies one while MPI has
    /// the other.
    pinned: [Option<HostBuffer<u8>>; 2],
    spare: Vec<u64>,
    /// The type that is reduced, if MPI does that with a wider one.
    narrow: Option<ScalarType>,
}

/// A chunk as MPI sees it.
pub(super) enum Wire {
    Pinned(WriteGuard<u8>),
    Plain(Vec<u64>),
}

impl Wire {
    pub fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Pinned(bytes) => bytes,
            Self::Plain(words) => cast_slice_mut(words),
        }
    }
}

/// The type that MPI is told of.
pub(super) fn wire_type(element: ScalarType) -> ScalarType {
    fn wide<T: Reducible>() -> ScalarType {
        T::Wide::TYPE
    }
    for_element!(element, wide())
}

fn widen<T: Reducible>(bytes: &[u8], wide: &mut [u8]) {
    let pairs = cast_slice_mut::<_, T::Wide>(wide).iter_mut().zip(cast_slice::<_, T>(bytes));
    pairs.for_each(|(wide, own)| *wide = own.widen());
}

fn narrow<T: Reducible>(wide: &[u8], bytes: &mut [u8]) {
    let pairs = cast_slice_mut::<_, T>(bytes).iter_mut().zip(cast_slice::<_, T::Wide>(wide));
    pairs.for_each(|(own, wide)| *own = T::narrow(*wide));
}

impl Staging {
    pub fn new(stream: &Stream, reduced: Option<ScalarType>) -> Self {
        let narrow = reduced.filter(|element| wire_type(*element) != *element);
        Self { stream: stream.clone(), pinned: [None, None], spare: Vec::new(), narrow }
    }

    /// `None` if the host can access the pieces directly. No chunk is longer than those before it.
    fn pinned(&mut self, chunk: usize, pieces: &[Buffer<u8>]) -> Result<Option<HostBuffer<u8>>> {
        let len = pieces.len() * pieces[0].len();
        match &mut self.pinned[chunk % 2] {
            _ if pieces[0].is_in_host_memory() => Ok(None),
            Some(buffer) => buffer.view(..len).map(Some),
            none => Ok(Some(none.insert(self.stream.executor().alloc_host(len)?).clone())),
        }
    }

    /// How many bytes `len` bytes of a buffer take on the wire.
    fn wire_len(&self, len: usize) -> usize {
        self.narrow.map_or(len, |element| len / element.size() * wire_type(element).size())
    }

    fn encode(&self, bytes: &[u8], wire: &mut [u8]) {
        match self.narrow {
            Some(element) => for_element!(element, widen(bytes, wire)),
            None => wire[..bytes.len()].copy_from_slice(bytes),
        }
    }

    fn decode(&self, wire: &[u8], bytes: &mut [u8]) {
        match self.narrow {
            Some(element) => for_element!(element, narrow(wire, bytes)),
            None => bytes.copy_from_slice(&wire[..bytes.len()]),
        }
    }

    /// Begins to bring a chunk to the host.
    pub fn fetch(&mut self, chunk: usize, pieces: &[Buffer<u8>]) -> Result<()> {
        let Some(pinned) = self.pinned(chunk, pieces)? else { return Ok(()) };
        let mut places = pieces.iter().zip((0..).step_by(pieces[0].len()));
        places.try_for_each(|(piece, at)| {
            self.stream.copy(piece, &pinned.view(at..at + piece.len())?)
        })
    }

    /// Waits for the device, and takes a chunk's memory. `is_fetched` says that MPI is to read it.
    pub fn acquire(
        &mut self,
        chunk: usize,
        pieces: &[Buffer<u8>],
        is_fetched: bool,
    ) -> Result<Wire> {
        let pinned = self.pinned(chunk, pieces)?;
        if let Some(pinned) = pinned.as_ref().filter(|_| self.narrow.is_none()) {
            return pinned.map_mut().map(Wire::Pinned);
        }
        let (mut words, step) = (std::mem::take(&mut self.spare), self.wire_len(pieces[0].len()));
        words.resize((pieces.len() * step).div_ceil(size_of::<u64>()), 0);
        let wire: &mut [u8] = cast_slice_mut(&mut words);
        match pinned {
            _ if !is_fetched => {}
            Some(pinned) => self.encode(&pinned.map()?, &mut wire[..pieces.len() * step]),
            None => {
                for (piece, wire) in pieces.iter().zip(wire.chunks_mut(step)) {
                    self.encode(&piece.map()?, wire);
                }
            }
        }
        Ok(Wire::Plain(words))
    }

    /// Takes back memory that MPI is done with.
    pub fn release(&mut self, wire: Wire) {
        if let Wire::Plain(words) = wire {
            self.spare = words;
        }
    }

    /// Begins to copy a chunk that MPI has written into its pieces.
    pub fn deliver(&mut self, chunk: usize, pieces: &[Buffer<u8>], wire: Wire) -> Result<()> {
        let (pinned, len) = (self.pinned(chunk, pieces)?, pieces[0].len());
        if let Wire::Plain(words) = &wire {
            let (wire, step): (&[u8], _) = (cast_slice(words), self.wire_len(len));
            match &pinned {
                Some(pinned) => self.decode(&wire[..pieces.len() * step], &mut pinned.map_mut()?),
                None => {
                    for (piece, wire) in pieces.iter().zip(wire.chunks(step)) {
                        self.decode(wire, &mut piece.map_mut()?);
                    }
                }
            }
        }
        self.release(wire);
        let Some(pinned) = pinned else { return Ok(()) };
        let mut places = pieces.iter().zip((0..).step_by(len));
        places.try_for_each(|(piece, at)| self.stream.copy(&pinned.view(at..at + len)?, piece))
    }
}
