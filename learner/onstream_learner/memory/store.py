"""The images of the replay memory: one tensor on the device, allocated once."""

import numpy as np
import torch
from torch import Tensor

from onstream_core.errors import SettingError
from onstream_core.images import Pixels
from onstream_learner.config.training import TrainingSettings
from onstream_learner.memory.bc4 import BC4
from onstream_learner.memory.dct import DCT
from onstream_learner.memory.policies import Indices
from onstream_learner.state import State
from onstream_learner.tensors import upload

CODECS: dict[str, type[DCT | BC4]] = {"dct": DCT, "bc4": BC4}
# A codec is quicker on many images, but needs 60 times their bytes as scratch.
PIXELS_AT_ONCE = 2**16


def capacity(settings: TrainingSettings) -> int:
    """Returns how many samples fit in the bytes of `memory` uncompressed images."""
    if not settings.compress_memory:
        return settings.memory
    side, codec = settings.image_size, CODECS[settings.codec]
    return settings.memory * side**2 * 3 // (codec.length(side) * codec.dtype.itemsize)


class Store:
    """New images wait on the host until the next read, and are then written in one batch."""

    def __init__(
        self, slots: int, side: int, device: torch.device, *, codec: str | None, channels: int = 3
    ) -> None:
        self._codec = CODECS[codec](side, device) if codec else None
        self.read_flops = self._codec.flops(side) if self._codec else 0  # for one image
        self._at_once = max(1, PIXELS_AT_ONCE * (1 if device.type == "cpu" else 16) // side**2)
        self._waiting: dict[int, Pixels] = {}  # by slot
        shape = (self._codec.length(side),) if self._codec else (side, side, channels)
        try:
            kind = self._codec.dtype if self._codec else torch.uint8
            self._images = torch.zeros(slots, *shape, dtype=kind, device=device)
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
        if len(self._waiting) == self._at_once:
            self.flush()

    def flush(self) -> None:
        """Write the waiting images. A CUDA graph runs no Python, so call this before one reads."""
        if self._waiting:
            slots, pixels = np.array([*self._waiting]), np.array([*self._waiting.values()])
            self._waiting.clear()
            images = self._codec.pack(pixels) if self._codec else pixels
            device = self._images.device
            self._images.index_copy_(0, upload(slots, device), upload(images, device))

    def erase(self, slots: Indices) -> None:
        self.images.index_fill_(0, upload(slots, self.images.device), 0)

    def gather(self, slots: Indices) -> Tensor:
        """Returns the images in these slots, as uint8 [n, side, side, 3]."""
        return self.read(upload(slots, self.images.device))

    def read(self, slots: Tensor) -> Tensor:
        """The same as `gather`, for slots that are already on the device."""
        images = self.images.index_select(0, slots)
        if not self._codec:
            return images
        with torch.autocast(images.device.type, enabled=False):
            return torch.cat([*map(self._codec.unpack, images.split(self._at_once))])

    def state(self) -> State:
        return {"images": self.images}

    def restore(self, state: State) -> None:
        self.images.copy_(state["images"])
