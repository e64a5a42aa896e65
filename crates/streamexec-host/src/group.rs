//! What a running kernel sees of its launch.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use streamexec_core::backend::{Argument, Region};
use streamexec_core::bytemuck::{self, Pod};
use streamexec_core::{Error, ErrorKind, Parameter, ParameterKind, Result, ScalarType};

/// One argument of a queued launch. `sx_slot` in `base.h` has the same layout.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Slot {
    /// A scalar's bytes, or the exposed address of a buffer.
    bits: u64,
    /// A buffer's length in bytes, shifted left by one. The low bit is set if it is written.
    extent: usize,
}

impl Slot {
    #[inline]
    pub fn of(argument: &Argument<'_>, start_of: impl FnOnce(&Region<'_>) -> *mut u8) -> Self {
        match argument {
            Argument::Value(bytes) => Self::scalar(bytes),
            Argument::Read(region) | Argument::Write(region) => {
                Self::buffer(start_of(region), region.len, matches!(argument, Argument::Write(_)))
            }
            // A declaration has only scalars and buffers, so this is an empty buffer.
            _ => Self::buffer(std::ptr::null_mut(), 0, false),
        }
    }

    /// Core has checked the value against a scalar parameter, so it has at most 8 bytes.
    #[inline]
    fn scalar(value: &[u8]) -> Self {
        let bits = match *value {
            [a] => [a, 0, 0, 0, 0, 0, 0, 0],
            [a, b] => [a, b, 0, 0, 0, 0, 0, 0],
            [a, b, c, d] => [a, b, c, d, 0, 0, 0, 0],
            _ => value.try_into().unwrap_or_default(),
        };
        Self { bits: u64::from_ne_bytes(bits), extent: 0 }
    }

    #[inline]
    fn buffer(start: *mut u8, len: usize, written: bool) -> Self {
        let extent = 2 * len + usize::from(written);
        Self { extent, ..Self::scalar(&start.expose_provenance().to_ne_bytes()) }
    }

    fn is_written(&self) -> bool {
        self.extent % 2 == 1
    }

    fn bytes(&self) -> Range<usize> {
        let start: usize =
            bytemuck::pod_read_unaligned(&self.bits.to_ne_bytes()[..size_of::<usize>()]);
        start..start + self.extent / 2
    }
}

/// One group of a closure's launch. Arguments are numbered from 0, in the declaration's order.
pub struct Group<'a> {
    pub(crate) number: u64,
    pub(crate) groups: [u32; 3],
    pub(crate) parameters: &'a [Parameter],
    pub(crate) slots: &'a [Slot],
    /// Two threads that shared it could race on its cells.
    pub(crate) on_this_thread: PhantomData<*const ()>,
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group({:?} of {:?})", self.index(), self.groups())
    }
}

