"""The part of the report on abnormal photos: missed defects against false alarms."""

from dataclasses import dataclass
from typing import Self

from onstream_core.doubt.accuracy import Accuracy, Source
from onstream_core.doubt.normality import Scored
from onstream_core.doubt.verdicts import Judge

CHOICES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)  # of max_miss, for the curve


@dataclass(frozen=True)
class TradeOff:
    """What one value of `max_miss` gives. None stands for the default threshold."""

    max_miss: float | None
    missed: Accuracy | None = None  # the share of defects that pass as normal
    false_alarms: Accuracy | None = None  # the share of normal photos that are called abnormal
    defects_needed: int = 0  # more, of different parts, before `max_miss` is a promise

    @classmethod
    def of(cls, max_miss: float | None, taught: Scored, tested: Scored | None = None) -> Self:
        """The `taught` photos set the threshold, and are also counted unless others are given."""
        scores, is_defect, groups = tested or taught
        is_wrong = (scores > taught.threshold(max_miss)) != is_defect
        source = Source.TEST_SET if tested else Source.CROSS_VALIDATION
        missed, false_alarms = (
            Accuracy.of(is_wrong[side], source, groups[side]) for side in (is_defect, ~is_defect)
        )
        return cls(
            max_miss, missed, false_alarms, taught.defects_needed(max_miss) if max_miss else 0
        )


@dataclass(frozen=True, kw_only=True)
class Inspection(TradeOff):
    normal: str
    photos_needed: int  # of the normal class, before answers say whether they are abnormal
    curve: tuple[TradeOff, ...] = ()

    @classmethod
    def of_judge(cls, judge: Judge, tested: Scored | None = None) -> Self | None:
        if not (assessment := judge.assessment) or (normal := assessment.notes.normal) is None:
            return None
        if not (taught := assessment.scored):
            return cls(judge.max_miss, normal=normal, photos_needed=assessment.notes.normal_needed)
        choices = (None, *CHOICES) if taught.is_defect.any() else ()
        return cls(
            **vars(TradeOff.of(judge.max_miss, taught, tested)),
            normal=normal,
            photos_needed=0,
            curve=tuple(TradeOff.of(choice, taught, tested) for choice in choices),
        )
