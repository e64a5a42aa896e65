"""Bad input gives an error that names the cause, and the session stays usable."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest
from support import LIBRARY, assert_agrees, in_process, normal, parse, session

SUM = parse("g (float[a] x, float[b] y) => (float[c] z) { [sum] z = Add(x, y) }")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "opnecl"}, "opnecl.*opencl"),
        ({"device": "host:9"}, "host.*9"),
        ({"device": "host", "memory_limt": "1GiB"}, "memory_limt"),
        ({"device": "host", "blas": "mkl"}, "mkl"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(Exception, match=cause):
        session(SUM, fallback=True, **options)


def test_an_old_runtime_is_told_what_it_needs():
    program = f"import onnxruntime as o; o.register_execution_provider_library('x', {LIBRARY!r})"
    folders = [os.environ["STREAMEXEC_TEST_OLD_RUNTIME"], os.environ["PYTHONPATH"]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    ended = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, check=False
    )
    assert ended.returncode == 1
    assert b"is too old: the provider needs 1.24 or later" in ended.stderr


def ints(*numbers):
    return np.array(numbers, np.int64)


LOWEST, HUGE = np.iinfo(np.int64).min, 1 << 62
# An operator, inputs that are right, inputs that are wrong, and the cause.
CASES = [
    ("Add", [normal(3), normal(3)], [normal(3), normal(2)], "cannot be broadcast"),
    ("MatMul", [normal(2, 3), normal(3, 2)], [normal(2, 3), normal(2, 2)], "cannot be multiplied"),
    ("Concat<axis = 0>", [normal(1, 2)] * 2, [normal(1, 2), normal(1, 3)], r"shape \[1, 3\]"),
    ("Conv", [normal(1, 2, 4), normal(1, 2, 3)], [normal(1, 3, 4), normal(1, 2, 3)], "3 channels"),
    ("Conv", [normal(1, 2, 4), normal(1, 2, 3)], [normal(1, 2, 2), normal(1, 2, 3)], "window"),
    ("Gather", [normal(4, 2), ints(3, -4)], [normal(4, 2), ints(0, 4)], "index 4 .* axis of 4"),
    ("Gather", [normal(4, 2), ints(3, -4)], [normal(4, 2), ints(-5, 0)], "index -5"),
    ("Gather", [normal(4, 2), ints(3, -4)], [normal(4, 2), ints(LOWEST, 0)], "out of range"),
    ("Gather", [normal(4, 2), ints(3, -4)], [normal(4, 2), ints(0, HUGE)], f"index {HUGE}"),
    ("Gather", [normal(4, 2), ints(0)], [normal(0, 2), ints(0)], "empty axis"),
    ("GatherElements", [normal(4), ints(3)], [normal(4), ints(9)], "index 9"),
    ("GatherND", [normal(4, 2), ints(3, 1)], [normal(4, 2), ints(0, 2)], "index 2 .* axis of 2"),
    ("Div", [ints(4, 6), ints(-1, 4)], [ints(LOWEST, 6), ints(-1, 0)], "divided by 0"),
    ("Reshape", [normal(6), ints(2, -1)], [normal(6), ints(4, -1)], "cannot take the shape"),
    ("Reshape", [normal(6), ints(2, 3)], [normal(6), ints(1 << 32, 1 << 32)], "too large"),
    ("Expand", [normal(1), ints(2, 2)], [normal(1), ints(1 << 23, 1 << 23)], "larger than"),
    ("Tile", [normal(2), ints(2)], [normal(2), ints(-1)], "a size is -1"),
    ("Pad", [normal(2), ints(1, 1)], [normal(2), ints(-3, 0)], "cut off more"),
    ("Unsqueeze", [normal(2), ints(0, 1)], [normal(2), ints(0, 0)], "twice"),
    ("LayerNormalization", [normal(2, 4), normal(4)], [normal(2, 4), normal(3)], "broadcast"),
]


def meets_faults(device):
    for op, right, wrong, cause in CASES:
        kinds = ["float" if it.dtype == "f" else "int64" for it in right]
        sizes = [", ".join(["?"] * it.ndim) for it in right]
        inputs = f"{kinds[0]}[{sizes[0]}] a, {kinds[1]}[{sizes[1]}] b"
        model = parse(f"g ({inputs}) => ({kinds[0]}[] y) {{ [culprit] y = {op}(a, b) }}")
        ours = session(model, device)
        for _ in range(3):
            with pytest.raises(Exception, match=f'node "culprit".*{cause}'):
                ours.run(None, dict(zip("ab", wrong, strict=True)))
            assert_agrees(ours, model, [dict(zip("ab", right, strict=True))])


def test_a_failure_names_its_node_and_leaves_the_session_usable():
    meets_faults("host")


def test_oclgrind_sees_no_stray_access_from_bad_input(oclgrind):
    in_process(meets_faults, "opencl", **oclgrind)


def fills_the_device():
    model = parse(
        """g (float[n, 1] x, float[1, m] y) => (float[n, 1] z) {
        [outer] p = MatMul(x, y)  z = ReduceMax<axes = [1]>(p)
    }""",
        opset=17,
    )
    ours = session(model, memory_limit="16MiB")

    def feed(n, m):
        return {"x": normal(n, 1), "y": normal(1, m)}

    for n, m, cause in [(4000, 4000, '"outer".*allocate'), (5_000_000, 1, "allocate.*limit")]:
        with pytest.raises(Exception, match=cause):
            ours.run(None, feed(n, m))
    # Each of these takes most of the memory, and its graph keeps that.
    for n in range(1600, 1604):
        assert_agrees(ours, model, [feed(n, n)])
    # There is room for an input, a result and an output, but not for a graph's input too.
    relu = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    assert_agrees(session(relu), relu, [{"x": normal(1 << 20)}, {"x": normal(1_200_000)}] * 2)
    large = parse("g (float[n] x) => (float[n] y) { y = Add(x, w) }", w=normal(5_000_000))
    with pytest.raises(Exception, match='weight "w".*allocate'):
        session(large)
    # The limit goes with the device's last session.
    del ours
    gc.collect()
    session(large)
    with pytest.raises(Exception, match="limit"):
        session(large, memory_limit=1_000_000)
    gc.collect()
    session(large, memory_limit="1GiB")


def test_a_full_device_is_an_error_and_graphs_make_room():
    in_process(fills_the_device)


def test_a_convolution_is_named_though_its_activation_is_fused():
    text = "g (float[1, c, 4] x) => (float[] y) { [culprit] a = Conv(x, w)  y = Relu(a) }"
    with pytest.raises(Exception, match='Conv node "culprit"'):
        session(parse(text, w=normal(1, 3, 1))).run(None, {"x": normal(1, 5, 4)})


def meets_failed_work():
    model = parse("g (float[n] x) => (float[n] y) { a = Neg(x)  s = Softmax(a)  y = Add(s, x) }")
    ours, feed = session(model, "conveyor"), {"x": normal(5)}
    # The first failure is of single launches, and the second of a replay.
    for _ in range(2):
        os.environ["CONVEYOR_FAILS"] = "1"
        with pytest.raises(Exception, match="streamexec.*conveyor"):
            ours.run(None, feed)
        del os.environ["CONVEYOR_FAILS"]
        assert_agrees(ours, model, [feed])


def test_work_that_fails_on_the_device_poisons_no_later_run(c_backend):
    in_process(meets_failed_work, **c_backend)
