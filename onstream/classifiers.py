"""Finds the classifier that `--classifier` names, with or without services running."""

from contextlib import suppress
from functools import partial

from onstream_core.bus import BusConfig, has_bus, open_bus
from onstream_core.errors import BusError, LibraryError
from onstream_core.library.settings import LibraryConfig
from onstream_core.wire.layout import DEFAULT, Layout, newest
from onstream_core.wire.records import normal_form


def id_of(name: str, config: BusConfig, *, creates: bool = False) -> str:
    if (name := normal_form(name)) == DEFAULT:
        return ""
    layout = read_layout(config)
    if creates and name not in layout.classifiers and isinstance(config, LibraryConfig):
        from onstream_core.actions import arranging
        from onstream_core.library.reading import open_library

        edit = partial(arranging.add_classifier, arranging.checked_name(name, "classifier"))
        with open_bus(config) as bus:
            layout = arranging.change(bus, open_library(config), edit)
    return layout.id_of(name)


def read_layout(config: BusConfig, *, from_bus: bool = True) -> Layout:
    from onstream_core.actions.arranging import stored_layout
    from onstream_core.library.reading import open_library

    stored = published = None
    if isinstance(config, LibraryConfig) and (library := open_library(config)):
        with suppress(LibraryError):
            stored = stored_layout(library)
        library.database.close()
    if from_bus and has_bus(config.storage):
        with open_bus(config) as bus:
            published = bus.latest(Layout)
    return newest(stored, published)


def clear_layout(config: LibraryConfig) -> list[str]:
    """For a bus that outlasts the library. Returns the ids of the classifiers that there were."""
    old = read_layout(config, from_bus=False)
    if old.edits and has_bus(config.storage):
        with suppress(BusError), open_bus(config) as bus:
            bus.send(Layout(edits=newest(old, bus.latest(Layout)).edits + 1))
    return [*old.classifiers.values()]
