"""Stores snapshots, announces those that pass the accuracy guard, and prunes old ones."""

import logging
import time
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from onstream_core import formats
from onstream_core.bus import Bus
from onstream_core.control import Catalogue, model_before
from onstream_core.doubt.assessment import Assessment
from onstream_core.errors import StateError
from onstream_core.networks.model import Model
from onstream_core.outages import OutageLog
from onstream_core.snapshots import archive
from onstream_core.snapshots.store import Snapshot, SnapshotStore
from onstream_core.wire.messages import Announcement, Pin
from onstream_learner.config.settings import LoopSettings
from onstream_learner.evaluation.guard import Evaluation, Guard, evaluate_candidate
from onstream_learner.evaluation.held_out import View
from onstream_learner.evaluation.scoreboard import Predictor
from onstream_learner.learner import Learner
from onstream_learner.persistence.folder import GUARD
from onstream_learner.persistence.position import Position
from onstream_learner.publishing.lease import Lease

HOUR = 3600

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """A copy of the learner's model, with what the guard needs to evaluate it."""

    model: Model
    samples_seen: int
    accuracy: float | None  # None unless the learner has evaluated these very weights
    scored: int  # samples behind `accuracy`
    aliases: dict[str, str]
    guard_inputs: tuple[Predictor, View, list[str]] | None  # for `evaluate_candidate`
    offset: int
    action_start: int | None

    @classmethod
    def of(
        cls, learner: Learner, position: Position, accuracy: float | None, *, guarded: bool
    ) -> Self:
        board, known, guard_inputs = learner.scoreboard, learner.known, None
        if guarded:
            guard_inputs = (
                learner.method.predictor(known.rows),
                board.held_out.view(),
                [*board.numbers],
            )
        model = learner.model().copy()
        scored, aliases = 0 if accuracy is None else board.history.scored, dict(known.aliases)
        place = sum(position.offsets), position.last_action.start
        return cls(model, learner.samples_seen, accuracy, scored, aliases, guard_inputs, *place)


class SnapshotPublisher:
    def __init__(
        self, bus: Bus, store: SnapshotStore, lease: Lease, folder: Path, settings: LoopSettings
    ) -> None:
        self._bus, self._store, self._lease, self._settings = bus, store, lease, settings
        self.kept, self.announced, _ = Catalogue.read(bus)
        self._guard_file = folder / GUARD
        self._guard = self._read_guard()
        self._withholding = OutageLog(
            "The model in service is unchanged.",
            "accuracy has recovered, so new models are served again",
        )

    def publish(self, candidate: Candidate, assessment: Assessment | None = None) -> None:
        """Store the candidate as a new snapshot, and announce it unless the guard objects."""
        if not candidate.model.is_finite():
            raise StateError("training has diverged: start anew with a lower learning_rate")
        evaluation, objection = self._run_guard(candidate)
        self._lease.confirm()
        # A version in the store may have been announced, even if the bus never confirmed it.
        stored = self._store.versions()
        version = 1 + max([0, *stored, *(model.version for model in self.kept)])
        snapshot = Snapshot(
            version, candidate.samples_seen, candidate.model, bool(objection), assessment
        )
        accuracy, scored = candidate.accuracy, candidate.scored
        if evaluation:
            accuracy, scored = evaluation.accuracy, len(evaluation.truth)
        saved = self._store.save(snapshot)
        entry = replace(saved, accuracy=accuracy, scored=scored, evaluated=accuracy is not None)
        entry = replace(entry, offset=candidate.offset, action_start=candidate.action_start)
        if objection:
            self._withholding.note(StateError(f"model {version} is withheld: {objection}"))
        else:
            self._bus.send(entry)
            self.announced = entry
            self._withholding.end()
        self._prune([*(model for model in self.kept if model.version in stored), entry])
        if evaluation and not objection:
            self._guard.admit(evaluation, candidate.aliases, version, entry.time)
            self._write_guard()

    def withdraw(self, action_start: int | None) -> None:
        """Announce that there is no model, since no class is left."""
        self._lease.confirm()
        version = 1 + max((model.version for model in self.kept), default=0)
        nothing = Announcement(
            version=version, sha256="", samples_seen=0, time=time.time(), empty=True
        )
        self._bus.send(nothing := replace(nothing, action_start=action_start))
        self.announced = nothing

    def _run_guard(self, candidate: Candidate) -> tuple[Evaluation | None, str | None]:
        """Returns the guard's evaluation, and its reason to withhold the candidate, if any."""
        if (drop := self._settings.max_accuracy_drop) is None or not candidate.guard_inputs:
            return None, None
        if not (evaluation := evaluate_candidate(*candidate.guard_inputs)):
            raise StateError(
                "with max_accuracy_drop a model needs held-out samples, and there are none yet"
            )
        return evaluation, self._guard.objection(evaluation, candidate.aliases, drop, time.time())

    def _prune(self, models: list[Announcement]) -> None:
        """A snapshot's file outlasts its listing by one publication, in case it is being pinned."""
        settings, pin = self._settings, self._bus.latest(Pin)
        served = [model for model in models if not model.withheld]
        last_of_hour = [*{model.time // HOUR: model for model in served}.values()]
        before_actions = (model_before(m, served) for m in served if m.action_start is not None)
        kept = [
            *[*dict.fromkeys(filter(None, before_actions))][-settings.keep_snapshots :],
            *served[-settings.keep_snapshots :],
            *last_of_hour[-1 - settings.keep_hours :],
            models[-1],
            *([self.announced] if self.announced and not self.announced.empty else []),
            *([pin.model] if pin and pin.model else []),
        ]
        self.kept = tuple(sorted(set(kept), key=lambda model: model.version))
        self._store.prune({model.version for model in (*models, *kept)})

    def _read_guard(self) -> Guard:
        try:
            stored = msgspec.json.decode(self._guard_file.read_bytes(), type=dict)
            version = msgspec.convert(stored.get("format", 1), int)
            formats.migrate("guard", version, stored, str(self._guard_file))
            return msgspec.convert(stored, Guard)
        except FileNotFoundError:
            pass
        except (msgspec.DecodeError, UnicodeDecodeError):
            log.warning("%s is damaged, so the next model is served unchecked", self._guard_file)
        return Guard()

    def _write_guard(self) -> None:
        stored = {"format": formats.current_version("guard")} | msgspec.to_builtins(self._guard)
        try:
            archive.write_whole(self._guard_file, msgspec.json.encode(stored))
        except OSError as error:
            raise StateError(f"cannot write {self._guard_file} ({error.strerror})") from error
