"""The join as a service: a Faust app on Kafka, and a plain loop on the embedded bus."""

import threading
from contextlib import suppress
from functools import partial

from onstream_core.bus import open_bus
from onstream_core.classifiers import Crew, following_layout
from onstream_core.outages import StoppedError
from onstream_join import embedded
from onstream_join.settings import JoinConfig
from onstream_join.worker import Worker


def join(config: JoinConfig, stop: threading.Event) -> None:
    if config.storage.brokers:  # If Faust is missing, that shows before any thread has started.
        from onstream_join import on_kafka  # noqa: F401
    crew = Crew("join", lambda its_id, its_stop: _join(config.of_classifier(its_id), its_stop))
    with following_layout(config, crew):
        _join(config, stop)


def _join(config: JoinConfig, stop: threading.Event) -> None:
    with open_bus(config) as bus, suppress(StoppedError):
        new_worker = partial(Worker, bus, config.join, config.limits)
        if config.storage.brokers:
            from onstream_join import on_kafka

            on_kafka.run(bus, config.storage, config.kafka, new_worker, stop)
        else:
            embedded.run(bus, config.storage, new_worker, stop)
