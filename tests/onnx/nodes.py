"""Runs ONNX's own node tests with the CPU fallback off."""

import argparse
import collections
import contextlib
import sys
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from support import assert_same, on_cpu, session

# What the runtime says when we leave it a node.
NOT_CLAIMED = [
    "fallback to CPU EP has been explicitly disabled",
    "Could not find an implementation",
]


def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def arrays(values):
    is_stored = onnx.TensorProto
    return [
        onnx.numpy_helper.to_array(it) if isinstance(it, is_stored) else np.asarray(it)
        for it in values
    ]


def loads_without_us(model):
    with contextlib.suppress(Exception):
        return bool(on_cpu(model))
    return False


def outcome(case, device):
    try:
        ours = session(case.model, device)
    except Exception as error:
        if any(words in str(error) for words in NOT_CLAIMED):
            return "not claimed"
        if "streamexec:" in str(error) or loads_without_us(case.model):
            raise
        return "refused by the runtime"
    if not any(node.op_type != "Constant" for node in case.model.graph.node):
        return "not claimed"
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        for _ in range(3):
            got = ours.run(None, dict(zip(names, arrays(inputs), strict=True)))
            assert_same(got, arrays(outputs), case.rtol, case.atol)
    return "passed"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="only one of so many")
    parser.add_argument("--least", type=int, default=600, help="how many have to pass")
    parser.add_argument("--named", default="", help="only those whose names have this")
    arguments = parser.parse_args()
    chosen = [case for case in cases() if arguments.named in case.name][:: arguments.every]
    is_good = True
    for device in arguments.devices:
        counts = collections.Counter()
        for case in chosen:
            try:
                counts[outcome(case, device)] += 1
            except Exception as error:  # noqa: BLE001 (the runtime's errors have no other base)
                counts["failed"] += 1
                print(f"{device}: {case.name}: {' '.join(str(error).split())[:600]}", flush=True)
        print(f"{device}: of {len(chosen)} node tests, {dict(counts)}", flush=True)
        is_good &= counts["failed"] == 0 and counts["passed"] >= arguments.least
    sys.exit(not is_good)


if __name__ == "__main__":
    main()
