//! The generator, and what a provider of it is asked for.

use streamexec_core::{Arg, Buffer, Grid, Kernel, PluginKind, Result, Stream, Variable};

/// What a provider of `rng` implements. Users call [`Philox`]'s methods.
///
/// [`Stream::plugin`] has an example of how a provider is registered.
pub trait Rng: Send + Sync {
    /// Queues the filling of a buffer with numbers.
    ///
    /// # Errors
    /// The buffer is of another device, or is mapped.
    fn generate(&self, stream: &Stream, draw: &Draw) -> Result<()>;
}

impl PluginKind for dyn Rng {
    const NAME: &str = "rng";
}

/// The numbers that a provider is asked for.
#[derive(Debug)]
#[non_exhaustive]
pub struct Draw {
    /// Where they start.
    pub generator: Philox,
    /// What they are.
    pub distribution: Distribution,
    /// It gets the bits of `f32`s, unless they are [`Bits`](Distribution::Bits).
    pub output: Buffer<u32>,
}

/// What is made of the generator's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Distribution {
    /// The words themselves.
    Bits,
    /// A word's top 24 bits, over 2^24.
    Uniform,
    /// The Box–Muller transform of each pair: the first word's top 24 bits, plus one, give the
    /// radius, and the second's the angle. The cosine comes first.
    Normal,
}

/// A position in the output of Philox4x32-10, whose every counter gives four words.
///
/// Element `i` of a buffer is made of word `offset + i`, so integers and uniforms are the same on
/// every device and however the work is split. Normals can differ in their last bits.
///
/// ```
/// # use streamexec::plugins::rng::Philox;
/// let stream = streamexec::open("host")?.stream()?;
/// let words = stream.alloc(2)?;
/// Philox::new(0).with_offset(1).bits(&stream, &words)?;
/// assert_eq!(stream.download(&words)?, [0xe169c58d, 0xbc57ac4c]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Philox {
    /// The key, with its first word in the low bits.
    pub seed: u64,
    /// The counter of word 0, with its first word in the low bits.
    pub counter: u128,
    /// The first word to use.
    pub offset: Variable<u64>,
}

impl Philox {
    /// The start of a seed's output.
    pub fn new(seed: u64) -> Self {
        Self { seed, counter: 0, offset: 0.into() }
    }

    /// Sets the first word to use. A graph can change a [`Variable`], and any value is sound.
    ///
    /// ```
    /// # use streamexec::plugins::rng::Philox;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let (all, tail) = (stream.alloc(8)?, stream.alloc(3)?);
    /// Philox::new(7).bits(&stream, &all)?;
    /// Philox::new(7).with_offset(5).bits(&stream, &tail)?;
    /// assert_eq!(stream.download(&tail)?, stream.download(&all)?[5..]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_offset(mut self, offset: impl Into<Variable<u64>>) -> Self {
        self.offset = offset.into();
        self
    }

    /// Sets the counter of word 0. Counters that differ in their high 64 bits give separate sequences.
    pub fn with_counter(mut self, counter: u128) -> Self {
        self.counter = counter;
        self
    }

    /// Fills a buffer with the words themselves.
    ///
    /// # Errors
    /// The buffer is of another device, or the device has no provider.
    ///
    /// ```
    /// # use streamexec::plugins::rng::Philox;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let words = stream.alloc(4)?;
    /// Philox::new(0).bits(&stream, &words)?;
    /// assert_eq!(stream.download(&words)?, [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn bits(&self, stream: &Stream, out: &Buffer<u32>) -> Result<()> {
        self.draw(stream, Distribution::Bits, out.clone())
    }

    /// Fills a buffer with numbers that are uniform in `[0, 1)`.
    ///
    /// # Errors
    /// As for [`bits`](Self::bits).
    ///
    /// ```
    /// # use streamexec::plugins::rng::Philox;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let x = stream.alloc(1)?;
    /// Philox::new(0).uniform(&stream, &x)?;
    /// // The top 24 bits of this seed's first word, 0x6627e8d5.
    /// assert_eq!(stream.download(&x)?, [0x6627e8 as f32 / (1 << 24) as f32]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn uniform(&self, stream: &Stream, out: &Buffer<f32>) -> Result<()> {
        self.draw(stream, Distribution::Uniform, out.cast()?)
    }

    /// Fills a buffer with normally distributed numbers of mean 0 and variance 1.
    ///
    /// # Errors
    /// As for [`bits`](Self::bits).
    ///
    /// ```
    /// # use streamexec::plugins::rng::Philox;
    /// # let stream = streamexec::open("host")?.stream()?;
    /// let x = stream.alloc(4096)?;
    /// Philox::new(7).normal(&stream, &x)?;
    /// let variance = stream.download(&x)?.iter().map(|x| x * x).sum::<f32>() / 4096.0;
    /// assert!((variance - 1.0).abs() < 0.1);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn normal(&self, stream: &Stream, out: &Buffer<f32>) -> Result<()> {
        self.draw(stream, Distribution::Normal, out.cast()?)
    }

    fn draw(&self, stream: &Stream, distribution: Distribution, output: Buffer<u32>) -> Result<()> {
        stream
            .plugin::<dyn Rng>()?
            .generate(stream, &Draw { generator: *self, distribution, output })
    }
}

/// Either of our providers. Its kernel takes what the one in `portable.c` does. A device keeps one
/// resource of each type, so the two are different types.
pub(super) struct Launcher<const IS_PORTABLE: bool>(pub Kernel);

impl<const IS_PORTABLE: bool> Rng for Launcher<IS_PORTABLE> {
    fn generate(&self, stream: &Stream, draw: &Draw) -> Result<()> {
        let (from, kind, out) = (draw.generator, draw.distribution, &draw.output);
        let (low, high) = (from.counter as u64, (from.counter >> 64) as u64);
        let args =
            (out.write(), out.len(), kind as u32, from.seed, low, high, Arg::from(from.offset));
        // SAFETY: each counter's words go to elements of their own, and none past the length.
        unsafe { stream.launch(&self.0, Grid::cover(out.len().div_ceil(4)), args) }
    }
}
