//! Puts a model's constants on the device.

use std::collections::HashMap;

use anyhow::Result;
use streamexec::Stream;

use super::{Input, retry_when_full};
use crate::kernel::{Kernels, Launcher, Sink};
use crate::model::{Node, Value};
use crate::tensor::{Storage, View};

/// For each value that the nodes read, whether it is only ever the right-hand operand of a matmul.
pub fn matmul_rhs_only(nodes: &[Node]) -> HashMap<usize, bool> {
    let mut all = HashMap::new();
    for node in nodes {
        let is_matmul = node.op == "MatMul" || (node.op == "Gemm" && !node.flag("transB"));
        for (at, value) in (0..node.inputs.len()).filter_map(|at| Some((at, node.input(at)?))) {
            *all.entry(value.id).or_insert(true) &= is_matmul && at == 1;
        }
    }
    all
}

/// A small constant stays on the host until a kernel needs it, and any other is frozen. The
/// right-hand operand of a matmul is stored column by column, which BLAS reads faster for the few
/// rows of a short input.
pub fn load(
    stream: &Stream,
    value: &Value,
    input: &Input<'_>,
    is_matmul_rhs: bool,
) -> Result<View> {
    if let Some(numbers) = &value.numbers {
        return View::constant(input.ty, &input.shape, numbers.clone());
    }
    let mut buffer = retry_when_full(|| input.alloc(stream))?;
    input.copy_to(stream, &buffer)?;
    let mut view = View::dense(input.ty, Storage::Device(buffer.clone()), &input.shape)?;
    // Without room for a second copy, it is only slower.
    if let (&[rows, columns], true) = (&input.shape[..], is_matmul_rhs)
        && let Ok(transposed) = input.alloc(stream)
    {
        let target = View::dense(input.ty, Storage::Device(transposed.clone()), &[columns, rows])?
            .swapped(0, 1);
        let launcher = Launcher { stream, uploads: stream, kernels: &Kernels::default() };
        launcher.launch(Sink::Store, &view.into(), &target, 0)?;
        (buffer, view) = (transposed, target);
    }
    buffer.freeze()?;
    Ok(view)
}
