"""Erases removed samples from the log and from checkpoints, once the learner has removed them.

The learner is a function of its log, so a record is blanked only when no checkpoint needs it.
"""

import logging
import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from onstream_core.bus import Bus
from onstream_core.errors import BusError, StateError
from onstream_core.library import erasing
from onstream_core.library.reading import Library
from onstream_core.library.transaction import writing
from onstream_core.outages import OutageLog
from onstream_core.snapshots.archive import DamagedError
from onstream_learner.learner import Learner
from onstream_learner.library import facts
from onstream_learner.persistence.checkpoints import has_learned_any
from onstream_learner.resolving import resolve
from onstream_learner.runtime.loop import Loop

# In seconds:
GATHER_FOR = 3.0  # so that a batch of removals costs one pair of checkpoints
PAUSE = 20.0

log = logging.getLogger(__name__)


class Eraser:
    def __init__(self, library: Library, bus: Bus, is_wanted: Callable[[], bool]) -> None:
        self._library, self._bus, self._is_wanted = library, bus, is_wanted
        self._due_at = -math.inf
        self._outage = OutageLog("Removed images will be erased later.")

    def tick(self, loop: Loop, save: Callable[[], None], now: float) -> None:
        if not self._is_wanted():
            self._due_at = max(self._due_at, now + GATHER_FOR)
        elif now >= self._due_at:
            self.erase(loop, save)
            self._due_at = time.monotonic() + PAUSE

    def erase(self, loop: Loop, save: Callable[[], None]) -> None:
        """Call between records. `save` writes a checkpoint."""
        try:
            if self._is_wanted():
                self._erase(loop, save)
        except (StateError, BusError, OSError) as error:
            self._outage.note(error)
        else:
            self._outage.end()

    def _erase(self, loop: Loop, save: Callable[[], None]) -> None:
        found, position = erasing.read_erasures(self._library, self._bus), loop.position
        passed = {row: ends for row, ends in found.ends.items() if position.has_reached(ends)}
        for _ in range(2):  # so that neither checkpoint has the sample, or would read it again
            if not all(loop.checkpoints.have_reached(position.log, at) for at in passed.values()):
                position.records += 1
                save()
        before = [*map(min, loop.checkpoints.resumes_from(position.log), found.followed)]
        with writing(self._library, loop.learner.limits) as transaction:
            transaction.set_fact(facts.OUTLIVED_LOG, True)
        erasing.erase_copies(self._library, self._bus, loop.folder, found.sha256s, before)
        _erase_from_daily_checkpoints(loop, found.keys)
        _delete_old_checkpoints(loop.folder, found.keys)
        erasing.forget_erasures(self._library, [*passed])


def _erase_from_daily_checkpoints(loop: Loop, keys: set[int]) -> None:
    """Each becomes what `--restore` would make of it."""
    daily, current = loop.checkpoints.daily, loop.learner
    for date in daily.dates():
        if not has_learned_any(daily.path(date), keys):
            continue
        try:
            saved = daily.load(date)
        except DamagedError:
            saved = None
        if not saved or saved.learner["settings"]["method"] != current.settings.method:
            daily.path(date).unlink()  # Nothing could go back to it.
            continue
        settings = resolve(saved.learner["settings"] | {"device": "cpu", "cuda_graph": False})
        learner = Learner(settings, current.limits).restore(saved.learner, saved.held_out)
        for key in sorted(filter(learner.has_sample, keys)):
            learner.remove(key, undo=not current.is_removed(key))
        daily.replace(date, learner, saved.position)


def _delete_old_checkpoints(state: Path, keys: set[int]) -> None:
    for name in "checkpoints", "daily":
        for folder in state.glob(f"{erasing.SET_ASIDE}/{name}"):
            if any(has_learned_any(file, keys) for file in folder.glob("*.safetensors")):
                shutil.rmtree(folder)
                log.warning("deleted %s, which had learned a sample that was removed", folder)
