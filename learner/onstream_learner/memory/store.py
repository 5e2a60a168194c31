"""The images of the replay memory: one tensor on the device, allocated once."""

import numpy as np
import torch
from torch import Tensor

from onstream_core.errors import SettingError
from onstream_core.images import Pixels
from onstream_learner.config.training import TrainingSettings
from onstream_learner.memory import blocks
from onstream_learner.memory.policies import Indices
from onstream_learner.state import State
from onstream_learner.tensors import upload

UNPACKED_AT_ONCE = 256  # images, since unpacking needs many times their size in scratch memory
WRITTEN_AT_ONCE = 64  # images; packing them together takes a tenth of the time


def capacity(settings: TrainingSettings) -> int:
    """Returns how many samples fit in the bytes of `memory` uncompressed images."""
    if not settings.compress_memory:
        return settings.memory
    return settings.memory * settings.image_size**2 * 3 // (8 * blocks.words(settings.image_size))


class Store:
    """New images wait on the host until the next read, and are then written in one batch."""

    def __init__(
        self, slots: int, side: int, device: torch.device, *, compress: bool, channels: int = 3
    ) -> None:
        self._side, self._compress = side, compress
        self._waiting: dict[int, Pixels] = {}  # by slot
        shape = (slots, blocks.words(side)) if compress else (slots, side, side, channels)
        try:
            kind = torch.int64 if compress else torch.uint8
            self._images = torch.zeros(shape, dtype=kind, device=device)
        except RuntimeError as error:
            raise SettingError(
                f"{slots:,} images of {side}×{side} do not fit on {device}: "
                "lower memory or image_size"
            ) from error

    def __len__(self) -> int:
        return len(self._images)

    @property
    def images(self) -> Tensor:
        self.flush()
        return self._images

    def put(self, slot: int, pixels: Pixels) -> None:
        self._waiting[slot] = pixels
        if len(self._waiting) == WRITTEN_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        """Write the waiting images. A CUDA graph runs no Python, so call this before one reads."""
        if self._waiting:
            slots, pixels = np.array([*self._waiting]), np.array([*self._waiting.values()])
            self._waiting.clear()
            images, device = blocks.pack(pixels) if self._compress else pixels, self._images.device
            self._images.index_copy_(0, upload(slots, device), upload(images, device))

    def erase(self, slots: Indices) -> None:
        self.images.index_fill_(0, upload(slots, self.images.device), 0)

    def gather(self, slots: Indices) -> Tensor:
        """Returns the images in these slots, as uint8 [n, side, side, 3]."""
        return self.read(upload(slots, self.images.device))

    def read(self, slots: Tensor) -> Tensor:
        """The same as `gather`, for slots that are already on the device."""
        images = self.images.index_select(0, slots)
        if not self._compress:
            return images
        return torch.cat([blocks.unpack(few, self._side) for few in images.split(UNPACKED_AT_ONCE)])

    def state(self) -> State:
        return {"images": self.images}

    def restore(self, state: State) -> None:
        self.images.copy_(state["images"])
