"""The interface between the learner and a method, whether or not that learns by gradients.

A method knows a class by its row of the head, and a sample by its key, which is its id's hash.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from onstream_core.images import Pixels
from onstream_core.networks.model import Model, Outputs, Patches
from onstream_learner.config.settings import METHOD_CHOICES, LearnerSettings
from onstream_learner.evaluation.assessing import Photos
from onstream_learner.evaluation.scoreboard import Predictor, Scoreboard
from onstream_learner.state import State

Encoded = NDArray[Any]  # one image as a method keeps it: its pixels, or its features
Rows = Mapping[str, int]  # from label to row, for each class that has not been retired


class TrainingStats(NamedTuple):
    """Figures for reports. The lists are indexed by row."""

    in_memory: list[int]
    in_fifo: list[int]
    updates_dropped: int = 0
    lambda_: float | None = None
    learning_rate: float | None = None
    losses: dict[str, float] = {}  # noqa: RUF012


class Passes(NamedTuple):
    """Counts of images that go through the backbone."""

    trained: float  # forward and backward
    inferred: float = 0  # forward only


class Strategy(ABC):
    Settings: ClassVar[type[LearnerSettings]] = LearnerSettings
    requires: ClassVar[
        dict[str, Any]
    ] = {}  # settings that neither a preset nor the user can change
    feature_blocks: list[int] | None = None  # their widths, if `encode` returns features
    prepare_batch_size: int | None = None  # images for one call of `prepare`, if it does anything
    normal_row: int | None = None  # that of the class `settings.normal`, as of the latest sample

    def __init__(self, settings: LearnerSettings) -> None:
        self.settings = settings
        self.samples = self.updates = self.flops = 0

    @staticmethod
    def defaults(settings: LearnerSettings) -> dict[str, Any]:
        """Returns this method's values for settings that the user and the preset leave open.

        A subclass returns only those in which it differs from ER.
        """
        declared = {name: getattr(settings, name) for name in METHOD_CHOICES}
        return declared | {"short_memory": min(settings.batch_size, settings.memory) // 2}

    @classmethod  # noqa: B027
    def check(cls, settings: LearnerSettings) -> None:
        """Raises `SettingError` if the settings do not fit together."""

    @classmethod
    def passes_per_sample(cls, settings: LearnerSettings) -> Passes:
        """Estimates the training that each sample of a long stream causes."""
        return Passes(settings.updates_per_sample * settings.batch_size)

    @classmethod
    def passes_per_held_out(cls, evaluations: int) -> int:
        """Returns how often a held-out image goes through the backbone in so many evaluations."""
        return evaluations

    # Learning.

    def encode(self, pixels: Pixels) -> Encoded:
        """Called once for each sample, whether it is then learned or held out."""
        return pixels

    def held_out_form(self, image: Encoded) -> Encoded:
        """Returns what `predictor` needs of an encoded image."""
        return image

    def prepare(self, images: list[Pixels]) -> None:  # noqa: B027
        """Called from other threads with images that `encode` will probably be given soon."""

    def reuse(self, images: list[Pixels], outputs: Outputs) -> None:  # noqa: B027
        """Called with what the model gave for images that `encode` may be given next."""

    @abstractmethod
    def learn(self, image: Encoded, row: int, key: int) -> None:
        """Learn one sample. Rows count up from 0, in the order that classes first appear."""

    def end_task(self) -> None:  # noqa: B027
        """Called at a boundary between two tasks."""

    def finish(self) -> None:  # noqa: B027
        """Called at the end of a stream. Another stream may follow."""

    # Corrections.

    @abstractmethod
    def row_of(self, key: int) -> int | None:
        """Returns a sample's row, or None if the method no longer keeps the sample."""

    @abstractmethod
    def relabel(self, key: int, row: int) -> None:
        """Move a sample that is still kept to another class."""

    @abstractmethod
    def remove(self, key: int) -> None:
        """Erase a sample that is still kept."""

    def unlearn(self, image: Encoded, row: int) -> None:  # noqa: B027
        """Take back a sample that is no longer kept, if the method can do that."""

    @abstractmethod
    def retire(self, row: int, into: int | None) -> int:
        """End a class, and move its samples `into` another or drop them. Returns how many moved."""

    def after_correction(self, samples: int) -> None:  # noqa: B027
        """Called after each correction, with the number of samples that it changed."""

    # Predicting.

    @abstractmethod
    def model(self, rows: Rows) -> Model:
        """Returns the model to serve. It may share its weights with the one in training."""

    def predictor(self, rows: Rows) -> Predictor:
        """Returns a model for encoded images, which later training does not change."""
        return self.model(rows).copy()

    def calibrate(self, board: Scoreboard, rows: Rows) -> None:  # noqa: B027
        """Called before each evaluation. It may change confidences, but no predicted class."""

    # Reporting and saving.

    def kept(self) -> Photos:
        """Returns samples that the method still keeps, with rows as labels, for another thread."""
        return Photos()

    def kept_patches(self) -> dict[int, Patches]:
        """Returns the patch tokens of some of those, by key, if there is a normal class."""
        return {}

    @abstractmethod
    def stats(self) -> TrainingStats: ...

    @property
    @abstractmethod
    def memory_bytes(self) -> int: ...

    @property
    @abstractmethod
    def model_bytes(self) -> int: ...

    @property
    def total_bytes(self) -> int:
        """The bytes of everything that the method keeps from one sample to the next."""
        return self.memory_bytes + self.model_bytes

    @abstractmethod
    def state(self) -> State: ...

    def loaded(self, state: State) -> State:
        """Makes a state that comes from an archive, and so holds arrays, fit for `restore`."""
        return state

    @abstractmethod
    def restore(self, state: State) -> None: ...
