"""What every gradient method shares: the update schedule, batches, corrections and saved state."""

from abc import abstractmethod
from fractions import Fraction
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from onstream_core.errors import SettingError
from onstream_core.images import Pixels
from onstream_core.networks.classifier import input_channels
from onstream_core.networks.model import MASKED
from onstream_core.networks.torch_model import Preprocessing, TorchModel
from onstream_learner.augmentation import Augmentation
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.evaluation.assessing import MAX_ENCODED, Photos
from onstream_learner.evaluation.held_out import newest_of_each_class
from onstream_learner.memory import Memory, Store, capacity
from onstream_learner.memory.policies import POLICIES, Indices, Policy
from onstream_learner.state import State
from onstream_learner.tensors import upload
from onstream_learner.training import saving
from onstream_learner.training.batch import Batch
from onstream_learner.training.class_means import NearestMean
from onstream_learner.training.rank import Rank
from onstream_learner.training.strategy import Rows, Strategy, TrainingStats
from onstream_learner.training.student import Student

# A correction triggers as much training as three new samples, so the model changes even when
# nothing else arrives, and the wrong label is unlearned.
CORRECTION_WEIGHT = 3
COUNTS = ("samples", "corrected", "updates", "flops")
ALWAYS_SAVED = ("student", "memory", "store", "keys", "retired", *COUNTS)


