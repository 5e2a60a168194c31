"""The bus: topics of records, read by offset, on Kafka or in an embedded log."""

from onstream_core.bus.base import Bus
from onstream_core.bus.config import BusConfig, ServiceConfig
from onstream_core.bus.embedded import EmbeddedBus
from onstream_core.bus.kafka_settings import KafkaSettings
from onstream_core.bus.log_file import FILE
from onstream_core.config.storage import Storage

__all__ = ["Bus", "BusConfig", "KafkaSettings", "ServiceConfig", "has_bus", "open_bus"]


def open_bus(config: BusConfig) -> Bus:
    """Open the bus that the settings name. Kafka is not contacted until the first call."""
    if not config.storage.brokers:
        return EmbeddedBus(config.storage)
    from onstream_core.bus.kafka import KafkaBus

    return KafkaBus(config.storage, config.kafka)


def has_bus(storage: Storage) -> bool:
    """Whether the bus exists, so that opening it would not create a new embedded log."""
    return bool(storage.brokers) or (storage.bus_folder / FILE).exists()
