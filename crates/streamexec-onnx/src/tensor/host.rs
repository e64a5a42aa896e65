//! Computes expressions on the host, which is where shape arithmetic stays.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use streamexec::{Buffer, Stream};

use super::{Expression, Number, Storage, Tensor, Type, View};

/// A larger tensor is always the device's job.
pub const MAX_HOST_ELEMENTS: usize = 1 << 14;

/// Elements on the host, and their copy on the device if a kernel has needed one.
pub struct Values {
    numbers: Vec<Number>,
    is_weight: bool,
    uploaded: OnceLock<Buffer<u8>>,
}

impl Values {
    pub fn upload(&self, ty: Type, stream: &Stream) -> Result<Buffer<u8>> {
        if let Some(known) = self.uploaded.get() {
            return Ok(known.clone());
        }
        let buffer = stream.upload(&ty.encode(&self.numbers))?;
        if self.is_weight {
            buffer.freeze()?;
        }
        Ok(self.uploaded.get_or_init(|| buffer).clone())
    }
}

impl View {
    /// Numbers that belong to one run.
    pub fn on_host(ty: Type, shape: &[usize], numbers: Vec<Number>) -> Result<Self> {
        let storage = match (shape, &numbers[..]) {
            ([], [only]) => Storage::Scalar(*only),
            _ => Storage::Host(
                Values { numbers, is_weight: false, uploaded: OnceLock::new() }.into(),
            ),
        };
        Self::dense(ty, storage, shape)
    }

    pub fn list(ints: impl IntoIterator<Item = i64>) -> Result<Self> {
        let numbers = Vec::from_iter(ints.into_iter().map(Number::Int));
        Self::on_host(Type::I64, &[numbers.len()], numbers)
    }

    /// Numbers that belong to the model. A single one is an argument, so that layers share their kernels.
    pub fn constant(ty: Type, shape: &[usize], numbers: Vec<Number>) -> Result<Self> {
        let storage = match numbers[..] {
            [only] => Storage::Scalar(only),
            _ => Storage::Host(Arc::new(Values {
                numbers,
                is_weight: true,
                uploaded: OnceLock::new(),
            })),
        };
        Self::dense(ty, storage, shape)
    }

    fn is_on_host(&self) -> bool {
        !matches!(self.storage, Storage::Device(_))
    }

    fn read(&self, offsets: Vec<i64>) -> Result<Vec<Number>> {
        let read = |offset: i64| match &self.storage {
            Storage::Literal(number) | Storage::Scalar(number) => Some(*number),
            Storage::Offsets => Some(Number::Int(offset)),
            Storage::Host(values) => values.numbers.get(offset as usize).copied(),
            Storage::Device(_) => None,
        };
        offsets
            .into_iter()
            .map(read)
            .collect::<Option<_>>()
            .context("an element is not on the host")
    }
}

impl Tensor {
    /// Whether [`evaluate`](Self::evaluate) can compute it.
    pub fn is_on_host(&self) -> bool {
        let is_known = |term: &Self| match &*term.expression() {
            Expression::Load(view, _) => view.is_on_host(),
            Expression::Apply(..) => true,
        };
        self.terms().iter().all(|term| term.len() <= MAX_HOST_ELEMENTS && is_known(term))
    }

    /// Its elements, row by row.
    pub fn evaluate(&self) -> Result<Vec<Number>> {
        for term in self.terms().iter().filter(|term| term.as_view().is_none()) {
            term.resolve(&View::on_host(term.ty(), term.shape(), term.compute()?)?);
        }
        self.compute()
    }

    /// Its operands are views.
    fn compute(&self) -> Result<Vec<Number>> {
        let read = |operand: &Self| {
            let view = operand.as_view().context("an operand was not computed")?;
            view.read(view.expanded(self.shape())?.offsets())
        };
        let operands = self.operands().iter().map(read).collect::<Result<Vec<_>>>()?;
        match &*self.expression() {
            Expression::Load(view, lookups) => {
                let mut offsets = view.expanded(self.shape())?.offsets();
                for (lookup, indices) in lookups.iter().zip(operands) {
                    let len = lookup.len as i64;
                    for (offset, index) in offsets.iter_mut().zip(indices) {
                        let index = index.int() + if index.int() < 0 { len } else { 0 };
                        *offset += index.min(len - 1).max(0) * lookup.stride;
                    }
                }
                view.read(offsets)
            }
            Expression::Apply(primitive, _) => {
                let numbers =
                    |at: usize| [0, 1, 2].map(|which| operands[which % operands.len()][at]);
                Ok((0..self.len()).map(|at| self.ty().convert(primitive.of(numbers(at)))).collect())
            }
        }
    }
}
