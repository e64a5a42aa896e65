//! What an operator can ask of the device during a run.

use std::cell::{Cell, RefCell};

use anyhow::{Context as _, Result, bail, ensure};
use streamexec::Buffer;

use super::checks::Check;
use crate::kernel::{self, Launcher, Sink};
use crate::tensor::{Number, Storage, Tensor, Type, View, elements};

/// The most elements of an input that gives sizes or axes.
const MAX_SIZES: usize = 1 << 16;

/// What a run leaves behind besides its outputs.
#[derive(Default)]
pub struct SideEffects {
    pub checks: RefCell<Vec<Check>>,
    /// A shape depended on what the device computed, so no graph could repeat the run.
    pub has_downloaded: Cell<bool>,
}

pub struct Context<'a> {
    pub launcher: Launcher<'a>,
    pub side_effects: &'a SideEffects,
    /// The index of the node that is running.
    pub node: usize,
}

/// New memory for a tensor.
pub struct Output {
    pub view: View,
    pub bytes: Buffer<u8>,
}

impl From<Output> for Tensor {
    fn from(output: Output) -> Self {
        output.view.into()
    }
}

impl Context<'_> {
    pub fn alloc(&self, ty: Type, shape: &[usize]) -> Result<Output> {
        let bytes = self.launcher.stream.alloc(elements(shape)? * ty.size())?;
        Ok(Output { view: View::dense(ty, Storage::Device(bytes.clone()), shape)?, bytes })
    }

    /// Computes a tensor into a part of an [`Output`], to whose shape it is broadcast.
    pub fn store(&self, tensor: &Tensor, target: &View) -> Result<()> {
        self.launch(Sink::Store, tensor, target, 0)
    }

    pub fn launch(&self, sink: Sink, tensor: &Tensor, target: &View, axis: usize) -> Result<()> {
        while !kernel::fits(tensor, target.shape.len()) {
            let unfinished = tensor.operands().into_iter().filter(|it| it.as_view().is_none());
            match unfinished.max_by_key(|operand| operand.terms().len()) {
                Some(largest) => drop(self.view(&largest)?),
                None => break,
            }
        }
        self.launcher.launch(sink, tensor, target, axis)
    }

    /// Materialises a tensor, unless it has been already. Shape arithmetic stays on the host.
    pub fn view(&self, tensor: &Tensor) -> Result<View> {
        if tensor.as_view().is_none() && tensor.rank() <= 1 && tensor.is_on_host() {
            tensor.evaluate()?;
        }
        tensor.as_view().map_or_else(|| self.computed(tensor), Ok)
    }

    fn computed(&self, tensor: &Tensor) -> Result<View> {
        let Output { view, .. } = self.alloc(tensor.ty(), tensor.shape())?;
        self.store(tensor, &view)?;
        tensor.resolve(&view);
        Ok(view)
    }

    /// A view on the device whose strides suit a library, and its bytes from its first element on. Dense
    /// strides have to suit.
    pub fn operand(
        &self,
        tensor: &Tensor,
        suits: impl Fn(&View) -> bool,
    ) -> Result<(View, Buffer<u8>)> {
        let view = self.view(tensor)?;
        let is_usable = view.strides.iter().all(|stride| *stride >= 0) && suits(&view);
        let (view, buffer) = match self.launcher.buffer(&view)? {
            Some(buffer) if is_usable => (view, buffer),
            _ => {
                let copy = self.alloc(view.ty, &view.shape)?;
                self.store(tensor, &copy.view)?;
                // What is on the host stays there, where a later node may need it.
                if matches!(view.storage, Storage::Device(_)) {
                    tensor.resolve(&copy.view);
                }
                (copy.view, copy.bytes)
            }
        };
        let start = if view.len() == 0 { 0 } else { view.offset as usize * view.ty.size() };
        Ok((view, buffer.view(start..)?))
    }

    /// Its elements on the device, row by row.
    pub fn dense(&self, tensor: &Tensor) -> Result<Buffer<u8>> {
        let (view, bytes) = self.operand(tensor, View::is_dense)?;
        Ok(bytes.view(..view.len() * view.ty.size())?)
    }

    pub fn reshape(&self, tensor: &Tensor, shape: &[usize]) -> Result<View> {
        let view = self.view(tensor)?;
        ensure!(
            elements(shape)? == view.len(),
            "a tensor of the shape {:?} cannot take the shape {shape:?}",
            view.shape
        );
        match view.reshaped(shape) {
            Some(view) => Ok(view),
            None if tensor.is_on_host() => View::on_host(view.ty, shape, tensor.evaluate()?),
            None => View::dense(view.ty, Storage::Device(self.dense(tensor)?), shape),
        }
    }

    /// Reduces these axes, which are in ascending order, to a size of 1. The result has the wide type.
    pub fn reduce(&self, sink: Sink, tensor: &Tensor, axes: &[usize]) -> Result<Tensor> {
        let (tensor, ty) = (tensor.cast(tensor.ty().wide()), tensor.ty().wide());
        let Some(&last) = axes.last() else { return Ok(tensor) };
        // Neighbouring axes are reduced as one.
        let run = axes.iter().rev().zip((0..=last).rev()).take_while(|(a, b)| **a == *b).count();
        let (first, mut merged) = (last + 1 - run, tensor.shape().to_vec());
        merged[first..=last].fill(1);
        let reduced = merged.clone();
        merged[last] = elements(&tensor.shape()[first..=last])?;
        let input = if run > 1 { self.reshape(&tensor, &merged)?.into() } else { tensor };

        let result = if input.rank() == 1 && input.is_on_host() {
            let terms = input.evaluate()?.into_iter();
            let total = terms.fold(sink.identity(ty), |total, term| sink.combine(ty, total, term));
            View::on_host(ty, &reduced, vec![total])?
        } else {
            let Output { view, bytes } = self.alloc(ty, &reduced)?;
            self.launch(sink, &input, &view.expanded(&merged)?, last)?;
            if merged[last] == 0 {
                let one = View::on_host(ty, &[1], vec![sink.identity(ty)])?;
                self.store(&one.into(), &View::dense(ty, Storage::Device(bytes), &[view.len()])?)?;
            }
            view
        };
        self.reduce(sink, &result.into(), &axes[..axes.len() - run])
    }

    /// The elements of an input that gives sizes or axes. If the device has them, this waits for it.
    pub fn numbers(&self, tensor: &Tensor) -> Result<Vec<Number>> {
        if tensor.is_on_host() {
            return tensor.evaluate();
        }
        if tensor.len() > MAX_SIZES {
            bail!("an input that gives sizes or axes has {} elements", tensor.len());
        }
        self.side_effects.has_downloaded.set(true);
        Ok(tensor.ty().decode(&self.launcher.stream.download(&self.dense(tensor)?)?))
    }

    pub fn ints(&self, tensor: &Tensor) -> Result<Vec<i64>> {
        Ok(self.numbers(tensor)?.into_iter().map(Number::int).collect())
    }

    pub fn number(&self, tensor: &Tensor) -> Result<Number> {
        ensure!(
            tensor.len() == 1,
            "an input has the shape {:?}, but must be one number",
            tensor.shape()
        );
        self.numbers(tensor)?.pop().context("an input is empty")
    }
}
