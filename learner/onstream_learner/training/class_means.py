"""The nearest-class-mean head of iCaRL (Rebuffi et al., 2017, algorithm 1)."""

from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils import skip_init

from onstream_core.networks.classifier import Classifier, ClassMeans
from onstream_core.networks.model import MASKED
from onstream_core.networks.torch_model import Preprocessing, infer
from onstream_learner.memory import Memory, Store
from onstream_learner.state import State
from onstream_learner.training.student import Student


class NearestMean:
    """Builds the head from the samples in memory. That is part of predicting, not of training."""

    def __init__(self, memory: Memory, store: Store, preprocessing: Preprocessing) -> None:
        self._memory, self._store, self._preprocessing = memory, store, preprocessing
        self._cached: tuple[Hashable, ClassMeans] | None = None
        self._kept: ClassMeans | None = None  # serves while the memory is empty

    def classifier(self, student: Student, version: Hashable) -> Classifier:
        """Returns the served backbone under the class means, cached until `version` changes."""
        served, head = student.served, self._kept
        if len(self._memory):
            version = version, len(self._memory)
            if self._cached is None or self._cached[0] != version:
                self._cached = version, self._compute(student)
            head = self._cached[1]
        return served if head is None else Classifier(served.name, served.backbone, head)

    def invalidate(self) -> None:
        """Drop the cache, because samples in memory have been corrected."""
        self._cached = None

    def keep(self, student: Student) -> None:
        """Compute the means now, to serve until the memory has samples again."""
        if len(self._memory):
            self._kept = self._compute(student)

    def release(self) -> None:
        self._kept = None

    def state(self) -> State | None:
        return None if self._kept is None else self._kept.state_dict()

    def restore(self, state: State | None, device: torch.device) -> None:
        self._kept = None if state is None else _head(state["weight"], state["bias"], device)

    def _compute(self, student: Student) -> ClassMeans:
        """A class that has no sample in memory is never predicted."""
        slots, classes = self._memory.slots, student.classes
        rows, pixels = self._memory.rows[slots], self._store.gather(slots)
        features = normalize(infer(student.served.backbone, self._preprocessing, pixels))
        # The sums are taken on the CPU, since a GPU adds them in no fixed order.
        sums = torch.zeros(classes, features.shape[1])
        sums.index_add_(0, torch.tensor(rows), features.cpu())
        has_mean = torch.from_numpy(np.bincount(rows, minlength=classes) > 0)
        return _head(normalize(sums), torch.where(has_mean, 0, MASKED), features.device)


def _head(means: Tensor, bias: Tensor, device: torch.device) -> ClassMeans:
    head: ClassMeans = skip_init(ClassMeans, means.shape[1], len(means), device=device)
    head.load_state_dict({"weight": means, "bias": bias})
    return head
