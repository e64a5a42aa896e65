"""Layers that exporters write as several nodes, and tensors that don't suit them."""

import numpy as np
import pytest
from support import assert_agrees, normal, parse, session, traced

CONSTANTS = {
    "zero": np.float32(0),
    "one": np.float32(1),
    "two": np.float32(2),
    "small": np.float32(1e-5),
    "low": np.finfo("f").min,
    "gain": normal(6),
    "filters": normal(3, 3, 1, 2),
    "hidden": normal(5, 5) > 0.5,
    "mask": normal(2, 1, 1, 5),
}
ROOT = "s = Pow(d, two) v = ReduceMean<axes = [{}]>(s) e = Add(v, small) r = Sqrt(e)"
CENTRED = "m = ReduceMean<axes = [{0}]>(x) d = Sub(x, m) " + ROOT.replace("{}", "{0}")
SCORES = "k = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, k)"
SHIFTED = "m = ReduceMax<axes = [1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum<axes = [{}]>(e)"
# Nodes from x to y, a kernel, and whether it has to be launched.
CASES = [
    (CENTRED.format(-1) + "n = Div(d, r) g = Mul(gain, n) y = Add(g, gain)", "norm_rows", True),
    (CENTRED.format(1) + "y = Div(d, r)", "norm_rows", False),
    (CENTRED.format(-1) + "n = Div(d, r) y = Add(n, r)", "norm_rows", False),
    (
        "d = Neg(x)" + ROOT.format(3) + "i = Div(one, r) n = Mul(d, i) y = Mul(n, gain)",
        "norm_rows",
        True,
    ),
    (SHIFTED.format(1) + "y = Div(e, s)", "softmax_columns", True),
    (SHIFTED.format(1) + "l = Log(s) y = Sub(d, l)", "softmax_columns", True),
    (SHIFTED.format(2) + "y = Div(e, s)", "softmax_columns", False),
    (
        SCORES + "a = Div(s, two) b = Add(mask, a) p = Softmax<axis = 3>(b) y = MatMul(p, x)",
        "attention_few",
        True,
    ),
    (
        SCORES
        + "a = Where(hidden, low, s) b = Add(a, mask) p = Softmax<axis = -1>(b) y = MatMul(p, x)",
        "attention_few",
        True,
    ),
    (
        SCORES + "p = Softmax<axis = 3>(s) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, x)",
        "attention_few",
        True,
    ),
    (
        SCORES + "a = Add(s, mask) b = Mul(a, two) p = Softmax<axis = 3>(b) y = MatMul(p, x)",
        "attention_few",
        False,
    ),
    (
        SCORES + "p = Softmax<axis = 3>(s) w = Where(hidden, zero, p) y = MatMul(w, x)",
        "attention_few",
        False,
    ),
    (SCORES + "p = Softmax<axis = 2>(s) y = MatMul(p, x)", "attention_few", False),
    (SCORES + "p = Softmax<axis = 3>(s) y = MatMul(p, s)", "attention_few", False),
    ("c = Conv(x, filters) y = Clip(c, zero, two)", "map_f32_max_min", False),
    ("c = Conv(x, filters) y = Clip(c, two, zero)", "map_f32_max_min", False),
    ("c = Conv(x, filters) r = Clip(c, zero, two) y = Sub(r, c)", "map_f32_max_min_sub", True),
]


def agrees(at):
    model = parse(f"g (float[2, 3, 5, 6] x) => (float[] y) {{ {CASES[at][0]} }}", 12, **CONSTANTS)
    assert_agrees(session(model), model, [{"x": normal(2, 3, 5, 6)}])


@pytest.mark.parametrize("at", range(len(CASES)))
def test_nodes_become_a_layer_only_where_that_is_the_same(at, tmp_path):
    _, kernel, is_launched = CASES[at]
    assert (kernel in traced(tmp_path, agrees, at)) == is_launched


def test_a_key_that_is_hidden_may_be_nan():
    text = """g (float[1, 2, 3] q, float[1, 3, 4] k, float[1, 4, 3] v) => (float[] y) {
        s = MatMul(q, k)  h = Where(seen, s, low)  p = Softmax(h)  y = MatMul(p, v)
    }"""
    model, keys = parse(text, seen=np.arange(4) < 3, low=np.float32("-inf")), normal(1, 3, 4)
    keys[..., 3] = np.nan
    assert_agrees(session(model), model, [{"q": normal(1, 2, 3), "k": keys, "v": normal(1, 4, 3)}])
