//! One thread of a random program.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use streamexec_core::dlpack::{DataType, Tensor};
use streamexec_core::{Buffer, Claims, ErrorKind, Event, Grid, Kernel, Result, Stream};

use super::model::{ModelBuffer, ModelDevice, ModelStream, check_read};
use crate::fixture::{CAUSE, CaseResult, Gate, pattern, refused};

pub(super) struct Worker<'a> {
    pub rng: Rng,
    pub devices: &'a [ModelDevice],
    /// The latest event, and whether its work failed.
    pub events: &'a Mutex<Option<(Event, bool)>>,
    pub commands: u64,
}

impl<'a> Worker<'a> {
    fn pick<T>(&mut self, all: &'a [T]) -> &'a T {
        &all[self.rng.usize(..all.len())]
    }

    /// Mostly the first, so that most dependencies are the backend's to keep.
    fn device(&mut self) -> &'a ModelDevice {
        &self.devices[usize::from(self.rng.u8(..8) == 0)]
    }

    /// Often all, since the same bytes again take a shorter path through core.
    fn len(&mut self, most: usize) -> usize {
        if self.rng.bool() { most } else { self.rng.usize(1..=most) }
    }

    fn range(&mut self, within: usize, len: usize) -> Range<usize> {
        let start = self.rng.usize(..=within - len);
        start..start + len
    }

    pub fn step(&mut self) -> CaseResult {
        if self.rng.u8(..40) == 0 { self.run_beside_stalled_stream() } else { self.command() }
    }

    /// Goes on while a stream that has used and freed memory waits for this very thread. If anything
    /// else comes to wait for that stream, the program hangs.
    fn run_beside_stalled_stream(&mut self) -> CaseResult {
        let executor = &self.device().executor;
        let (stalled, free, len) =
            (executor.stream()?, executor.stream()?, [64, 1000][self.rng.usize(..2)]);
        let _gate = Gate::new(&stalled)?;
        let used = (0..self.rng.usize(..48)).map(|_| stalled.zeros::<u32>(len));
        drop(used.collect::<Result<Vec<_>>>()?);
        (0..4).try_for_each(|_| self.command())?;
        check_read(free.zeros(len).and_then(|zeros| free.download(&zeros)), Some(vec![0; len]))
    }

    fn command(&mut self) -> CaseResult {
        let device = self.device();
        // Half of the work goes to one stream, so that it often follows itself.
        let streams = if self.rng.bool() { &device.streams[..1] } else { &device.streams };
        let modelled = &mut *self.pick(streams).lock();
        let checked = match self.rng.u8(..100) {
            0..12 => self.control_stream(modelled),
            12..50 => self.command_on_one_buffer(modelled, device),
            _ => self.command_on_two_buffers(modelled, device),
        };
        self.commands += std::mem::take(&mut modelled.commands);
        checked
    }

    fn control_stream(&mut self, modelled: &mut ModelStream) -> CaseResult {
        match self.rng.u8(..16) {
            _ if modelled.failed && self.rng.u8(..4) > 0 => {}
            0 => {
                modelled.failed = true;
                // Unlike `panic!`, this prints nothing. A program that aborts could not go on.
                let panics = self.rng.bool() && cfg!(panic = "unwind");
                return modelled.accept(modelled.stream.callback(move || match panics {
                    true => std::panic::resume_unwind(Box::new(CAUSE)),
                    false => Err(CAUSE.into()),
                }));
            }
            1..4 => {
                let pause = Duration::from_micros(self.rng.u64(..300));
                return modelled.accept(modelled.stream.callback(move || {
                    std::thread::sleep(pause);
                    Ok(())
                }));
            }
            4..6 => return modelled.accept(modelled.stream.zeros::<u8>(256 << 10).map(drop)),
            6..8 => {
                let sizes = [(); 8].map(|()| self.rng.usize(1..256 << 10));
                let temporary =
                    |len| modelled.stream.fill(&modelled.stream.executor().alloc(len)?, 1u8);
                return modelled.accept(sizes.into_iter().try_for_each(temporary));
            }
            8..11 => {
                *self.events.lock() = Some((modelled.stream.record()?, modelled.failed));
                return Ok(());
            }
            11..14 => {
                let Some((event, failed)) = self.events.lock().take() else { return Ok(()) };
                modelled.failed |= failed;
                return modelled.accept(modelled.stream.wait(&event));
            }
            14 => _ = modelled.stream.executor().trim()?,
            _ => {}
        }
        *modelled = ModelStream {
            stream: modelled.stream.executor().stream()?,
            failed: false,
            commands: 0,
        };
        Ok(())
    }