impl Group<'_> {
    /// Its index in the grid, like CUDA's `blockIdx`.
    ///
    /// ```
    /// # use streamexec::{Grid, host::Closures};
    /// let closures = Closures::new().kernel("rows(u32 *out)", |group| {
    ///     let ([x, y, _], [width, ..]) = (group.index(), group.groups());
    ///     group.cells::<u32>(0)?[y * width + x].set(y as u32);
    ///     Ok(())
    /// });
    /// # let stream = streamexec::open("host")?.stream()?;
    /// # // SAFETY: loading closures runs nothing.
    /// # let rows = unsafe { stream.executor().compile(closures)? }.kernel("rows")?;
    /// let out = stream.zeros::<u32>(6)?;
    /// // SAFETY: each group writes only its own element.
    /// unsafe { stream.launch(&rows, Grid::groups_2d(3, 2), (out.write(),))? };
    /// assert_eq!(stream.download(&out)?, [0, 0, 0, 1, 1, 1]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn index(&self) -> [usize; 3] {
        let [x, y, _] = self.groups.map(u64::from);
        [self.number % x, self.number / x % y, self.number / x / y].map(|index| index as usize)
    }

    /// The size of the grid, like CUDA's `gridDim`.
    pub fn groups(&self) -> [usize; 3] {
        self.groups.map(|count| count as usize)
    }

    /// This group's range of `0..elements`, when that is divided along the grid's first dimension.
    ///
    /// ```
    /// # use streamexec::{Grid, host::Closures};
    /// let closures = Closures::new().kernel("iota(u32 *out)", |group| {
    ///     let out = group.cells::<u32>(0)?;
    ///     group.share(out.len()).for_each(|at| out[at].set(at as u32));
    ///     Ok(())
    /// });
    /// # let stream = streamexec::open("host")?.stream()?;
    /// # // SAFETY: loading closures runs nothing.
    /// # let iota = unsafe { stream.executor().compile(closures)? }.kernel("iota")?;
    /// let out = stream.zeros::<u32>(100)?;
    /// // SAFETY: the groups' shares do not overlap.
    /// unsafe { stream.launch(&iota, Grid::groups(3), (out.write(),))? };
    /// assert_eq!(stream.download(&out)?, Vec::from_iter(0..100));
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn share(&self, elements: usize) -> Range<usize> {
        // Whole multiples of 16, so that neighbours rarely write one cache line.
        let each = elements.div_ceil(self.groups()[0]).saturating_add(15) & !15;
        let start = |group: usize| each.saturating_mul(group).min(elements);
        start(self.index()[0])..start(self.index()[0] + 1)
    }

    /// A scalar argument.
    ///
    /// # Errors
    /// The argument is not a `T`.
    ///
    /// ```
    /// # use streamexec::{Grid, host::Closures};
    /// let closures = Closures::new().kernel("check(u32 n)", |group| {
    ///     assert_eq!(group.scalar::<u32>(0)?, 7);
    ///     assert!(group.scalar::<f32>(0).is_err());
    ///     Ok(())
    /// });
    /// # let stream = streamexec::open("host")?.stream()?;
    /// # // SAFETY: loading closures runs nothing.
    /// # let check = unsafe { stream.executor().compile(closures)? }.kernel("check")?;
    /// // SAFETY: the kernel touches no memory.
    /// unsafe { stream.launch(&check, Grid::groups(1), (7u32,))? };
    /// stream.synchronize()?;
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn scalar<T: Pod>(&self, argument: usize) -> Result<T> {
        let slot = self.slot::<T>(argument, |kind| match kind {
            ParameterKind::Scalar(scalar) => ScalarType::of::<T>() == Some(scalar),
            _ => false,
        })?;
        Ok(bytemuck::pod_read_unaligned(&slot.bits.to_ne_bytes()[..size_of::<T>()]))
    }

    /// The elements of a buffer that this launch does not write.
    ///
    /// This counts as reading all of them. Other commands may be writing the ranges that a buffer
    /// with claims leaves out, so the caller of `launch` vouches that the kernel reads such a
    /// buffer with [`cells`](Self::cells).
    ///
    /// # Errors
    /// The argument is not a buffer of `T`, or it overlaps one that was passed for writing.
    ///
    /// ```
    /// # use streamexec::{Grid, host::Closures};
    /// let closures = Closures::new().kernel("sum(const u32 *x, u32 *total)", |group| {
    ///     group.cells::<u32>(1)?[0].set(group.slice::<u32>(0)?.iter().sum());
    ///     Ok(())
    /// });
    /// # let stream = streamexec::open("host")?.stream()?;
    /// # // SAFETY: loading closures runs nothing.
    /// # let sum = unsafe { stream.executor().compile(closures)? }.kernel("sum")?;
    /// let (x, total) = (stream.upload(&[1u32, 2, 3])?, stream.zeros::<u32>(1)?);
    /// // SAFETY: there is one group, which writes only `total`.
    /// unsafe { stream.launch(&sum, Grid::groups(1), (x.read(), total.write()))? };
    /// assert_eq!(stream.download(&total)?, [6]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn slice<T: Pod>(&self, argument: usize) -> Result<&[T]> {
        let cells = self.cells::<T>(argument)?;
        let own = self.slots[argument].bytes();
        let mut written = self.slots.iter().filter(|slot| slot.is_written()).map(Slot::bytes);
        if written.any(|other| other.start < own.end && own.start < other.end) {
            return Err(
                wrong(argument, "shares bytes with a written buffer").with_fix("use `cells`")
            );
        }
        // SAFETY: a cell has its value's layout. The caller of `launch` vouches that the launch
        // claims all of the bytes, so core keeps other commands from writing them, and that the
        // kernel writes only what was passed for that.
        Ok(unsafe { std::slice::from_raw_parts(cells.as_ptr().cast(), cells.len()) })
    }

    /// The elements of any buffer, to read and to write.
    ///
    /// The caller of `launch` vouches that groups don't race, and that they write only buffers
    /// that were passed for writing.
    ///
    /// # Errors
    /// The argument is not a buffer of `T`.
    ///
    /// ```
    /// # use streamexec::{Grid, host::Closures};
    /// let closures = Closures::new().kernel("double_each(u32 *x)", |group| {
    ///     group.cells::<u32>(0)?[group.index()[0]].update(|x| 2 * x);
    ///     Ok(())
    /// });
    /// # let stream = streamexec::open("host")?.stream()?;
    /// # // SAFETY: loading closures runs nothing.
    /// # let double_each = unsafe { stream.executor().compile(closures)? }.kernel("double_each")?;
    /// let x = stream.upload(&[1u32, 2, 3])?;
    /// // SAFETY: each group touches only its own element.
    /// unsafe { stream.launch(&double_each, Grid::groups(3), (x.write(),))? };
    /// assert_eq!(stream.download(&x)?, [2, 4, 6]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn cells<T: Pod>(&self, argument: usize) -> Result<&[Cell<T>]> {
        let slot = self.slot::<T>(argument, |kind| match kind {
            ParameterKind::Read(element) | ParameterKind::Write(element) => {
                element.is_none_or(holds::<T>)
            }
            _ => false,
        })?;
        let bytes = slot.bytes();
        if bytes.is_empty() {
            return Ok(&[]);
        }
        let first = std::ptr::with_exposed_provenance::<Cell<T>>(bytes.start);
        if !first.is_aligned() || !bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(wrong(argument, "is not a whole number of aligned elements"));
        }
        // SAFETY: the bytes are initialised and stay allocated during the launch, and any bytes
        // are a valid `Pod` value. Races are ruled out by the caller of `launch`.
        Ok(unsafe { std::slice::from_raw_parts(first, bytes.len() / size_of::<T>()) })
    }

    fn slot<T>(&self, argument: usize, suits: impl Fn(ParameterKind) -> bool) -> Result<&Slot> {
        match self.parameters.get(argument).zip(self.slots.get(argument)) {
            Some((parameter, slot)) if suits(parameter.kind) => Ok(slot),
            Some((Parameter { kind, .. }, _)) => {
                let asked = std::any::type_name::<T>();
                Err(wrong(argument, &format!("is {kind}, which this call cannot give as {asked}")))
            }
            None => Err(wrong(argument, "does not exist")),
        }
    }
}

/// Rust has no half floats of its own, so any type of their size stands for them.
fn holds<T: Pod>(element: ScalarType) -> bool {
    match element {
        ScalarType::F16 | ScalarType::Bf16 => size_of::<T>() == 2,
        _ => ScalarType::of::<T>() == Some(element),
    }
}

#[cold]
fn wrong(argument: usize, why: &str) -> Error {
    Error::new(ErrorKind::Failed, format_args!("argument {argument} {why}"))
}
