//! A launch's arguments.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;

use super::claims::Claims;
use super::element::Element;
use crate::error::{Result, invalid};
use crate::memory::buffer::Buffer;
use crate::memory::view::View;
use crate::order::tracker::Mode;
use crate::source::signature::ScalarType;

/// One argument of a launch.
///
/// Numbers convert into arguments, and must have the parameter's type; only a `usize` suits any
/// integer parameter that can hold it. Buffers become arguments with [`Buffer::read`] and
/// [`Buffer::write`].
///
/// ```
/// # use streamexec::{Arg, Grid};
/// # let executor = streamexec::open("host")?;
/// # let stream = executor.stream()?;
/// # let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
/// # // SAFETY: the source is our own.
/// # let scale = unsafe { executor.compile(streamexec::Source::portable(source))? }.kernel("scale")?;
/// let x = stream.upload(&[1.0f32, 2.0])?;
/// // A list that is built at run time, for `scale(float a, float *x, u32 n)`.
/// let args: Vec<Arg> = vec![3.0f32.into(), x.write(), x.len().into()];
/// // SAFETY: `scale` touches the first `n` elements of `x`.
/// unsafe { stream.launch(&scale, Grid::cover(2), args)? };
/// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Arg<'a> {
    pub(super) kind: Kind<'a>,
    /// The kernel gets it as a parameter.
    pub(crate) passed: bool,
    /// The id of the variable that it is, or 0.
    pub(crate) variable: u32,
    pub(super) claims: Option<&'a Claims>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind<'a> {
    Scalar(ScalarType, [u8; 8]),
    Size(u64),
    Bytes(&'a [u8]),
    Shared(usize),
    Buffer { view: &'a View, mode: Mode, element: Option<ScalarType>, describe: fn() -> Element },
}

impl<'a> Arg<'a> {
    #[inline]
    fn new(kind: Kind<'a>) -> Self {
        Self { kind, passed: true, variable: 0, claims: None }
    }

    /// Any plain value, such as a struct, passed as its bytes.
    ///
    /// ```
    /// # use streamexec::{Arg, Grid};
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// # let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// # // SAFETY: the source is our own.
    /// # let scale = unsafe { executor.compile(streamexec::Source::portable(source))? }.kernel("scale")?;
    /// let (x, factor) = (stream.upload(&[1.0f32])?, 3.0f32.to_ne_bytes());
    /// // SAFETY: `scale` touches the first `n` elements of `x`.
    /// unsafe { stream.launch(&scale, Grid::cover(1), (Arg::value(&factor), x.write(), 1u32))? };
    /// assert_eq!(stream.download(&x)?, [3.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn value<T: Pod>(value: &'a T) -> Self {
        Self::new(Kind::Bytes(bytemuck::bytes_of(value)))
    }

    /// Memory for a group's threads to share, for a parameter such as OpenCL's `__local float *`.
    ///
    /// ```no_run
    /// # use streamexec::{Arg, Grid, Source, opencl::OPENCL_C};
    /// let executor = streamexec::open("opencl")?;
    /// let source = "kernel void reverse(global uint *x, local uint *all) {
    ///     all[get_local_id(0)] = x[get_local_id(0)];
    ///     barrier(CLK_LOCAL_MEM_FENCE);
    ///     x[get_local_id(0)] = all[get_local_size(0) - 1 - get_local_id(0)];
    /// }";
    /// // SAFETY: the source is our own.
    /// let reverse = unsafe { executor.compile(Source::text(OPENCL_C, source))? }.kernel("reverse")?;
    /// let (stream, grid) = (executor.stream()?, Grid::groups(1).with_members([4, 1, 1]));
    /// let x = stream.upload(&[1u32, 2, 3, 4])?;
    /// // SAFETY: four threads touch four elements of `x`, and 16 bytes of `all`.
    /// unsafe { stream.launch(&reverse, grid, (x.write(), Arg::shared(16)))? };
    /// assert_eq!(stream.download(&x)?, [4, 3, 2, 1]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn shared(bytes: usize) -> Self {
        Self::new(Kind::Shared(bytes))
    }

    /// Declares a buffer that the kernel reaches in some other way. It orders the launch, but takes
    /// no place among the parameters.
    ///
    /// ```
    /// # use streamexec::Grid;
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// # let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// # // SAFETY: the source is our own.
    /// # let scale = unsafe { executor.compile(streamexec::Source::portable(source))? }.kernel("scale")?;
    /// let (x, table) = (stream.upload(&[1.0f32])?, stream.zeros::<u8>(64)?);
    /// // The kernel has three parameters. The launch also follows the writers of `table`.
    /// let args = (3.0f32, x.write(), 1u32, table.read().indirect());
    /// // SAFETY: `scale` touches the first `n` elements of `x`.
    /// unsafe { stream.launch(&scale, Grid::cover(1), args)? };
    /// assert_eq!(stream.download(&x)?, [3.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[must_use]
    pub fn indirect(self) -> Self {
        Self { passed: false, ..self }
    }

    /// Lets a buffer of bytes suit a pointer to any type for which it is aligned, as a runtime with
    /// dynamic types needs. One float type is still never accepted for another.
    ///
    /// ```
    /// # use streamexec::Grid;
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// # let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// # // SAFETY: the source is our own.
    /// # let scale = unsafe { executor.compile(streamexec::Source::portable(source))? }.kernel("scale")?;
    /// let bytes = stream.upload(&[1.0f32])?.cast::<u8>()?;
    /// // SAFETY: `scale` touches the first `n` floats of the buffer.
    /// unsafe { stream.launch(&scale, Grid::cover(1), (3.0f32, bytes.write().untyped(), 1u32))? };
    /// assert_eq!(stream.download(&bytes.cast::<f32>()?)?, [3.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[must_use]
    pub fn untyped(mut self) -> Self {
        if let Kind::Buffer { element, .. } = &mut self.kind {
            *element = None;
        }
        self
    }

    /// Passes the whole buffer, but orders the command only by the claimed ranges of it, as a paged
    /// KV cache needs. Commands with other ranges can run at the same time, and its failure poisons
    /// only the ranges that it claims to write. A second call replaces the claims of the first.
    ///
    /// The command must touch no other element, so a host closure takes the buffer with
    /// `Group::cells`, and not with `Group::slice`. On a device without
    /// [`concurrent_writes`](crate::Capabilities::concurrent_writes), a write is still ordered
    /// against every use of the buffer, and conflicts with every guard of it.
    ///
    /// ```
    /// # use streamexec::{Claims, Grid};
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// # let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// # // SAFETY: the source is our own.
    /// # let scale = unsafe { executor.compile(streamexec::Source::portable(source))? }.kernel("scale")?;
    /// let (x, claims) = (stream.upload(&[1.0f32, 2.0, 3.0])?, Claims::new().write(0..2));
    /// // SAFETY: `scale` touches the first `n` elements, which are claimed.
    /// unsafe { stream.launch(&scale, Grid::cover(2), (3.0f32, x.write().claiming(&claims), 2u32))? };
    /// assert_eq!(*x.view(2..)?.map()?, [3.0]); // does not wait for the kernel
    /// assert_eq!(stream.download(&x)?, [3.0, 6.0, 3.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[must_use]
    pub fn claiming(self, claims: &'a Claims) -> Self {
        Self { claims: Some(claims), ..self }
    }

    pub(crate) fn check_claims(&self) -> Result<()> {
        match (self.claims, self.kind) {
            (None, _) => Ok(()),
            (Some(claims), Kind::Buffer { view, mode, describe, .. }) => {
                claims.check(view, mode, describe().size)
            }
            (Some(_), _) => Err(invalid!("has claims, but is no buffer")),
        }
    }

    /// The most that [`visit_uses`](Self::visit_uses) visits.
    #[inline]
    pub(crate) fn max_uses(&self) -> usize {
        1 + self.claims.map_or(0, Claims::len)
    }

    /// Visits the bytes of its buffer's block that the command uses. Its claims must have been checked.
    pub(crate) fn visit_uses(&self, mut visit: impl FnMut(&'a View, Range<usize>, Mode)) {
        let Kind::Buffer { view, mode, describe, .. } = self.kind else { return };
        match self.claims {
            _ if view.len == 0 => {}
            None => visit(view, view.range(), mode),
            Some(claims) => {
                let mut ranges = claims.bytes(view, describe().size).peekable();
                if ranges.peek().is_none() {
                    // The backend is given the memory even so. No other use can name this byte, so
                    // a read of it orders nothing, and keeps the block until the command has run.
                    visit(view, usize::MAX - 1..usize::MAX, Mode::Read);
                }
                ranges.for_each(|(bytes, mode)| visit(view, bytes, mode));
            }
        }
    }

    #[inline]
    pub(crate) fn buffer(&self) -> Option<(&'a View, Mode)> {
        match self.kind {
            Kind::Buffer { view, mode, .. } => Some((view, mode)),
            _ => None,
        }
    }
}

#[inline]
fn padded<const N: usize>(bytes: [u8; N]) -> [u8; 8] {
    let mut all = [0; 8];
    all[..N].copy_from_slice(&bytes);
    all
}

impl fmt::Debug for Arg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Scalar(scalar, _) => write!(f, "{scalar}"),
            Kind::Size(size) => write!(f, "the usize {size}"),
            Kind::Bytes(bytes) => write!(f, "a value of {} bytes", bytes.len()),
            Kind::Shared(bytes) => write!(f, "{bytes} bytes of shared memory"),
            Kind::Buffer { mode, describe, .. } => {
                let to = if mode == Mode::Read { "read" } else { "write" };
                write!(f, "a buffer of {} to {to}", describe().name)
            }
        }
    }
}

