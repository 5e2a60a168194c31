"""The input of one training step."""

from typing import NamedTuple

from torch import Tensor

from onstream_core.networks.model import MASKED


class Batch(NamedTuple):
    """Tensors on the device. Their shapes change only when the head runs out of spare rows."""

    pixels: Tensor  # uint8 [n, h, w, 3]
    labels: Tensor  # [n]: each sample's class, as its row of the head
    slots: Tensor  # [n]: each sample's place in the replay memory
    new: Tensor  # bool [n]: whether it is from the FIFO, whose samples come first
    noise: Tensor  # [n, k]: the random numbers for augmentation
    offsets: Tensor  # [head rows]: added to the logits, to mask spare rows and adjust the others

    @property
    def known(self) -> Tensor:
        """bool [head rows]: the rows that stand for a class."""
        return self.offsets > MASKED

    def rows(self, index: Tensor | slice) -> "Batch":
        """Returns a batch of the samples at `index`."""
        return Batch._make([*(column[index] for column in self[:-1]), self.offsets])
