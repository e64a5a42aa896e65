"""Real models, with the CPU fallback off."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import IS_THOROUGH, assert_agrees, in_process, normal, session, traced

MODELS = Path(os.environ["STREAMEXEC_TEST_ONNX_MODELS"])


def sentences(batch, tokens):
    ids = np.random.default_rng(tokens).integers(0, 30522, (batch, tokens))
    lengths = np.maximum(tokens - 3 * np.arange(batch), 1)
    mask = (np.arange(tokens) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


def agrees(name, device):
    feeds = {
        "minilm": [sentences(1, 16), sentences(2, 40)],
        "resnet50": [{"pixels": normal(1, 3, 224, 224)}],
    }
    model = MODELS / f"{name}.onnx"
    assert_agrees(session(model, device, optimise=True), model, feeds[name])


@pytest.mark.parametrize("name", ["minilm", "resnet50"] if IS_THOROUGH else ["minilm"])
class TestAModelAgreesWithTheCpu:
    @pytest.mark.parametrize("device", ["host", "opencl", "sim"])
    def test_on(self, name, device):
        agrees(name, device)

    def test_on_the_c_backend(self, name, c_backend):
        in_process(agrees, name, "conveyor", **c_backend)


def modules_after_each(device, shapes):
    ours, counts = session(MODELS / "minilm.onnx", device, optimise=True), []
    for shape in shapes:
        ours.run(None, sentences(*shape))
        counts.append(len(list(Path(os.environ["STREAMEXEC_CACHE_DIR"]).glob("modules/*"))))
    return counts


@pytest.mark.parametrize("device", ["host", "opencl"])
def test_a_new_length_compiles_nothing(device, tmp_path):
    shapes = [(1, 1), (1, 2), (1, 7), (3, 1), (2, 33), (1, 130), (1, 512), (1, 1)]
    counts = in_process(modules_after_each, device, shapes, STREAMEXEC_CACHE_DIR=tmp_path)
    assert counts[0] > 0 and set(counts) == {counts[0]}


def run_minilm(times):
    ours = session(MODELS / "minilm.onnx", optimise=True)
    for _ in range(times):
        ours.run(None, sentences(1, 8))


def test_minilm_is_fused_and_stays_on_the_device(tmp_path):
    names = traced(tmp_path, run_minilm, 1)
    kernels = ["gemm_f32_f32_f32", "attention_few", "norm_rows", "map_f32_add_div_erf_mul"]
    assert [names.count(kernel) for kernel in kernels] == [36, 6, 13, 6]
    # What its checks of indices found, and its output.
    assert names.count("download") == 2