class Trainer(Strategy):
    """Trains a student on a two-tier replay memory. `Method` supplies the four abstract hooks."""

    saved: ClassVar[tuple[str, ...]] = ()
    lambda_: Tensor | None = None  # reported by methods that weigh labels against a teacher
    # True if `step` only changes tensors in place, and keeps nothing for each sample. Such a step
    # can be replayed as a CUDA graph, or split among ranks.
    self_contained = False

    @classmethod
    def check(cls, settings: LearnerSettings) -> None:
        if settings.short_memory > (samples := capacity(settings)):
            raise SettingError(
                f"short_memory ({settings.short_memory}) is a part of memory ({samples} samples), "
                "and cannot be larger"
            )

    def __init__(self, settings: LearnerSettings) -> None:
        super().__init__(settings)
        self.device = torch.device(settings.device)
        self.rng = np.random.default_rng(settings.seed)
        self.student = Student(settings, self.rng)
        size, in_turn = capacity(settings) or settings.batch_size, settings.long_draw == "turns"
        codec = settings.codec if settings.compress_memory else None
        channels = input_channels(settings.backbone)
        self.store = Store(size, settings.image_size, self.device, codec=codec, channels=channels)
        short_size = settings.short_memory if settings.memory else size
        self.memory = Memory(size, short_size, self.eviction_policy(), self.rng, in_turn=in_turn)
        self.keys = np.zeros(size, np.int64)  # by slot
        self.retired: list[int] = []  # rows
        self.corrected = 0  # the samples that corrections have counted as
        self.augmentation = Augmentation(settings)
        self.preprocessing = Preprocessing(settings.image_size)
        self.losses: dict[str, Tensor] = {}  # the running mean of each loss, for reports
        self._class_means = NearestMean(self.memory, self.store, self.preprocessing)
        self._own_rank = Rank()
        self._update_rate = Fraction(str(settings.updates_per_sample))

    @abstractmethod
    def observe(self, pixels: Pixels, label: int) -> int | None: ...

    @abstractmethod
    def draw(self) -> Batch: ...

    @abstractmethod
    def step(self, batch: Batch) -> None: ...

    @abstractmethod
    def boundary(self) -> None: ...

    def eviction_policy(self) -> Policy:
        """Returns the rule by which a full long-term tier makes room."""
        return POLICIES[self.settings.long_policy]

    def train_as(self, rank: Rank) -> None:
        """From now on compute only this rank's share of each batch, and average the gradients."""
        self._own_rank = rank

    def add_class(self) -> None:
        """Give a new class the next row of the head.

        Training pushes the logits of the known classes far below a fresh row's. Plain
        cross-entropy soon pushes the new one down too. The adjusted loss expects a rare class to
        score low, and hardly does, so that row would take the others' answers. It therefore starts
        as the mean of theirs, which never scores highest.
        """
        known = np.flatnonzero(self.mask() == 0)
        self.student.add_class(like=known if self.settings.adjust_logits else None)

    # The update schedule.

    def learn(self, image: Pixels, row: int, key: int) -> None:
        if (slot := self.observe(image, row)) is not None:
            self.keys[slot] = key
            self._class_means.release()
        if not self._fifo_is_filling():
            self.catch_up()

    def end_task(self) -> None:
        self.catch_up()
        self.boundary()

    def catch_up(self) -> None:
        """Make all the updates that are due for the samples and corrections so far."""
        while self._update_is_due() and len(self.memory):
            self.update()

    def update(self) -> None:
        batch = self.draw()
        self.student.graphs.run(self._step_under_autocast, *self._own_rank.share(batch))
        optimizer_flops = self.student.after_update()
        self.updates += 1
        self.flops += len(batch.labels) * self.student.training_flops + optimizer_flops

    def batch(self, slots: Indices) -> Batch:
        """Returns the samples in these slots, each with fresh noise for augmentation."""
        settings, memory, classes = self.settings, self.memory, self.student.classes
        noise = self.rng.random((len(slots), self.augmentation.noise_width), dtype=np.float32)
        offsets = self.mask()
        if settings.adjust_logits:
            shares = memory.expected_shares(settings.batch_size, settings.short_share, classes)
            # A class that has left memory is still served, so its logit must stay in the loss.
            offsets[:classes] += np.log(np.where(shares, shares, 0.5 / len(memory)))
        arrays = memory.rows[slots], slots, np.isin(slots, memory.short), noise, offsets
        rows, device_slots, *rest = (upload(array, self.device) for array in arrays)
        self.store.flush()
        self.flops += len(slots) * self.store.read_flops
        pixels = self.student.graphs.run(self.store.read, device_slots)
        return Batch(pixels, rows, device_slots, *rest)

    def mask(self) -> NDArray[np.float32]:
        """Returns the offsets [head rows] that mask the logits of spare and retired rows."""
        mask = np.zeros(self.student.rows, np.float32)
        mask[self.student.classes :] = mask[self.retired] = MASKED
        return mask

    def _step_under_autocast(self, *batch: Tensor) -> None:
        with self.student.autocast():
            self.step(Batch(*batch))

    def _fifo_is_filling(self) -> bool:
        """A FIFO that is longer than a batch defers training until it is full."""
        size = self.memory.short_size
        return size > self.settings.batch_size and len(self.memory.short) < size

    def _update_is_due(self) -> bool:
        samples = self.samples + self.corrected
        if (budget := self.settings.flops_per_sample) is not None:
            return self.flops < samples * budget
        return self.updates < samples * self._update_rate.numerator // self._update_rate.denominator

    # Corrections.

    def row_of(self, key: int) -> int | None:
        slots = self._slots_of(key)
        return int(self.memory.rows[slots[0]]) if len(slots) else None

    def relabel(self, key: int, row: int) -> None:
        if row == self.student.classes:
            self.add_class()
        self.edit(self._slots_of(key), row)

    def remove(self, key: int) -> None:
        self.edit(self._slots_of(key), None)

    def retire(self, row: int, into: int | None) -> int:
        self.edit(slots := np.flatnonzero(self.memory.rows == row), into)
        self.retired.append(row)
        return 0 if into is None else len(slots)

    def edit(self, slots: Indices, row: int | None) -> None:
        """Move the samples in these slots to another class or, with None, erase them."""
        self._class_means.invalidate()
        if row is None:
            self.memory.drop(slots)
            self.store.erase(slots)
        else:
            self.memory.relabel(slots, row)

    def after_correction(self, samples: int) -> None:
        self.corrected += CORRECTION_WEIGHT * samples
        if not self._fifo_is_filling():
            self.catch_up()

    def _slots_of(self, key: int) -> Indices:
        return np.intersect1d(self.memory.slots, np.flatnonzero(self.keys == key))

    # Predicting, reporting and saving.

    def model(self, rows: Rows) -> TorchModel:
        network = self.student.served
        if self.settings.head == "means":
            network = self._class_means.classifier(self.student, (self.samples, self.updates))
        if self.retired:
            network = network.with_rows([*rows.values()])
        return TorchModel(network, self.preprocessing, tuple(rows))

    def kept(self) -> Photos:
        rows, slots = self.memory.rows, self.memory.slots
        if not len(slots):
            return Photos()
        slots = slots[newest_of_each_class(rows[slots], self.keys[slots], MAX_ENCODED)]
        return Photos([*self.store.gather(slots).cpu().numpy()], rows[slots], self.keys[slots])

    def stats(self) -> TrainingStats:
        student, memory = self.student, self.memory
        return TrainingStats(
            in_memory=memory.class_sizes(student.classes).tolist(),
            in_fifo=memory.class_sizes(student.classes, memory.short).tolist(),
            updates_dropped=int(student.dropped),
            lambda_=None if self.lambda_ is None else float(self.lambda_),
            learning_rate=float(student.rate),
            losses={name: float(mean) for name, mean in self.losses.items()},
        )

    @property
    def memory_bytes(self) -> int:
        return self.store.images.nbytes

    @property
    def model_bytes(self) -> int:
        return self.student.nbytes

    @property
    def total_bytes(self) -> int:
        index = self.keys.nbytes + self.memory.nbytes
        return super().total_bytes + self.student.optimizer_bytes + index

    def state(self) -> State:
        saved = saving.gather(self, [*ALWAYS_SAVED, *self.saved])
        return saved | {
            "rng": self.rng.bit_generator.state,
            "_trainer": saving.gather(self, ["losses"]) | {"means": self._class_means.state()},
        }

    def loaded(self, state: State) -> State:
        return {key: saving.with_tensors(value) for key, value in state.items()}

    def restore(self, state: State) -> None:
        saving.scatter(self, [*ALWAYS_SAVED, *self.saved], state, self.device)
        self.rng.bit_generator.state = state["rng"]
        if "_trainer" in state:  # Older checkpoints lack it.
            saving.scatter(self, ["losses"], state["_trainer"], self.device)
            self._class_means.restore(state["_trainer"]["means"], self.device)