macro_rules! scalar_args {
    ($($rust:ty => $scalar:ident),*) => {$(
        impl From<$rust> for Arg<'_> {
            #[inline]
            fn from(value: $rust) -> Self {
                Self::new(Kind::Scalar(ScalarType::$scalar, padded(value.to_ne_bytes())))
            }
        }
    )*};
}
scalar_args!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64,
    i64 => I64, f32 => F32, f64 => F64);

impl From<usize> for Arg<'_> {
    #[inline]
    fn from(value: usize) -> Self {
        Self::new(Kind::Size(value as u64))
    }
}

impl<T: Pod> Buffer<T> {
    /// This buffer as an argument that the kernel only reads.
    #[inline]
    pub fn read(&self) -> Arg<'_> {
        Arg::new(Kind::Buffer {
            view: &self.view,
            mode: Mode::Read,
            element: ScalarType::of::<T>(),
            describe: Element::of::<T>,
        })
    }

    /// This buffer as an argument that the kernel may read and write.
    ///
    /// ```
    /// # use streamexec::{ErrorKind, Grid};
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// # let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// # // SAFETY: the source is our own.
    /// # let scale = unsafe { executor.compile(streamexec::Source::portable(source))? }.kernel("scale")?;
    /// let x = stream.upload(&[1.0f32])?;
    /// // SAFETY: `scale` touches the first `n` elements of `x`.
    /// let launch = |x| unsafe { stream.launch(&scale, Grid::cover(1), (3.0f32, x, 1u32)) };
    /// launch(x.write())?;
    /// // The parameter is `float *x`, not `const float *x`.
    /// assert_eq!(launch(x.read()).unwrap_err().kind(), ErrorKind::InvalidArgument);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    #[inline]
    pub fn write(&self) -> Arg<'_> {
        let element = ScalarType::of::<T>();
        Arg::new(Kind::Buffer {
            view: &self.view,
            mode: Mode::Update,
            element,
            describe: Element::of::<T>,
        })
    }
}
