"""Finds the settings that a state was learned with."""

from contextlib import suppress
from typing import Any

from onstream_core.errors import LibraryError
from onstream_core.library.reading import open_library
from onstream_core.library.settings import LibraryConfig
from onstream_learner.library import facts


def saved_settings(config: LibraryConfig) -> dict[str, Any] | None:
    """Those of a checkpoint, or else the library's. None if nothing has been taught."""
    state = config.storage.state_folder
    if any(state.glob("checkpoints/*.safetensors")) or any(state.glob("daily/*.safetensors")):
        from onstream_learner.persistence import checkpoints  # which is slow to import

        if saved := checkpoints.saved_settings(state):
            return saved
    with suppress(LibraryError):
        if (library := open_library(config)) and library.totals().samples:
            settings: dict[str, Any] | None = library.fact(facts.SETTINGS)
            return settings
    return None
