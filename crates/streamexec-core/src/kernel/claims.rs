//! The ranges that a command uses of a buffer that it is passed whole.

use std::ops::Range;

use crate::error::{Result, invalid};
use crate::memory::view::View;
use crate::order::tracker::Mode;

/// The ranges of a buffer's elements that a command reads and writes, for
/// [`Arg::claiming`](crate::Arg::claiming).
///
/// ```
/// # use streamexec::{Claims, Grid, Source};
/// let executor = streamexec::open("host")?;
/// let source = "KERNEL void extend(u32 *pages, u32 from, u32 to) {
///     FOR(i, 0, 4) pages[4 * to + i] = pages[4 * from + i] + 1;
/// }";
/// // SAFETY: the source is our own.
/// let extend = unsafe { executor.compile(Source::portable(source))? }.kernel("extend")?;
/// let pages = executor.stream()?.zeros::<u32>(12)?;
/// for page in [1, 2] {
///     // Both requests read page 0, and each writes its own. Neither waits for the other.
///     let claims = Claims::new().read(0..4).write(4 * page..4 * page + 4);
///     let arguments = (pages.write().claiming(&claims), 0u32, page);
///     // SAFETY: the kernel keeps to those pages.
///     unsafe { executor.stream()?.launch(&extend, Grid::groups(1), arguments)? };
/// }
/// assert_eq!(*pages.map()?, [0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Claims(Vec<(Range<usize>, Mode)>);

impl Claims {
    /// No elements.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds elements that are only read. Ranges may overlap, and come in any order.
    pub fn read(mut self, elements: Range<usize>) -> Self {
        self.0.push((elements, Mode::Read));
        self
    }

    /// Adds elements that may be read and written.
    pub fn write(mut self, elements: Range<usize>) -> Self {
        self.0.push((elements, Mode::Update));
        self
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Checks them against a buffer that is passed in this mode, and whose elements have this size.
    pub(super) fn check(&self, view: &View, mode: Mode, size: usize) -> Result<()> {
        let count = view.len / size;
        self.0.iter().try_for_each(|(range, claimed)| match claimed {
            _ if range.start > range.end || range.end > count => {
                Err(invalid!("claims {range:?}, which is not within its {count} elements"))
            }
            Mode::Update if mode == Mode::Read => {
                Err(invalid!("claims to write {range:?}, but is passed for reading")
                    .with_fix("pass it with `write`"))
            }
            _ => Ok(()),
        })
    }

    /// The bytes of the buffer's block, once the claims have been checked.
    pub(super) fn bytes(
        &self,
        view: &View,
        size: usize,
    ) -> impl Iterator<Item = (Range<usize>, Mode)> {
        let start = view.offset;
        let claimed = self.0.iter().filter(|(range, _)| !range.is_empty());
        claimed
            .map(move |(range, mode)| (start + range.start * size..start + range.end * size, *mode))
    }
}
