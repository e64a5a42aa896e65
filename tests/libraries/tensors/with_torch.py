"""Passes tensors on a GPU between PyTorch and the library that the first argument names.

The stream that has a tensor's turn is kept busy first, so a missing wait gives wrong numbers.
"""

import ctypes
import itertools
import sys
import time
from ctypes import c_size_t, c_void_p
from typing import Any

import torch

# A capsule keeps only the address of its name.
NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
LENGTH, SLEEP_CYCLES, CUDA, NO_WAIT = 1 << 20, 100_000_000, 2, -1

ours, python = ctypes.CDLL(sys.argv[1]), ctypes.pythonapi
ours.export_to.restype = python.PyCapsule_GetPointer.restype = c_void_p
ours.own_stream.restype = ours.count_and_raise.restype = c_size_t
python.PyCapsule_New.restype = ctypes.py_object


class Producer:
    def __init__(self, value: int) -> None:
        self.value = value

    def __dlpack__(self, *, stream: int, **_: object) -> Any:  # noqa: ANN401
        managed = ours.export_to(c_void_p(stream), c_size_t(LENGTH), self.value)
        return python.PyCapsule_New(c_void_p(managed), NAME, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (CUDA, 0)


def to_torch(value: int, *, is_freed: bool) -> None:
    seen = torch.zeros(LENGTH, dtype=torch.int32, device="cuda")
    exported = torch.from_dlpack(Producer(value))
    torch.cuda._sleep(SLEEP_CYCLES)
    seen.copy_(exported)
    del exported
    ours.overwrite(is_freed)
    assert seen.unique().tolist() == [value], seen.unique()


def from_torch(value: int, *, has_waited: bool) -> None:
    numbers = torch.zeros(LENGTH, dtype=torch.int32, device="cuda")
    waiter = ours.own_stream() if has_waited else NO_WAIT
    torch.cuda._sleep(SLEEP_CYCLES)
    numbers.fill_(value)
    capsule = ctypes.py_object(numbers.__dlpack__(stream=waiter, max_version=(1, 0)))
    managed = c_void_p(python.PyCapsule_GetPointer(capsule, NAME))
    python.PyCapsule_SetName(capsule, USED)
    theirs = c_void_p(torch.cuda.current_stream().cuda_stream)
    count = ours.count_and_raise(managed, theirs, has_waited, value)
    assert count == LENGTH, count
    assert numbers.unique().tolist() == [value + 1], numbers.unique()


streams = {"default": torch.cuda.default_stream(), "side": torch.cuda.Stream()}
# The first round loads kernels, and the driver may wait for the whole device when it does.
for value, (_, name, choice) in enumerate(itertools.product(range(2), streams, (False, True)), 1):
    with torch.cuda.stream(streams[name]):
        print(f"to its {name} stream, and then {'freed' if choice else 'written'}", flush=True)
        to_torch(value, is_freed=choice)
        print(f"from its {name} stream, {'through ours' if choice else 'borrowed'}", flush=True)
        from_torch(value, has_waited=choice)

# Each imported tensor's deleter is called on a helper thread, and has to come before Python ends.
deadline = time.monotonic() + 10
while torch.cuda.memory_allocated():
    assert time.monotonic() < deadline, "a deleter was not called"
    time.sleep(0.01)
