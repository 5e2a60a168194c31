"""A frozen backbone with a closed-form head, which cannot forget."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import skip_init

from onstream_core.errors import SampleError, StateError
from onstream_core.hashing import digest
from onstream_core.images import Pixels
from onstream_core.model import Model, Preprocessing, infer
from onstream_core.networks import Classifier
from onstream_core.records import Marker
from onstream_learner import state as states
from onstream_learner.evaluation import Scoreboard, calibration
from onstream_learner.methods.ridge import Ridge
from onstream_learner.methods.strategy import Encoded, Strategy, Vitals
from onstream_learner.methods.student import count_flops, weight_bytes
from onstream_learner.settings import LearnerSettings
from onstream_learner.state import State

SAVED = ("sums", "samples", "updates", "flops", "temperature")


class OnFeatures(NamedTuple):
    """The head alone, which is all that held-out features need."""

    weight: Tensor
    bias: Tensor
    classes: tuple[str, ...]

    def predict(self, features: Encoded) -> NDArray[np.float32]:
        """Logits."""
        return (torch.from_numpy(features).float() @ self.weight.T + self.bias).numpy()


class Frozen(Strategy):
    """Each image passes through the backbone once, and its features go into running sums.

    Sums do not depend on the order of arrival. The features of the last `id_window` samples are
    kept, so that any of those can be subtracted again.
    """

    def __init__(self, settings: LearnerSettings) -> None:
        super().__init__(settings)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            network = Classifier.initial(settings.backbone, 1)
        self.sha256 = digest(network.backbone.state_dict())
        self.backbone = network.backbone.requires_grad_(False).to(self.device)
        self.preprocessing = Preprocessing(settings.image_size)
        self.sums = Ridge(network.head.in_features)
        self.remembered: OrderedDict[int, tuple[Encoded, int]] = OrderedDict()  # by key
        self.temperature = calibration.UNCALIBRATED
        self._pass_flops, _ = count_flops(settings.backbone, settings.image_size)

    def encode(self, pixels: Pixels) -> Encoded:
        """One at a time, since the last bits of a pass depend on what shares its batch.

        They are rounded here to what is kept, so that subtracting them leaves nothing behind.
        """
        features = infer(self.backbone, self.preprocessing, torch.from_numpy(pixels[None]))[
            0
        ].half()
        if not features.isfinite().all():
            raise SampleError("the backbone's features for this image are not finite")
        return features.cpu().numpy()

    def learn(self, image: Encoded, label: int, key: int) -> None:
        self.sums.add(image, label)
        self.remembered[key] = image, label
        if len(self.remembered) > self.settings.id_window:
            self.remembered.popitem(last=False)
        self.samples += 1
        self.updates += 1
        self.flops += self._pass_flops + 2 * len(image) ** 2

    def unlearn(self, key: int) -> None:
        """Take a remembered sample out of the sums, as if it had never come."""
        self.sums.add(*self.remembered.pop(key), weight=-1)
        self.updates += 1

    def model(self, classes: tuple[str, ...]) -> Model:
        weight, bias = self.sums.solve()
        head: nn.Linear = skip_init(nn.Linear, weight.shape[1], len(weight), device=self.device)
        head.load_state_dict({"weight": weight / self.temperature, "bias": bias / self.temperature})
        network = Classifier(self.settings.backbone, self.backbone, head)
        return Model(network, self.preprocessing, classes, frozen=self.sha256)

    def evaluate(self, board: Scoreboard, classes: tuple[str, ...], marker: Marker | None) -> None:
        """This also calibrates the confidence, which changes no answer."""
        head = OnFeatures(*self.sums.solve(), classes)
        board.evaluate(head, self.samples, marker)
        features, labels = board.samples_of(classes, calibration.MOST_SAMPLES)
        if len(labels):
            fit = calibration.calibrate(head.predict(features), labels)
            self.temperature, board.history.calibration_error = fit

    def vitals(self) -> Vitals:
        classes = len(self.sums.counts)
        labels = np.fromiter((label for _, label in self.remembered.values()), np.int64)
        return Vitals(np.bincount(labels, minlength=classes).tolist(), [0] * classes)

    @property
    def memory_bytes(self) -> int:
        return sum(features.nbytes for features, _ in self.remembered.values())

    @property
    def model_bytes(self) -> int:
        return weight_bytes(self.backbone) + self.sums.nbytes

    def state(self) -> State:
        """Without the backbone, which its name finds again."""
        kept = self.remembered.values()
        return states.gather(self, SAVED) | {
            "backbone_sha256": self.sha256,
            "keys": torch.tensor([*self.remembered], dtype=torch.int64),
            "features": torch.from_numpy(np.array([features for features, _ in kept], np.float16)),
            "labels": torch.tensor([label for _, label in kept], dtype=torch.int64),
        }

    def restore(self, state: State) -> None:
        if state["backbone_sha256"] != self.sha256:
            raise StateError(
                f"the weights of {self.settings.backbone} are not those that were learned with: "
                "put those back, or start anew with --fresh"
            )
        states.scatter(self, SAVED, state, "cpu")
        kept = zip(state["features"].numpy(), state["labels"].tolist(), strict=True)
        self.remembered = OrderedDict(zip(state["keys"].tolist(), kept, strict=True))
