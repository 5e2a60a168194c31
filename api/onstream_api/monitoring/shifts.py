"""Logs each shift of a camera's traffic, and keeps what is known of the traffic in the library."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from onstream_api.serving.judging import Judges
from onstream_core.doubt.report import ModelReport
from onstream_core.errors import LibraryError
from onstream_core.library.reading import Library, require
from onstream_core.library.traffic import Served, read_served, write_served

# In seconds:
CHECK_EVERY = 1
SAVE_EVERY = 15  # unless a shift begins or ends

log = logging.getLogger(__name__)

OnReport = Callable[[ModelReport | None], object]


class ShiftWatch:
    """Making the `report` also renews the audits, so that no prediction waits for the library."""

    def __init__(
        self, judges: Judges, library: Library | None, report: Callable[[], ModelReport | None]
    ) -> None:
        self._judges, self._library, self._report = judges, library, report
        self._shifted: set[str] = set()
        self._saved, self._saved_at = Served(), -math.inf
        self.recall()

    def run(self, stop: threading.Event, on_report: OnReport) -> None:
        while not stop.wait(CHECK_EVERY):
            on_report(self.check())
        self._saved_at = -math.inf
        self.check()

    def recall(self) -> None:
        with suppress(LibraryError):
            self._judges.cameras.recall(read_served(self._library).summaries)

    def check(self) -> ModelReport | None:
        report = self._report()
        shifted = {each.camera: each for each in (report.cameras if report else ()) if each.shifted}
        for camera in shifted.keys() - self._shifted:
            log.warning(
                "%s are unlike those that were taught, so no answer is `sure` and the accuracy is "
                "not known: label about %d in Review",
                _photos_of(camera),
                shifted[camera].labels_needed,
            )
        for camera in self._shifted - shifted.keys():
            log.warning("%s are like those that were taught again", _photos_of(camera))
        has_news = shifted.keys() != self._shifted or self._judges.max_miss != self._saved.max_miss
        if has_news or time.monotonic() - self._saved_at >= SAVE_EVERY:
            with suppress(LibraryError):
                self._save()
        self._shifted = {*shifted}
        return report

    def _save(self) -> None:
        judges = self._judges
        served = Served(judges.target_precision, judges.cameras.summaries(), judges.max_miss)
        if served != self._saved:
            write_served(require(self._library), served)
        self._saved, self._saved_at = served, time.monotonic()
        self.recall()


def _photos_of(camera: str) -> str:
    return f"the recent photos of camera {camera!r}" if camera else "the recent photos"
