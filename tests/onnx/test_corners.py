"""Small models that ONNX's own tests lack."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import assert_agrees, in_process, normal, parse, session

CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "eight": np.array([8]),
    "none": np.array([0]),
    "heads": np.array([0, 0, 2, 3]),
    "table": normal(300, 2),
    "placeholder": normal(0, 0, 0),
}


def model_with(nodes):
    return parse(f"g (float[b, n, 6] x) => (float[] y) {{ {nodes} }}", **CONSTANTS)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MaxPool<kernel_shape = [7], strides = [2], ceil_mode = 1>(x)",
        "y = AveragePool<kernel_shape = [8], strides = [3], ceil_mode = 1>(x)",
        """u = Unsqueeze(x, none)
        y = MaxPool<kernel_shape = [9, 8], strides = [1, 2], pads = [4, 3, 3, 4], ceil_mode = 1>(u)""",
        "p = Reshape<allowzero = 1>(placeholder, empty)  y = Concat<axis = 1>(p, x)",
    ],
)
def test_it_agrees_with_the_cpu(nodes):
    model = model_with("s = Shape(x)  empty = Sub(s, s)" + nodes)
    assert_agrees(session(model), model, [{"x": normal(2, 3, 6)}])


LENGTH = "s = Shape(x)  n = Gather(s, one)"
VARYING = [
    """h = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(h)
    k = Transpose<perm = [0, 2, 3, 1]>(h)  y = MatMul(q, k)""",
    LENGTH
    + "r = Range(zero, n, one)  e = Shape<end = 2>(x)  i = Expand(r, e)  y = Gather(table, i)",
    LENGTH
    + """m = Neg(n)  a = Mod(m, eight)  p = Concat<axis = 0>(none, none, none, none, a, none)
    y = Pad<mode = "edge">(x, p)""",
]


def modules_after_each(nodes):
    model, counts = model_with(nodes), []
    ours = session(model, blas="portable")
    for shape in [(1, 8), (1, 1), (2, 1), (2, 5), (64, 257)]:
        assert_agrees(ours, model, [{"x": normal(*shape, 6)}])
        counts.append(len(list(Path(os.environ["STREAMEXEC_CACHE_DIR"]).glob("modules/*"))))
    return counts


@pytest.mark.parametrize("nodes", VARYING)
def test_other_sizes_compile_nothing(nodes, tmp_path):
    assert len(set(in_process(modules_after_each, nodes, STREAMEXEC_CACHE_DIR=tmp_path))) == 1
