//! The pieces that large copies and fills are made of.

use std::ops::Range;

/// A smaller piece of a copy or fill is not worth another thread. It is a multiple of any pattern.
const PIECE: usize = 128 << 10;

/// From this size on, each thread copies one equal share. `memcpy` uses non-temporal stores only in
/// a call of about the caches' size, and on some processors those are 1.5 times as fast.
const STREAMING_THRESHOLD: usize = 64 << 20;

fn bytes_of(pieces: Range<u64>, piece: usize, total: usize) -> Range<usize> {
    pieces.start as usize * piece..(pieces.end as usize * piece).min(total)
}

pub(crate) struct Transfer {
    pub source: *const u8,
    pub target: *mut u8,
    pub width: usize,
    pub rows: usize,
    pub source_pitch: usize,
    pub target_pitch: usize,
}

impl Transfer {
    fn piece(&self, threads: usize) -> usize {
        if self.width < STREAMING_THRESHOLD {
            PIECE
        } else {
            self.width.div_ceil(threads).next_multiple_of(PIECE)
        }
    }

    pub fn pieces(&self, threads: usize) -> u64 {
        (self.width * self.rows).div_ceil(self.piece(threads)) as u64
    }

    /// # Safety
    /// The rows must be valid on both sides and not overlap, and nobody else may use these pieces.
    pub unsafe fn run(&self, pieces: Range<u64>, threads: usize) {
        let bytes = bytes_of(pieces, self.piece(threads), self.width * self.rows);
        let (mut row, mut column) = (bytes.start / self.width, bytes.start % self.width);
        let mut left = bytes.len();
        while left > 0 {
            let len = left.min(self.width - column);
            // SAFETY: these bytes lie within one row.
            unsafe {
                let source = self.source.add(row * self.source_pitch + column);
                source
                    .copy_to_nonoverlapping(self.target.add(row * self.target_pitch + column), len);
            }
            (row, column, left) = (row + 1, 0, left - len);
        }
    }
}

pub(crate) struct Fill {
    pub target: *mut u8,
    pub len: usize,
    pub pattern: [u8; 16],
}

impl Fill {
    pub fn pieces(&self) -> u64 {
        self.len.div_ceil(PIECE) as u64
    }

    /// # Safety
    /// The target must be valid, and nobody else may use these pieces.
    pub unsafe fn run(&self, pieces: Range<u64>) {
        let (bytes, pattern) = (bytes_of(pieces, PIECE, self.len), self.pattern);
        // SAFETY: the caller's promise.
        let all =
            unsafe { std::slice::from_raw_parts_mut(self.target.add(bytes.start), bytes.len()) };
        if pattern == [pattern[0]; 16] {
            return all.fill(pattern[0]);
        }
        let (whole, rest) = all.as_chunks_mut::<16>();
        whole.fill(pattern);
        rest.copy_from_slice(&pattern[..rest.len()]);
    }
}
