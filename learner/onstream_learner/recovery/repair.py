"""`onstream repair`: gets back what a library has lost, and gives up what cannot be found."""

from pathlib import Path
from typing import NamedTuple

from onstream_core.bus import open_bus
from onstream_core.config.storage import Storage
from onstream_core.errors import StateError
from onstream_core.library import settings as places
from onstream_core.library.copying import copy_tables
from onstream_core.library.following import Follower
from onstream_core.library.reading import Library, open_library, require
from onstream_core.library.settings import LibraryConfig, LibrarySettings
from onstream_core.library.transaction import writing
from onstream_learner.library import facts
from onstream_learner.persistence import folder
from onstream_learner.recovery import files, mending
from onstream_learner.recovery.settings import saved_settings
from onstream_learner.recovery.survey import Survey


class Repaired(NamedTuple):
    samples: int
    images_lost: int
    only_in_model: int
    old_rows: Path | None  # a copy of the tables as they were, if any row was given up


def repair(config: LibraryConfig, backup: Path | None) -> Repaired:
    """Afterwards the library counts as whole, so it can be relearned."""
    state, library, limits = (
        config.storage.state_folder,
        require(open_library(config)),
        config.limits,
    )
    if not state.is_dir():
        raise StateError(f"{state} does not exist: check --state")
    source = _library_of(backup) if backup else None
    files.set_aside_damaged(config)
    with open_bus(config) as bus, folder.claim(state):
        survey, old_rows = Survey(config, bus, None), None
        survey.open_library()
        is_new = library.is_partial() or library.fact(facts.SETTINGS) is None
        is_new |= not library.totals().samples
        if source and is_new and source.totals().samples > library.totals().samples:
            old_rows = _copy_rows_aside(library, state)
            copy_tables(source, library)
        mending.catch_up(library, Follower(bus), limits)
        if missing := survey.mend_images(*([backup / places.FOLDER] if backup else [])):
            old_rows = _copy_rows_aside(library, state)
            mending.drop_images(library, missing, limits)
        survey.forget_lost_log()
        survey.open_library()
        saved = saved_settings(config)
        with writing(library, limits) as transaction:
            transaction.partial, transaction.lost = False, 0
            transaction.set_fact(facts.SETTINGS, saved or transaction.fact(facts.SETTINGS) or {})
            transaction.set_fact(facts.OUTLIVED_LOG, True)
        return Repaired(library.totals().samples, len(missing), survey.shortfall(), old_rows)


def _library_of(backup: Path) -> Library:
    file = backup / places.FOLDER / places.DATABASE_FILE
    if (backup / files.UNFINISHED_BACKUP).exists() or not file.exists():
        raise StateError(f"{backup} is not a whole backup: name a folder that `backup` wrote")
    return Library(LibrarySettings(), Storage(state=str(backup)))


def _copy_rows_aside(library: Library, state: Path) -> Path | None:
    if not library.totals().samples:
        return None
    aside = folder.new_aside(state)
    copy_tables(library, copy := Library(LibrarySettings(), Storage(state=str(aside))))
    copy.database.close()
    return aside
