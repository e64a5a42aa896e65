//! Access to the driver's own contexts, streams and memory handles.

use std::ffi::c_void;
use std::sync::Arc;

use bytemuck::Pod;

use super::handle::{Stream, only_records};
use crate::contract::module::Argument;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::executor::Executor;
use crate::graph::node::Node;
use crate::kernel::args::Arg;
use crate::kernel::bind::{accesses_of, bind_owned, check_claims};
use crate::kernel::list::Args;
use crate::memory::buffer::Buffer;
use crate::order::command::{Arguments, Command, NativeWork, Work};

/// What a [native call](Stream::native) is given. Arguments are numbered from 0.
#[derive(Debug)]
pub struct NativeCall<'a> {
    stream: *mut c_void,
    arguments: &'a [Argument<'a>],
}

/// A buffer as the driver knows it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NativeBuffer {
    /// Its allocation: a `CUdeviceptr`, or a `cl_mem`. An empty buffer's is null.
    pub handle: *mut c_void,
    /// How many bytes into that it starts.
    pub offset: usize,
    /// Its length in bytes.
    pub len: usize,
}

impl NativeCall<'_> {
    /// The stream on which to queue the work: a `CUstream`, or a `cl_command_queue`.
    pub fn stream(&self) -> *mut c_void {
        self.stream
    }

    /// A buffer, which in a graph is the one that is bound now.
    ///
    /// # Errors
    /// The argument is no buffer.
    pub fn buffer(&self, argument: usize) -> Result<NativeBuffer> {
        match self.arguments.get(argument) {
            Some(Argument::Read(at) | Argument::Write(at)) => {
                Ok(NativeBuffer { handle: at.memory.handle(), offset: at.offset, len: at.len })
            }
            Some(Argument::Empty) => {
                Ok(NativeBuffer { handle: std::ptr::null_mut(), offset: 0, len: 0 })
            }
            _ => Err(invalid!("argument {argument} is no buffer")),
        }
    }

    /// A scalar, which in a graph may be a [`Variable`](crate::Variable).
    ///
    /// # Errors
    /// The argument is no value of that size.
    pub fn scalar<T: Pod>(&self, argument: usize) -> Result<T> {
        let bytes = match self.arguments.get(argument) {
            Some(Argument::Value(bytes)) => bytemuck::try_pod_read_unaligned(bytes).ok(),
            _ => None,
        };
        bytes.ok_or_else(|| invalid!("argument {argument} is no {}", std::any::type_name::<T>()))
    }
}

impl Executor {
    /// The driver's context: a `CUcontext`, a `cl_context`, or null where there is no such thing.
    /// It is valid for as long as this executor.
    pub fn native_context(&self) -> *mut c_void {
        if crate::fork::in_child() { std::ptr::null_mut() } else { self.context().backend.handle() }
    }

    /// Runs `call` with the driver's context current on this thread, where the driver has that
    /// notion, and then restores the previous one. `call` must not use this library.
    ///
    /// # Errors
    /// Those of `call`, or its panic.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// let is_null = executor.native_context().is_null();
    /// let answer = executor.with_native_context(|| Ok(42))?; // call the driver in here
    /// assert_eq!((is_null, answer), (true, 42)); // the host has no driver's context
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub fn with_native_context<R>(&self, call: impl FnOnce() -> Result<R>) -> Result<R> {
        self.check()?;
        let (mut call, mut result) = (Some(call), None);
        self.context().backend.enter(&mut || result = call.take().map(Error::catch_panic))?;
        result.unwrap_or_else(|| Err(invalid!("the backend did not make the call")))?
    }
}

