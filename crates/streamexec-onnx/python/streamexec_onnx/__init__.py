"""Runs ONNX Runtime's models on any streamexec device."""

import os
import threading
from pathlib import Path

import onnxruntime

__all__ = ["LIBRARY", "NAME", "VENDOR_ID", "add_provider", "register"]

NAME = "StreamexecExecutionProvider"
# What the runtime knows the provider's memory by.
VENDOR_ID = 0x15358
LIBRARY = Path(__file__).with_name("libstreamexec_onnx.so")

_lock = threading.Lock()


def _devices() -> list[onnxruntime.OrtEpDevice]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]


def register(library: str | os.PathLike[str] = LIBRARY) -> list[onnxruntime.OrtEpDevice]:
    """Loads the provider, unless it is loaded, and gives its devices with the best one first."""
    with _lock:
        if not _devices():
            onnxruntime.register_execution_provider_library(NAME, os.path.abspath(library))
        return _devices()


def add_provider(
    session: onnxruntime.SessionOptions, device: str = "auto", **options: str | int
) -> None:
    """Has a session run on a device, such as `opencl` or `cuda:1`. It calls `register`."""
    given = {key: str(value) for key, value in options.items()}
    session.add_provider_for_devices(register()[:1], {"device": device, **given})
