//! A graph, and its bindings.

use std::fmt;
use std::sync::Arc;

use crate::sync::{Mutex, rank};
use bytemuck::Pod;

use super::recorder::Recorder;
use super::state::{Ready, State};
use crate::error::{Result, invalid};
use crate::executor::Executor;
use crate::fork::{self, ParentOwned};
use crate::kernel::variable::{Scalar, Variable};
use crate::memory::view::AnyBuffer;

/// Commands that were [recorded](Executor::graph) once, to [replay](crate::Stream::replay) on any
/// stream of their device. It keeps their buffers and kernels alive, and can be dropped at any time.
///
/// Where the backend has graphs of its own, such as CUDA's, a replay is one of those. For some
/// replays after a [`bind`](Self::bind) or a [`set`](Self::set), the commands that have ever
/// changed run one by one, and only the runs of commands between them are the backend's graphs.
///
/// ```
/// let executor = streamexec::open("host")?;
/// let stream = executor.stream()?;
/// let (x, y, z) = (stream.upload(&[1, 2])?, stream.alloc(2)?, stream.upload(&[3, 4])?);
/// let graph = executor.graph(|recording| recording.copy(&x, &y))?;
/// stream.replay(&graph)?;
/// assert_eq!(stream.download(&y)?, [1, 2]);
/// graph.bind(&x, &z)?;
/// stream.replay(&graph)?;
/// assert_eq!(stream.download(&y)?, [3, 4]);
/// # Ok::<(), streamexec::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph(Arc<Inner>);

struct Inner {
    state: ParentOwned<Mutex<State, { rank::GRAPH }>>,
    executor: Executor,
}

impl Graph {
    pub(crate) fn new(executor: &Executor, recorder: &Recorder) -> Result<Self> {
        let (nodes, private) = recorder.finish()?;
        let state = ParentOwned::new(Mutex::new(State::new(executor, nodes, private)?));
        Ok(Self(Arc::new(Inner { state, executor: executor.clone() })))
    }

    pub(crate) fn ready(&self) -> Result<Ready> {
        self.0.state.lock().ready(self.executor())
    }

    /// Whether a replay is now one graph of the backend's own, such as CUDA's.
    #[doc(hidden)]
    pub fn is_native(&self) -> bool {
        !fork::in_child() && self.0.state.lock().is_native()
    }

    /// Makes later replays use `other` wherever the recording used `recorded`, or a view within it.
    /// `recorded` always names what was recorded, so two buffers can be swapped.
    ///
    /// # Errors
    /// The two differ in length, alignment or device. Or the graph does not use `recorded`, uses it
    /// as a part of a larger view, or uses it [indirectly](crate::Arg::indirect). A replay fails if
    /// the bindings make a command's output overlap its input in a way that was not recorded.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let (recorded, other) = (stream.zeros::<u32>(2)?, stream.zeros::<u32>(2)?);
    /// let graph = executor.graph(|recording| recording.fill(&recorded, 7))?;
    /// graph.bind(&recorded, &other)?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&recorded)?, [0, 0]);
    /// assert_eq!(stream.download(&other)?, [7, 7]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn bind<T: Pod, B: AnyBuffer<T>>(&self, recorded: &B, other: &B) -> Result<()> {
        self.executor().check()?;
        let (recorded, other) = (recorded.as_view(), other.as_view());
        let bound = match [recorded, other].map(|view| view.len / size_of::<T>()) {
            [was, is] if was != is => {
                Err(invalid!("the recorded buffer has {was} elements, the other {is}"))
            }
            _ if !other.executor().shares_context(self.executor()) => Err(invalid!(
                "the other buffer is of {}, which is another context",
                other.executor()
            )),
            [0, _] => Ok(()),
            _ => self.0.state.lock().bind(recorded, other),
        };
        bound.map_err(|error| self.executor().status().report(error, "bind a graph's buffer"))
    }

    /// Gives a variable another value in later replays.
    ///
    /// # Errors
    /// The graph was not recorded with that variable.
    ///
    /// # Safety
    /// Each launch that has the variable must be as sound with this value as with the recorded one.
    ///
    /// ```
    /// # use streamexec::{Grid, Variable};
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// # let source = "KERNEL void scale(float a, float *x, u32 n) { FOR_ALL(i, n) x[i] *= a; }";
    /// # // SAFETY: the source is our own.
    /// # let scale = unsafe { executor.compile(streamexec::Source::portable(source))? }.kernel("scale")?;
    /// let (x, factor) = (stream.upload(&[1.0f32, 2.0])?, Variable::new(2.0f32));
    /// let graph = executor.graph(|recording| {
    ///     // SAFETY: `scale` touches the first `n` elements of `x`.
    ///     unsafe { recording.launch(&scale, Grid::cover(2), (factor, x.write(), x.len())) }
    /// })?;
    /// stream.replay(&graph)?;
    /// // SAFETY: `scale` is sound with any factor.
    /// unsafe { graph.set(factor, 10.0)? };
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&x)?, [20.0, 40.0]);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub unsafe fn set<T: Scalar>(&self, variable: Variable<T>, value: T) -> Result<()> {
        self.executor().check()?;
        let mut value = value.into();
        value.variable = variable.id;
        let set = self.0.state.lock().set(value);
        set.map_err(|error| self.executor().status().report(error, "set a graph's variable"))
    }

    /// The executor that recorded it.
    pub fn executor(&self) -> &Executor {
        &self.0.executor
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph(on {})", self.executor())
    }
}
