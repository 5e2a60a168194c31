"""What the learner stores with a snapshot, so that its answers can be judged and reported on."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from onstream_core.doubt.findings import Findings
from onstream_core.doubt.normality import Detector, Scored
from onstream_core.doubt.trials import Trials
from onstream_core.networks.model import Floats

MARGIN_DISCOUNT = 0.4  # A clear margin makes an image count as this much nearer to what is known.


class Suspect(NamedTuple):
    key: int  # of the sample's id
    label: str
    suggested: str


class Probe(NamedTuple):
    """A linear head on a frozen backbone, for which cross-validation has a closed form."""

    weight: Floats  # [classes, features]
    bias: Floats

    def scores(self, features: NDArray[Any]) -> Floats:
        scores: Floats = features.astype(np.float32, copy=False) @ self.weight.T + self.bias
        return scores


class Notes(msgspec.Struct, frozen=True):
    """The parts of an assessment that are not arrays."""

    classes: tuple[str, ...]  # those that were assessed, in the order of the probe's rows
    copy_distance: float  # between the sketches of two photos from one burst, at most
    unknown_from: float | None  # the strangeness that few photos of the known classes reach
    findings: Findings
    suspects: tuple[Suspect, ...]  # most suspect first
    copies: tuple[str, ...] = ()  # the first ids of those that `findings.copies` counts
    normal: str | None = None  # the class of good parts
    normal_needed: int = 0  # more photos of it, before there is a detector


@dataclass(frozen=True, eq=False)
class Assessment:
    notes: Notes
    references: Floats  # sketches of photos that were taught
    trials: Trials | None  # None if there is no reference, or they were stored without any
    probe: Probe | None  # It gives the margins. Without one, the model's probabilities do.
    # The fingerprints of the photos that the model has learned.
    trained_on: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    detector: Detector | None = None
    scored: Scored | None = None  # by the detector

    def pack(self) -> dict[str, Any]:
        return {
            "notes": msgspec.json.encode(self.notes).decode(),
            "references": self.references.astype(np.float16),
            "trials": self.trials and self.trials._asdict(),
            "probe": self.probe and self.probe._asdict(),
            "trained_on": self.trained_on,
            "detector": self.detector and self.detector._asdict(),
            "scored": self.scored and self.scored._asdict(),
        }

    @classmethod
    def unpack(cls, tree: dict[str, Any]) -> Self:
        return cls(
            msgspec.json.decode(tree["notes"], type=Notes),
            tree["references"].astype(np.float32),
            Trials(**tree["trials"]) if "reach" in (tree["trials"] or ()) else None,
            tree["probe"] and Probe(**tree["probe"]),
            tree.get("trained_on", np.empty(0, np.int64)),
            Detector(**tree["detector"]) if tree.get("detector") else None,
            Scored(**tree["scored"]) if tree.get("scored") else None,
        )


def leads(scores: Floats, columns: NDArray[np.int64]) -> Floats:
    """For each row, the score in its column less the best other. With one class, that is 0."""
    rows, others = np.arange(len(scores)), scores.copy()
    if scores.shape[1] > 1:
        others[rows, columns] = -np.inf
    lead: Floats = scores[rows, columns] - others.max(1, initial=-np.inf)
    return lead


def strangeness(distance: Any, margin: Any) -> Any:
    """The score for novelty, from the distance to the nearest taught photo and the margin."""
    return distance * (1 - MARGIN_DISCOUNT * margin)
