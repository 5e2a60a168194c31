"""A frozen backbone with a closed-form head, which cannot forget."""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np

from onstream_core.errors import SampleError, StateError
from onstream_core.images import Pixels
from onstream_core.networks.hub import BUILT_IN
from onstream_core.networks.model import Floats, Model, Outputs, Patches
from onstream_core.networks.patch_head import PatchHead
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.evaluation import Scoreboard, calibration
from onstream_learner.evaluation.assessing import Photos
from onstream_learner.methods.block_ridge import BlockRidge
from onstream_learner.methods.patch_bank import PatchBank
from onstream_learner.methods.ridge import Ridge
from onstream_learner.state import State
from onstream_learner.training.encoders import OnnxEncoder, build_encoder
from onstream_learner.training.strategy import Encoded, Passes, Rows, Strategy, TrainingStats

SAVED = ("samples", "updates", "flops", "temperature")
MAX_PREPARED = 256  # more images than the learner fetches at once


class Packing(NamedTuple):
    """An encoded image is one row of float16: its features, and then the bytes of any patches."""

    width: int
    patch_shape: tuple[int, ...]

    def pack(self, features: Floats, patches: Patches | None) -> Encoded:
        parts = [] if patches is None else [patches.ravel().view(np.float16)]
        return np.concatenate([features.astype(np.float16), *parts])

    def features(self, images: Encoded) -> Encoded:
        return images[..., : self.width].copy()

    def patches(self, images: Encoded) -> Patches:
        tail = images[..., self.width :].copy().view(np.uint8)
        return tail.reshape(*images.shape[:-1], *self.patch_shape)


class FeatureHead(NamedTuple):
    """The head alone. It is enough for evaluation, since held-out samples are kept encoded."""

    weight: Floats
    bias: Floats
    classes: tuple[str, ...]
    packing: Packing
    patch_head: PatchHead | None = None

    def predict(self, images: Encoded) -> Floats:
        """Returns logits."""
        logits: Floats = (
            self.packing.features(images).astype(np.float32) @ self.weight.T + self.bias
        )
        if self.patch_head:
            logits += self.patch_head.logits(self.packing.patches(images))
        return logits


