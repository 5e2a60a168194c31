"""Write the two pages of settings from the settings' declarations. `make docs` runs this."""

import inspect
import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from onstream.config import GROUPS
from onstream_core.config.settings import Declaration, Settings, declarations, spelling
from onstream_learner.config.presets import PRESETS
from onstream_learner.config.settings import METHOD_CHOICES
from onstream_learner.config.training import SET_BY_METHOD, GeneralSettings, TrainingSettings
from onstream_learner.methods.settings import FrozenSettings, MethodSettings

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
JSON.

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
PAPERS = ("sdp-", "ucl-")  # the prefixes of their presets
# Small groups of settings share a table.
SHARED_TITLES = {
    "Cameras": "Cameras and sensors",
    "The frames of a camera or a video": "Cameras and sensors",
    "Sensors, and where their states go": "Cameras and sensors",
    "A frozen backbone": "Method, network and device",
    "Verdicts": "The API",
    "Late labels": "The API",
    "The state folder and the bus": "Storage and the bus",
    "The library": "Storage and the bus",
}


def code(value: object) -> str:
    return "" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def table(*rows: list[str]) -> str:
    header, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def sections(group: type[Settings]) -> list[type[Settings]]:
    """Returns the groups that `group` is composed of, in the order of their fields."""
    return [part for part in reversed(group.__mro__) if inspect.get_annotations(part)]


def row(item: Declaration) -> list[str]:
    name = "--" + item.name.replace("_", "-") if item.flag else spelling(item.name)
    meaning = item.doc.removesuffix(SET_BY_METHOD).strip()
    if item.expects.startswith("one of ") and item.name != "preset":  # Presets have a section.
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
                rows[SHARED_TITLES.get(title, title)].append(cells)
            seen.add(name)
    for title, body in rows.items():
        yield f"## {title}"
        yield table(["Setting", "Default", "Meaning"], *body)


def names_of_presets(*, papers: bool) -> str:
    return ", ".join(code(name) for name in PRESETS if name.startswith(PAPERS) == papers)


def own_presets() -> Iterable[str]:
    yield "## Presets"
    yield (
        "A preset replaces some of the defaults above. onstream's own are "
        f"{names_of_presets(papers=False)}. "
        "`onstream run --preset NAME --print-config` shows the result, and "
        "[the papers](research/settings.md#the-papers-presets) have presets too."
    )


def paper_presets() -> Iterable[str]:
    yield "## The papers' presets"
    yield (
        f"{names_of_presets(papers=True)} follow SDP's section 6 and UCL's appendix C. "
        "Some of their values depend on the method, as do the defaults marked “By method”. "
        "To see them, run `onstream run --preset NAME --method NAME --print-config`."
    )


def pages() -> dict[Path, str]:
    blocks = {
        DOCS / "settings.md": [FOR_USERS, *setting_tables(research=False), *own_presets()],
        DOCS / "research" / "settings.md": [
            FOR_RESEARCHERS,
            *setting_tables(research=True),
            *paper_presets(),
        ],
    }
    return {path: "\n\n".join(page) + "\n" for path, page in blocks.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
