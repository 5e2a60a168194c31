"""Supervised Contrastive Replay (Mai et al., 2021), with the loss of Khosla et al. (2020)."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from onstream_core.networks.model import MASKED
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.memory.policies import Indices
from onstream_learner.training.batch import Batch
from onstream_learner.training.method import Method
from onstream_learner.training.strategy import Passes

PROJECTION = 128


class SCR(Method):
    """Pulls two views of a class's images together, and predicts by the nearest class mean."""

    requires: ClassVar[dict[str, Any]] = {"head": "means"}  # The linear head is never trained.

    @classmethod
    def passes_per_sample(cls, settings: LearnerSettings) -> Passes:
        return Passes(2 * super().passes_per_sample(settings).trained)

    def __init__(self, settings: LearnerSettings) -> None:
        super().__init__(settings)
        width = self.student.network.head.in_features
        self.projection = self.student.attach(
            lambda: nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, PROJECTION))
        )

    def batch(self, slots: Indices) -> Batch:
        return super().batch(np.repeat(slots, 2))

    def step(self, batch: Batch) -> None:
        views, _ = self.augment(batch, mixable=False)
        points = self.projection(self.student.network.train().backbone(views))
        self.descend(contrast=contrast(points, batch.labels, self.settings.temperature))


def contrast(points: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Khosla's equation 2: each point should pick out the others of its class among all points."""
    points = normalize(points)
    itself = torch.eye(len(points), dtype=torch.bool, device=points.device)
    log_chance = (points @ points.T / temperature).masked_fill(itself, MASKED).log_softmax(1)
    same_class = (labels[:, None] == labels) & ~itself
    return -((log_chance * same_class).sum(1) / same_class.sum(1)).mean()