class Frozen(Strategy):
    """Each image passes through the backbone once, and its features go into running sums.

    The sums do not depend on the order of arrival. The features of the last `max_features` samples
    are kept, so that a correction can subtract any of them again.
    """

    @staticmethod
    def defaults(settings: LearnerSettings) -> dict[str, Any]:
        return {"features": "last" if settings.backbone in BUILT_IN else "layers"}

    @classmethod
    def passes_per_sample(cls, settings: LearnerSettings) -> Passes:
        return Passes(trained=0, inferred=1)

    @classmethod
    def passes_per_held_out(cls, evaluations: int) -> int:
        return 1

    def __init__(self, settings: LearnerSettings) -> None:
        super().__init__(settings)
        self.encoder = build_encoder(settings)
        self.prepare_batch_size, widths = self.encoder.batch_size, self.encoder.widths
        self.sums = BlockRidge(widths) if settings.features != "last" else Ridge(*widths)
        self.feature_blocks = widths
        self.remembered: OrderedDict[int, tuple[Encoded, int]] = OrderedDict()  # key: features, row
        self._max_features = settings.max_features or settings.id_window
        self.temperature = calibration.UNCALIBRATED
        self.packing = Packing(sum(widths), self.encoder.patch_shape)
        self._bank = PatchBank(self.encoder.patch_shape)
        self._prepared: dict[bytes, tuple[Floats, Patches | None]] = {}  # by pixels

    def prepare(self, images: list[Pixels]) -> None:
        if len(self._prepared) > MAX_PREPARED:  # Those of refused samples are never taken.
            self._prepared = {}
        self._prepared.update(zip(map(np.ndarray.tobytes, images), self._run(images), strict=True))

    def reuse(self, images: list[Pixels], outputs: Outputs) -> None:
        if not isinstance(self.encoder, OnnxEncoder):  # torch's last bits depend on the batch.
            return
        _, features, patches = outputs
        for n in range(len(images))[-MAX_PREPARED:]:
            encoded = features[n].copy(), None if patches is None else patches[n].copy()
            self._prepared[images[n].tobytes()] = encoded
        for oldest in [*self._prepared][:-MAX_PREPARED]:
            del self._prepared[oldest]

    def encode(self, pixels: Pixels) -> Encoded:
        """Rounds features to float16 here, so that a correction subtracts what was added."""
        prepared = self._prepared.pop(pixels.tobytes(), None)
        features, patches = prepared or self._run([pixels])[0]
        if not (abs(features) <= np.finfo(np.float16).max).all():
            raise SampleError("the backbone's features for this image are not finite")
        return self.packing.pack(features, patches)

    def held_out_form(self, image: Encoded) -> Encoded:
        return self.packing.features(image)

    def learn(self, image: Encoded, row: int, key: int) -> None:
        self.sums.add(features := self.packing.features(image), row)
        self.remembered[key] = features, row
        if len(self.remembered) > self._max_features:
            self._bank.patches.pop(self.remembered.popitem(last=False)[0], None)
        if self.settings.normal is not None:
            self._bank.add(key, self.packing.patches(image), self.row_of, self.normal_row)
        self.samples += 1
        self.updates += 1
        self.flops += self.encoder.flops + 2 * len(features) ** 2

    def row_of(self, key: int) -> int | None:
        return self.remembered[key][1] if key in self.remembered else None

    def relabel(self, key: int, row: int) -> None:
        features, old = self.remembered[key]
        self.sums.add(features, old, weight=-1)
        self.sums.add(features, row)
        self.remembered[key] = features, row

    def remove(self, key: int) -> None:
        """Leave the sums as if the sample had never arrived."""
        self.sums.add(*self.remembered.pop(key), weight=-1)
        self._bank.patches.pop(key, None)

    def unlearn(self, image: Encoded, row: int) -> None:
        self.sums.add(self.packing.features(image), row, weight=-1)

    def retire(self, row: int, into: int | None) -> int:
        keys = [key for key, (_, old) in self.remembered.items() if old == row]
        for key in keys:
            if into is None:
                self.remove(key)
            else:
                self.remembered[key] = self.remembered[key][0], into
        self.sums.retire(row, into)
        return 0 if into is None else len(keys)

    def model(self, rows: Rows) -> Model:
        weight, bias, classes, *_ = self.predictor(rows)
        return self.encoder.with_head(weight / self.temperature, bias / self.temperature, classes)

    def predictor(self, rows: Rows) -> FeatureHead:
        weight, bias = (part[[*rows.values()]] for part in self.sums.solve())
        return FeatureHead(weight, bias, tuple(rows), self.packing)

    def calibrate(self, board: Scoreboard, rows: Rows) -> None:
        features, truth = board.samples_of(tuple(rows), calibration.MOST_SAMPLES)
        if len(truth):
            fit = calibration.calibrate(self.predictor(rows).predict(features), truth)
            self.temperature = fit.temperature
            board.record_calibration(fit.error)

    def kept(self) -> Photos:
        samples = self.remembered.values()
        rows = np.fromiter((row for _, row in samples), np.int64)
        return Photos([image for image, _ in samples], rows, np.fromiter(self.remembered, np.int64))

    def kept_patches(self) -> dict[int, Patches]:
        return self._bank.patches.copy()

    def stats(self) -> TrainingStats:
        classes = len(self.sums.counts)
        rows = np.fromiter((row for _, row in self.remembered.values()), np.int64)
        return TrainingStats(np.bincount(rows, minlength=classes).tolist(), [0] * classes)

    @property
    def memory_bytes(self) -> int:
        return self._bank.nbytes + sum(features.nbytes for features, _ in self.remembered.values())

    @property
    def model_bytes(self) -> int:
        return self.encoder.nbytes + self.sums.nbytes

    def state(self) -> State:
        """The backbone is left out, since it can be loaded again by its name."""
        kept = self.remembered.values()
        return {name: {"data": getattr(self, name)} for name in SAVED} | {
            "sums": {"part": self.sums.state()},
            "bank": self._bank.state(),
            "backbone_sha256": self.encoder.source_sha256,
            "keys": np.array([*self.remembered], np.int64),
            "features": np.array([features for features, _ in kept], np.float16),
            "labels": np.array([row for _, row in kept], np.int64),
        }

    def restore(self, state: State) -> None:
        if state["backbone_sha256"] != self.encoder.source_sha256:
            raise StateError(
                f"the weights of {self.settings.backbone} are not those that were learned with: "
                "put those back, or use --relearn (with `run`, --fresh). "
                "It also takes --relearn if its preprocessing has changed"
            )
        for name in SAVED:
            setattr(self, name, state[name]["data"])
        self.sums.restore(state["sums"]["part"])
        kept = zip(state["features"], state["labels"].tolist(), strict=True)
        by_key = [*zip(state["keys"].tolist(), kept, strict=True)]
        self.remembered = OrderedDict(by_key[-self._max_features :])
        if self.settings.normal is not None:
            self._bank.restore(state["bank"])
            for key in self._bank.patches.keys() - self.remembered.keys():
                del self._bank.patches[key]

    def _run(self, images: list[Pixels]) -> list[tuple[Floats, Patches | None]]:
        features, patches = self.encoder(np.stack(images))
        return [(row, None if patches is None else patches[n]) for n, row in enumerate(features)]
