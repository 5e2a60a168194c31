"""`onstream backup`: writes a state folder that needs nothing else, while the services run.

It has the library at one position in the log, a checkpoint from before that, and a new embedded log
with the records in between. So its learner ends up where the running one is at that position.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from onstream_core.actions.arranging import stored_layout
from onstream_core.actions.writer import create_if_missing
from onstream_core.bus import Bus, open_bus
from onstream_core.bus.embedded import EmbeddedBus
from onstream_core.config.storage import Storage
from onstream_core.control import Catalogue
from onstream_core.errors import LibraryError, StateError
from onstream_core.library import copying, schema
from onstream_core.library.following import AHEAD_OF_LOG, FETCH, Follower
from onstream_core.library.reading import Library, open_library, require
from onstream_core.library.rows import Cursor as LibraryCursor
from onstream_core.library.settings import LibraryConfig, LibrarySettings
from onstream_core.library.transaction import writing
from onstream_core.snapshots import archive
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Pin, Progress, Report, Topic
from onstream_core.wire.records import Entry
from onstream_learner.library import facts, relearning
from onstream_learner.persistence import folder
from onstream_learner.persistence.checkpoints import Checkpoint, Checkpoints
from onstream_learner.persistence.position import Cursor
from onstream_learner.recovery import mending
from onstream_learner.recovery.files import UNFINISHED_BACKUP
from onstream_learner.recovery.survey import advice

ATTEMPTS = 5  # at copying something that the services may replace meanwhile


def back_up(config: LibraryConfig, target: Path) -> int:
    """Returns the number of samples. Until it is whole, the backup is in a subfolder."""
    library, state = require(open_library(config)), config.storage.state_folder
    library.version()  # A wrong --state must leave nothing behind.
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise StateError(f"{target} is not empty: name a new folder for the backup")
    if target.resolve().is_relative_to(state.resolve()):
        raise StateError(f"{target} is inside {state}: name a folder elsewhere")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    (unfinished := target / UNFINISHED_BACKUP).mkdir()
    try:
        samples = _write_all(config, library, Storage(state=str(unfinished)))
    except BaseException:
        shutil.rmtree(unfinished)
        raise
    for entry in [*unfinished.iterdir()]:
        entry.rename(target / entry.name)
    unfinished.rmdir()
    os.sync()
    return samples


def _write_all(config: LibraryConfig, library: Library, storage: Storage) -> int:
    with open_bus(config) as bus:
        samples = _write(config, library, bus, storage)
    copy = Library(LibrarySettings(), storage)
    layout = stored_layout(copy)
    copy.database.close()
    for its_id in layout.classifiers.values() if layout else ():
        own = config.of_classifier(its_id)
        with open_bus(own) as bus:
            create_if_missing(own_library := require(open_library(own)), bus)
            samples += _write(own, own_library, bus, storage.of_classifier(its_id))
    if layout:
        with EmbeddedBus(storage) as new_bus:
            new_bus.send(layout)
    return samples


def _write(config: LibraryConfig, library: Library, bus: Bus, storage: Storage) -> int:
    state, limits = config.storage.state_folder, config.limits
    copy = Library(LibrarySettings(max_library_gb=0), storage)
    # The slow part comes first, so that the rest is of one moment.
    names = copying.image_names(library)
    copied = names - copying.copy_images(library, copy, names)
    with EmbeddedBus(storage) as new_bus:
        progress, checkpoint = bus.latest(Progress), _newest_checkpoint(state)
        _copy_models(bus, SnapshotStore(config.storage), new_bus, SnapshotStore(storage))
        mending.catch_up(library, follower := Follower(bus), limits)
        _copy_library(library, copy, copied, advice(config))
        while copy.totals().waiting:  # A full library has left these images in the log.
            with writing(copy, limits) as transaction:
                follower.store_waiting_images(transaction)
        _copy_log(config, bus, new_bus, copy, checkpoint)
        if progress:
            new_bus.send(progress)
    if checkpoint:
        Checkpoints(storage.state_folder).write(checkpoint)
    for name in folder.GUARD, relearning.LIST:
        with suppress(FileNotFoundError):
            archive.write_whole(storage.state_folder / name, (state / name).read_bytes())
    samples = copy.totals().samples
    copy.database.close()
    return samples


def _newest_checkpoint(state: Path) -> Checkpoint | None:
    """Without one, the backup is relearned when it is opened."""
    for _ in range(ATTEMPTS):
        with suppress(archive.DamagedError, FileNotFoundError):
            return Checkpoints(state).load()
    return None


def _copy_models(bus: Bus, store: SnapshotStore, new_bus: Bus, new_store: SnapshotStore) -> None:
    for attempts_left in reversed(range(ATTEMPTS)):
        catalogue, stored = Catalogue.read(bus), store.versions()
        served = [m for m in (catalogue.newest, catalogue.pinned) if m and not m.empty]
        kept = tuple(m for m in catalogue.kept if m in served or m.version in stored)
        try:
            store.copy([model.version for model in kept], new_store)
            break
        except StateError:
            if not attempts_left:
                raise
    if report := bus.latest(Report):
        offsets = (sum(report.offsets),)
        new_bus.send(msgspec.structs.replace(report, running=False, offsets=offsets, models=kept))
    if catalogue.newest:
        new_bus.send(catalogue.newest)
    if catalogue.pinned:
        new_bus.send(Pin(model=catalogue.pinned))


def _copy_library(library: Library, copy: Library, copied: set[str], fix: str) -> None:
    """The tables are copied again if an image that they name is removed before its turn."""
    for _ in range(ATTEMPTS):
        copying.copy_tables(library, copy)
        names = copying.image_names(copy)
        missing = copying.copy_images(library, copy, names - copied)
        copied |= names - missing
        if not missing:
            copy.files.delete(copied - names)
            return
        if damaged := mending.unreadable(library, missing):
            raise LibraryError(f"the library lacks {len(damaged):,} images: {fix}")
    raise LibraryError("samples are being removed faster than they can be copied: try again later")


def _copy_log(
    config: LibraryConfig, bus: Bus, new_bus: EmbeddedBus, copy: Library, saved: Checkpoint | None
) -> None:
    """Moves the checkpoint and the library to the new log, unless the old one has lost records."""
    followed = [at for _, at in sorted(copy.cursors(bus.identity).items())]
    stops, held = [at.offset for at in followed], bus.offsets(Topic.SAMPLES)
    starts = [*(saved.position.offsets if saved else ()), *[0] * len(held)][: len(held)]
    is_whole = all(h.start <= a <= b for h, a, b in zip(held, starts, stops, strict=True))
    is_known = saved.position.log == bus.identity if saved else not copy.fact(facts.OUTLIVED_LOG)
    if not (is_whole and is_known) or copy.fact(AHEAD_OF_LOG) is not None:
        return
    new_bus.begin_samples_at(sum(starts))
    cursor = LibraryCursor(sum(starts), 0, all(at.at_end for at in followed))
    for entries in _between(bus, starts, stops):
        new_bus.publish(Topic.SAMPLES, [entry.record for entry in entries])
        cursor = cursor._replace(offset=cursor.offset + len(entries))
    for newest in new_bus.read(Topic.SAMPLES, {0: max(cursor.offset - 1, sum(starts))}, 1).entries:
        cursor = cursor._replace(newest_stamp=newest.stamp or 0)
    with writing(copy, config.limits) as transaction:
        row = {"log": new_bus.identity, "partition": 0, **cursor._asdict()}
        transaction.connection.execute(schema.cursors.insert(), row)
    if saved:
        at_end = all(cursor.at_end for cursor in saved.position.cursors)
        saved.position.log = new_bus.identity
        saved.position.cursors = [Cursor(sum(starts), at_end=at_end)]


def _between(bus: Bus, starts: list[int], stops: list[int]) -> Iterator[list[Entry]]:
    offsets = dict(enumerate(starts))
    while offsets := {n: offset for n, offset in offsets.items() if offset < stops[n]}:
        entries, offsets = bus.read(Topic.SAMPLES, offsets, FETCH)
        if not entries:
            return
        yield [entry for entry in entries if entry.offset < stops[entry.partition]]
