"""One side of the rows for ONNX Runtime: MODEL BATCH TOKENS THREADS OUTPUT [PROVIDER]

Without a provider it is the runtime's own CPU. It saves its first result as OUTPUT. For the first
line that it reads, it prints the seconds from before the session to that result, and for each
later one the seconds of a run.
"""

import sys
import time

import numpy
import onnxruntime

# Long enough for the other side's threads to stop spinning.
REST = 0.1
ROUND = 0.2


def main() -> None:
    model, batch, tokens, threads, output, *provider = sys.argv[1:]
    dice, shape = numpy.random.default_rng(0), (int(batch), int(tokens))
    text = {
        "input_ids": dice.integers(0, 30522, shape),
        "attention_mask": numpy.ones(shape, numpy.int64),
        "token_type_ids": numpy.zeros(shape, numpy.int64),
    }
    image = {"pixels": dice.standard_normal((int(batch), 3, 224, 224), numpy.float32)}
    inputs = text if int(tokens) else image
    input()
    time.sleep(REST)

    start, options = time.perf_counter(), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(threads)
    for library in provider:
        onnxruntime.register_execution_provider_library("ours", library)
        ours = [it for it in onnxruntime.get_ep_devices() if it.ep_vendor == "streamexec"]
        options.add_provider_for_devices(ours[:1], {"device": "host"})
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(model, options)
    result = session.run(None, inputs)[0]
    first = time.perf_counter() - start
    result.tofile(output)
    print(first, flush=True)

    for _ in sys.stdin:
        time.sleep(REST)
        session.run(None, inputs)
        start, runs = time.perf_counter(), 0
        while time.perf_counter() - start < ROUND:
            session.run(None, inputs)
            runs += 1
        print((time.perf_counter() - start) / runs, flush=True)


if __name__ == "__main__":
    main()
