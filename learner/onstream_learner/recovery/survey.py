"""Compares the library with the log and the model, and makes up for what it can."""

import logging
import shlex
from pathlib import Path

import msgspec
import sqlalchemy as sa

from onstream_core.bus import Bus
from onstream_core.config.settings import hide_secrets
from onstream_core.config.storage import Storage
from onstream_core.errors import LibraryError, StateError
from onstream_core.library import erasing, schema
from onstream_core.library.copying import image_names
from onstream_core.library.following import AHEAD_OF_LOG, Follower
from onstream_core.library.reading import Library, open_library, require
from onstream_core.library.settings import LibraryConfig
from onstream_core.library.transaction import writing
from onstream_core.snapshots import archive
from onstream_core.wire.messages import Announcement, Pin, Report
from onstream_learner.library import facts
from onstream_learner.library.keeper import open_for_learner
from onstream_learner.persistence.checkpoints import Checkpoint, Checkpoints
from onstream_learner.recovery import mending

NO_MODEL = Announcement(version=0, sha256="", samples_seen=0, time=0)

log = logging.getLogger(__name__)


class Survey:
    """The caller must have claimed the state folder."""

    def __init__(self, config: LibraryConfig, bus: Bus, skipped: tuple[int, int] | None) -> None:
        self._bus, self._state, self._limits = bus, config.storage.state_folder, config.limits
        self._follower, self._advice = Follower(bus, skipped), advice(config)
        self._library = open_library(config)
        self._load()

    def _load(self) -> None:
        self._checkpoints = Checkpoints(self._state)
        self.checkpoint: Checkpoint | None = None
        self._damage: StateError | None = None
        try:
            self.checkpoint = self._checkpoints.load()
        except archive.DamagedError as error:
            self._damage = error

    def open_library(self) -> None:
        """Create it if need be, and let it and the log make up for what the other has lost."""
        library = require(self._library)
        aliases = self.checkpoint.classes.aliases if self.checkpoint else {}
        open_for_learner(library, self._bus, self._limits, aliases, self.removed())
        with self._follower.turn(library, self._limits):
            pass  # It notices a log that has lost its end.
        if not self._bus.latest(Announcement) and (served := library.fact(facts.SERVED)):
            newest, pin = msgspec.convert(served, tuple[Announcement, Pin | None])
            if pin and not self._bus.latest(Pin):
                self._bus.send(pin)
            self._bus.send(newest)

    def check_library(self) -> None:
        """Open it, and warn of what it lacks. This reads only its newest images."""
        self.open_library()
        library = require(self._library)
        if library.fact(facts.SETTINGS) is None:
            self.compare_with_model(library)
        if mending.lacks_newest_images(library) and (missing := self.mend_images()):
            # Those that were taught during a plain copy of the state are in no model.
            is_copy = library.fact(AHEAD_OF_LOG) is not None
            if is_copy and 0 < self.learned() <= _size(library) - len(missing):
                mending.drop_images(library, missing, self._limits)
                log.warning("%d images were not copied, so their samples are gone", len(missing))
            else:
                log.warning("%s", self.lacks(f"{len(missing):,} images"))

    def mend_images(self, *also_in: Path) -> set[str]:
        """Check every image. Returns those that cannot be found anywhere."""
        library = require(self._library)
        missing = mending.unreadable(library, image_names(library))
        folders = *also_in, *erasing.old_libraries(library, self._state)
        return mending.fetch_images(library, missing, self._bus, folders)

    def removed(self) -> list[int]:
        """The keys of the samples that the model has been told to forget."""
        return self.checkpoint.learner["removed"].tolist() if self.checkpoint else []

    def shortfall(self) -> int:
        """How many of the model's samples the library lacks."""
        library, saved = require(self._library), self.checkpoint
        short = max(self.learned() - _size(library), 0)
        if not (short and saved) or saved.position.relearn_from is not None:
            return short
        # A class still counts a sample that was removed without its label, but the ids are exact.
        ids = {*saved.learner["ids"].tolist()}
        if len(ids) >= saved.learner["settings"]["id_window"]:
            return short
        with library.database.reading() as (connection, _):
            known = {*connection.scalars(sa.select(schema.samples.c.key))}
        return min(short, len(ids.difference(known, self.removed(), library.removed_keys())))

    def forget_lost_log(self) -> None:
        with writing(require(self._library), self._limits) as transaction:
            if transaction.fact(AHEAD_OF_LOG) is not None:
                transaction.set_fact(AHEAD_OF_LOG, None)
                transaction.set_fact(facts.OUTLIVED_LOG, True)

    def compare_with_model(self, library: Library) -> None:
        """A library that has taken the place of another must not pass for whole."""
        if self.learned():
            mending.catch_up(library, self._follower, self._limits)
            if short := self.shortfall():
                with writing(library, self._limits) as transaction:
                    transaction.partial = True
                log.warning("%s", self.lacks(f"{short:,} samples that are only in the model"))

    def learned(self) -> int:
        """The samples of the model, with those that it has held out, as far as is known."""
        counts = [self.checkpoint.samples] if self.checkpoint else []
        if report := self._bus.latest(Report):
            counts.append(sum(entry.samples_seen for entry in report.classes) + report.held_out)
        return max(counts or [(self._bus.latest(Announcement) or NO_MODEL).samples_seen])

    def lacks(self, what: str) -> LibraryError:
        name = require(self._library).database.name
        return LibraryError(f"the library at {name} lacks {what}: {self._advice}")


def advice(config: LibraryConfig) -> str:
    """The command names each place that is not the default, so that it mends this library."""
    storage, library = config.storage, config.library
    prefix = storage.topic_prefix != Storage().topic_prefix and storage.topic_prefix
    places = {
        "--state ": str(storage.state_folder),
        "--bus ": storage.bus,
        "--library ": library.library,
        "--set library_images=": library.library_images,
        "--set topic_prefix=": prefix,
    }
    given = {option: place for option, place in places.items() if place}
    secret = [option for option, place in given.items() if hide_secrets(place) != place]
    shown = [option + shlex.quote(place) for option, place in given.items() if option not in secret]
    rest = "".join(f" with your {option.strip(' =')}" for option in secret)
    command = " ".join(["onstream repair", *shown])
    return f"run `{command}`{rest}, and add a backup's folder if you have one"


def _size(library: Library) -> int:
    return sum(library.counts().values())
