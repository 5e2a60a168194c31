"""The join as a service: a Faust app on Kafka, and a plain loop on the embedded bus."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from onstream_api.join import embedded
from onstream_api.join.workshop import StoppedError, Workshop
from onstream_core.bus import KafkaSettings, open_bus


def join(values: Mapping[str, Any], stop: threading.Event) -> None:
    with open_bus(values) as bus, suppress(StoppedError):
        workshop = Workshop(bus, values, stop)
        if workshop.storage.brokers:
            from onstream_api.join import on_kafka

            on_kafka.run(workshop, KafkaSettings.pick(values))
        else:
            embedded.run(workshop)
