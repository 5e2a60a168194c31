"""The configs that every service on a bus builds on."""

from onstream_core.bus.kafka_settings import KafkaSettings
from onstream_core.config.base import Config
from onstream_core.config.limits import Limits
from onstream_core.config.settings import Job
from onstream_core.config.storage import Storage


class BusConfig(Config):
    storage: Storage
    kafka: KafkaSettings


class ServiceConfig(BusConfig, does=(Job.USE_BUS,)):
    limits: Limits
