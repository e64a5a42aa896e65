//! Describes a matrix multiplication (GEMM), and checks it against its buffers.

use std::fmt;

use half::{bf16, f16};
use streamexec_core::bytemuck::Pod;
use streamexec_core::{Buffer, Result, ScalarType, Stream};

use super::product::{Blas, Matrix, Product};
use crate::support::invalid;

mod sealed {
    use streamexec_core::ScalarType;

    pub trait Element {
        #[doc(hidden)]
        const TYPE: ScalarType;
    }

    /// It names `C` too, or another crate could have results written past the end of its own type.
    pub trait Into<C>: Element {
        #[doc(hidden)]
        const OUTPUT: ScalarType;
    }
}

/// An input type of a GEMM whose output type is `C`: any float with itself, and half floats with
/// `f32`.
pub trait GemmInto<C>: Pod + sealed::Into<C> {}

macro_rules! elements {
    ($($input:ty: $name:ident => $($output:ty),+;)*) => {$(
        impl sealed::Element for $input {
            const TYPE: ScalarType = ScalarType::$name;
        }
        $(impl GemmInto<$output> for $input {}
        impl sealed::Into<$output> for $input {
            const OUTPUT: ScalarType = <$output as sealed::Element>::TYPE;
        })+
    )*};
}

elements! {
    f16: F16 => f16, f32;
    bf16: Bf16 => bf16, f32;
    f32: F32 => f32;
    f64: F64 => f64;
}

/// `C = alpha A B + beta C`, where A has `m` rows of `k` elements and B has `k` rows of `n`.
///
/// Matrices are row-major, and dense unless you set leading dimensions or strides. Sums accumulate
/// in `f32`, or in `f64` for that type. Where `beta` is 0, what C held does not matter, even if it
/// was NaN.
///
/// ```
/// # use streamexec::plugins::blas::Gemm;
/// let stream = streamexec::open("host")?.stream()?;
/// let (x, weights) = (stream.upload(&[1.0f32, 2.0])?, stream.upload(&[1.0f32, 0.0, 1.0, 1.0])?);
/// let y = stream.upload(&[100.0f32, 200.0])?;
/// Gemm::new(1, 2, 2).transpose_b().with_beta(1.0).run(&stream, &x, &weights, &y)?;
/// assert_eq!(stream.download(&y)?, [101.0, 203.0]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gemm {
    sizes: [usize; 3],
    transposed: [bool; 3],
    leading: Option<[usize; 3]>,
    batches: usize,
    strides: Option<[usize; 3]>,
    factors: [f64; 2],
    allow_tf32: bool,
    any_size: bool,
}

