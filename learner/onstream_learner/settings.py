"""The learner's settings and presets. Importing them does not import torch."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

from onstream_core.errors import SettingError
from onstream_core.settings import Settings, setting

METHOD_CHOICES = ("short_memory", "short_share", "long_policy", "adjust_logits", "average_over")

# The declared defaults are preset `cpu`.
PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {},
    "gpu": {
        "backbone": "resnet18",
        "updates_per_sample": 1.0,
        "learning_rate": 3e-4,
        "mu": 10_000.0,
        "cutmix": 0.5,
        "randaugment": 2,
        "eval_every": 100,
    },
}


@dataclass(frozen=True, kw_only=True)
class LearnerSettings(Settings):
    """Learning"""

    preset: Literal["cpu", "gpu"] = setting(
        "cpu", "Defaults for the rest. Where CUDA is used, the default is gpu.", flag=True
    )
    method: Literal["er", "sdp", "ucl-sdp"] = setting("ucl-sdp", "How to learn.", flag=True)
    backbone: Literal["convnet", "resnet18"] = setting("convnet", "The network.", flag=True)
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.", flag=True)
    seed: int = setting(0, "Seeds the stream and the learner.", low=0, flag=True)
    image_size: int = setting(32, "Images are resized to this side.", low=8, high=1024, flag=True)
    batch_size: int = setting(16, "Samples in one update.", low=2, flag=True)
    updates_per_sample: float = setting(0.25, "Updates that a sample earns.", low=0, flag=True)
    optimizer: Literal["adam", "sgd"] = setting("adam", "The optimiser.")
    learning_rate: float = setting(1e-3, "The optimiser's rate.", low=0)

    memory: int = setting(500, "Samples kept for replay, in both tiers.", low=1, flag=True)
    short_memory: int = setting(
        16, "How many of those form the FIFO. The method sets the default.", low=0, flag=True
    )
    short_share: float = setting(
        0.125, "Share of a batch from the FIFO. The method sets the default.", low=0, high=1
    )
    long_policy: Literal["balanced", "reservoir"] = setting(
        "balanced", "What the long-term tier keeps. The method sets the default."
    )
    adjust_logits: bool = setting(
        True, "Correct the loss for each class's share of a batch. The method sets the default."
    )
    average_over: int = setting(
        100, "Serve weights averaged over this many updates. The method sets the default.", low=1
    )

    crop: bool = setting(True, "Shift each image by up to an eighth of its side.")
    flip: bool = setting(True, "Mirror half of the images.")
    cutmix: float = setting(0.0, "Share of batches that get CutMix.", low=0, high=1)
    randaugment: int = setting(0, "RandAugment operations for each image.", low=0, high=10)
    magnitude: int = setting(9, "RandAugment's strength.", low=0, high=30)

    mu: float = setting(2500.0, "μ: the mean age of SDP's teacher, in updates.", low=2)
    c2: float = setting(0.75, "c²: that age's variance, over μ².", low=0, high=1)
    confidence_window: int = setting(100, "Arrivals of each class that λ is taken from.", low=1)
    confidence_from: Literal["teacher", "student"] = setting("teacher", "Whose confidence sets λ.")
    lambda_rule: Literal["paper", "code"] = setting("code", "SDP's equation 12, or its code's.")
    eta_rule: Literal["paper", "code"] = setting("paper", "SDP's equation 11, or its code's.")
    lambda_scales_rate: bool = setting(
        False, "Multiply the learning rate by λ, as SDP's code does."
    )
    train_head: bool = setting(True, "SDP's code leaves the head at its random start.")

    holdout: float = setting(
        0.1, "Share of samples without a split that is held out.", low=0, high=0.9, flag=True
    )
    max_held_out: int = setting(10_000, "Held-out samples kept: each class's newest.", low=1)
    eval_every: int = setting(2000, "Samples between evaluations.", low=1, flag=True)
    knowledge_every: int = setting(10_000, "Samples between the times of KLR and KGR.", low=1)
    estimator: Literal["robust", "published", "definition"] = setting(
        "robust", "How KLR and KGR are estimated."
    )
    max_curve: int = setting(1000, "Points of the curve kept; it is thinned beyond.", low=4)
    id_window: int = setting(200_000, "Recent ids remembered, to ignore repeats.", low=1)

    def teacher_rates(self) -> tuple[float, float]:
        """α and β of SDP's equation 9."""
        mu, c2 = self.mu, self.c2
        low, high = 1 / 2 - 1 / mu, 1 - 1 / mu
        if not low < c2 < high:
            raise SettingError(f"with mu {mu:g}, c2 must lie between {low:g} and {high:g}")
        root, scale = math.sqrt(2 * c2 + 2 / mu - 1), mu * (1 - c2) - 1
        if 1 + root > scale:
            raise SettingError(f"mu {mu:g} and c2 {c2:g} give a rate above 1: raise mu or lower c2")
        return (1 + root) / scale, (1 - root) / scale


@dataclass(frozen=True, kw_only=True)
class LoopSettings(Settings):
    """Checkpoints and publishing"""

    checkpoint_every: int = setting(5000, "Samples between checkpoints.", low=1, flag=True)
    checkpoint_seconds: float = setting(300.0, "Longest that a change stays unsaved.", low=0.01)
    skip_gap: bool = setting(
        False, "If records have expired or the topic is new, go on from what it holds.", flag=True
    )
    skip_record: str | None = setting(
        None, "Set aside the record at [PARTITION:]OFFSET, unread.", flag=True
    )
    publish_seconds: float = setting(5.0, "Seconds between snapshots while learning.", low=0.01)
    keep_snapshots: int = setting(5, "Snapshots kept.", low=2)
    threads: int | None = setting(
        None, "The learner's CPU threads. Default: all cores but one, and 8 at most.", low=1
    )

    @property
    def skipped(self) -> tuple[int, int] | None:
        """The partition and offset of `skip_record`."""
        if self.skip_record is None:
            return None
        if not (match := re.fullmatch(r"(?:(\d+):)?(\d+)", self.skip_record)):
            raise SettingError(f"skip_record must be like 120 or 0:120, not {self.skip_record!r}")
        return int(match[1] or 0), int(match[2])
