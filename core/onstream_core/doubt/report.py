"""The report on a model, as `GET /report` and `onstream report` give it."""

from dataclasses import dataclass, replace
from typing import Self

from onstream_core.doubt.accuracy import Accuracy, Source, if_telling
from onstream_core.doubt.findings import Findings
from onstream_core.doubt.inspection import Inspection
from onstream_core.doubt.traffic import Cameras, Standing
from onstream_core.doubt.verdicts import Judge
from onstream_core.wire.tally import Counts


@dataclass(frozen=True, kw_only=True)
class ModelReport(Findings):
    """`accuracy` is that on the current traffic, of the camera on which the model does worst."""

    model_version: int | None
    estimates: tuple[Accuracy, ...]
    target_precision: float
    can_be_sure: bool
    can_find_unknown: bool
    shifted: bool
    labels_needed: int
    cameras: tuple[Standing, ...]
    inspection: Inspection | None = None  # only with a normal class

    @classmethod
    def on(cls, judge: Judge, version: int | None, counts: Counts, cameras: Cameras) -> Self:
        findings, standings = judge.findings, cameras.standings(judge)
        worst = min(standings, key=lambda each: each.accuracy.value if each.accuracy else -1)
        estimates = *worst.estimates, findings.accuracy, served_accuracy(counts)
        shifted, has_choice = any(each.shifted for each in standings), len(judge.model.classes) > 1
        # The taught photos cannot say what more labels would do for traffic that is unlike them.
        progress = findings.progress if worst.accuracy else None
        return cls(
            **vars(replace(findings, accuracy=worst.accuracy, progress=progress)),
            model_version=version,
            estimates=tuple(filter(None, map(if_telling, estimates))) if has_choice else (),
            target_precision=judge.promise.precision,
            can_be_sure=any(each.can_be_sure for each in standings),
            can_find_unknown=bool(judge.model.frozen),
            shifted=shifted,
            labels_needed=sum(each.labels_needed for each in standings),
            cameras=tuple(standings),
            inspection=Inspection.of_judge(judge),
        )


def served_accuracy(counts: Counts) -> Accuracy | None:
    return Accuracy.of([right for right, _ in counts.recent], Source.LATE_LABELS)
