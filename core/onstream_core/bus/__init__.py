"""Topics of records, read by offset."""

from onstream_core.bus.base import Bus
from onstream_core.bus.embedded import EmbeddedBus
from onstream_core.errors import SettingError
from onstream_core.settings import Storage

__all__ = ["Bus", "open_bus"]


def open_bus(storage: Storage) -> Bus:
    if storage.bus and "://" in storage.bus:
        raise SettingError("this version has only the embedded bus: give --bus a folder")
    return EmbeddedBus(storage)
