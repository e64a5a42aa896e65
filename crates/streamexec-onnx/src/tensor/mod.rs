//! Tensors as expressions.
//!
//! An element-wise operator computes nothing: it returns an expression of its operands. A
//! transpose, slice or broadcast returns a [`View`] with other strides. Only an operator that needs
//! elements in memory, such as a matmul, has an expression computed, as one kernel. That is all of
//! the fusion.
//!
//! What is fused depends on ranks, types and constants, and never on sizes, since a new sequence
//! length has to get the kernels of the last one.

mod element;
mod host;
mod primitive;
mod shape;
mod view;

use std::cell::{Ref, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

pub use self::element::{Number, Type};
pub use self::host::{MAX_HOST_ELEMENTS, Values};
pub use self::primitive::{Function, Primitive};
pub use self::shape::{axis_of, broadcast, elements, size_of_axis};
pub use self::view::{Storage, View};

/// A cheap handle. Once its expression has been computed, every handle sees the result instead.
#[derive(Clone)]
pub struct Tensor(Rc<Inner>);

struct Inner {
    ty: Type,
    shape: Vec<usize>,
    expression: RefCell<Expression>,
}

/// Operands and indices are broadcast to the tensor's shape, as in NumPy.
#[derive(Clone)]
pub enum Expression {
    /// The elements of a view, each moved along its storage by the lookups.
    Load(View, Vec<Lookup>),
    Apply(Primitive, Vec<Tensor>),
}

/// An axis whose index comes from a tensor. A negative index counts from the end, and one that is out
/// of range is clamped.
#[derive(Clone)]
pub struct Lookup {
    pub index: Tensor,
    pub len: usize,
    pub stride: i64,
}

impl Tensor {
    fn new(ty: Type, shape: Vec<usize>, expression: Expression) -> Self {
        Self(Rc::new(Inner { ty, shape, expression: RefCell::new(expression) }))
    }

    pub fn look_up(view: View, lookups: Vec<Lookup>) -> Self {
        let indices = lookups.iter().map(|lookup| lookup.index.shape());
        let shape = shape::broadcast_unchecked(indices.chain([&view.shape[..]]));
        Self::new(view.ty, shape, Expression::Load(view, lookups))
    }

    /// A number that is the same in every run, and so can stand in a kernel's source.
    pub fn literal(ty: Type, number: impl Into<Number>) -> Self {
        View::scalar(ty, Storage::Literal(ty.convert(number.into()))).into()
    }

    /// A number that may differ between runs, and so is a kernel's argument.
    pub fn scalar(ty: Type, number: impl Into<Number>) -> Self {
        View::scalar(ty, Storage::Scalar(ty.convert(number.into()))).into()
    }

    pub fn ty(&self) -> Type {
        self.0.ty
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements, which saturates.
    pub fn len(&self) -> usize {
        elements(self.shape()).unwrap_or(usize::MAX)
    }

    pub fn expression(&self) -> Ref<'_, Expression> {
        self.0.expression.borrow()
    }

    /// The same for all handles to one tensor, while it lives.
    pub fn id(&self) -> usize {
        Rc::as_ptr(&self.0).addr()
    }

    /// Its elements, if there is nothing to compute.
    pub fn as_view(&self) -> Option<View> {
        match &*self.expression() {
            Expression::Load(view, lookups) if lookups.is_empty() => Some(view.clone()),
            _ => None,
        }
    }

    /// Replaces its expression with the view that holds the computed elements. That frees what the
    /// expression held.
    pub fn resolve(&self, view: &View) {
        *self.0.expression.borrow_mut() = Expression::Load(view.clone(), Vec::new());
    }

    pub fn operands(&self) -> Vec<Self> {
        match &*self.expression() {
            Expression::Load(_, lookups) => lookups.iter().map(|it| it.index.clone()).collect(),
            Expression::Apply(_, operands) => operands.clone(),
        }
    }

    /// Each tensor of its expression once, with operands before their users and itself last.
    pub fn terms(&self) -> Vec<Self> {
        fn visit(tensor: &Tensor, seen: &mut HashSet<usize>, all: &mut Vec<Tensor>) {
            if seen.insert(tensor.id()) {
                tensor.operands().iter().for_each(|operand| visit(operand, seen, all));
                all.push(tensor.clone());
            }
        }
        let mut all = Vec::new();
        visit(self, &mut HashSet::new(), &mut all);
        all
    }
}

impl From<View> for Tensor {
    fn from(view: View) -> Self {
        Self::look_up(view, Vec::new())
    }
}
