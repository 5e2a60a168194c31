"""The configs that every service on a bus builds on."""

from dataclasses import replace
from typing import Self

from onstream_core.bus.kafka_settings import KafkaSettings
from onstream_core.config.base import Config
from onstream_core.config.limits import Limits
from onstream_core.config.settings import Job
from onstream_core.config.storage import Storage


class BusConfig(Config):
    storage: Storage
    kafka: KafkaSettings

    def of_classifier(self, its_id: str) -> Self:
        """The same service's config for another classifier. An empty id is that of `default`."""
        return self._moved_to(its_id) if its_id else self

    def _moved_to(self, its_id: str) -> Self:
        group = self.kafka.kafka_group
        kafka = replace(self.kafka, kafka_group=group and f"{group}.{its_id}")
        return replace(self, storage=self.storage.of_classifier(its_id), kafka=kafka)


class ServiceConfig(BusConfig, does=(Job.USE_BUS,)):
    limits: Limits

    def _moved_to(self, its_id: str) -> Self:
        return replace(super()._moved_to(its_id), limits=replace(self.limits, allowed_labels=None))
