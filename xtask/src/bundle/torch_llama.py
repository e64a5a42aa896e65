"""PyTorch's side of the GPU bundle's Llama: FOLDER DEVICE LENGTH...

It reads the same prompts as the example `seeded`, and times the same steps, in the stored type.
"""

import sys
import time

import torch
from transformers import LlamaForCausalLM

STEPS = 64


def speeds(model: LlamaForCausalLM, length: int) -> tuple[float, float]:
    ids = [(at * at + 11) % model.config.vocab_size for at in range(length)]
    tokens, cache, times = torch.tensor([ids], device=model.device), None, [time.perf_counter()]
    for _ in range(STEPS + 2):
        out = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        tokens, cache = out.logits[:, -1].argmax(-1, keepdim=True), out.past_key_values
        int(tokens)
        times.append(time.perf_counter())
    return length / (times[1] - times[0]), STEPS / (times[-1] - times[2])


def main() -> None:
    model = LlamaForCausalLM.from_pretrained(sys.argv[1], dtype="auto").to(sys.argv[2]).eval()
    with torch.inference_mode():
        for length in map(int, sys.argv[3:]):
            speeds(model, length)
            reading, decoding = speeds(model, length)
            print(f"PyTorch eager, after {length} tokens: ", end="")
            print(f"it reads {reading:.0f} a second, and makes {decoding:.0f}", flush=True)


if __name__ == "__main__":
    main()
