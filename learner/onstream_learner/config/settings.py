"""All of the learner's settings. Importing them does not import torch."""

import os
import re
from typing import Literal

from onstream_core.config.settings import Job, Settings, declarations, setting
from onstream_core.errors import SettingError
from onstream_learner.config.training import SET_BY_METHOD, TrainingSettings
from onstream_learner.methods.settings import MethodSettings


class EvaluationSettings(Settings):
    """Evaluation"""

    max_held_out: int = setting(
        10_000, "Most held-out samples; each class keeps its newest.", low=1
    )
    eval_every: int = setting(2000, "Samples between evaluations.", low=1, flag=True)
    knowledge_every: int = setting(10_000, "Samples between measurements of KLR and KGR.", low=1)
    estimator: Literal["robust", "published", "definition"] = setting(
        "robust", "How KLR and KGR are estimated."
    )
    max_curve: int = setting(1000, "Most points of the accuracy curve; more are thinned.", low=4)


class LearnerSettings(EvaluationSettings, MethodSettings, TrainingSettings):
    """Learning"""

    @property
    def trains_on_patches(self) -> bool:
        return self.features == "patches" and self.method != "frozen"

    @property
    def has_frozen_backbone(self) -> bool:
        return self.method == "frozen" or self.trains_on_patches

    @property
    def needs_patches(self) -> bool:
        return self.trains_on_patches or self.normal is not None


METHOD_CHOICES = tuple(
    name for name, item in declarations(LearnerSettings).items() if SET_BY_METHOD in item.doc
)


class LoopSettings(Settings):
    """Checkpoints and publishing"""

    checkpoint_every: int = setting(5000, "Samples between checkpoints.", low=1, flag=True)
    checkpoint_seconds: float = setting(300.0, "Longest time between checkpoints.", low=0.01)
    skip_gap: bool = setting(
        False,
        "If records have expired or the topic is new, continue from what it holds.",
        flag=Job.LEARN_FROM_BUS,
    )
    unattended: bool = setting(
        False,
        "Never wait for a person: skip gaps, and keep the saved settings if the given ones differ.",
        flag=Job.LEARN_FROM_BUS,
    )
    skip_record: str | None = setting(
        None, "Reject the record at [PARTITION:]OFFSET without reading it.", flag=True
    )
    publish_seconds: float = setting(5.0, "Seconds between snapshots while learning.", low=0.01)
    keep_snapshots: int = setting(5, "Newest snapshots kept.", low=2)
    keep_hours: int = setting(12, "Also keep the last snapshot of this many earlier hours.", low=0)
    keep_days: int = setting(3, "Daily checkpoints kept, for --restore.", low=0)
    max_accuracy_drop: float | None = setting(
        None,
        "Withhold a model whose accuracy is this far below the best recent one: 0.05 is 5 points.",
        low=0,
        high=1,
        flag=Job.LEARN_FROM_BUS,
    )
    threads: int | None = setting(
        None,
        "The learner's CPU threads. Default: all cores but one (all, for method frozen), up to 8.",
        low=1,
    )

    @property
    def skipped(self) -> tuple[int, int] | None:
        """The partition and offset of `skip_record`."""
        if self.skip_record is None:
            return None
        if not (match := re.fullmatch(r"(?:(-?\d+):)?(\d+)", self.skip_record)):
            raise SettingError(f"skip_record must be like 120 or 0:120, not {self.skip_record!r}")
        return int(match[1] or 0), int(match[2])


def rank_count() -> int:
    """Returns the number of processes that torchrun has started, or 1 without torchrun."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1
