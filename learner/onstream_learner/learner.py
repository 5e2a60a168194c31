"""The learner: a function of the records that it is given. It has no clock and does no I/O."""

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import asdict
from typing import Self

import msgspec

from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.doubt.copies import fingerprint
from onstream_core.errors import NotFoundError, SampleError
from onstream_core.images import Pixels
from onstream_core.library.changes import (
    AddSample,
    ConfirmLabel,
    EndClass,
    RemoveSample,
    SetAliases,
    SetLabel,
)
from onstream_core.networks.model import Model
from onstream_core.wire.receipts import Outcome
from onstream_core.wire.records import (
    Marker,
    Record,
    Relabel,
    Remove,
    Retire,
    Sample,
    Split,
    Unmerge,
    check_class_count,
    id_key,
    parse,
)
from onstream_learner import plugins
from onstream_learner.classes import Classes
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.decisions import Decision
from onstream_learner.evaluation import Scoreboard
from onstream_learner.evaluation.assessing import Material, Photos, TestSplit
from onstream_learner.evaluation.trend import Trend
from onstream_learner.ids import RecentIds
from onstream_learner.methods import find_method
from onstream_learner.state import State, host_copy
from onstream_learner.training.strategy import Encoded, Strategy

NEVER_HELD_OUT = 5  # This many first samples of each class are always trained on.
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
        self.method = method or find_method(settings.method)(settings)
        self.scoreboard = Scoreboard(settings, threaded=threaded)
        self.trend = Trend(widest=settings.eval_every)
        self.known = Classes()
        self.samples_seen = self.samples_repeated = self.corrections = 0
        self.stream_sha256 = hashlib.sha256().hexdigest()
        self.method_sha256 = plugins.source_sha256(settings.method)  # A resume keeps the first one.
        self._ids, self.removed = RecentIds(settings.id_window), RecentIds(settings.id_window)
        self._trained_on = RecentIds(settings.id_window)  # the fingerprints of the photos
        # The sample count at an evaluation whose scores have not reached `trend` yet.
        self.evaluated_at: int | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.known.rows)

    @property
    def updates(self) -> int:
        return self.method.updates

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
            self._trained_on.state().numpy(),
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
        return isinstance(sample, Sample) and not self._ignores(id_key(sample.id))

    def apply(self, record: Record, decoded: Callable[[], Pixels] | None = None) -> Decision:
        """Apply the log's next record. A bad one raises `SampleError`, and changes nothing.

        If the image is already being decoded elsewhere, `decoded` returns its pixels.
        """
        pixels = decoded or (lambda: self.decode(record.value))
        aliases, decision = self.known.aliases, Decision()
        match item := parse(record, self.limits):
            case Sample():
                decision = self._receive(item, pixels)
            case Marker.BOUNDARY:
                self.method.end_task()
                self._evaluate(Marker.BOUNDARY)
            case Marker.END:
                self.method.finish()
                self._evaluate(Marker.END)
            case Relabel():
                decision = self._relabel(item, pixels)
            case Remove(sample_id, undo):
                decision = self._remove(sample_id, undo=undo)
            case Retire(label, into):
                decision = self._retire(label, into)
            case Unmerge(label, into):
                self.known.unmerge(label, into)
                decision = Decision(Outcome.CORRECTED, self.known.canonical(label))
        if self.known.aliases is not aliases:
            return decision._replace(changes=(*decision.changes, SetAliases(self.known.aliases)))
        return decision

    def take(
        self, pixels: Pixels, label: str, key: int, split: Split | None = None, sample_id: str = ""
    ) -> Split:
        """Learn a decoded sample, or hold it out. Without a `split`, its id's `key` decides.

        A photo that is trained on is never scored, whichever of its copies comes first.
        """
        label = self.known.canonical(label)
        if label not in self.known.labels:
            self.check_class_limit({label})
        image = self.method.encode(pixels)
        self.known.labels[label] = None
        content = fingerprint(pixels)
        is_copy = content in self._trained_on
        test_id = (sample_id or f"a photo of {label}") if split is Split.TEST else None
        if split is None:
            has_enough = self.known.samples_of(label) >= NEVER_HELD_OUT
            held_out = has_enough and not is_copy and key < self.settings.holdout * 2**63
            split = Split.TEST if held_out else Split.TRAIN
        if test_id and is_copy:
            self.scoreboard.held_out.note_copy(key, test_id)
        elif split is Split.TEST:
            self.scoreboard.hold(image, label, key, content, test_id)
        elif split is Split.TRAIN:
            self._trained_on.add(content)
            self.scoreboard.drop_copies(content)
            self._learn(image, label, key)
        return split

    def inherit(self, aliases: dict[str, str], retired: list[int], removed: list[int]) -> None:
        """Take over an earlier learner's merges, and the keys of the samples that it dropped."""
        self.known.aliases = aliases
        for key in retired:
            self._ids.add(key)
        for key in removed:
            self._ids.add(key)
            self.removed.add(key)

    def remove(self, key: int) -> None:
        self._ids.add(key)  # The sample may not have arrived yet. If it does, it is ignored.
        self.removed.add(key)
        self.scoreboard.held_out.remove(key)
        if (row := self.method.row_of(key)) is not None:
            self.method.remove(key)
            self._uncount_sample(row)
        self._after_correction()

    def check_class_limit(self, labels: set[str]) -> None:
        """Raise `SampleError` if these labels would make more than `max_classes` classes."""
        known = self.known
        if new := {label for label in map(known.canonical, labels) if label not in known.labels}:
            check_class_count(len(known.labels) + len(new), self.limits)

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
            "method": host_copy(self.method.state()),
            "trend": msgspec.to_builtins(self.trend, str_keys=True),
        }
        return lambda: state | {"scoreboard": scores()}

    def restore(self, state: State, held_out: State) -> Self:
        for name in PLAIN_STATE:
            setattr(self, name, state[name])
        self.known = msgspec.json.decode(state["classes"], type=Classes)
        self._ids.restore(state["ids"])
        self.removed.restore(state["removed"])
        if "trained_on" in state:
            self._trained_on.restore(state["trained_on"])
        self.method.restore(state["method"])
        self.scoreboard.restore(state["scoreboard"])
        self.scoreboard.held_out.restore(held_out, state["settings"]["holdout"])
        trend = state["trend"] | {"widest": self.settings.eval_every}
        self.trend = msgspec.convert(trend, Trend, str_keys=True)
        self.collect_scores()
        return self

    def _ignores(self, key: int) -> bool:
        """A removed id is remembered for longer, since only other removals push it out."""
        return key in self._ids or key in self.removed

    def _receive(self, sample: Sample, pixels: Callable[[], Pixels]) -> Decision:
        key, label = id_key(sample.id), self.known.canonical(sample.label)
        if self._ignores(key):
            self.samples_repeated += 1
            why = f"{sample.id!r} has been removed: to teach it again, give it another id"
            return Decision(Outcome.REPEATED, detail=why if key in self.removed else None)
        split = self.take(pixels(), label, key, sample.split, sample.id)
        self._ids.add(key)
        link = f"{self.stream_sha256}\n{sample.split or ''}\n{sample.label}\n".encode()
        self.stream_sha256 = hashlib.sha256(link + sample.image).hexdigest()
        outcome = Outcome.LEARNED if split is Split.TRAIN else Outcome.HELD_OUT
        change = AddSample(sample.id, sample.image, label, sample.label, split)
        return Decision(outcome, label, (change,), _note_on_merge(sample.label, label))

    def _learn(self, image: Encoded, label: str, key: int) -> None:
        row = self.known.add_sample(label)
        self.samples_seen += 1
        self.trend.arrive(row)
        self.method.learn(image, row, key)
        if self.scoreboard.due(self.samples_seen):
            self._evaluate()

    def _relabel(self, relabel: Relabel, pixels: Callable[[], Pixels]) -> Decision:
        key, label = id_key(relabel.id), self.known.canonical(relabel.label)
        row, held_out = self.method.row_of(key), key in self.scoreboard.held_out
        change: AddSample | SetLabel = SetLabel(relabel.id, label, relabel.label)
        detail = _note_on_merge(relabel.label, label)
        if row is not None or held_out:
            self.check_class_limit({label})
            self.known.labels[label] = None
            if held_out:
                self.scoreboard.relabel(key, label)
            if row is not None:
                self.method.relabel(key, self.known.add_sample(label))
                self._uncount_sample(row)
        elif key in self.removed:
            raise NotFoundError(f"{relabel.id!r} has been removed: teach it under another id")
        elif relabel.image:
            split = relabel.split or Split.TRAIN
            self._learn_again(pixels(), label, key, split, self.known.canonical(relabel.was))
            change = AddSample(relabel.id, relabel.image, label, relabel.label, split)
        elif key in self._ids:
            detail = "the model is unchanged, since neither its memory nor a library had the image"
        else:
            raise NotFoundError(f"there is no recent sample {relabel.id!r}: check its id")
        self._after_correction()
        confirmation = [ConfirmLabel(relabel.id)] if relabel.was == relabel.label else []
        return Decision(Outcome.CORRECTED, label, (change, *confirmation), detail)

    def _learn_again(self, pixels: Pixels, label: str, key: int, split: Split, was: str) -> None:
        """Bring a sample that has left the memory, or the held-out set, back under a new label."""
        if split is Split.TRAIN:
            self.check_class_limit({label})
            image, old_row = self.method.encode(pixels), self.known.rows.get(was)
            # `was` is the sender's word, so it must never uncount a sample that is still kept.
            if old_row is not None and (
                self.known.samples[old_row] <= self.method.stats().in_memory[old_row]
            ):
                old_row = None
            self.known.labels[label] = None
            self.method.learn(image, self.known.add_sample(label), key)
            if old_row is not None:
                self.method.unlearn(image, old_row)
                self._uncount_sample(old_row)
        else:
            self.take(pixels, label, key, split)
        self._ids.add(key)

    def _remove(self, sample_id: str, *, undo: bool) -> Decision:
        key = id_key(sample_id)
        is_kept = self.method.row_of(key) is not None or key in self.scoreboard.held_out
        is_known = is_kept or (key in self._ids and key not in self.removed)
        self.remove(key)
        if undo:
            self._ids.discard(key)
            self.removed.discard(key)
        changes = (RemoveSample(key, undo),)
        if is_known:
            return Decision(Outcome.CORRECTED, None, changes)
        effect = "" if undo else ", and one that arrives with this id will be ignored"
        return Decision(Outcome.UNKNOWN, None, changes, f"there is no sample {sample_id!r}{effect}")

    def _uncount_sample(self, row: int) -> None:
        """Count one sample fewer. A class that has none left, such as a typo, is retired."""
        self.known.samples[row] -= 1
        if not self.known.samples[row]:
            label = self.known.label_of(row)
            self.method.retire(row, into=None)
            if self.scoreboard.holds(label):
                del self.known.rows[label]
            else:
                self.known.retire(label)

    def _retire(self, label: str, into: str | None) -> Decision:
        known = self.known
        if label not in known.labels and not (into is None and label in known.aliases):
            if into and known.aliases.get(label) == into:
                return Decision(Outcome.CORRECTED, into)  # The same merge was sent twice.
            raise NotFoundError(f"there is no class {label!r}: check its name")
        into = into and known.merge_target(label, into)
        moved = 0
        if label in known.rows and (into is None or into in known.rows):
            moved = self.method.retire(known.rows[label], known.rows[into] if into else None)
        self.scoreboard.retire(label, into)
        if into:
            known.merge(label, into)
        else:
            known.retire(label)
        self._after_correction(max(moved, 1), evaluate=True)
        return Decision(Outcome.CORRECTED, into, (EndClass(label, into),))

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


def _note_on_merge(given: str, label: str) -> str | None:
    return None if given == label else f"{given!r} is merged into {label!r}, until you unmerge it"