    fn command_on_one_buffer(
        &mut self,
        modelled: &mut ModelStream,
        device: &'a ModelDevice,
    ) -> CaseResult {
        let entry = &mut *self.pick(&device.buffers).lock();
        let (all, value, choice) = (entry.model.len(), self.rng.u32(..), self.rng.u8(..16));
        let len = self.len(all);
        let mut range = self.range(all, len);
        if choice < 3 {
            let len = [64, 1000, 5000][self.rng.usize(..3)];
            *entry = ModelBuffer { buffer: modelled.stream.alloc(len)?, model: vec![None; len] };
            range = 0..len;
        }
        let (view, before) = (entry.buffer.view(range.clone())?, entry.read(range.clone()));
        let (model, data) = (&mut entry.model[range], pattern(value, view.len()));
        match choice {
            0 | 3..6 => modelled.write(
                modelled.stream.fill(&view, value),
                model,
                Some(vec![value; view.len()]),
            ),
            1 | 2 | 6..9 => {
                modelled.write(modelled.stream.upload_into(&data, &view), model, Some(data))
            }
            9 => {
                let mut refusal = None;
                let replace = |mut guard: streamexec_core::WriteGuard<u32>| {
                    let old = guard.to_vec();
                    guard[0] = value;
                    refusal = Some(modelled.stream.fill(&view, !value));
                    model[0] = Some(value);
                    old
                };
                check_read(view.map_mut().map(replace), before)?;
                refusal.map_or(Ok(()), |fill| refused(fill, ErrorKind::Busy, "guard"))
            }
            10 => {
                let side = device.executor.stream()?;
                let borrower =
                    move |lent: Result<&[Buffer<u8>]>| side.fill(&lent?[0].cast()?, value);
                // SAFETY: the handle stays in the closure, and is for writing.
                let result = unsafe { modelled.stream.lend("fill", [view.write()], borrower) };
                modelled.write(result, model, before.map(|old| vec![value; old.len()]))
            }
            11 => {
                let frozen = device.executor.stream()?.upload(&data)?;
                frozen.freeze()?;
                let (result, values) = match &device.mix {
                    Some(mix) => (
                        self.mix(modelled, mix, &frozen, &view, len),
                        before.map(|old| mixed(data, old)),
                    ),
                    None => {
                        (self.submit(modelled, |stream| stream.copy(&frozen, &view)), Some(data))
                    }
                };
                modelled.write(result, model, values)
            }
            12 if before.is_some()
                && device.executor.description().capabilities.dlpack_type.is_some() =>
            {
                let tensor = Tensor::new(view.cast()?, DataType::U32, &[view.len()]);
                let managed = tensor.export_to(&modelled.stream)?;
                let refusal = modelled.stream.fill(&view, !value);
                // SAFETY: it is such a tensor, whose deleter follows a version and a pointer.
                unsafe {
                    let deleter = managed.byte_add(8 + size_of::<usize>());
                    deleter.cast::<unsafe extern "C" fn(NonNull<c_void>)>().read()(managed);
                }
                // The consumer's stream counts as having written the tensor.
                modelled.write(Ok(()), model, before)?;
                refused(refusal, ErrorKind::Busy, "guard")
            }
            _ => {
                modelled.commands += 1;
                check_read(modelled.stream.download(&view), before.filter(|_| !modelled.failed))
            }
        }
    }

    fn command_on_two_buffers(
        &mut self,
        modelled: &mut ModelStream,
        device: &'a ModelDevice,
    ) -> CaseResult {
        let mix = device.mix.as_ref().filter(|_| self.rng.bool());
        let [from, to] = [(); 2].map(|()| {
            let device = if mix.is_some() { device } else { self.device() };
            self.pick(&device.buffers)
        });
        let (other, mut target) = match std::ptr::from_ref(from).cmp(&std::ptr::from_ref(to)) {
            std::cmp::Ordering::Equal => (None, to.lock()),
            std::cmp::Ordering::Less => (Some(from.lock()), to.lock()),
            std::cmp::Ordering::Greater => {
                let target = to.lock();
                (Some(from.lock()), target)
            }
        };
        let source = other.as_deref().unwrap_or(&target);
        let len = self.len(source.model.len().min(target.model.len()));
        let (mut read, written) =
            (self.range(source.model.len(), len), self.range(target.model.len(), len));
        if other.is_none() && read.start < written.end && written.start < read.end {
            // Only a kernel may work in place.
            let Some(_) = mix else { return Ok(()) };
            read = written.clone();
        }
        let (x, y) = (source.buffer.view(read.clone())?, target.buffer.view(written.clone())?);
        let is_same_context =
            [&x, &y].iter().all(|it| it.executor().shares_context(&device.executor));
        let (result, values) = match mix {
            None if is_same_context => {
                (self.submit(modelled, |stream| stream.copy(&x, &y)), source.read(read))
            }
            None => (modelled.stream.copy(&x, &y), source.read(read)),
            Some(mix) => {
                let longer =
                    [source.buffer.view(read.start..)?, target.buffer.view(written.start..)?];
                let [x, y] = if self.rng.bool() { [x, y] } else { longer };
                let both = source.read(read).zip(target.read(written.clone()));
                (self.mix(modelled, mix, &x, &y, len), both.map(|(x, y)| mixed(x, y)))
            }
        };
        modelled.write(result, &mut target.model[written], values)
    }

    /// Mixes the first `len` elements, which must be the same or disjoint. It claims no others.
    fn mix(
        &mut self,
        modelled: &ModelStream,
        mix: &Kernel,
        x: &Buffer<u32>,
        y: &Buffer<u32>,
        len: usize,
    ) -> Result<()> {
        let middle = self.rng.usize(..=len);
        let claims =
            [Claims::new().read(0..len), Claims::new().write(middle..len).write(0..middle)];
        let x = if x.len() > len { x.read().claiming(&claims[0]) } else { x.read() };
        let y = if y.len() > len { y.write().claiming(&claims[1]) } else { y.write() };
        // SAFETY: the kernel touches `len` elements of each, and reads an element before it writes it.
        self.submit(modelled, |stream| unsafe { stream.launch(mix, Grid::cover(len), (x, y, len)) })
    }

    /// Submits a command directly, or as a graph.
    fn submit(
        &mut self,
        ModelStream { stream, .. }: &ModelStream,
        command: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        if self.rng.u8(..8) == 0 {
            stream.replay(&stream.executor().graph(command)?)
        } else {
            command(stream)
        }
    }
}

fn mixed(x: Vec<u32>, y: Vec<u32>) -> Vec<u32> {
    x.into_iter().zip(y).map(|(x, y)| y.wrapping_mul(31).wrapping_add(x)).collect()
}
