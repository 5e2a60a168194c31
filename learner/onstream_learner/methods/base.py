"""What all methods share: a student, a two-tier memory, and how a batch is drawn from it."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from onstream_core.images import Pixels
from onstream_core.model import Model, Preprocessing
from onstream_learner.augmentation import Augmentation
from onstream_learner.memory import Memory, Store
from onstream_learner.methods.student import Student
from onstream_learner.settings import LearnerSettings
from onstream_learner.state import State
from onstream_learner.tensors import upload

MASKED = -1e4  # as good as −∞ in a softmax, and zero times it is still zero


class Batch(NamedTuple):
    """On the device. The shapes change only when the head runs out of spare rows."""

    pixels: Tensor  # uint8 [n, h, w, 3]
    labels: Tensor  # [n]
    noise: Tensor  # [n, k], all the randomness of augmentation
    offsets: Tensor  # [head rows], added to the logits: masks spare rows, and adjusts the others


class Method(ABC):
    def __init__(self, settings: LearnerSettings) -> None:
        self.settings = settings
        self.device = torch.device(settings.device)
        self.rng = np.random.default_rng(settings.seed)
        self.student = Student(settings, self.rng)
        self.store = Store(settings.memory, settings.image_size, self.device)
        self.memory = Memory(settings.memory, settings.short_memory, settings.long_policy, self.rng)
        self.augmentation = Augmentation(settings)
        self.preprocessing = Preprocessing(settings.image_size)
        self.flops = 0

    @staticmethod
    @abstractmethod
    def defaults(settings: LearnerSettings) -> dict[str, Any]:
        """This method's choices, for the settings that the user leaves open."""

    @abstractmethod
    def step(self, batch: Batch) -> None:
        """One gradient step. It never waits for the device."""

    def observe(self, pixels: Pixels, label: int) -> None:
        """A sample arrives. Labels count up from 0, in the order that classes first appear."""
        if label == self.student.classes:
            self.student.add_class()
        if (slot := self.memory.add(label)) is not None:
            self.store.put(slot, pixels)

    @property
    def waiting(self) -> bool:
        """A FIFO longer than a batch puts training off until it is full."""
        size = self.memory.short_size
        return size > self.settings.batch_size and len(self.memory.short) < size

    def update(self) -> None:
        self.step(self.draw())
        self.flops += self.settings.batch_size * self.student.training_flops

    def boundary(self) -> None:
        self.memory.flush()

    def model(self, classes: tuple[str, ...]) -> Model:
        """What is served. It shares this method's weights, so it holds until the next update."""
        return Model(self.student.served, self.preprocessing, classes)

    @property
    def model_bytes(self) -> int:
        return self.student.nbytes

    def draw(self) -> Batch:
        count, share, classes = (
            self.settings.batch_size,
            self.settings.short_share,
            self.student.classes,
        )
        slots = self.memory.draw(count, share)
        noise = self.rng.random((count, self.augmentation.noise_width), dtype=np.float32)
        offsets = np.full(self.student.rows, MASKED, np.float32)
        if self.settings.adjust_logits:
            shares = self.memory.expected_shares(count, share, classes)
            # A class that has left memory is still served, so its logit must stay in the loss.
            offsets[:classes] = np.log(np.where(shares, shares, 0.5 / len(self.memory)))
        else:
            offsets[:classes] = 0
        arrays = self.memory.labels[slots], noise, offsets
        return Batch(self.store.gather(slots), *(upload(array, self.device) for array in arrays))

    def augment(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The network's inputs [n, 3, h, w], and target probabilities [n, head rows]."""
        rows = torch.arange(len(batch.offsets), device=self.device)
        one_hot = (batch.labels[:, None] == rows).float()
        pixels, targets = self.augmentation(batch.pixels, one_hot, batch.noise)
        return self.preprocessing(pixels), targets

    def state(self) -> State:
        return {
            "student": self.student.state(),
            "memory": self.memory.state(),
            "pixels": self.store.pixels,
            "rng": self.rng.bit_generator.state,
            "flops": self.flops,
        }

    def restore(self, state: State) -> None:
        self.student.restore(state["student"])
        self.memory.restore(state["memory"])
        self.store.pixels.copy_(state["pixels"])
        self.rng.bit_generator.state = state["rng"]
        self.flops = state["flops"]
