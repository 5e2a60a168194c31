"""Scheduled Data Prior (Koh et al., "Online Boundary-Free Continual Learning", algorithm 1)."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from onstream_core.images import Pixels
from onstream_learner.methods import balancing
from onstream_learner.methods.base import Batch, Method
from onstream_learner.methods.teacher import Teacher
from onstream_learner.settings import LearnerSettings
from onstream_learner.state import State
from onstream_learner.tensors import upload


class SDP(Method):
    """Replays a class-balanced memory, and distils features from a teacher of past weights."""

    @staticmethod
    def defaults(settings: LearnerSettings) -> dict[str, Any]:
        return {
            "short_memory": 0,
            "short_share": 0.125,
            "long_policy": "balanced",
            "adjust_logits": False,
            "average_over": 1,
        }

    def __init__(self, settings: LearnerSettings) -> None:
        super().__init__(settings)
        self.teacher = Teacher(self.student.network.backbone, *settings.teacher_rates())
        self.confidence = balancing.Confidence(settings.confidence_window, self.device)
        self.lambda_ = torch.ones((), device=self.device)
        # No weight changes between updates, so arrivals can wait and be scored in one pass.
        self._unscored: list[tuple[Pixels, int]] = []

    def observe(self, pixels: Pixels, label: int) -> None:
        super().observe(pixels, label)
        self._unscored.append((pixels, label))
        if len(self._unscored) == self.settings.batch_size:
            self._score_arrivals()

    def update(self) -> None:
        if self._unscored:
            self._score_arrivals()
        super().update()
        self.flops += self.settings.batch_size * self.student.inference_flops

    def step(self, batch: Batch) -> None:
        network, lambda_ = self.student.network.train(), self.lambda_
        images, targets = self.augment(batch)
        features = network.backbone(images)
        logits = network.head(features) + batch.offsets
        drift = features - self.teacher.targets(images)
        eta = balancing.eta(logits, targets, network.head.weight, drift, self.settings.eta_rule)
        distillation = drift.square().sum(1).mean()
        loss = lambda_ * cross_entropy(logits, targets) + (1 - lambda_) * eta * distillation  # (10)
        if self.settings.lambda_scales_rate:
            self.student.rate.copy_(lambda_ * self.settings.learning_rate)
        self.student.descend(loss)
        self.teacher.follow()

    @torch.no_grad()
    def _score_arrivals(self) -> None:
        """Update λ from the confidence in samples that have not been trained on yet."""
        pixels, labels = zip(*self._unscored, strict=True)
        self._unscored.clear()
        network = self.student.network
        by_teacher = self.settings.confidence_from == "teacher"
        backbone = self.teacher.for_inference() if by_teacher else network.backbone.eval()
        images = self.preprocessing(upload(np.stack(pixels), self.device))
        logits = network.head(backbone(images))[:, : self.student.classes]
        self.confidence.add(list(labels), logits.softmax(1))
        self.lambda_.copy_(balancing.lambda_(self.confidence.means(), self.settings.lambda_rule))
        self.flops += len(labels) * self.student.inference_flops

    @property
    def model_bytes(self) -> int:
        return super().model_bytes + self.teacher.nbytes

    def state(self) -> State:
        return super().state() | {
            "teacher": self.teacher.state(),
            "confidence": self.confidence.state(),
            "lambda": self.lambda_,
            "unscored_pixels": torch.from_numpy(np.array([p for p, _ in self._unscored], np.uint8)),
            "unscored_labels": [label for _, label in self._unscored],
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self.teacher.restore(state["teacher"])
        self.confidence.restore(state["confidence"])
        self.lambda_.copy_(state["lambda"])
        pixels = state["unscored_pixels"].numpy()
        self._unscored = list(zip(pixels, state["unscored_labels"], strict=True))
