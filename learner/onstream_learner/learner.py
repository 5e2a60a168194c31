"""The learner: a function of the records that it is given. It has no clock and does no I/O."""

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import asdict
from typing import Self

import msgspec
import numpy as np

from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.corrections.names import ClassNames
from onstream_core.corrections.rules import Decision, check_room, decide
from onstream_core.doubt.copies import fingerprint
from onstream_core.errors import ConflictError, SampleError
from onstream_core.images import Pixels
from onstream_core.networks.model import Model
from onstream_core.wire.origin import Origin
from onstream_core.wire.receipts import Outcome
from onstream_core.wire.records import (
    Marker,
    Record,
    Relabel,
    Remove,
    Rename,
    Retire,
    Sample,
    Split,
    Unmerge,
    id_key,
    parse,
)
from onstream_learner import plugins
from onstream_learner.classes import Classes
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.evaluation import Scoreboard
from onstream_learner.evaluation.assessing import Material, Photos, TestSplit
from onstream_learner.evaluation.trend import Trend
from onstream_learner.groups import Groups
from onstream_learner.ids import RecentIds
from onstream_learner.methods import build_method
from onstream_learner.state import State, host_copy
from onstream_learner.training.strategy import Encoded, Strategy

NEVER_HELD_OUT = 5  # This many first samples of each class are always trained on.
UNCHANGED = "the model is unchanged, since neither its memory nor a library had the image"
COUNTS = ("samples_seen", "samples_repeated", "corrections", "evaluated_at")
PLAIN_STATE = (*COUNTS, "stream_sha256", "method_sha256")


