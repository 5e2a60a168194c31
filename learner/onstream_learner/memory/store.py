"""The pixels of the replay memory: one uint8 tensor on the device, allocated once."""

import torch
from torch import Tensor

from onstream_core.errors import SettingError
from onstream_core.images import Pixels
from onstream_learner.memory.policies import Indices
from onstream_learner.state import State
from onstream_learner.tensors import upload


class Store:
    def __init__(self, slots: int, image_size: int, device: torch.device) -> None:
        shape = (slots, image_size, image_size, 3)
        try:
            self.pixels = torch.zeros(shape, dtype=torch.uint8, device=device)
        except RuntimeError as error:
            raise SettingError(
                f"{slots:,} images of {image_size}×{image_size} do not fit on {device}: "
                "lower memory or image_size"
            ) from error

    def put(self, slot: int, pixels: Pixels) -> None:
        self.pixels[slot].copy_(torch.from_numpy(pixels), non_blocking=True)

    def erase(self, slots: Indices) -> None:
        self.pixels.index_fill_(0, upload(slots, self.pixels.device), 0)

    def gather(self, slots: Indices) -> Tensor:
        return self.pixels.index_select(0, upload(slots, self.pixels.device))

    def state(self) -> State:
        return {"pixels": self.pixels}

    def restore(self, state: State) -> None:
        self.pixels.copy_(state["pixels"])
