"""The entry point of Compose's services: turns the Compose file's variables into settings.

A named data set and a person's own data never share topics, a model or a library. One of them
owns the top of the volumes and the plain topic prefix. Each other one has a subfolder and a prefix.
"""

import os
import re
import sys
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from onstream import terminal
from onstream.config import PREFIX, gather
from onstream.supervision.processes import one_line, set_up_process
from onstream_core import images
from onstream_core.bus import Bus, open_bus
from onstream_core.errors import OnstreamError
from onstream_core.library.settings import LibraryConfig
from onstream_core.outages import retry_until_bus_returns
from onstream_core.snapshots.archive import write_whole
from onstream_core.wire.messages import Topic
from onstream_learner.persistence import folder
from onstream_producer.readers.sources import NAMED_DATA, open_data
from onstream_producer.settings import StreamSettings

OWN = "own"
# The id of a row of Parquet in a looping stream, which is how Compose plays a named data set.
LOOPED_ROW = re.compile(rb"[0-9a-f]{6}-(?P<data>[0-9a-f]{12}):\d+:\d+")
CIFAR10 = b"airplane automobile bird cat deer dog frog horse ship truck".split()


def environment(given: Mapping[str, str], arguments: list[str]) -> dict[str, str]:
    """Returns the variables for the command `onstream ARGUMENTS`."""
    variables, data = {name: value for name, value in given.items() if value}, {}
    if not variables.keys() & {"ONSTREAM_DATA", "HAS_CAMERA"}:
        variables |= {"ONSTREAM_DATA": "demo", "ONSTREAM_CAMERA": "demo"}
        variables.setdefault("ONSTREAM_HOLD_SECONDS", "0")  # It shows a new image every second.
    name = variables.get("ONSTREAM_DATA")
    if name in NAMED_DATA:  # It is played in waves for ever.
        data = {"loop": "true", "stream": "periodic", "rate": "20"}
    elif name:  # A folder is published once, and then watched.
        variables["ONSTREAM_DATA"] = os.path.normpath(variables["MOUNTED_AT"])
        data = {"watch": "true"}
    variables = _as_variables(data) | variables

    config = LibraryConfig.of(gather({}, (), variables, None))
    state, user = config.storage.state_folder, name if name in NAMED_DATA else OWN
    if user != _owner(Path(variables["OWNER_FILE"]), config):
        state /= user
        apart = {"state": str(state), "topic_prefix": f"{config.storage.topic_prefix}-{user}"}
        if config.library.enabled and not config.library.url:  # PostgreSQL goes by the prefix.
            apart["library"] = str(config.library.folder(config.storage.state_folder) / user)
        variables |= _as_variables(apart)
    # A state that exists keeps its preset, and `learn` chooses the one for a person's data.
    if user != OWN and ("--fresh" in arguments or not folder.has_checkpoint(state)):
        variables.setdefault("ONSTREAM_PRESET", variables.get("NAMED_DATA_PRESET", "demo"))
    return variables


def _as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    return {PREFIX + name.upper(): value for name, value in settings.items()}


def _owner(file: Path, config: LibraryConfig) -> str:
    """Returns whose the top of the volumes is. Services that start together find the same."""
    if not file.exists():
        with open_bus(config) as bus:
            found = retry_until_bus_returns(partial(_last_user, bus), threading.Event(), "service")
        write_whole(file, found.encode())
    return file.read_text().strip()


def _last_user(bus: Bus) -> str:
    """Volumes that name no owner go to the data that they were last given. New ones are `OWN`."""
    held = bus.offsets(Topic.SAMPLES)[0]
    entries = bus.read(Topic.SAMPLES, {0: held[-1]}, 1).entries if held else []
    if not (entries and (row := LOOPED_ROW.fullmatch((record := entries[0].record).key or b""))):
        return OWN
    if row["data"].decode() == open_data(StreamSettings(data="demo")).name:
        return "demo"
    if images.dimensions(record.value) != (32, 32):
        return OWN
    return "cifar10" if record.headers.get("label") in CIFAR10 else "cifar100"


def main() -> None:
    set_up_process(terminal.warn)
    try:
        variables = environment(os.environ, sys.argv[1:])
    except (OnstreamError, OSError) as error:
        terminal.warn(one_line(error))
        sys.exit(2)
    os.execvpe("onstream", ["onstream", *sys.argv[1:]], variables)


if __name__ == "__main__":
    main()
