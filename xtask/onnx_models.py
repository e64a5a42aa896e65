"""Puts `minilm.onnx` and `resnet50.onnx` into FOLDER, from the Hugging Face Hub.

ResNet-50 is published as weights only. Its nodes here are those that PyTorch exports for it.
"""

import shutil
import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file


def resnet50() -> onnx.ModelProto:
    weights = load_file(hf_hub_download("microsoft/resnet-50", "model.safetensors"))
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name, None, None, None, **attributes))
        return name

    def layer(x: str, name: str, stride: int) -> str:
        filters = f"resnet.{name}.convolution.weight"
        x = add("Conv", x, filters, strides=[stride] * 2, pads=[weights[filters].shape[2] // 2] * 4)
        parts = ["weight", "bias", "running_mean", "running_var"]
        return add("BatchNormalization", x, *(f"resnet.{name}.normalization.{it}" for it in parts))

    x = add("Relu", layer("pixels", "embedder.embedder", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            name = f"encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage > 0 and block == 0 else 1
            y = add("Relu", layer(x, f"{name}.layer.0", 1))
            y = layer(add("Relu", layer(y, f"{name}.layer.1", stride)), f"{name}.layer.2", 1)
            x = add("Relu", add("Add", y, x if block else layer(x, f"{name}.shortcut", stride)))
    x = add("Flatten", add("GlobalAveragePool", x))
    x = add("Gemm", x, "classifier.1.weight", "classifier.1.bias", transB=1)

    used = sorted({name for node in nodes for name in node.input} & weights.keys())
    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(weights[name], name) for name in used],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    folder = Path(sys.argv[1])
    shutil.copy(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx"
    )
    onnx.save(resnet50(), folder / "resnet50.onnx")


if __name__ == "__main__":
    main()
