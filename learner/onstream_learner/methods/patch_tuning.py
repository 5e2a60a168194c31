"""Preset `fine-tuned`: any method trains a small head on a frozen backbone's patch tokens."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from onstream_core.errors import SettingError
from onstream_core.networks.classifier import ClassMeans, PatchPooling, patch_backbone
from onstream_core.networks.model import Model
from onstream_core.networks.onnx_model import OnnxModel
from onstream_core.networks.patch_head import PatchHead
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.methods.frozen import FeatureHead, Frozen
from onstream_learner.state import State
from onstream_learner.training.strategy import Encoded, Rows, Strategy, TrainingStats
from onstream_learner.training.trainer import Trainer

HALF_WEIGHT_AT = 100  # updates
RIDGE_WEIGHT = 0.5  # of its logits, once the trained head has its whole weight
# A head fits a small class's few samples too closely, and so answers it too seldom. The logit of a
# class of n samples is lowered by RARITY · log(n + FEW).
RARITY, FEW = 1.0, 20


class PatchTuning(Frozen):
    """The served logits add the trained head's to those of `Frozen`, which carry the start.

    To the method, an image is a grid of tokens, and its network is the head.
    """

    def __init__(self, settings: LearnerSettings, method: Callable[..., Strategy]) -> None:
        super().__init__(settings)
        side, columns, width = self.encoder.patch_shape
        room = settings.memory * settings.image_size**2 * 3 // (side * columns * width)
        if settings.short_memory > room:
            raise SettingError(f"memory holds only {room} samples' tokens: lower short_memory")
        on_tokens = {"backbone": patch_backbone(width), "image_size": side, "memory": room}
        # The head treats every place alike, so a shift or a mirror would change nothing.
        as_they_are = {"compress_memory": False, "crop": False, "flip": False, "randaugment": 0}
        as_they_are["trained_share"] = 1
        trainer = method(replace(settings, **on_tokens, **as_they_are))  # type: ignore[arg-type]
        assert isinstance(trainer, Trainer)
        self.trainer = trainer

    def held_out_form(self, image: Encoded) -> Encoded:
        return image

    def learn(self, image: Encoded, row: int, key: int) -> None:
        super().learn(image, row, key)
        self._train(self.trainer.learn, self.packing.patches(image), row, key)

    def end_task(self) -> None:
        self._train(self.trainer.end_task)

    def finish(self) -> None:
        self._train(self.trainer.finish)

    def row_of(self, key: int) -> int | None:
        return self.trainer.row_of(key) if (row := super().row_of(key)) is None else row

    def relabel(self, key: int, row: int) -> None:
        if key in self.remembered:
            super().relabel(key, row)
        self.trainer.relabel(key, row)

    def remove(self, key: int) -> None:
        if key in self.remembered:
            super().remove(key)
        self.trainer.remove(key)

    def retire(self, row: int, into: int | None) -> int:
        super().retire(row, into)
        return self.trainer.retire(row, into)

    def after_correction(self, samples: int) -> None:
        self._train(self.trainer.after_correction, samples)

    def model(self, rows: Rows) -> Model:
        model, head = super().model(rows), self.predictor(rows).patch_head
        assert isinstance(model, OnnxModel)
        assert head
        weight, bias = head.weight / self.temperature, head.bias / self.temperature
        return replace(model, patch_head=head._replace(weight=weight, bias=bias))

    def predictor(self, rows: Rows) -> FeatureHead:
        ridge, updates = super().predictor(rows), self.trainer.updates
        share = updates / (updates + HALF_WEIGHT_AT)
        head, counts = self._trained_head(rows), self.sums.counts[[*rows.values()]]
        bias = head.bias - (RARITY * np.log(counts.clip(0) + FEW)).astype(np.float32)
        rest = 1 - share * (1 - RIDGE_WEIGHT)
        return ridge._replace(
            weight=ridge.weight * rest,
            bias=ridge.bias * rest,
            patch_head=head._replace(weight=head.weight * share, bias=bias * share),
        )

    def stats(self) -> TrainingStats:
        return self.trainer.stats()

    @property
    def memory_bytes(self) -> int:
        return super().memory_bytes + self.trainer.memory_bytes

    @property
    def model_bytes(self) -> int:
        return super().model_bytes + self.trainer.model_bytes

    @property
    def total_bytes(self) -> int:
        return super().memory_bytes + super().model_bytes + self.trainer.total_bytes

    def state(self) -> State:
        return super().state() | {"trainer": self.trainer.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.trainer.restore(self.trainer.loaded(state["trainer"]))

    def _train(self, call: Callable[..., None], *arguments: object) -> None:
        flops = self.trainer.flops
        call(*arguments)
        self.flops, self.updates = self.flops + self.trainer.flops - flops, self.trainer.updates

    @torch.no_grad()
    def _trained_head(self, rows: Rows) -> PatchHead:
        model = self.trainer.model(rows)
        pooling, head, normal = model.network.backbone, model.network.head, model.preprocessing
        assert isinstance(pooling, PatchPooling)
        weight, bias = pooling.folded()
        by_cosine = isinstance(head, ClassMeans)
        parts = (
            weight.T / (255 * normal.std),
            bias - weight.sum(1) * normal.mean / normal.std,
            head.weight[: len(rows)] / (ClassMeans.TEMPERATURE if by_cosine else 1),
            head.bias[: len(rows)],
        )
        unit_weight, unit_bias, weights, biases = (part.numpy(force=True).copy() for part in parts)
        return PatchHead(unit_weight, unit_bias, weights, biases, by_cosine)
