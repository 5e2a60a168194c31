"""Scheduled Data Prior (Koh et al., "Online Boundary-Free Continual Learning", algorithm 1)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from onstream_core.errors import SettingError
from onstream_core.images import Pixels
from onstream_core.networks.torch_model import infer
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.memory import StoredOutputs
from onstream_learner.memory.policies import Indices
from onstream_learner.methods import balancing
from onstream_learner.state import State
from onstream_learner.tensors import upload
from onstream_learner.training import teachers
from onstream_learner.training.batch import Batch
from onstream_learner.training.graph import CudaRecorder
from onstream_learner.training.method import Method
from onstream_learner.training.strategy import Passes

GOLDEN = (5**0.5 - 1) / 2


class SDP(Method):
    """Replays a class-balanced memory, and distils features from a teacher of past weights."""

    saved = ("teacher", "confidence", "lambda_")
    lambda_: Tensor

    @staticmethod
    def defaults(settings: LearnerSettings) -> dict[str, Any]:
        return {"short_memory": 0, "short_share": 0.125, "long_policy": "greedy"}

    @classmethod
    def passes_per_sample(cls, settings: LearnerSettings) -> Passes:
        distilled = settings.updates_per_sample * settings.distilled_count(settings.batch_size)
        has_network = settings.teacher in ("sdp", "average", "periodic")
        scored = (_fixed_lambda(settings) is None) / settings.confidence_every
        inferred = distilled * has_network + scored
        return Passes(super().passes_per_sample(settings).trained, inferred)

    def __init__(self, settings: LearnerSettings) -> None:
        super().__init__(settings)
        self.teacher = _teacher(settings, self.student.network.backbone, len(self.store))
        self.confidence = balancing.Confidence(settings.confidence_window, self.device)
        fixed = _fixed_lambda(settings)
        self.lambda_ = torch.tensor(1.0 if fixed is None else fixed, device=self.device)
        self._adapts_lambda = fixed is None
        # No weight changes between updates, so new samples can wait and be scored in one pass.
        self._unscored: list[tuple[Pixels, int]] = []
        self.self_contained = self.teacher.self_contained
        if settings.cuda_graph and not self.self_contained:
            raise SettingError("with cuda_graph, the teacher must be sdp, average or none")
        if settings.cuda_graph and self.device.type == "cuda":
            self.student.graphs.enable(CudaRecorder(self.student.optimizer, self.device))

    def observe(self, pixels: Pixels, label: int) -> int | None:
        if (slot := super().observe(pixels, label)) is not None:
            self.teacher.forget(slot)
        # An irrational stride cannot fall into step with labels that come in rotation.
        if self._adapts_lambda and self.updates * GOLDEN % 1 < 1 / self.settings.confidence_every:
            self._unscored.append((pixels, label))
        if len(self._unscored) == self.settings.batch_size:
            self._update_lambda()
        return slot

    def edit(self, slots: Indices, row: int | None) -> None:
        self._update_lambda()  # This empties `_unscored`, which may hold the samples too.
        super().edit(slots, row)

    def retire(self, row: int, into: int | None) -> int:
        moved = super().retire(row, into)
        self.confidence.forget(row)
        return moved

    def update(self) -> None:
        self._update_lambda()
        super().update()
        distilled = self.settings.distilled_count(self.settings.batch_size)
        self.flops += self.teacher.passes * distilled * self.student.inference_flops

    def step(self, batch: Batch) -> None:
        settings, network, lambda_ = self.settings, self.student.network.train(), self.lambda_
        images, targets = self.augment(batch)
        features = network.backbone(images)
        scores = network.head(features)
        logits, known = scores + batch.offsets, scores.where(batch.known, torch.nan)

        last = slice(-settings.distilled_count(len(images)), None)  # The FIFO's samples come first.
        columns = images, batch.slots, targets.amax(1) == 1, features, known
        difference = self.teacher.difference(teachers.StudentPass._make(c[last] for c in columns))
        if settings.label_smoothing:  # towards the prior that the adjusted logits assume
            targets = targets.lerp(batch.offsets.softmax(0), settings.label_smoothing)
        head = network.head.weight.detach()
        at_features = difference.detach() @ head if self.teacher.at_logits else difference
        eta = balancing.eta(logits[last], targets[last], head, at_features, settings.eta_rule)

        if settings.lambda_scales_rate:
            self.student.rate.copy_(lambda_ * settings.learning_rate)
        self.descend(  # equation 10
            cross_entropy=lambda_ * cross_entropy(logits, targets),
            distillation=(1 - lambda_) * eta * difference.square().sum() / len(images),
        )
        self.teacher.update()

    def _update_lambda(self) -> None:
        """Set λ from the confidence in the new samples, before they are trained on."""
        if not self._unscored:
            return
        pixels, rows = zip(*self._unscored, strict=True)
        self._unscored.clear()
        inputs = upload(np.stack(pixels), self.device), upload(self.mask(), self.device)
        logits = self.student.graphs.run(self._masked_logits, *inputs)
        self.flops += len(rows) * self.student.inference_flops
        self.confidence.add(list(rows), logits[:, : self.student.classes].softmax(1))
        self.lambda_.copy_(balancing.lambda_(self.confidence.means(), self.settings.lambda_rule))

    @torch.no_grad()
    def _masked_logits(self, pixels: Tensor, mask: Tensor) -> Tensor:
        network, by_teacher = self.student.network, self.settings.confidence_from == "teacher"
        backbone = self.teacher.for_inference() if by_teacher else network.backbone
        logits: Tensor = network.head(infer(backbone, self.preprocessing, pixels))
        return logits + mask

    @property
    def memory_bytes(self) -> int:
        return super().memory_bytes + self.teacher.memory_bytes

    @property
    def model_bytes(self) -> int:
        return super().model_bytes + self.teacher.model_bytes

    def state(self) -> State:
        return super().state() | {
            "unscored_pixels": torch.from_numpy(np.array([p for p, _ in self._unscored], np.uint8)),
            "unscored_labels": [row for _, row in self._unscored],
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        pixels = state["unscored_pixels"].numpy()
        self._unscored = list(zip(pixels, state["unscored_labels"], strict=True))


def _fixed_lambda(settings: LearnerSettings) -> float | None:
    return 1.0 if settings.teacher == "none" else settings.fixed_lambda


def _teacher(settings: LearnerSettings, backbone: nn.Module, slots: int) -> teachers.Teacher:
    match settings.teacher:
        case "sdp":
            return teachers.Scheduled(backbone, *settings.teacher_rates())
        case "average":
            return teachers.Average(backbone, 1 / settings.mu)
        case "periodic":
            return teachers.Periodic(backbone, settings.copy_every)
        case "logits" | "features":
            outputs = StoredOutputs(slots, torch.device(settings.device))
            return teachers.Stored(backbone, outputs, at_logits=settings.teacher == "logits")
        case "none":
            return teachers.Teacher(backbone)
