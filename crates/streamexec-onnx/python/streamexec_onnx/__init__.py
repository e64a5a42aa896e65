"""Runs ONNX Runtime's models on any streamexec device."""

import os
import threading
from pathlib import Path

import onnxruntime

__all__ = ["LIBRARY", "NAME", "add_provider", "register"]

NAME = "StreamexecExecutionProvider"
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


def add_provider(session: onnxruntime.SessionOptions, device: str = "auto", **options: str) -> None:
    """Has a session run on a device, such as `opencl` or `cuda:1`. It calls `register`."""
    session.add_provider_for_devices(register()[:1], {"device": device, **options})
