"""Decides, once at each start, whether the learner resumes, reads the whole log, or relearns.

The library is what is trusted. A library that is not whole never replaces a model.
"""

import logging
from collections.abc import Iterable
from pathlib import Path

from onstream_core.bus import Bus
from onstream_core.errors import LibraryError, StateError
from onstream_core.library.following import AHEAD_OF_LOG
from onstream_core.library.reading import Library, require
from onstream_core.snapshots import archive
from onstream_core.wire.messages import Announcement, Topic
from onstream_learner.config.service import LearnerConfig
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.learner import Learner
from onstream_learner.library import facts, relearning
from onstream_learner.persistence import folder
from onstream_learner.persistence.checkpoints import Checkpoint, Checkpoints
from onstream_learner.persistence.position import Position
from onstream_learner.recovery import mending
from onstream_learner.recovery.settings import saved_settings
from onstream_learner.recovery.survey import NO_MODEL, Survey
from onstream_learner.resolving import resolve_relearning, resume
from onstream_learner.runtime.reader import Reader, SamplesLog

log = logging.getLogger(__name__)


class Start(Survey):
    def __init__(self, config: LearnerConfig, bus: Bus) -> None:
        super().__init__(config, bus, config.loop.skipped)
        self._config = config

    def decide(self, *, fresh: bool) -> tuple[Checkpoints, Checkpoint | None]:
        """Returns what to go on from. With `fresh`, the user has asked to start from nothing."""
        if not fresh or self.checkpoint or self._damage:
            try:
                if self._library:
                    self.check_library()
                    self._recover(self._library)
                elif self._damage or not (self.checkpoint or self._can_start_anew()):
                    raise self._damage or StateError(
                        f"{self._state} has no checkpoint, and without a library the log is too "
                        "short to learn the served model again: start anew with --fresh"
                    )
            except LibraryError:  # The library may only be away, and then it catches up later.
                if self._damage or not (self.checkpoint or self._can_start_anew()):
                    raise
        return self._checkpoints, self.checkpoint

    def relearn(self, settings: LearnerSettings, replaced: Iterable[str]) -> Path | None:
        """Write the first checkpoint of a learner that will read the library."""
        library, limits = require(self._library), self._limits
        mending.catch_up(library, self._follower, limits)
        if waiting := library.totals().waiting:
            raise LibraryError(
                f"the library is full, so relearning would lose {waiting:,} samples: "
                "raise max_library_gb"
            )
        if missing := self.mend_images() & {sample.file for sample in library.scan()}:
            raise self.lacks(f"{len(missing):,} images")
        if library.is_partial() and (short := self.shortfall()):
            raise self.lacks(f"{short:,} of the model's samples")
        learner = Learner(settings, limits)
        position, listing = relearning.begin(learner, library, self._bus.identity)
        aside = self._replace(replaced, learner, position, listing)
        self.forget_lost_log()
        return aside

    def _recover(self, library: Library) -> None:
        if not (checkpoint := self.checkpoint):
            self._recover_without_checkpoint(library)
            return
        position = checkpoint.position
        if position.relearn_from is not None and not relearning.has_list(self._state, position):
            self._relearn_because("relearning has lost its list of samples")
            return
        if why := self._out_of_reach(library, position):
            try:
                self._relearn_because(why)
                return
            except LibraryError as error:
                log.warning("%s, but the model is kept, since %s", why, error)
        if not self._has_expired(position):  # Otherwise the reader stops, or skips the gap.
            records = position.records
            Reader(SamplesLog(self._bus), position, skip_gap=True).check()
            if position.records > records:  # The log is a new one, or has lost its end.
                self.compare_with_model(library)
                self._checkpoints.write(checkpoint)
                self._load()
        self.forget_lost_log()

    def _out_of_reach(self, library: Library, position: Position) -> str | None:
        """Says why, if the library has samples that the log cannot teach from this position."""
        ends, followed = library.fact(AHEAD_OF_LOG), library.cursors(self._bus.identity).values()
        if position.log != self._bus.identity:
            if ends is not None:
                ends = [at.offset for _, at in sorted(library.cursors(position.log).items())]
            elif any(at.offset for at in followed):
                return "the checkpoint was made on another log"
        if ends is not None and not (ends and position.has_reached(ends)):
            return "the log has lost records that the model has yet to learn"
        may_relearn = not (library.totals().lost or self._config.loop.skip_gap)
        if may_relearn and self._has_expired(position):
            return "records have left the log before the checkpoint had them"
        return None

    def _has_expired(self, position: Position) -> bool:
        starts = [held.start for held in self._bus.offsets(Topic.SAMPLES)]
        return position.log == self._bus.identity and not position.has_reached(starts)

    def _recover_without_checkpoint(self, library: Library) -> None:
        is_ahead = library.fact(AHEAD_OF_LOG) is not None
        is_trimmed = any(held.start for held in self._bus.offsets(Topic.SAMPLES))
        has_learned = library.fact(facts.SETTINGS) or self.learned()
        if is_ahead or library.fact(facts.OUTLIVED_LOG) or (is_trimmed and has_learned):
            self._relearn_because("there is no usable checkpoint")
        elif library.is_partial() and (short := self.shortfall()):
            raise self.lacks(f"{short:,} of the model's samples")
        elif self._damage or saved_settings(self._config):  # The log has all that was taught.
            learner = Learner(self._settings(), self._limits)
            self._replace(["checkpoints"], learner, Position(self._bus.identity))

    def _relearn_because(self, why: str) -> None:
        self.relearn(self._settings(), ["checkpoints"])
        log.warning("%s, so the library is being relearned", why)

    def _settings(self) -> LearnerSettings:
        given, saved = self._config.given, saved_settings(self._config)
        keep_saved = self._config.loop.unattended
        if saved and (self.checkpoint or keep_saved):
            return resume(given, saved, self._state, keep_saved=keep_saved)
        return resolve_relearning(given, saved)

    def _replace(
        self, names: Iterable[str], learner: Learner, position: Position, listing: bytes = b""
    ) -> Path | None:
        if self._damage:
            log.warning("the checkpoints in %s are damaged, and are set aside", self._state)
        aside = folder.move_aside(self._state, names)
        if position.relearn_from is not None:
            archive.write_whole(self._state / relearning.LIST, listing)
        position.records = 1  # A checkpoint needs a record to be written.
        Checkpoints(self._state).prepare(learner, position, days=0)()
        self._load()
        return aside

    def _can_start_anew(self) -> bool:
        """Whether the log alone gives a model that is no worse than the one in service."""
        served = self._bus.latest(Announcement) or NO_MODEL
        held = self._bus.offsets(Topic.SAMPLES)
        is_whole = sum(map(len, held)) >= served.offset and not any(h.start for h in held)
        return is_whole or not served.samples_seen
