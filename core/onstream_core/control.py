"""Pins and rollbacks of the served model, for the API and the command line."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from onstream_core.bus import Bus
from onstream_core.errors import ChoiceError
from onstream_core.wire.messages import Announcement, Pin, Report

NOTHING_TAUGHT = "nothing has been taught, or all of it was taken back: teach an image"


class Catalogue(NamedTuple):
    """The snapshots in the store, and which of them is served."""

    kept: tuple[Announcement, ...]  # oldest first
    newest: Announcement | None  # the newest that was not withheld
    pinned: Announcement | None

    @classmethod
    def of(cls, report: Report | None, newest: Announcement | None, pin: Pin | None) -> Self:
        pinned = pin.model if pin else None
        models = *(report.models if report else ()), newest, pinned
        by_version = {model.version: model for model in models if model and not model.empty}
        return cls(tuple(by_version[version] for version in sorted(by_version)), newest, pinned)

    @classmethod
    def read(cls, bus: Bus) -> Self:
        return cls.of(bus.latest(Report), bus.latest(Announcement), bus.latest(Pin))

    @property
    def in_service(self) -> Announcement | None:
        return None if self.is_withdrawn else self.pinned or self.newest

    @property
    def is_withdrawn(self) -> bool:
        """Whether nothing is served because every class has been taken back."""
        return bool(self.newest and self.newest.empty and not self.pinned)


def model_before(model: Announcement, kept: Sequence[Announcement]) -> Announcement | None:
    """The newest served model without `model`'s last action or, after a stream, the one before."""
    start = math.inf if model.action_start is None else model.action_start
    earlier = (old for old in reversed(kept) if old.version < model.version and old.offset <= start)
    return next((old for old in earlier if not old.withheld), None)


def pin(bus: Bus, version: int) -> Announcement:
    """Serve this snapshot, even if it was withheld, until `unpin`."""
    kept = {model.version: model for model in Catalogue.read(bus).kept}
    if version not in kept:
        choices = f"choose from {', '.join(map(str, kept))}" if kept else "there is none yet"
        raise ChoiceError(f"there is no snapshot {version}: {choices}")
    bus.send(Pin(model=kept[version]))
    return kept[version]


def roll_back(bus: Bus) -> Announcement:
    """Pin the model from before the last action that the one in service has learned."""
    catalogue = Catalogue.read(bus)
    current = catalogue.pinned or catalogue.newest
    if not (earlier := current and model_before(current, catalogue.kept)):
        raise ChoiceError(
            "no earlier snapshot is kept from before the last action: "
            "pin one, or go further back with `learn --restore`"
        )
    bus.send(Pin(model=earlier))
    return earlier


def unpin(bus: Bus) -> None:
    bus.send(Pin(model=None))
