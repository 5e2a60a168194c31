"""What a model's answers on labelled photos show: its accuracy, and where it is weak."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from onstream_core.doubt.accuracy import Accuracy, Source
from onstream_core.doubt.spelling import letters, near_spellings
from onstream_core.doubt.trials import Trials

MAX_CONFUSIONS = 20
ENOUGH_PHOTOS = 10  # of one class
MAX_RARE_NAMES = 50  # Only the rarest names are checked for typos, since each takes a full scan.
RARER = 3  # A typo has at most a third of the photos that its class has.


class Marks(NamedTuple):
    """A model's answers on photos that it was not trained on. Classes are given by index."""

    truth: NDArray[np.int64]
    answers: NDArray[np.int64]
    groups: NDArray[np.int64]

    @classmethod
    def none(cls) -> Self:
        return cls(*np.empty((3, 0), np.int64))

    @classmethod
    def of(cls, trials: Trials) -> Self:
        """On the lowest rung."""
        scored = trials.answers[:, 0] >= 0
        return cls(trials.labels[scored], trials.answers[scored, 0], trials.groups[scored])


@dataclass(frozen=True)
class ClassFinding:
    name: str
    photos: int
    recall: Accuracy | None


@dataclass(frozen=True)
class Confusion:
    """`count` photos that are labelled `label` were answered with `answer`."""

    label: str
    answer: str
    count: int


@dataclass(frozen=True)
class Typo:
    name: str
    like: str


@dataclass(frozen=True)
class Progress:
    """How the accuracy has changed since there were half as many labels."""

    gain: float
    more_labels_help: bool


@dataclass(frozen=True)
class Findings:
    accuracy: Accuracy | None = None
    classes: tuple[ClassFinding, ...] = ()
    confused: tuple[Confusion, ...] = ()
    needs_photos: tuple[str, ...] = ()
    typos: tuple[Typo, ...] = ()
    progress: Progress | None = None
    copies: int = 0  # test photos that are not scored, since they were trained on

    @classmethod
    def of(cls, photos: Mapping[str, int], marks: Marks, source: Source) -> Self:
        """`photos` counts the photos that each class was taught, in the order of their indices."""
        names, (truth, answers, groups) = [*photos], marks
        right = truth == answers

        def accuracy_of(chosen: NDArray[np.bool] | slice) -> Accuracy | None:
            return Accuracy.of(right[chosen], source, groups[chosen])

        overall = accuracy_of(slice(None))
        classes = [
            ClassFinding(name, photos[name], accuracy_of(truth == n))
            for n, name in enumerate(names)
        ]
        mistakes = Counter(zip(truth[~right].tolist(), answers[~right].tolist(), strict=True))
        return cls(
            overall,
            tuple(classes),
            tuple(
                Confusion(names[label], names[answer], count)
                for (label, answer), count in mistakes.most_common(MAX_CONFUSIONS)
            ),
            tuple(_needing_photos(classes, overall)),
            tuple(_typos(photos)),
        )


def _needing_photos(classes: Sequence[ClassFinding], overall: Accuracy | None) -> Iterator[str]:
    """Classes with few photos, or whose recall is clearly below the accuracy. Worst first."""
    for entry in sorted(classes, key=lambda c: (c.recall.value if c.recall else 0, c.photos)):
        is_weak = entry.recall and overall and entry.recall.high < overall.value
        if is_weak or entry.photos < ENOUGH_PHOTOS:
            yield entry.name


def _typos(photos: Mapping[str, int]) -> Iterator[Typo]:
    """Names that differ from a commoner one only in case and punctuation, or in a letter or two."""
    by_photos = sorted(photos, key=photos.__getitem__)
    commonest = {letters(name): name for name in by_photos}
    for rank, name in enumerate(by_photos):
        if (like := commonest[letters(name)]) != name:
            yield Typo(name, like)
        elif rank < MAX_RARE_NAMES:
            common = [s for s, other in commonest.items() if photos[other] >= RARER * photos[name]]
            for spelling in near_spellings(letters(name), common)[:1]:
                yield Typo(name, commonest[spelling])
