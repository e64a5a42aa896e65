"""Sessions on the provider and on the runtime's CPU, and small models to give them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import streamexec_onnx
from onnx import helper, numpy_helper

HERE = Path(__file__).parent
IS_THOROUGH = "STREAMEXEC_TEST_THOROUGH" in os.environ
LIBRARY = os.environ["STREAMEXEC_TEST_ONNX_PROVIDER"]


def session(model, device="host", *, fallback=False, optimise=False, **options):
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    if not optimise:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if not fallback:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    streamexec_onnx.register(LIBRARY)
    streamexec_onnx.add_provider(settings, device, **options)
    made = ort.InferenceSession(stored(model), settings)
    assert made.get_providers()[0] == streamexec_onnx.NAME
    return made


def on_cpu(model):
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(stored(model), settings, providers=["CPUExecutionProvider"])


def stored(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)


def parse(text, opset=20, **weights):
    """A model from a graph in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def model_of(nodes, inputs, outputs, weights, opset=20):
    graph = helper.make_graph(nodes, "graph", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_same(got, expected, rtol=1e-4, atol=1e-4):
    assert len(got) == len(expected)
    for own, theirs in zip(got, expected, strict=True):
        assert (own.dtype, own.shape) == (theirs.dtype, theirs.shape)
        if own.dtype.kind == "f":
            np.testing.assert_allclose(own, theirs, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(own, theirs)


def assert_agrees(ours, model, feeds, **tolerance):
    """Runs each feed thrice in turn: node by node, while it records, and as a replay."""
    cpu = on_cpu(model)
    expected = [cpu.run(None, feed) for feed in feeds]
    for _ in range(3):
        for feed, outputs in zip(feeds, expected, strict=True):
            assert_same(ours.run(None, feed), outputs, **tolerance)


def in_process(function, *arguments, **variables):
    """Calls a test module's function in a new process, and gives what it returns.

    That must print no error, which is how Oclgrind reports a race or a stray access.
    """
    call = f"import json, {function.__module__} as m; "
    call += f"print(json.dumps(m.{function.__name__}(*{arguments!r})))"
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    ended = subprocess.run(
        [sys.executable, "-c", call],
        cwd=HERE,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    # Oclgrind's compiler counts its warnings aloud, even those that are turned off.
    said = [line for line in ended.stderr.splitlines() if not line.endswith(" generated.")]
    assert ended.returncode == 0 and not said, ended.stderr
    return json.loads(ended.stdout)


def traced(folder, function, *arguments):
    """The names of the commands that such a call queues."""
    in_process(function, *arguments, STREAMEXEC_TRACE=folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return [event["name"] for event in events if event["ph"] == "X"]
