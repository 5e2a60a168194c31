"""Gives each classifier's learner the normal class that was chosen for it, even while it runs."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from onstream_core.actions.arranging import stored_layout
from onstream_core.errors import LibraryError, SettingError, StateError
from onstream_core.library.reading import open_library
from onstream_core.outages import StoppedError, retry_until_bus_returns
from onstream_core.wire.layout import Layout, newest
from onstream_core.wire.records import normal_form
from onstream_learner.config.service import LearnerConfig
from onstream_learner.recovery.settings import saved_settings
from onstream_learner.resolving import resolve

log = logging.getLogger(__name__)


class NormalClasses:
    """`--normal` is for the classifier of the id `flagged`. A choice in the layout wins over it."""

    def __init__(
        self, config: LearnerConfig, flagged: str, relearn: Callable[[LearnerConfig], object]
    ) -> None:
        self._flag, self._flagged, self._relearn = config.given.get("normal"), flagged, relearn
        self._layout = Layout()
        if library := open_library(config):
            with closing(library.database), suppress(LibraryError):
                self.follow(stored_layout(library))

    def follow(self, layout: Layout | None) -> None:
        self._layout = newest(self._layout, layout)

    def wanted(self, its_id: str) -> dict[str, str | None]:
        """The setting, or nothing if the saved one stands."""
        if its_id in self._layout.normals:
            return {"normal": self._layout.normals[its_id]}
        is_flagged = self._flag and its_id == self._flagged
        return {"normal": normal_form(str(self._flag))} if is_flagged else {}

    def settle(
        self, config: LearnerConfig, its_id: str, stop: threading.Event
    ) -> tuple[LearnerConfig, threading.Event]:
        """Returns what to learn with, and an event that is also set by the next choice.

        Only a learner that has a normal class keeps patch tokens, so a change means relearning.
        """
        wanted, is_chosen = self.wanted(its_id), its_id in self._layout.normals
        until = _Either(stop, lambda: self.wanted(its_id) != wanted)
        given = {name: value for name, value in config.given.items() if name != "normal"}
        unchanged, config = replace(config, given=given), replace(config, given=given | wanted)
        if is_chosen and its_id == self._flagged and self._flag not in (None, wanted["normal"]):
            log.warning("--normal is ignored, since another choice was made on the page")
        if not wanted:
            return config, until
        try:
            if not (saved := saved_settings(config)):
                resolve(config.given)
            elif saved.get("normal") != wanted["normal"]:
                retry_until_bus_returns(partial(self._relearn, config), stop, "learner")
                log.warning("the normal class has changed, so the library is being relearned")
        except StoppedError:
            return unchanged, until
        except (LibraryError, SettingError, StateError) as error:
            if not is_chosen:
                raise
            log.warning("the normal class that was chosen on the page is not used: %s", error)
            return unchanged, until
        return config, until


class _Either(threading.Event):
    """Counts as set once `stop` is, or the condition holds."""

    def __init__(self, stop: threading.Event, condition: Callable[[], bool]) -> None:
        super().__init__()
        self._stop, self._condition = stop, condition

    def is_set(self) -> bool:
        return self._stop.is_set() or self._condition()

    def wait(self, timeout: float | None = None) -> bool:
        return self._stop.wait(timeout) or self._condition()
