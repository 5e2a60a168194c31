"""Write the two pages of settings from the settings' declarations. `make docs` runs this."""

import inspect
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

from onstream.cli.services import DEMO
from onstream.config import GROUPS
from onstream_core.config.settings import Declaration, Settings, declarations, spelling
from onstream_learner.config.presets import PRESETS, Preset
from onstream_learner.config.settings import METHOD_CHOICES
from onstream_learner.config.training import SET_BY_METHOD, GeneralSettings, TrainingSettings
from onstream_learner.methods import METHODS
from onstream_learner.methods.settings import FrozenSettings, MethodSettings
from onstream_learner.resolving import resolve

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = "<!-- Written by `make docs`. Edit the declarations, not this page. -->"
FOR_USERS = f"""\
# Settings

{GENERATED}

A setting takes the first of these that is present:

1. Its own flag, if it is shown with `--`: `--max-fps 1`.
2. `--set max_fps=1`.
3. A variable that is not empty: `ONSTREAM_MAX_FPS=1`.
4. A UTF-8 TOML file, named by `--config`: `max_fps = 1`.
5. The [preset](#presets), and then the method.

`--print-config` prints what a command would use, as a file for `--config`. That file pins the
choices of the preset and the method too. A list is text with commas, or is written as in TOML or
JSON. An unknown setting is an error, and so is a bad value, whose message gives the allowed range.

Services ignore each other's settings, so they can share one file. Kafka's form a `[kafka]` table
there, and their variables are `ONSTREAM_KAFKA_USERNAME` and so on. The variables that Kubernetes
sets for a service, such as `ONSTREAM_PORT=tcp://…`, are ignored.

[Settings for research](research/settings.md) has those of arrival orders, training and replay.\
"""
FOR_RESEARCHERS = f"""\
# Settings for research

{GENERATED}

[Settings](../settings.md) says how to give these, and lists all the others.\
"""
ARRIVAL_ORDER = {"stream", "sigma", "periods", "tasks", "time_column", "bucket_column"}
RESEARCH_GROUPS = {*TrainingSettings.__mro__, *MethodSettings.__mro__}
RESEARCH_GROUPS -= {GeneralSettings, FrozenSettings}
PAPERS = {"sdp-": "SDP", "ucl-": "UCL"}  # by the prefix of their presets


def code(value: object) -> str:
    return "" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def listed(values: Mapping[str, object]) -> str:
    return ", ".join(f"`{name}={code(value)[1:]}" for name, value in values.items())


def table(*rows: list[str]) -> str:
    header, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def sections(group: type[Settings]) -> list[type[Settings]]:
    """Returns the groups that `group` is composed of, in the order of their fields."""
    return [part for part in reversed(group.__mro__) if inspect.get_annotations(part)]


def row(item: Declaration) -> list[str]:
    name = "--" + item.name.replace("_", "-") if item.flag else spelling(item.name)
    meaning = item.doc.removesuffix(SET_BY_METHOD).strip()
    if item.expects.startswith("one of "):
        choices = item.expects.removeprefix("one of ").split(", ")
        meaning += f" One of {', '.join(map(code, choices))}."
    return [code(name), "By method" if item.name in METHOD_CHOICES else code(item.default), meaning]


def setting_tables(*, research: bool) -> Iterable[str]:
    """Yields one page's headings and tables. A setting that two groups share is in the first."""
    rows: dict[str, list[list[str]]] = defaultdict(list)
    seen = set()
    for group in chain.from_iterable(map(sections, GROUPS)):
        for name, item in declarations(group).items():
            if name not in seen and research == (group in RESEARCH_GROUPS or name in ARRIVAL_ORDER):
                title = "Arrival orders" if name in ARRIVAL_ORDER else str(group.__doc__)
                cells = row(item)
                if title.startswith("Method "):
                    cells[-1] = f"{code(title.removeprefix('Method '))}: {cells[-1]}"
                    title = "Other methods"
                rows[title].append(cells)
            seen.add(name)
    for title, body in rows.items():
        yield f"## {title}"
        yield table(["Setting", "Default", "Meaning"], *body)


def own_presets() -> Iterable[str]:
    yield "## Presets"
    yield "The defaults above are those of preset `cpu`. The others replace these:"
    yield "\n".join(
        f"- {code(name)}: {listed(preset.common)}."
        for name, preset in PRESETS.items()
        if preset.common and not name.startswith(tuple(PAPERS))
    )
    yield f"`onstream demo` sets {listed(DEMO)}."
    yield "The papers have [presets of their own](research/settings.md#the-papers-presets)."


def flattened(preset: Preset) -> dict[tuple[str, str], object]:
    """Keys each value by its method, which is empty if it is for all, and by its setting."""
    scopes = {"": preset.common} | preset.by_method
    return {(method, name): v for method, values in scopes.items() for name, v in values.items()}


def only_for(method: str) -> str:
    return method and f" for {code(method)}"


def paper_presets() -> Iterable[str]:
    yield "## The papers' presets"
    for prefix, paper in PAPERS.items():
        columns = {name: flattened(p) for name, p in PRESETS.items() if name.startswith(prefix)}
        shared: dict[str, dict[str, object]] = defaultdict(dict)
        differing = []
        for method, name in dict.fromkeys(chain.from_iterable(columns.values())):
            values = [column.get((method, name)) for column in columns.values()]
            if len(set(values)) == 1:
                shared[method][name] = values[0]
            else:
                differing.append([code(name) + only_for(method), *map(code, values)])
        parts = "; and".join(f"{only_for(m)} {listed(values)}" for m, values in shared.items())
        yield f"{paper}'s presets all set{parts}. They differ in these, where blank is the default:"
        yield table(["Setting", *map(code, columns)], *differing)


def method_choices() -> Iterable[str]:
    resolved = {n: resolve({"method": n, "device": "cpu"}) for n in METHODS if n != "frozen"}
    keys = [key for key in METHOD_CHOICES if key != "features"]
    chosen = {name: {key: getattr(s, key) for key in keys} for name, s in resolved.items()}
    base, sizes = chosen.pop("er"), resolved["er"]
    yield "## What each method sets"
    yield (
        f"At a batch size of {sizes.batch_size} and a memory of {sizes.memory}, "
        f"`er` sets {listed(base)}. The others differ from it in these:"
    )
    yield "\n".join(
        f"- {code(name)}: {listed({k: v for k, v in values.items() if v != base[k]}) or 'nothing'}."
        for name, values in chosen.items()
    )
    yield "`frozen` sets `features` to `layers`, or to `last` for a built-in backbone."


def pages() -> dict[Path, str]:
    blocks = {
        DOCS / "settings.md": [FOR_USERS, *setting_tables(research=False), *own_presets()],
        DOCS / "research" / "settings.md": [
            FOR_RESEARCHERS,
            *setting_tables(research=True),
            *paper_presets(),
            *method_choices(),
        ],
    }
    return {path: "\n\n".join(page) + "\n" for path, page in blocks.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
