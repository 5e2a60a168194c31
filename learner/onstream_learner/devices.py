"""Chooses the device, and explains why a GPU that is present cannot be used."""

import math
import os
import re
from typing import NamedTuple, Self

import torch

from onstream_core.errors import SettingError
from onstream_learner.hardware import PCI_DEVICES, has_nvidia_card


class Cuda(NamedTuple):
    """What this machine and this build of torch offer."""

    card_present: bool
    built_for: str | None  # the CUDA version of torch's build
    visible_devices: str | None
    capability: int | None  # of the GPU, such as 75 for 7.5; None if CUDA cannot use it
    least_capability: int  # that torch's build has kernels for
    most_capability: float = math.inf  # unlimited if the driver can compile kernels from PTX
    failure: str | None = None  # what CUDA said as it failed to start

    @classmethod
    def probe(cls, index: int = 0) -> Self:
        capability = failure = None
        # Until CUDA has started, `device_count` also counts the cards that it cannot use.
        if torch.cuda.is_available() and index < torch.cuda.device_count():
            try:
                major, minor = torch.cuda.get_device_capability(index)
                capability = 10 * major + minor
            except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
                failure = str(error).strip().partition("\n")[0]
        targets = " ".join(torch.cuda.get_arch_list())
        compiled = [int(number) for number in re.findall(r"sm_(\d+)", targets)]
        has_limit = compiled and "compute_" not in targets
        return cls(
            card_present=torch.cuda.device_count() > 0 or has_nvidia_card(PCI_DEVICES),
            built_for=torch.version.cuda,
            visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
            capability=capability,
            least_capability=min(compiled, default=0),
            most_capability=max(compiled) // 10 * 10 + 9 if has_limit else math.inf,
            failure=failure,
        )

    @property
    def usable(self) -> bool:
        if self.capability is None:
            return False
        return self.least_capability <= self.capability <= self.most_capability

    @property
    def problem(self) -> str | None:
        """Why the GPU cannot be used. None if it can, or if the machine has none."""
        if self.usable or not self.card_present:
            return None
        if self.failure:
            return f"CUDA cannot start: {self.failure}"
        if self.capability is not None:
            is_old = self.capability < self.least_capability
            need = (
                f"needs {self.least_capability / 10} or more" if is_old else "is too old for that"
            )
            return (
                f"its compute capability is {self.capability / 10}, and this build of torch {need}"
            )
        if self.built_for is None:
            return "this build of torch has no CUDA"
        if self.visible_devices is not None:
            return f"torch does not see it with CUDA_VISIBLE_DEVICES={self.visible_devices!r}"
        return (
            f"its driver is missing or too old for CUDA {self.built_for}, "
            "or this container was not given the GPU"
        )


def find_device(name: str) -> str:
    """Turn the setting `device` into the name of a device that this machine has."""
    if name == "auto":
        return "cuda" if Cuda.probe().usable else "cpu"
    if name == "cpu":
        return name
    if not (cuda := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise SettingError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    index = int(cuda[1] or 0)
    if 0 < (count := torch.cuda.device_count()) <= index:
        raise SettingError(f"this machine has no device {name}: its last is cuda:{count - 1}")
    if not (found := Cuda.probe(index)).usable:
        cause = f" (a GPU is present, but {found.problem})" if found.problem else ""
        raise SettingError(f"this machine has no device {name}{cause}: use cpu")
    return name


def make_cudnn_exact() -> None:
    """Have convolutions on a GPU use full float32, and only algorithms that repeat exactly.

    By default cuDNN rounds float32 to TF32, and may sum in any order. These flags belong to the
    whole process, so the commands set them, and `onstream.Learner` leaves them to its caller.
    """
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
