"""Decides when the model is evaluated, and scores it on the held-out samples."""

import time
from collections.abc import Iterator
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from onstream_core.background import BackgroundJob
from onstream_core.networks.model import CHUNK
from onstream_core.wire.records import Marker
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.evaluation import knowledge
from onstream_learner.evaluation.held_out import HeldOut, View
from onstream_learner.evaluation.history import History, Mean, Point
from onstream_learner.evaluation.knowledge import Labels
from onstream_learner.state import State

UNANSWERED = -1
FIRST_COMPARISON = 32  # samples before KLR and KGR are first estimated
SAVED_SETTINGS = ("eval_every", "knowledge_every", "estimator")  # Saved means depend on these.


class Predictor(Protocol):
    @property
    def classes(self) -> tuple[str, ...]: ...

    def predict(self, images: NDArray[Any], /) -> NDArray[np.float32]:
        """Returns [n, classes], where a higher score is a likelier class."""


def scores(model: Predictor, view: View, slots: Labels) -> Iterator[NDArray[np.float32]]:
    """Yields the scores [n, classes] of the samples in `slots`, one batch at a time."""
    for start in range(0, len(slots), 16 * CHUNK):
        yield model.predict(np.stack([view.images[n] for n in slots[start : start + 16 * CHUNK]]))


