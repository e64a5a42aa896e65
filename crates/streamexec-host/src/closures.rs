//! Rust closures as kernels.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use streamexec_core::backend::Declaration;
use streamexec_core::{Error, ErrorKind, Result, Source};

use crate::formats;
use crate::group::Group;
use crate::kernel::{Code, HostKernel};
use crate::module::HostModule;

/// Kernels written in Rust, to load as a module of the host.
///
/// A closure runs once for each group, on a worker or on a thread that waits for it, with about
/// 1 MiB of stack or more. Its error or panic fails its stream. It keeps that thread for as long as
/// it runs, so code that blocks belongs in a stream's callback.
///
/// ```
/// # use streamexec::{Grid, host::Closures};
/// let closures = Closures::new().kernel("scale(float a, float *x)", |group| {
///     let (a, x) = (group.scalar::<f32>(0)?, group.cells::<f32>(1)?);
///     x[group.share(x.len())].iter().for_each(|x| x.set(a * x.get()));
///     Ok(())
/// });
/// let executor = streamexec::open("host")?;
/// // SAFETY: loading closures runs nothing.
/// let scale = unsafe { executor.compile(closures)? }.kernel("scale")?;
/// let stream = executor.stream()?;
/// let x = stream.upload(&[1.0f32, 2.0])?;
/// // SAFETY: each group touches only its own share of `x`.
/// unsafe { stream.launch(&scale, Grid::cover(x.len()), (3.0f32, x.write()))? };
/// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Closures(Vec<(String, Code)>);

impl Closures {
    /// No kernels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a kernel. Launches are checked against its declaration, which is written as in
    /// portable source.
    ///
    /// ```
    /// # use streamexec::host::Closures;
    /// let closures = Closures::new()
    ///     .kernel("first(u32 *x)", |_| Ok(()))
    ///     .kernel("second(float a, const float *x)", |_| Ok(()));
    /// // SAFETY: loading closures runs nothing.
    /// let module = unsafe { streamexec::open("host")?.compile(closures)? };
    /// assert_eq!(module.kernel_names(), ["first", "second"]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn kernel(
        mut self,
        declaration: &str,
        closure: impl Fn(&Group<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.0.push((declaration.to_owned(), Code::Closure(Arc::new(closure))));
        self
    }

    pub(crate) fn load(&self) -> Result<HostModule> {
        let mut kernels = BTreeMap::new();
        for (declaration, code) in &self.0 {
            let kernel =
                HostKernel { declaration: Declaration::parse(declaration)?, code: code.clone() };
            if let Some(earlier) = kernels.insert(kernel.declaration.name.clone(), kernel) {
                let cause = format!("two kernels are named {}", earlier.declaration.name);
                return Err(Error::new(ErrorKind::Compile, cause));
            }
        }
        Ok(HostModule { kernels, binary: None, _library: None })
    }
}

impl From<Closures> for Source {
    fn from(closures: Closures) -> Self {
        Self::object(formats::CLOSURES, closures).with_name("closures")
    }
}

impl fmt::Debug for Closures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(declaration, _)| declaration)).finish()
    }
}
