//! Detects a kernel's writes out of bounds or to read-only arguments, by comparing the bytes there
//! before and after.

use std::ops::Range;
use std::{ptr, slice};

use crate::memory::{RED_ZONE, Span};

/// A buffer of a launch.
pub(crate) struct CheckedBuffer {
    pub argument: usize,
    pub span: Span,
    pub is_written: bool,
}

#[derive(Clone, Copy)]
enum Side {
    After,
    Before,
    Within,
}

struct Zone<'a> {
    buffer: &'a CheckedBuffer,
    side: Side,
    addresses: Range<usize>,
    saved: Vec<u8>,
}

/// The bytes that a running kernel has to leave alone.
pub(crate) struct WriteCheck<'a>(Vec<Zone<'a>>);

impl Zone<'_> {
    /// # Safety
    /// Nothing else may use the bytes while the result lives.
    unsafe fn bytes<'b>(&self) -> &'b mut [u8] {
        let start = ptr::with_exposed_provenance_mut(self.addresses.start);
        // SAFETY: a span keeps its bytes and their red zones allocated and initialised.
        unsafe { slice::from_raw_parts_mut(start, self.addresses.len()) }
    }

    /// The byte that fills a buffer's red zone while the kernel runs. It differs between arguments
    /// and is near 1 as a float, so that copying or adding one argument's to another's changes
    /// that.
    fn canary(&self, address: usize) -> u8 {
        let argument = self.buffer.argument as u8;
        if address % 2 == 1 { 0x3f - argument % 2 } else { 0x81 | argument << 1 }
    }

    fn describe(&self, address: usize) -> String {
        let Range { start, end } = self.buffer.span.addresses;
        match self.side {
            Side::After => {
                format!("past the end of its {} bytes, at byte {}", end - start, address - start)
            }
            Side::Before => format!("before its start, at byte -{}", start - address),
            Side::Within => {
                format!("although it was passed for reading, at byte {}", address - start)
            }
        }
    }
}

fn without(whole: Range<usize>, holes: &[Range<usize>]) -> Vec<Range<usize>> {
    holes.iter().fold(vec![whole], |pieces, hole| {
        let cut = |piece: Range<usize>| {
            [piece.start..piece.end.min(hole.start), piece.start.max(hole.end)..piece.end]
        };
        pieces.into_iter().flat_map(cut).filter(|piece| !piece.is_empty()).collect()
    })
}

impl<'a> WriteCheck<'a> {
    /// # Safety
    /// Until [`end`](Self::end), only the kernel may use the buffers' allocations.
    pub unsafe fn begin(buffers: &'a [CheckedBuffer]) -> Self {
        let addresses = |buffer: &CheckedBuffer| buffer.span.addresses.clone();
        let mut taken = Vec::from_iter(buffers.iter().filter(|b| b.is_written).map(addresses));
        let mut zones = Vec::new();
        for side in [Side::Within, Side::After, Side::Before] {
            for buffer in buffers {
                let Range { start, end } = buffer.span.addresses;
                let whole = match side {
                    Side::Within => start..end,
                    Side::After => end..end + RED_ZONE,
                    Side::Before => start - RED_ZONE..start,
                };
                for addresses in without(whole.clone(), &taken) {
                    let mut zone = Zone { buffer, side, addresses, saved: Vec::new() };
                    // SAFETY: the caller's promise.
                    let bytes = unsafe { zone.bytes() };
                    zone.saved = bytes.to_vec();
                    if !matches!(side, Side::Within) {
                        (zone.addresses.clone())
                            .zip(bytes)
                            .for_each(|(at, to)| *to = zone.canary(at));
                    }
                    zones.push(zone);
                }
                taken.push(whole);
            }
        }
        Self(zones)
    }

    /// Restores all checked bytes, and gives the first argument that was corrupted, and where.
    pub fn end(self) -> Option<(usize, String)> {
        let restore = |zone: &Zone<'_>| {
            // SAFETY: the caller of `begin` promised this, and the kernel has returned.
            let bytes = unsafe { zone.bytes() };
            let mut places = zone.addresses.clone().zip(bytes.iter().zip(&zone.saved));
            let corrupted = match zone.side {
                Side::Within if *bytes == *zone.saved => return None,
                Side::Within => places.find(|(_, (now, before))| now != before),
                _ => places.find(|(at, (now, _))| **now != zone.canary(*at)),
            };
            let report = corrupted.map(|(at, _)| (zone.buffer.argument, zone.describe(at)));
            bytes.copy_from_slice(&zone.saved);
            report
        };
        self.0.iter().map(restore).fold(None, Option::or)
    }
}