impl Gemm {
    /// `C = A B`.
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        let (transposed, leading, strides, allow_tf32, any_size) = Default::default();
        Self {
            sizes: [m, n, k],
            transposed,
            leading,
            batches: 1,
            strides,
            factors: [1.0, 0.0],
            allow_tf32,
            any_size,
        }
    }

    /// Takes A as transposed: its buffer has `k` rows of `m`.
    pub fn transpose_a(mut self) -> Self {
        self.transposed[0] = true;
        self
    }

    /// Takes B as transposed: its buffer has `n` rows of `k`.
    pub fn transpose_b(mut self) -> Self {
        self.transposed[1] = true;
        self
    }

    /// Sets the leading dimensions: the elements from one row to the next in the buffers of A, B
    /// and C.
    ///
    /// ```
    /// # use streamexec::plugins::blas::Gemm;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// // A is the first two columns of a matrix of three.
    /// let (a, b) = (stream.upload(&[1.0f32, 2.0, 9.0, 3.0, 4.0, 9.0])?, stream.upload(&[10.0, 1.0])?);
    /// let c = stream.alloc::<f32>(2)?;
    /// Gemm::new(2, 1, 2).with_leading(3, 1, 1).run(&stream, &a, &b, &c)?;
    /// assert_eq!(stream.download(&c)?, [12.0, 34.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_leading(mut self, a: usize, b: usize, c: usize) -> Self {
        self.leading = Some([a, b, c]);
        self
    }

    /// Sets the factor of A B. With 0, neither is read.
    pub fn with_alpha(mut self, alpha: f64) -> Self {
        self.factors[0] = alpha;
        self
    }

    /// Sets the factor of C.
    pub fn with_beta(mut self, beta: f64) -> Self {
        self.factors[1] = beta;
        self
    }

    /// Makes it a batch of this many GEMMs, whose matrices follow each other in their buffers.
    ///
    /// ```
    /// # use streamexec::plugins::blas::Gemm;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// // Two dot products, of two elements each.
    /// let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
    /// let (b, c) = (stream.upload(&[1.0, 1.0, 10.0, 10.0])?, stream.alloc::<f32>(2)?);
    /// Gemm::new(1, 1, 2).with_batches(2).run(&stream, &a, &b, &c)?;
    /// assert_eq!(stream.download(&c)?, [3.0, 70.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_batches(mut self, batches: usize) -> Self {
        self.batches = batches;
        self
    }

    /// Sets the batch strides: the elements from one matrix to the next of A, B and C. A stride of
    /// 0 makes the whole batch share that input. The batches of C lie one after another, or side by
    /// side within its rows.
    ///
    /// ```
    /// # use streamexec::plugins::blas::Gemm;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// // Both GEMMs of the batch use the same B.
    /// let (a, b) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, stream.upload(&[10.0, 1.0])?);
    /// let c = stream.alloc::<f32>(2)?;
    /// Gemm::new(1, 1, 2).with_batches(2).with_strides(2, 0, 1).run(&stream, &a, &b, &c)?;
    /// assert_eq!(stream.download(&c)?, [12.0, 34.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_strides(mut self, a: usize, b: usize, c: usize) -> Self {
        self.strides = Some([a, b, c]);
        self
    }

    /// Lets a device round inputs of `f32` to TF32, which has 10 bits of fraction, to gain speed.
    pub fn allow_tf32(mut self) -> Self {
        self.allow_tf32 = true;
        self
    }

    /// Says that GEMMs of these types and transposes will follow with other sizes, as when a
    /// sequence's length varies. A provider that compiles kernels then compiles the kernels for all
    /// sizes now.
    pub fn any_size(mut self) -> Self {
        self.any_size = true;
        self
    }

    /// Queues the GEMM with the stream's provider of `blas`.
    ///
    /// # Errors
    /// A matrix overruns its buffer or is on another device, or C overlaps itself or an input. For
    /// overlap, each matrix covers everything from its first element to its last.
    ///
    /// ```
    /// # use streamexec::plugins::blas::Gemm;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
    /// let (b, c) = (stream.upload(&[5.0, 6.0, 7.0, 8.0])?, stream.alloc::<f32>(4)?);
    /// Gemm::new(2, 2, 2).run(&stream, &a, &b, &c)?;
    /// assert_eq!(stream.download(&c)?, [19.0, 22.0, 43.0, 50.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn run<T: GemmInto<C>, C: Pod>(
        &self,
        stream: &Stream,
        a: &Buffer<T>,
        b: &Buffer<T>,
        c: &Buffer<C>,
    ) -> Result<()> {
        self.queue(stream, (a, b, c), [T::TYPE, T::TYPE, T::OUTPUT])
    }

    /// Like [`run`](Self::run), for activations of `f32` and weights of `f16` or `bf16`. Neither is
    /// rounded to the other's type.
    ///
    /// # Errors
    /// As for `run`.
    ///
    /// ```
    /// # use streamexec::plugins::blas::Gemm;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// use streamexec::plugins::bf16;
    ///
    /// let x = stream.upload(&[1001.0f32, 1.0])?; // 1001 does not fit a bf16
    /// let (weights, y) = (stream.upload(&[2.0, 0.5].map(bf16::from_f32))?, stream.alloc(1)?);
    /// Gemm::new(1, 1, 2).run_mixed(&stream, &x, &weights, &y)?;
    /// assert_eq!(stream.download(&y)?, [2002.5]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn run_mixed<W: GemmInto<f32>>(
        &self,
        stream: &Stream,
        a: &Buffer<f32>,
        b: &Buffer<W>,
        c: &Buffer<f32>,
    ) -> Result<()> {
        self.queue(stream, (a, b, c), [ScalarType::F32, W::TYPE, ScalarType::F32])
    }

    fn queue<A: Pod, B: Pod, C: Pod>(
        &self,
        stream: &Stream,
        (a, b, c): (&Buffer<A>, &Buffer<B>, &Buffer<C>),
        [input, weights, output]: [ScalarType; 3],
    ) -> Result<()> {
        let ([m, n, k], [alpha, beta]) = (self.sizes, self.factors);
        let check = || {
            let matrices = [
                self.matrix(stream, 0, a)?,
                self.matrix(stream, 1, b)?,
                self.matrix(stream, 2, c)?,
            ];
            self.check_output(&matrices).map(|()| matrices)
        };
        let executor = stream.executor();
        let matrices = check()
            .map_err(|error| error.during(format_args!("multiply matrices on {executor}")))?;
        let (blas, Self { batches, allow_tf32, any_size, .. }) =
            (stream.plugin::<dyn Blas>()?, *self);
        if matrices[2].bytes.is_empty() {
            return Ok(());
        }
        let _range = stream.range(fmt::from_fn(|f| {
            let [op_a, op_b, _] = self.transposed.map(|is| if is { 'T' } else { 'N' });
            write!(f, "gemm m={m} n={n} k={k} {op_a}{op_b} {input}*{weights}")?;
            if batches > 1 { write!(f, " batches={batches}") } else { Ok(()) }
        }));
        let k = if alpha == 0.0 { 0 } else { k };
        let product = Product {
            m,
            n,
            k,
            batches,
            alpha,
            beta,
            input,
            weights,
            output,
            allow_tf32,
            any_size,
            matrices,
        };
        if input == weights {
            blas.gemm(stream, &product)
        } else {
            blas.gemm_mixed(stream, &product)
        }
    }

    fn matrix<T: Pod>(&self, stream: &Stream, which: usize, buffer: &Buffer<T>) -> Result<Matrix> {
        let ([m, n, k], name, transposed) =
            (self.sizes, ["A", "B", "C"][which], self.transposed[which]);
        let (rows, columns) = [(m, k), (k, n), (m, n)][which];
        let (rows, width) = if transposed { (columns, rows) } else { (rows, columns) };
        if !buffer.executor().shares_context(stream.executor()) {
            return Err(invalid(format_args!(
                "{name} is on {}, which is another context",
                buffer.executor()
            )));
        }
        let leading = self.leading.map_or(width, |all| all[which]);
        if leading < width {
            let cause =
                format!("the leading dimension of {name} is {leading}, but its rows have {width}");
            return Err(invalid(cause));
        }
        let stride = self.strides.map_or(rows.saturating_mul(leading), |all| all[which]);
        let last_offset =
            |count: usize, step: usize| (count as u128 - 1).saturating_mul(step as u128);
        let span = match [rows, width, self.batches].contains(&0) {
            true => 0,
            false => last_offset(self.batches, stride)
                .saturating_add(last_offset(rows, leading) + width as u128),
        };
        if span > buffer.len() as u128 {
            return Err(invalid(format_args!(
                "{name} spans {span} elements, but its buffer has {}",
                buffer.len()
            )));
        }
        // A stride that is never used may be any number, which a library would not accept.
        let leading = if rows > 1 && span > 0 { leading } else { width.max(1) };
        let stride = if self.batches > 1 && span > 0 { stride } else { 0 };
        Ok(Matrix { bytes: buffer.view(..span as usize)?.cast()?, transposed, leading, stride })
    }

    fn check_output(&self, [a, b, c]: &[Matrix; 3]) -> Result<()> {
        if let Some((name, _)) =
            [("A", a), ("B", b)].iter().find(|(_, own)| own.bytes.overlaps(&c.bytes))
        {
            return Err(invalid(format_args!("C overlaps {name}")));
        }
        let [m, n, _] = self.sizes;
        let is_disjoint = self.batches < 2
            || c.bytes.is_empty()
            || c.stride >= (m - 1) * c.leading + n
            || c.stride >= n && c.leading >= (self.batches - 1) * c.stride + n;
        is_disjoint.then_some(()).ok_or_else(|| invalid("the batches of C overlap"))
    }
}
