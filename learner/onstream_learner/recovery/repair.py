"""`onstream repair`: gets back what a library has lost, and gives up what cannot be found."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onstream_core.bus import open_bus
from onstream_core.config.limits import Limits
from onstream_core.config.storage import CLASSIFIERS, Storage
from onstream_core.errors import DamagedImageError, StateError
from onstream_core.library import settings as places
from onstream_core.library.applying import apply
from onstream_core.library.copying import copy_images, copy_tables, image_names
from onstream_core.library.database import chunks
from onstream_core.library.following import FETCH, Follower
from onstream_core.library.reading import Library, open_library, require
from onstream_core.library.settings import LibraryConfig, LibrarySettings
from onstream_core.library.transaction import writing
from onstream_core.wire.records import Entry, Relabel
from onstream_learner.library import facts
from onstream_learner.persistence import folder
from onstream_learner.recovery import files, mending
from onstream_learner.recovery.settings import saved_settings
from onstream_learner.recovery.survey import Survey


class Repaired(NamedTuple):
    samples: int
    images_lost: int
    only_in_model: int
    aside: Path | None  # a copy of the library as it was, if any row was replaced or given up


def repair(config: LibraryConfig, backup: Path | None) -> Repaired:
    """Afterwards the library counts as whole, so it can be relearned."""
    state, limits = config.storage.state_folder, config.limits
    library = require(open_library(config))
    if not state.is_dir():
        raise StateError(f"{state} does not exist: check --state")
    if backup and (its_id := config.storage.classifier_id) and backup.name != its_id:
        backup /= f"{CLASSIFIERS}/{its_id}"
    source = _library_of(backup) if backup else None
    files.set_aside_damaged(config)
    with open_bus(config) as bus, folder.claim(state):
        survey, follower, aside = Survey(config, bus, None), Follower(bus), None
        survey.open_library()
        is_empty = not library.totals().samples
        mending.catch_up(library, follower, limits)
        if source and (is_empty or library.is_partial() or survey.shortfall()):
            aside = _copy_aside(library, state)
            _start_from(source, library, _library_at(aside), follower, limits)
            with writing(library, limits) as transaction:
                for key in survey.removed():
                    transaction.erase(key, [], for_good=True)
        if missing := survey.mend_images(*([backup / places.FOLDER] if backup else [])):
            aside = aside or _copy_aside(library, state)
            mending.drop_images(library, missing, limits)
        survey.forget_lost_log()
        saved = saved_settings(config)
        with writing(library, limits) as transaction:
            transaction.partial, transaction.lost = False, 0
            transaction.set_fact(facts.SETTINGS, saved or transaction.fact(facts.SETTINGS) or {})
            transaction.set_fact(facts.OUTLIVED_LOG, True)
        return Repaired(library.totals().samples, len(missing), survey.shortfall(), aside)


def _library_of(backup: Path) -> Library:
    file = backup / places.FOLDER / places.DATABASE_FILE
    if (backup / files.UNFINISHED_BACKUP).exists() or not file.exists():
        raise StateError(f"{backup} is not a whole backup: name a folder that `backup` wrote")
    return _library_at(backup)


def _library_at(state: Path) -> Library:
    return Library(LibrarySettings(), Storage(state=str(state)))


def _copy_aside(library: Library, state: Path) -> Path:
    copy = _library_at(aside := folder.new_aside(state))
    copy_tables(library, copy)
    copy_images(library, copy, image_names(copy))
    copy.database.close()
    return aside


def _start_from(
    backup: Library, library: Library, newer: Library, follower: Follower, limits: Limits
) -> None:
    """Replace the library with the backup, then the log, and then what its copy `newer` has."""
    copy_tables(backup, library)
    library.files.delete(image_names(newer) - image_names(library))
    mending.catch_up(library, follower, limits)
    for batch in chunks([*newer.scan()], FETCH):
        known = library.get_many([sample.id for sample in batch])
        with writing(library, limits) as transaction:
            for sample in batch:
                if sample.id not in known or known[sample.id].label != sample.label:
                    with suppress(DamagedImageError):
                        image = newer.image(sample)
                        side = sample.split, sample.split_was_drawn, sample.group
                        record = Relabel(sample.id, sample.label, image, "", *side).record()
                        apply(transaction, Entry(record, 0, 0), follower.bus.identity, {})
    with writing(library, limits) as transaction:
        for key in newer.removed_keys():
            transaction.erase(key, [], for_good=True)
    newer.database.close()
