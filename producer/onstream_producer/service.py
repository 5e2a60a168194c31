"""The producer as a service: it publishes a data set's stream, or watches a folder."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from onstream_core.bus import open_bus
from onstream_core.errors import SettingError
from onstream_core.library.settings import FOLDER
from onstream_producer.publishing import publish
from onstream_producer.readers import libraries
from onstream_producer.readers.files import walk
from onstream_producer.readers.sources import can_watch, watched_summary
from onstream_producer.settings import ProducerConfig, StreamSettings
from onstream_producer.stream import Stream
from onstream_producer.watching import Watcher, watched_folder

IDLE_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


class Producer:
    """Opens the data when it is built, so that a mistake in it shows before anything starts."""

    def __init__(self, config: ProducerConfig) -> None:
        self._config, settings = config, _with_absolute_path(config.stream)
        self.stream: Stream | None = None
        if settings.watch and can_watch(settings):
            self.summary = watched_summary(settings)
            return
        self.stream = Stream(replace(settings, watch=False), config.limits)
        self.summary = self.stream.summary()
        _refuse_own_library(Path(settings.data or "").expanduser(), config.storage.state_folder)
        if settings.watch:
            log.warning("only image files can be watched, so %s is published once", settings.data)

    @property
    def train_samples(self) -> int | None:
        """How many training samples will be published, if that has an end."""
        return self.stream.train_samples if self.stream else None

    def run(
        self,
        stop: threading.Event,
        on_progress: Callable[[int], None] = lambda samples: None,
        to: ProducerConfig | None = None,
    ) -> bool:
        """Returns False if a stream was stopped before its end. `to` is another classifier's."""
        config = to or self._config
        with open_bus(config) as bus:
            if self.stream:
                return publish(self.stream, bus, stop, on_progress)
            watcher = Watcher(config.stream, bus, config.storage.state_folder, config.limits)
            watcher.run(stop, on_progress)
            return True

    def idle_if_watching(self, stop: threading.Event) -> None:
        """`--watch` never exits by itself, since a supervisor would only start it again."""
        while self._config.stream.watch and not stop.is_set():
            time.sleep(IDLE_POLL_SECONDS)  # `stop.wait` could deadlock with a signal's handler.


def _refuse_own_library(data: Path, state: Path) -> None:
    is_own = data.resolve() in (state.resolve(), (state / FOLDER).resolve())
    if is_own and libraries.find(data, [*walk(data)]):
        raise SettingError("--data names this service's own library: use --relearn to teach that")


def _with_absolute_path(settings: StreamSettings) -> StreamSettings:
    """With `--watch`, the data is always a path, even if it has the name of a data set."""
    if not settings.watch:
        return settings
    watched_folder(settings)
    return replace(settings, data=str(Path(settings.data or "").expanduser().absolute()))
