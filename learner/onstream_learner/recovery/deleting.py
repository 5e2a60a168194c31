"""Deletes all that a classifier has stored, once a person has deleted it from the layout."""

import shutil
import time
from contextlib import suppress
from functools import partial

from onstream_core.actions import arranging
from onstream_core.bus import Bus, open_bus
from onstream_core.classifiers import Crew
from onstream_core.errors import NoLibraryError, OnstreamError
from onstream_core.library.copying import image_names
from onstream_core.library.reading import open_library
from onstream_core.library.settings import LibraryConfig
from onstream_core.outages import OutageLog
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.layout import Layout

# In seconds. The other services stop meanwhile, or they would create its files and topics again.
WAIT = 5
RETRY_AFTER = 600


class Sweeper:
    """A layout that merely lacks a classifier deletes nothing, since it may be an old one.

    Each id is then struck off, so that a backup which is opened on the same bus keeps its copy.
    """

    def __init__(self, config: LibraryConfig, crew: Crew) -> None:
        self._config, self._crew, self._due = config, crew, dict[str, float]()
        self._failures = OutageLog("A deleted classifier's data is not all gone yet.")

    def __call__(self, layout: Layout) -> None:
        config, now = self._config, time.monotonic()
        stopped = (its_id for its_id in layout.deleted if its_id not in self._crew)
        self._due = {its_id: self._due.get(its_id, now + WAIT) for its_id in stopped}
        for its_id in [its_id for its_id, due in self._due.items() if due <= now]:
            self._due[its_id] = now + RETRY_AFTER
            try:
                with open_bus(config) as bus:
                    self._delete(config.of_classifier(its_id), bus)
                    edit = partial(arranging.strike_off, its_id)
                    arranging.change(bus, open_library(config), edit, by_person=False)
            except (OnstreamError, OSError) as error:
                self._failures.note(error)

    def _delete(self, own: LibraryConfig, bus: Bus) -> None:
        storage = own.storage
        if library := open_library(own):
            with suppress(NoLibraryError):  # Other images go with their folder.
                library.files.delete(image_names(library) if own.library.library_images else ())
            library.database.drop_schema()
            library.database.close()
        SnapshotStore(storage).delete()
        folders = [storage.state_folder, own.library.folder(storage.state_folder)]
        for folder in folders if storage.brokers else [*folders, storage.bus_folder]:
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        bus.delete_topics(storage)