class Learner:
    """Applies records to a method, and keeps the classes, ids and scores that go with it.

    It builds the method that `settings` name, unless it is given one. With `threaded`, evaluation
    runs in the background.
    """

    def __init__(
        self,
        settings: LearnerSettings,
        limits: Limits,
        *,
        method: Strategy | None = None,
        threaded: bool = False,
    ) -> None:
        self.settings = settings
        self.limits = limits
        self.method = method or build_method(settings)
        self.scoreboard = Scoreboard(settings, threaded=threaded)
        self.trend = Trend(widest=settings.eval_every)
        self.known, self.names = Classes(), ClassNames()
        self.samples_seen = self.samples_repeated = self.corrections = 0
        self.stream_sha256 = hashlib.sha256().hexdigest()
        self.method_sha256 = plugins.source_sha256(settings.method)  # A resume keeps the first one.
        self._ids, self.removed = RecentIds(settings.id_window), RecentIds(settings.id_window)
        self._trained_on = RecentIds(settings.id_window)  # the fingerprints of the photos
        self._groups = Groups(settings.id_window)
        # The sample count at an evaluation whose scores have not reached `trend` yet.
        self.evaluated_at: int | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.known.rows)

    @property
    def updates(self) -> int:
        return self.method.updates

    @property
    def normal(self) -> str | None:
        """The class of good parts, which follows a rename or a merge."""
        return self.settings.normal and self.names.canonical(self.settings.normal)

    def model(self) -> Model:
        return self.method.model(self.known.rows)

    def material(self) -> Material:
        """Copies what is needed to assess the current model, on any thread."""
        known, board = self.known, self.scoreboard
        by_name = {name: n for n, name in enumerate(known.rows)}
        by_row = {row: n for n, row in enumerate(known.rows.values())}
        held_out, is_test = Photos(*board.held_out.view()[:3]), board.held_out.is_test
        test = held_out.where(is_test)
        # As in A_last, a class that was never taught counts as wrong once the stream has ended.
        names = [*board.numbers] if board.history.a_last is not None else []
        tested = by_name.copy()
        for name in filter(board.holds, names):
            tested.setdefault(name, len(tested))
        return Material(
            {name: known.samples[row] for name, row in known.rows.items()},
            self.method.kept().relabelled([by_row.get(n, -1) for n in range(len(known.samples))]),
            held_out.where(~is_test).relabelled([by_name.get(n, -1) for n in board.numbers]),
            self.method.feature_blocks,
            board.history.gain,
            TestSplit(
                test.relabelled([tested.get(n, -1) for n in board.numbers]),
                [*tested],
                self.method.predictor(known.rows) if self.method.feature_blocks else None,
                [*board.held_out.copies.values()],
            ),
            np.concatenate([self._trained_on.state(), self._groups.trained.state()]),
            groups=dict(self._groups.of_samples.items()),
            normal=self.normal,
            patches=self.method.kept_patches(),
        )

    def decode(self, image: bytes) -> Pixels:
        """Decode an image for this learner. Any thread may call this."""
        return images.decode(image, self.settings.image_size, self.limits)

    def is_new_sample(self, record: Record) -> bool:
        """Whether `record` is a sample whose image `apply` would need now."""
        try:
            sample = parse(record, self.limits)
        except SampleError:
            return False
        key = id_key(sample.id) if isinstance(sample, Sample) else None
        return key is not None and not (self.has_sample(key) or self.is_removed(key))

    def apply(self, record: Record, decoded: Callable[[], Pixels] | None = None) -> Decision:
        """Apply the log's next record. A bad one raises `SampleError`, and changes nothing.

        If the image is already being decoded elsewhere, `decoded` returns its pixels.
        """
        pixels = decoded or (lambda: self.decode(record.value))
        if isinstance(item := parse(record, self.limits), Marker):
            (self.method.end_task if item is Marker.BOUNDARY else self.method.finish)()
            self._evaluate(item)
            return Decision()
        try:
            decision = decide(item, self, checked=Origin.of(record).checked)
        except ConflictError as error:
            decision = Decision.refusal(error)
        match change := decision.change:
            case None:
                self.samples_repeated += isinstance(item, Sample)
            case Sample() if isinstance(item, Sample):
                if self._receive(item, pixels()) is not Split.TRAIN:
                    return decision._replace(outcome=Outcome.HELD_OUT)
            case Relabel():
                if not self._relabel(change, pixels):
                    return decision._replace(detail=UNCHANGED)
            case Remove():
                self.remove(id_key(change.id), change.was, undo=change.undo)
            case Rename() | Retire() | Unmerge():
                self._change_class(change)
        return decision

    def take(
        self,
        pixels: Pixels,
        label: str,
        key: int,
        split: Split | None = None,
        test_id: str = "",
        group: str = "",
    ) -> Split:
        """Learn a decoded sample, or hold it out. Without a `split`, it follows its `group`.

        Otherwise its id's `key` decides. A sample of a test split has a `test_id`. No copy of a
        photo that is trained on is scored, nor any of its group, whichever comes first.
        """
        label = self.names.canonical(label)
        check_room({label}, self)
        image = self.method.encode(pixels)
        self.known.labels[label] = None
        content = fingerprint(pixels)
        self._groups.join(key, group)
        side = Split.TRAIN if content in self._trained_on else self._groups.side(key)
        if (split := split or side) is None:
            has_enough = self.known.samples_of(label) >= NEVER_HELD_OUT
            split = (
                Split.TEST if has_enough and key < self.settings.holdout * 2**63 else Split.TRAIN
            )
        if split is Split.TRAIN:
            self._bar_from_scores(content, key)
            self._learn(image, label, key)
        elif side is not Split.TRAIN:
            self._groups.hold_out(key)
            if split is Split.TEST:
                self.scoreboard.hold(
                    self.method.held_out_form(image), label, key, content, test_id or None
                )
        elif test_id:
            self.scoreboard.held_out.note_copy(key, test_id)
        return split

    def inherit(self, aliases: dict[str, str], retired: list[int], removed: list[int]) -> None:
        """Take over an earlier learner's merges, and the keys of the samples that it dropped."""
        self.known.aliases, self.names = aliases, ClassNames.of(aliases)
        for key in retired:
            self._ids.add(key)
        for key in removed:
            self._ids.add(key)
            self.removed.add(key)

    def remove(self, key: int, was: str = "", *, undo: bool = False) -> None:
        """`was` is the sample's label, in case it has left the memory."""
        if (row := self.method.row_of(key)) is not None:
            self.method.remove(key)
        elif key not in self.scoreboard.held_out and not self.is_removed(key):
            row = self._row_beyond_memory(was)
        self.scoreboard.held_out.remove(key)
        self._groups.leave(key)
        self._uncount_sample(row)
        for ids in self._ids, self.removed:
            (ids.discard if undo else ids.add)(key)
        self._after_correction()

    # What the rules ask.

    def class_count(self) -> int:
        return len(self.known.labels)

    def has_class(self, label: str) -> bool:
        return label in self.known.labels

    def has_sample(self, key: int) -> bool:
        return key in self._ids

    def is_removed(self, key: int) -> bool:
        """A removed id is remembered for longer, since only other removals push it out."""
        return key in self.removed

    def contradicts(self, sample: Sample) -> str | None:
        """Only a sample in the memory has a known label."""
        row = self.method.row_of(id_key(sample.id))
        if row is None or row == self.known.rows.get(self.names.canonical(sample.label)):
            return None
        return self.known.label_of(row)

    def samples_until_accuracy(self) -> int | None:
        """About how many more samples of the known classes the first evaluation needs.

        None once there is an accuracy, or if no sample will be held out without its `split`.
        """
        board, share, wait = self.scoreboard, self.settings.holdout, 1
        if board.history.accuracy is not None or not (share or len(board.held_out)):
            return None
        if not len(board.held_out):
            sizes = [*map(self.known.samples_of, self.classes)] or [0]
            wait = sum(max(NEVER_HELD_OUT - size, 0) for size in sizes) + round(1 / share)
        return next(n for n in itertools.count(wait) if board.due(self.samples_seen + n))

    def collect_scores(self, *, wait: bool = True) -> None:
        """Copy a finished evaluation's scores into the trend. The timing changes no result."""
        if wait:
            self.scoreboard.job.wait()
        if self.evaluated_at is not None and self.scoreboard.job.is_free():
            self.trend.score(self.scoreboard.history, since=self.evaluated_at)
            self.evaluated_at = None

    def state(self) -> State:
        """Leaves out the held-out samples, which change less often and are saved separately."""
        return self.state_later()()

    def state_later(self) -> Callable[[], State]:
        """Copy the state now. The returned function adds the scores once evaluation has ended."""
        scores = self.scoreboard.job.then(self.scoreboard.state)
        state = {name: getattr(self, name) for name in PLAIN_STATE} | {
            "settings": asdict(self.settings),
            "classes": msgspec.json.encode(
                self.known
            ).decode(),  # A label may not be an archive's key.
            "ids": self._ids.state(),
            "removed": self.removed.state(),
            "trained_on": self._trained_on.state(),
            "groups": self._groups.state(),
            "method": host_copy(self.method.state()),
            "trend": msgspec.to_builtins(self.trend, str_keys=True),
        }
        return lambda: state | {"scoreboard": scores()}

    def restore(self, state: State, held_out: State) -> Self:
        for name in PLAIN_STATE:
            setattr(self, name, state[name])
        self.known = msgspec.json.decode(state["classes"], type=Classes)
        self.names = ClassNames.of(self.known.aliases)
        self._ids.restore(state["ids"])
        self.removed.restore(state["removed"])
        if "trained_on" in state:
            self._trained_on.restore(state["trained_on"])
        if "groups" in state:
            self._groups.restore(state["groups"])
        self.method.restore(self.method.loaded(state["method"]))
        self.scoreboard.restore(state["scoreboard"])
        self.scoreboard.held_out.restore(held_out, state["settings"]["holdout"])
        trend = state["trend"] | {"widest": self.settings.eval_every}
        self.trend = msgspec.convert(trend, Trend, str_keys=True)
        self.collect_scores()
        return self

    def _receive(self, sample: Sample, pixels: Pixels) -> Split:
        key = id_key(sample.id)
        split = self.take(pixels, sample.label, key, sample.split, _test_id(sample), sample.group)
        self._ids.add(key)
        link = f"{self.stream_sha256}\n{sample.split or ''}\n{sample.label}\n".encode()
        self.stream_sha256 = hashlib.sha256(link + sample.image).hexdigest()
        return split

    def _bar_from_scores(self, content: int, key: int) -> None:
        """Call this for a photo that is to be trained on. `content` is its fingerprint."""
        self._trained_on.add(content)
        of_its_group = self._groups.train(key, map(int, self.scoreboard.held_out.keys))
        self.scoreboard.drop_copies(content, of_its_group)

    def _learn(self, image: Encoded, label: str, key: int) -> None:
        row = self.known.add_sample(label)
        self.samples_seen += 1
        self.trend.arrive(row)
        self.method.normal_row = self.known.rows.get(self.normal or "")
        self.method.learn(image, row, key)
        if self.scoreboard.due(self.samples_seen):
            self._evaluate()

    def _relabel(self, relabel: Relabel, pixels: Callable[[], Pixels]) -> bool:
        """Returns False if the sample has left the memory, and came without its image."""
        key, label = id_key(relabel.id), relabel.label
        row, held_out = self.method.row_of(key), key in self.scoreboard.held_out
        if is_kept := row is not None or held_out:
            self.known.labels[label] = None
            if held_out:
                self.scoreboard.relabel(key, label)
            if row is not None:
                self.method.relabel(key, self.known.add_sample(label))
            self._uncount_sample(row)
        elif relabel.image:
            self._learn_again(pixels(), relabel, key)
        self._after_correction()
        return is_kept or bool(relabel.image)

    def _learn_again(self, pixels: Pixels, relabel: Relabel, key: int) -> None:
        """Bring a sample that has left the memory, or the held-out set, back under a new label."""
        self._groups.join(key, relabel.group)
        if (split := relabel.split or self._groups.side(key)) in (None, Split.TRAIN):
            image, old_row = self.method.encode(pixels), self._row_beyond_memory(relabel.was)
            self._bar_from_scores(fingerprint(pixels), key)
            self.known.labels[relabel.label] = None
            self.method.normal_row = self.known.rows.get(self.normal or "")
            self.method.learn(image, self.known.add_sample(relabel.label), key)
            if old_row is not None:
                self.method.unlearn(image, old_row)
                self._uncount_sample(old_row)
        else:
            self.take(pixels, relabel.label, key, split, _test_id(relabel))
        self._ids.add(key)

    def _row_beyond_memory(self, label: str) -> int | None:
        """`label` is a sender's word, so it must never uncount a sample that is still kept."""
        row = self.known.rows.get(self.names.canonical(label))
        is_all_kept = row is None or self.known.samples[row] <= self.method.stats().in_memory[row]
        return None if is_all_kept else row

    def _uncount_sample(self, row: int | None) -> None:
        """None is a held-out sample. A class that has no sample left, such as a typo, ends."""
        known = self.known
        if row is not None:
            known.samples[row] -= 1
            if not known.samples[row]:
                self.method.retire(row, into=None)
                del known.rows[known.label_of(row)]
        for label in known.labels.keys() - known.rows.keys():
            if not self.scoreboard.holds(label):
                del known.labels[label]

    def _change_class(self, change: Rename | Retire | Unmerge) -> None:
        known, label, into = self.known, change.label, change.into
        self.names.apply(change)
        known.aliases = self.names.aliases()
        if isinstance(change, Unmerge):
            return
        moved = 0
        if label in known.rows and (into is None or into in known.rows):
            moved = self.method.retire(known.rows[label], known.rows[into] if into else None)
        self.scoreboard.retire(label, into)
        known.end(label, into)
        if isinstance(change, Rename):  # No weight changes.
            self.corrections += 1
            self._evaluate()
        else:
            self._after_correction(max(moved, 1), evaluate=True)

    def _after_correction(self, samples: int = 1, *, evaluate: bool = False) -> None:
        self.corrections += 1
        self.method.after_correction(samples)
        if evaluate or self.scoreboard.due(self.corrections):
            self._evaluate()

    def _evaluate(self, marker: Marker | None = None) -> None:
        board, rows = self.scoreboard, self.known.rows
        if rows and len(board.held_out):
            self.collect_scores()
            self.method.calibrate(board, rows)
            board.evaluate(self.method.predictor(rows), self.samples_seen, marker)
            self.evaluated_at = self.samples_seen
            self.collect_scores(wait=False)


def _test_id(item: Sample | Relabel) -> str:
    return item.id if item.split is Split.TEST and not item.split_was_drawn else ""