impl Stream {
    /// Lets `call` queue work on the driver's own stream, as one command that is ordered by its
    /// buffers. Its error or panic fails the stream.
    ///
    /// It runs with the context current: at once, or on a helper thread if the stream is held back.
    /// In a graph it runs at each replay, or just once where the driver captures what it queues.
    ///
    /// The queued work may wait for other ranks, as NCCL's does. If it cannot, use
    /// [`native_nonblocking`](Self::native_nonblocking), which takes less memory and fewer events.
    ///
    /// # Errors
    /// The backend has no native streams, or a buffer is mapped or of another device.
    ///
    /// # Safety
    /// The work must all go on the stream that `call` is given, touch only these buffers or what
    /// they [claim](crate::Arg::claiming), and write only the buffers given with
    /// [`write`](crate::Buffer::write). `call` runs under this stream's lock, so it must not use
    /// this library or wait for long. In a graph, all this must hold at every replay, with any
    /// buffers of the same lengths.
    ///
    /// ```
    /// # let executor = streamexec::open("host")?;
    /// # let stream = executor.stream()?;
    /// let x = stream.zeros::<f32>(16)?;
    /// // SAFETY: the call queues no work. A real one would queue it on `call.stream()`.
    /// let queued = unsafe {
    ///     stream.native("inspect", (x.write(), 2.0f32), |call| {
    ///         assert_eq!((call.buffer(0)?.len, call.scalar::<f32>(1)?), (64, 2.0));
    ///         Ok(())
    ///     })
    /// };
    /// // CUDA and OpenCL have native streams, and the host has none.
    /// assert_eq!(queued.is_ok(), executor.description().capabilities.native_calls);
    /// # Ok::<(), streamexec::Error>(())
    /// ```
    pub unsafe fn native<'a>(
        &self,
        name: &str,
        args: impl Args<'a>,
        call: impl Fn(&NativeCall<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        self.submit_native(name, args.into_list().as_ref(), true, call)
    }

    /// Like [`native`](Self::native), for work that waits for no other thread or rank, such as a
    /// call of cuBLAS. It counts as sure to finish, as a kernel does: this stream reuses the memory
    /// that is freed behind it, and a full pool or stream waits for it however long it takes.
    ///
    /// # Errors
    /// As for `native`.
    ///
    /// # Safety
    /// As for `native`.
    pub unsafe fn native_nonblocking<'a>(
        &self,
        name: &str,
        args: impl Args<'a>,
        call: impl Fn(&NativeCall<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        self.submit_native(name, args.into_list().as_ref(), false, call)
    }

    /// Whether another library could use this executor's memory on this stream.
    pub(crate) fn check_foreign_use(&self, executor: &Executor, operation: &str) -> Result<()> {
        let error = match self.recorder() {
            Some(_) => only_records(),
            None if std::ptr::eq(self.executor().status(), executor.status()) => return Ok(()),
            None => invalid!("the buffer is on {executor}, which is another context"),
        };
        Err(self.report(error, operation))
    }

    /// Counts all that the driver's stream has so far as a use of these bytes: a write, unless they
    /// are frozen. That is another library's work, which may wait for other ranks. This never waits.
    pub(crate) fn note_foreign_use(&self, bytes: &Buffer<u8>, for_guard: bool) -> Result<()> {
        let arg = if bytes.is_frozen() { bytes.read() } else { bytes.write() };
        let accesses = accesses_of(&[arg], self.timeline());
        let run = Box::new(|_, _: &[Argument<'_>]| Ok(()));
        let call = Arc::new(NativeWork { name: "DLPack".into(), may_block: true, run });
        let work = Work::Native { call, arguments: Arguments::Owned(Vec::new()) };
        self.queue().submit(Command { for_guard, ..Command::new(work, &accesses) })?.check()
    }

    fn submit_native(
        &self,
        name: &str,
        args: &[Arg<'_>],
        may_block: bool,
        call: impl Fn(&NativeCall<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let executor = self.executor().clone();
        let report = |error| self.report(error, format_args!("call {name}"));
        if !executor.description().capabilities.native_calls {
            let error = Error::new(ErrorKind::Unsupported, "the backend has no native streams");
            return Err(report(error.with_fix("on the host, launch a closure")));
        }
        let operation = format!("call {name}");
        let run = move |stream, arguments: &[Argument<'_>]| {
            let called = executor.with_native_context(|| call(&NativeCall { stream, arguments }));
            called.map_err(|error| error.during(&operation))
        };
        let call = Arc::new(NativeWork { name: name.into(), may_block, run: Box::new(run) });
        if let Some(recorder) = self.recorder() {
            return check_claims(args)
                .and_then(|()| recorder.add(Node::native(call, args)))
                .map_err(report);
        }
        let kept = bind_owned(self.executor(), args, None).map_err(report)?;
        let accesses = accesses_of(args, self.timeline());
        let work = Work::Native { call: call.clone(), arguments: Arguments::Owned(kept) };
        self.submit(Command::new(work, &accesses))?.check()
    }
}
