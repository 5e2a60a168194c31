"""The base class for writing a method. `trainer.py` has the machinery that calls it."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from onstream_core.images import Pixels
from onstream_core.networks.torch_model import infer
from onstream_learner.training.batch import Batch
from onstream_learner.training.trainer import Trainer

LOSS_SPAN = 50  # updates over which the reported losses are averaged


class Method(Trainer):
    """A continual-learning method. Write `step`, and override what else differs from ER.

    Class attributes to set:
        Settings: a nested subclass of `Method.Settings`, to declare settings of your own.
        requires: values of settings that neither a preset nor the user may change.
        saved: the names of the attributes that learning changes, for checkpoints to keep.

    A static method `defaults(settings)` may return values for the settings that nobody has chosen.

    Attributes to use:
        settings: every learning setting, including your own.
        student.network: the network in training, with its `backbone` and `head`.
        student.attach(build): adds a module that is trained and saved with the network.
        rng: the NumPy generator to draw all random numbers from.
        flops: the training cost so far. Add any pass besides the step's own and `infer`.
    """

    # To override.

    @abstractmethod
    def step(self, batch: Batch) -> None:
        """Make one gradient step, ending in `descend`. Do not read a tensor on the host."""

    def observe(self, pixels: Pixels, label: int) -> int | None:
        """Take in a new sample, whose `label` is a row of the head. Returns its slot if kept."""
        self.samples += 1
        if label == self.student.classes:
            self.add_class()
        if (slot := self.memory.add(label)) is not None:
            self.store.put(slot, pixels)
        return slot

    def draw(self) -> Batch:
        """Choose the samples of the next update."""
        return self.batch(self.memory.draw(self.settings.batch_size, self.settings.short_share))

    def boundary(self) -> None:
        """Called between two tasks. It empties the FIFO into the long-term tier."""
        if self.settings.head == "means" and not self.memory.long_size:
            self._class_means.keep(self.student)  # The memory is about to be empty.
        self.memory.flush()

    def finish(self) -> None:
        """Called at the end of a stream. It makes any updates that are still due."""
        self.catch_up()

    # To call from `step`.

    def augment(self, batch: Batch, mixable: Tensor | bool = True) -> tuple[Tensor, Tensor]:
        """Returns the network's inputs [n, 3, h, w] and the target probabilities [n, head rows].

        CutMix pastes only into the images that are `mixable` [n].
        """
        rows = torch.arange(len(batch.offsets), device=self.device)
        one_hot = (batch.labels[:, None] == rows).float()
        pixels, targets = self.augmentation(batch.pixels, one_hot, batch.noise, mixable)
        return self.preprocessing(pixels), targets

    def infer(self, network: nn.Module, pixels: Tensor) -> Tensor:
        """Run `network` in evaluation mode with no gradient, and count its FLOPs."""
        self.flops += len(pixels) * self.student.inference_flops
        return infer(network, self.preprocessing, pixels)

    def descend(self, **terms: Tensor) -> None:
        """Take an optimiser step on the sum of these losses. Each is reported under its name."""
        values = torch.stack([term.float() for term in terms.values()])
        self.student.descend(values.sum(), self._own_rank)
        for name, value in zip(terms, values.detach(), strict=True):
            if name not in self.losses:
                self.losses[name] = value.nan_to_num(0, 0, 0)
            mean = self.losses[name]
            mean.lerp_(value.where(value.isfinite(), mean), 1 / LOSS_SPAN)
