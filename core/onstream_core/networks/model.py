"""A model that is ready to predict, whichever runtime it uses. This module needs no torch."""

import threading
from abc import ABC, abstractmethod
from itertools import product
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from onstream_core.images import Pixels

Floats = NDArray[np.float32]
Patches = NDArray[np.uint8]  # a grid of patch tokens: [..., rows, columns, width]

CHUNK = 32  # images in one forward pass of torch on a CPU; more would not fit its cache
HIDDEN_PARTS = 6  # along each side, for a heat map
MASKED = -1e4  # a logit that acts like −∞ in a softmax, but gives no NaN when multiplied by zero
# Held while networks are built, since the threads of a process share torch's global generator.
BUILDING = threading.RLock()


class Outputs(NamedTuple):
    """What one pass through a model gives."""

    probabilities: Floats  # [images, classes]
    features: Floats  # [images, width]: the input of the head
    patches: Patches | None = None  # only where they are of use


class Model(ABC):
    runtime: ClassVar[str]  # "torch" or "onnx"
    batch_size: ClassVar[int]  # images that are worth putting into one call of `run`
    workers: ClassVar[int]  # threads that are worth calling `run` from at once

    classes: tuple[str, ...]

    @property
    @abstractmethod
    def size(self) -> int:
        """The side, in pixels, to which images must be decoded."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of features."""

    @property
    @abstractmethod
    def frozen(self) -> str | None:
        """The backbone's hash if it never changes, so that an image's features never do."""

    @property
    def uses_patches(self) -> bool:
        """Whether `run` gives patch tokens. Features alone then give only a rougher answer."""
        return False

    @abstractmethod
    def run(self, pixels: Pixels) -> Outputs:
        """Takes any number of images [n, size, size, 3]."""

    @abstractmethod
    def classify(self, features: Floats) -> Floats:
        """Returns the probabilities [n, classes] for features that `run` gave."""

    @abstractmethod
    def is_finite(self) -> bool:
        """Whether the model gives numbers, and not NaN or infinity."""

    @abstractmethod
    def weights_sha256(self) -> str: ...

    def copy(self) -> Self:
        """Returns a model that training will not change."""
        return self

    def predict(self, pixels: Pixels) -> Floats:
        """Returns the probabilities [n, classes]."""
        return self.run(pixels).probabilities

    def heat(self, image: Pixels, answer: int) -> Floats:
        """Rows of numbers from 0 to 1: where in the image the evidence for this class lies."""
        evidence = self._evidence(image, answer).clip(0)
        heat: Floats = evidence / max(evidence.max(), 1e-6)
        return heat

    def _evidence(self, image: Pixels, answer: int) -> Floats:
        """How much the answer's odds fall as each part is hidden (Zeiler and Fergus, 2014)."""
        hidden = image[None].repeat(1 + HIDDEN_PARTS**2, 0)
        edges = np.arange(HIDDEN_PARTS + 1) * len(image) // HIDDEN_PARTS
        spans = [*map(slice, edges, edges[1:])]
        for copy, place in zip(hidden[1:], product(spans, spans), strict=True):
            copy[place] = image.mean((0, 1))
        chances = self.predict(hidden).astype(float) + 1e-30
        odds = np.log(chances[:, answer] / (np.delete(chances, answer, 1).sum(1) + 1e-30))
        fall: Floats = (odds[0] - odds[1:]).reshape(HIDDEN_PARTS, -1).astype(np.float32)
        return fall

    def likeliest(self, probabilities: Floats, top: int) -> list[tuple[str, float]]:
        """Returns the `top` classes of one image, each with its probability."""
        ranked = (-probabilities).argsort(kind="stable")[:top]
        return [(self.classes[n], float(probabilities[n])) for n in ranked]


def log_softmax(logits: Floats) -> Floats:
    """Along the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    logs: Floats = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return logs


def softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    probabilities: Floats = odds / odds.sum(-1, keepdims=True)
    return probabilities
