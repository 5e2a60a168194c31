"""What a benchmark is given: the data, folders to work in, and the real commands."""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from onstream_bench.commands import started
from onstream_bench.live import Json, Service, running


class Bench(NamedTuple):
    data: Path  # docs/figures.md gives its layout
    scratch: Path  # empty at first, and deleted afterwards
    kept: Path  # stays for the next time, so empty it when the code under test has changed

    def new_state(self) -> Path:
        return self.scratch / uuid4().hex

    def up(self, state: Path | None = None, **settings: Any) -> AbstractContextManager[Service]:
        """Starts `onstream up` on the CPU, by default on a new state at preset `pretrained`."""
        defaults: Json = {"preset": "pretrained", "device": "cpu"}
        return running(state or self.new_state(), **defaults | settings)

    def run(self, out: Path, **settings: Any) -> Json:
        """The result of `onstream run` on one CPU thread. A run finished in `out` is not redone."""
        if not (result := out / "result.json").exists():
            values = {"threads": 1, "device": "cpu"} | settings
            options = [f"--set={name}={value}" for name, value in values.items()]
            with started(self.scratch, "onstream", "run", f"--out={out}", *options) as command:
                command.finish()
        return dict(json.loads(result.read_bytes()))
