"""What a session does besides computing: devices, fallback, replays, threads and bindings."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
import streamexec_onnx
from onnx import TensorProto, helper
from support import (
    HERE,
    LIBRARY,
    assert_agrees,
    assert_same,
    in_process,
    model_of,
    normal,
    on_cpu,
    parse,
    session,
    traced,
)

# We have no Atan. Two paths lead round it, and a weight is used on both sides of it.
MIXED = parse(
    """g (float[n, 8] x) => (float[n, 8] y, float[n, 8] a) {
        a = MatMul(x, w)  b = Atan(a)  c = Add(a, b)  d = Atan(c)  e = MatMul(d, w)  y = Mul(e, a)
    }""",
    w=normal(8, 8),
)
POSITIONS = parse(
    """g (float[n] x) => (float[n] y) <int64 zero = {0}, int64 one = {1}> {
    n = Size(x)  r = Range(zero, n, one)  s = Reshape(r, shape)  f = Cast<to = 1>(s)  y = Add(x, f)
}""",
    shape=np.array([-1]),
)


def offered():
    return [device.ep_metadata["device"] for device in streamexec_onnx.register(LIBRARY)]


def test_the_devices_are_offered_with_the_best_first(c_backend):
    assert offered() == ["host:0", "opencl:0", "sim:0", "sim:1"]
    variables = c_backend | {"STREAMEXEC_DEVICE": "conveyor:1"}
    listed = in_process(offered, **variables)
    assert listed[:4] == ["conveyor:1", "host:0", "opencl:0", "conveyor:0"]


def run_on_offered(chosen):
    options, devices = ort.SessionOptions(), streamexec_onnx.register(LIBRARY)
    options.log_severity_level = 3
    options.add_provider_for_devices([devices[at] for at in chosen], {})
    ours = ort.InferenceSession(MIXED.SerializeToString(), options)
    assert_agrees(ours, MIXED, [{"x": normal(2, 8)}])


@pytest.mark.parametrize(("chosen", "kernel"), [([1], "gemm"), ([0, 1], "gemm_f32_f32_f32")])
def test_one_offered_device_means_that_one_and_several_mean_the_best(chosen, kernel, tmp_path):
    assert kernel in traced(tmp_path, run_on_offered, chosen)


@pytest.mark.parametrize("device", ["host", "opencl", "sim"])
def test_nodes_that_we_lack_fall_back(device):
    feeds = [{"x": normal(rows, 8)} for rows in [3, 0, 1]]
    assert_agrees(session(MIXED, device, fallback=True), MIXED, feeds)


def test_the_bodies_of_control_flow_run():
    model = parse(
        """g (float[n, 8] x, bool c, int64 count) => (float[n, 8] y) {
            a = Relu(x)
            b = If(c) <
                then_branch = t () => (float[n, 8] p) { p = MatMul(a, w) },
                else_branch = e () => (float[n, 8] q) { q = Sub(a, x) }
            >
            y = Loop(count, "", b) <body = l (int64 i, bool go, float[n, 8] s) => (bool on, float[n, 8] t) {
                on = Identity(go)  m = MatMul(s, w)  h = Tanh(m)  t = Add(h, a)
            }>
        }""",
        w=normal(8, 8),
    )
    feeds = [{"x": normal(2, 8), "c": np.array(c), "count": np.array(3)} for c in [True, False]]
    for optimise in [False, True]:
        assert_agrees(session(model, fallback=True, optimise=optimise), model, feeds)


def test_a_body_that_the_runtime_rewrites_is_right_too():
    model = parse("""g (float[n] x) => (float[n] y) <int64 first = {0}> {
        s = SequenceConstruct(x, x)
        t = SequenceMap(s) <body = b (float[n] a) => (float[n] r) { r = Relu(a) }>
        y = SequenceAt(t, first)
    }""")
    assert_agrees(session(model, fallback=True), model, [{"x": normal(4)}])


def run_body():
    model = parse("""g (float[n] x, bool c) => (float[n] y) {
        y = If(c) <then_branch = t () => (float[n] p) { p = Neg(x) }, else_branch = e () => (float[n] q) { q = Abs(x) }>
    }""")
    session(model, fallback=True).run(None, {"x": normal(4), "c": np.array(True)})


def test_the_nodes_of_a_branch_are_ours(tmp_path):
    assert "map_f32_neg" in traced(tmp_path, run_body)


def run_positions(lengths):
    ours = session(POSITIONS)
    for n in lengths:
        assert_same(ours.run(None, {"x": np.ones(n, "f")}), [np.arange(1, n + 1, dtype="f")])


def test_a_repeated_shape_does_its_shape_arithmetic_only_twice(tmp_path):
    # Each run uploads its input. One that goes through the nodes uploads the positions too.
    assert traced(tmp_path, run_positions, [4] * 10).count("upload") == 10 + 2
    assert traced(tmp_path, run_positions, list(range(2, 12))).count("upload") == 10 + 10


def test_more_shapes_than_graphs_stay_right():
    run_positions([n for _ in range(4) for n in range(12)])


def test_a_shape_that_an_input_or_the_device_gives_is_never_stale():
    model = parse(
        """g (float[12] x, int64[2] s, float[k] m) => (float[a, b] y, float[c] z) {
        y = Reshape(x, s)
        total = ReduceSum(m)  count = Cast<to = 7>(total)  z = Slice(x, zero, count)
    }""",
        zero=np.array([0]),
    )
    cases = [([3, 4], [1, 1]), ([2, 6], [1, 1]), ([2, 6], [4, 5])]
    feeds = [{"x": normal(12), "s": np.array(s), "m": np.array(m, "f")} for s, m in cases]
    assert_agrees(session(model), model, feeds)


@pytest.mark.parametrize("device", ["host", "opencl"])
def test_concurrent_runs_get_their_own_results(device):
    ours, cpu = session(MIXED, device, fallback=True), on_cpu(MIXED)

    def run(seed):
        feed = {"x": normal(1 + seed % 3, 8, seed=seed)}
        assert_same(ours.run(None, feed), cpu.run(None, feed))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(run, range(600)))


def test_a_bound_output_stays_on_its_device_and_feeds_another():
    model = parse("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    value = ort.OrtValue.ortvalue_from_numpy(np.ones(5, "f"))
    memory = streamexec_onnx.register(LIBRARY)[0].memory_info(ort.OrtDeviceMemoryType.DEFAULT)
    for ours in [session(model, device) for device in ["host", "opencl", "sim"]] * 3:
        binding = ours.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding._iobinding.bind_output(
            "y", ort.OrtDevice.make("gpu", 0, memory.device_vendor_id)._get_c_device()
        )
        ours.run_with_iobinding(binding)
        value = binding.get_outputs()[0]
        assert value.device_name() != "cpu"
    assert_same(binding.copy_outputs_to_cpu(), [np.full(5, 2**9, "f")])


def test_the_manuals_binding_works():
    manual = (HERE / "../../docs/onnx.md").read_text()
    ours = session(parse("g (float[n] x) => (float[n] y) { y = Add(x, x) }"), "opencl")
    names = {"session": ours, "onnxruntime": ort, "streamexec_onnx": streamexec_onnx}
    names["x"] = normal(5)
    exec(manual.split("```python\n")[2].split("```")[0], names)  # noqa: S102
    assert_same(names["binding"].copy_outputs_to_cpu(), [2 * names["x"]])


def test_names_are_only_text():
    name = '"; */ } #error \\\n%s{0}é'
    nodes = [helper.make_node("Gather", [name, "i"], [name * 2], name)]
    x, y = (helper.make_tensor_value_info(it, TensorProto.FLOAT, [2]) for it in [name, name * 2])
    ours = session(model_of(nodes, [x, helper.make_tensor_value_info("i", 7, [2])], [y], []))
    feed = {name: np.array([1, 2], "f"), "i": np.array([1, 0])}
    assert_same(ours.run(None, feed), [np.array([2, 1], "f")])
    with pytest.raises(Exception, match="Gather node.*#error"):
        ours.run(None, feed | {"i": np.array([2, 0])})


def test_a_long_chain_and_a_wide_sum_are_cut_into_kernels():
    chain = " ".join(
        f"v{at + 1} = {['Add', 'Sub'][at % 2]}(v{at}, x{at % 9})" for at in range(3000)
    )
    names = [f"x{at}" for at in range(9)]
    inputs = ", ".join(f"float[2, 1, 2, 1, 2, 3] {name}" for name in names)
    model = parse(f"""g ({inputs}) => (float[2, 1, 2, 1, 2, 3] v3000) {{
        v0 = Sum({", ".join(names * 20)})  {chain}
    }}""")
    feed = {name: normal(2, 1, 2, 1, 2, 3, seed=at) for at, name in enumerate(names)}
    assert_agrees(session(model), model, [feed])


def register_twice():
    for _ in range(2):
        run_positions([3] * 3)
        ort.unregister_execution_provider_library(streamexec_onnx.NAME)


def test_the_library_can_be_unregistered_and_registered_again():
    in_process(register_twice)
