"""Chooses the device and the threads, and imports torch only if it may be needed."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from threadpoolctl import threadpool_limits

from onstream_core.installed import has_torch
from onstream_core.networks.onnx_model import CORES

MOST_THREADS = 8  # A small batch cannot keep more busy.
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA, DISPLAY_CONTROLLER = "0x10de", "0x03"  # a PCI vendor, and a PCI class


def choose_device(name: str) -> str:
    if name == "cpu" or (name == "auto" and not may_have_gpu()):
        return "cpu"
    from onstream_learner.devices import find_device

    return find_device(name)


def may_have_gpu() -> bool:
    if uses_torch():
        return True
    return has_torch() and (has_nvidia_card(PCI_DEVICES) or _has_driver())


def uses_torch() -> bool:
    return sys.modules.get("torch") is not None


def device_name(device: str) -> str:
    if device == "cpu":
        return device
    import torch

    return torch.cuda.get_device_name(device)


@cache
def cores() -> int:
    """As torch counts them, if it is in use: without hyperthreads, and within OMP_NUM_THREADS."""
    return int(sys.modules["torch"].get_num_threads()) if uses_torch() else CORES


def use_threads(count: int) -> None:
    """Also makes a GPU's results repeat. All of this belongs to the whole process."""
    threadpool_limits(1, "blas")  # After each product, more threads would spin on every core.
    if uses_torch():
        from onstream_learner.devices import make_cudnn_exact

        sys.modules["torch"].set_num_threads(count)
        make_cudnn_exact()


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Treat denormal numbers as zero. They build up in training, and slow a CPU by a third."""
    flush = sys.modules["torch"].set_flush_denormal if uses_torch() else bool
    flush(True)
    try:
        yield
    finally:
        flush(False)


def has_nvidia_card(pci_devices: Path) -> bool:
    """Reads Linux's list of PCI devices, which shows a card even when it has no driver."""
    return any(
        (device / "vendor").read_text().startswith(NVIDIA)
        and (device / "class").read_text().startswith(DISPLAY_CONTROLLER)
        for device in pci_devices.glob("*")
    )


def _has_driver() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return False
