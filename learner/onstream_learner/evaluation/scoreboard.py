"""When a model is evaluated, and on what."""

import time
from typing import Any, Protocol

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from onstream_core.model import CHUNK
from onstream_core.records import Marker
from onstream_learner.evaluation import knowledge
from onstream_learner.evaluation.held_out import HeldOut
from onstream_learner.evaluation.history import History, Point
from onstream_learner.evaluation.knowledge import Labels
from onstream_learner.settings import LearnerSettings
from onstream_learner.state import State

UNANSWERED = -1
FIRST_COMPARISON = 32


class Answerer(Protocol):
    @property
    def classes(self) -> tuple[str, ...]: ...

    def predict(self, images: NDArray[Any], /) -> NDArray[np.float32]:
        """A score for each class."""


class Scoreboard:
    def __init__(self, settings: LearnerSettings) -> None:
        self._settings = settings
        self.held_out = HeldOut(settings.max_held_out)
        self.history = History()
        self.seconds = 0.0
        # Its own numbering, since it holds classes that the model has yet to meet.
        self._numbers: dict[str, int] = {}
        self._earlier_answers = np.full(settings.max_held_out, UNANSWERED)  # by slot

    def hold(self, image: NDArray[Any], label: str) -> None:
        self._earlier_answers[self.held_out.add(image, self._number(label))] = UNANSWERED

    def due(self, samples_seen: int) -> bool:
        """Regularly, and before the first regular time at 8, 16, 24, 32, 48, 64, 96, … samples."""
        every = self._settings.eval_every
        step = every if samples_seen >= every else max(8, 2 ** (samples_seen.bit_length() - 2))
        return samples_seen % step == 0 or self._comparison_due(samples_seen)

    def evaluate(self, model: Answerer, samples_seen: int, marker: Marker | None = None) -> None:
        """Score the model. A boundary also scores each task, and the end gives A_last."""
        started, history, truth = time.perf_counter(), self.history, self.held_out.labels
        numbers = np.array([self._number(name) for name in model.classes])
        learned = np.isin(truth, numbers)
        previous = history.curve[-1].samples_seen if history.curve else 0
        is_new = samples_seen > previous
        compare = is_new and self._comparison_due(samples_seen)

        # A class that the model has not met is always answered wrongly; only KLR needs to know how.
        answers = self._answer(model, numbers, learned | compare)
        right = answers == truth
        point = Point(samples_seen, float(right[learned].mean()) if learned.any() else None)
        totals, hits = np.bincount(truth), np.bincount(truth, right)
        history.recall = {
            name: float(hits[number] / totals[number])
            for name, number in zip(model.classes, numbers, strict=True)
            if number < len(totals) and totals[number]
        }
        if marker is Marker.END:
            history.a_last = float(right.mean())
        if marker is Marker.BOUNDARY or (marker and history.tasks.count):
            size = len(self._numbers)
            history.tasks.close(
                np.bincount(truth, right, size)[numbers], np.bincount(truth, None, size)[numbers]
            )
        if compare:
            point.klr, point.kgr = self._compare(answers, samples_seen, len(model.classes))
        if not is_new:
            history.curve[-1].accuracy = point.accuracy
        else:
            history.plot(point, self._settings.max_curve)
            if samples_seen % self._settings.eval_every == 0:
                history.regular_accuracy.add(point.accuracy)
            else:
                history.early_accuracy.add(point.accuracy, weight=samples_seen - previous)
        self.seconds += time.perf_counter() - started

    def samples_of(self, classes: tuple[str, ...], most: int) -> tuple[NDArray[Any], Labels]:
        """Held-out samples of these classes, evenly spread, and each one's place in `classes`."""
        places = np.full(len(self._numbers), UNANSWERED)
        places[[self._numbers[name] for name in classes]] = range(len(classes))
        labels = places[self.held_out.labels]
        slots = np.flatnonzero(labels != UNANSWERED)
        slots = slots[:: 1 + (len(slots) - 1) // most or 1]
        return np.array([self.held_out.images[slot] for slot in slots]), labels[slots]

    def state(self) -> State:
        """All but the held-out samples, which change less often and are saved apart."""
        return {
            "history": msgspec.to_builtins(self.history),
            "seconds": self.seconds,
            "names": list(self._numbers),
            "earlier_answers": torch.from_numpy(self._earlier_answers),
        }

    def restore(self, state: State) -> None:
        self.history = msgspec.convert(state["history"], History)
        self.seconds = state["seconds"]
        self._numbers = {name: number for number, name in enumerate(state["names"])}
        self._earlier_answers = state["earlier_answers"].numpy()

    def _number(self, name: str) -> int:
        return self._numbers.setdefault(name, len(self._numbers))

    def _comparison_due(self, samples_seen: int) -> bool:
        """Regularly, and before the first regular time at 32, 64, 128, … samples."""
        every = self._settings.knowledge_every
        early = FIRST_COMPARISON <= samples_seen <= every // 2 and samples_seen.bit_count() == 1
        return early or samples_seen % every == 0

    def _answer(self, model: Answerer, numbers: Labels, wanted: NDArray[np.bool]) -> Labels:
        answers = np.full(len(self.held_out), UNANSWERED)
        slots = np.flatnonzero(wanted)
        for start in range(0, len(slots), 16 * CHUNK):
            some = slots[start : start + 16 * CHUNK]
            images = np.stack([self.held_out.images[slot] for slot in some])
            answers[some] = numbers[model.predict(images).argmax(1)]
        return answers

    def _compare(self, answers: Labels, samples_seen: int, classes_seen: int) -> knowledge.Ratios:
        """Updates the latest ratios, and returns those for the curve."""
        settings, history, truth = self._settings, self.history, self.held_out.labels
        earlier = self._earlier_answers[: len(truth)]
        shared = earlier != UNANSWERED
        ratios = knowledge.Ratios(None, None)
        if shared.any():
            columns = truth[shared], earlier[shared], answers[shared]
            ratios = knowledge.ratios(settings.estimator, *columns, classes_seen)
        history.klr, history.kgr = ratios
        if samples_seen == settings.knowledge_every:
            # The first regular interval starts from a model that knows nothing.
            nothing = np.zeros_like(truth)
            ratios = knowledge.ratios(settings.estimator, truth, nothing, answers, classes_seen)
        if samples_seen % settings.knowledge_every == 0:
            history.mean_klr.add(ratios.klr)
            history.mean_kgr.add(ratios.kgr)
        earlier[:] = answers
        return ratios