class Scoreboard:
    """Holds the held-out samples and the history of their scores."""

    def __init__(self, settings: LearnerSettings, *, threaded: bool = False) -> None:
        self._settings = settings
        self.held_out = HeldOut(settings.max_held_out)
        self.history = History()
        self.seconds = 0.0  # spent on evaluation
        self.evaluations = 0  # started since this process began
        # While an evaluation runs in `job`, no other thread may change `history`.
        self.job = BackgroundJob(threaded=threaded)
        # Classes are numbered apart from the head's rows, since some may be only held out.
        self.numbers: dict[str, int] = {}
        # [2, n]: each sample's arrival number, and its predicted class at the last KLR comparison.
        self._earlier = np.empty((2, 0), np.int64)

    def hold(
        self,
        image: NDArray[Any],
        label: str,
        key: int,
        fingerprint: int = 0,
        test_id: str | None = None,
    ) -> None:
        self.held_out.add(image, self._number(label), key, fingerprint, test_id)

    def drop_copies(self, fingerprint: int, of_its_group: list[int]) -> None:
        """If they were the last held-out samples, no evaluation will replace their scores."""
        if self.held_out.drop_copies(fingerprint, of_its_group) and not len(self.held_out):
            self.job.wait()
            self.history.withdraw_accuracy()

    def holds(self, label: str) -> bool:
        return self._number(label) in self.held_out.labels

    def relabel(self, key: int, label: str) -> None:
        self.held_out.relabel(self.held_out.keys == key, self._number(label))

    def retire(self, label: str, into: str | None) -> None:
        """Drop a class's held-out samples, or move them to the class `into`."""
        self.job.wait()
        self.history.tasks.retire(label, into)
        chosen, answers = self.held_out.labels == self._number(label), self._earlier[1]
        if into is None:
            self.held_out.drop(chosen)
        else:
            self.held_out.relabel(chosen, self._number(into))
            answers[answers == self._number(label)] = self._number(into)

    def due(self, samples_seen: int) -> bool:
        """Evaluation is due every `eval_every` samples, and before that at 8, 16, 24, 32, 48, …"""
        every = self._settings.eval_every
        step = every if samples_seen >= every else max(8, 2 ** (samples_seen.bit_length() - 2))
        return samples_seen % step == 0 or self._comparison_due(samples_seen)

    def evaluate(self, model: Predictor, samples_seen: int, marker: Marker | None = None) -> None:
        """Score the model. A boundary also scores each task, and the end gives A_last."""
        numbers = np.array([self._number(name) for name in model.classes])
        view = self.held_out.view()
        self.evaluations += 1
        self.job.start(lambda: self._score(model, numbers, view, samples_seen, marker))

    def samples_of(self, classes: tuple[str, ...], most: int) -> tuple[NDArray[Any], Labels]:
        """Returns up to `most` held-out samples of `classes`, and their indices in `classes`."""
        numbers = [self._number(name) for name in classes]
        indices = np.full(len(self.numbers), UNANSWERED)
        indices[numbers] = range(len(classes))
        labels = indices[self.held_out.labels]
        slots = np.flatnonzero(labels != UNANSWERED)
        slots = slots[:: 1 + (len(slots) - 1) // most or 1]
        return np.array([self.held_out.images[slot] for slot in slots]), labels[slots]

    def record_calibration(self, error: float | None) -> None:
        self.history.calibration_error = error

    def state(self) -> State:
        """Leaves out the held-out samples, which change less often and have their own file."""
        return {
            "history": msgspec.to_builtins(self.history),
            "settings": {name: getattr(self._settings, name) for name in SAVED_SETTINGS},
            "seconds": self.seconds,
            "names": list(self.numbers),
            "earlier": self._earlier.copy(),
        }

    def restore(self, state: State) -> None:
        self.history = msgspec.convert(state["history"], History)
        self.seconds = state["seconds"]
        self.numbers = {name: number for number, name in enumerate(state["names"])}
        self._earlier = state["earlier"].copy()
        self._adapt_to_settings(**state["settings"])

    def _adapt_to_settings(self, eval_every: int, knowledge_every: int, estimator: str) -> None:
        """Adapt a restored history, which was made under these settings, to the current ones."""
        settings, history = self._settings, self.history
        history.limit_curve(settings.max_curve)
        if eval_every != settings.eval_every:
            history.change_eval_every(eval_every, settings.eval_every)
        if (knowledge_every, estimator) != (settings.knowledge_every, settings.estimator):
            # Ratios from different estimators, or over different intervals, cannot be averaged.
            history.mean_klr, history.mean_kgr = Mean(), Mean()
            history.klr = history.kgr = None
        if knowledge_every != settings.knowledge_every:
            self._earlier = self._earlier[:, :0]  # The interval under way has the wrong length.

    def _number(self, name: str) -> int:
        return self.numbers.setdefault(name, len(self.numbers))

    def _score(
        self,
        model: Predictor,
        numbers: Labels,
        view: View,
        samples_seen: int,
        marker: Marker | None,
    ) -> None:
        started, history, truth = time.perf_counter(), self.history, view.labels
        learned = np.isin(truth, numbers)
        is_new = samples_seen > history.evaluated_at
        compare = is_new and self._comparison_due(samples_seen)

        # Samples of unlearned classes are always wrong, so they are predicted only for KLR and KGR.
        answers, slots = np.full(len(truth), UNANSWERED), np.flatnonzero(learned | compare)
        answers[slots] = numbers[[n for part in scores(model, view, slots) for n in part.argmax(1)]]
        right = answers == truth
        point = Point(samples_seen, float(right[learned].mean()) if learned.any() else None)
        hits, totals = (np.bincount(truth, w, numbers.max() + 1)[numbers] for w in (right, None))
        history.scored = int(learned.sum())
        history.recall = {
            name: float(hit / total)
            for name, hit, total in zip(model.classes, hits, totals, strict=True)
            if total
        }
        if marker is Marker.END:
            history.a_last = float(right.mean())
        if marker is Marker.BOUNDARY or (marker and history.tasks.count):
            history.tasks.close(model.classes, hits, totals)
        if compare:
            point.klr, point.kgr = self._compare(view, answers, samples_seen, len(numbers))
        if is_new:
            history.add(point, self._settings.eval_every, self._settings.max_curve)
        else:
            history.curve[-1].accuracy = point.accuracy
        self.seconds += time.perf_counter() - started

    def _comparison_due(self, samples_seen: int) -> bool:
        """KLR and KGR are due every `knowledge_every` samples, and before that at 32, 64, …"""
        every = self._settings.knowledge_every
        early = FIRST_COMPARISON <= samples_seen <= every // 2 and samples_seen.bit_count() == 1
        return early or samples_seen % every == 0

    def _compare(
        self, view: View, answers: Labels, samples_seen: int, classes_seen: int
    ) -> knowledge.Ratios:
        """Compare `answers` with the previous ones. Returns the ratios for the curve."""
        settings, history, truth = self._settings, self.history, view.labels
        _, now, then = np.intersect1d(view.arrivals, self._earlier[0], return_indices=True)
        ratios = knowledge.Ratios(None, None)
        if len(now):
            columns = truth[now], self._earlier[1, then], answers[now]
            ratios = knowledge.ratios(settings.estimator, *columns, classes_seen)
        history.klr, history.kgr = ratios
        if samples_seen == settings.knowledge_every:
            # The first regular interval starts from a model that knows nothing.
            nothing = np.zeros_like(truth)
            ratios = knowledge.ratios(settings.estimator, truth, nothing, answers, classes_seen)
        if samples_seen % settings.knowledge_every == 0:
            history.mean_klr.add(ratios.klr)
            history.mean_kgr.add(ratios.kgr)
        self._earlier = np.stack([view.arrivals, answers])
        return ratios
