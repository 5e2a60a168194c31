"""Print docs/settings.md from the settings' declarations. `make docs` runs this."""

import inspect
import json
from itertools import chain

from onstream.cli.services import DEMO
from onstream.config import GROUPS
from onstream_core.config.settings import Settings, declarations, spelling
from onstream_learner.config.presets import PRESETS
from onstream_learner.config.settings import METHOD_CHOICES
from onstream_learner.methods import METHODS
from onstream_learner.resolving import resolve

INTRODUCTION = """\
# Settings

<!-- Written by `make docs`. Edit the declarations, not this page. -->

Every setting can be given in these ways. The first that is present wins.

| Way | Example |
|---|---|
| Its own flag, for those shown with `--`, on the commands that use it | `--batch-size 32` |
| `--set` | `--set batch_size=32` |
| A variable | `ONSTREAM_BATCH_SIZE=32` |
| A UTF-8 TOML file, named by `--config` | `batch_size = 32` |
| The preset, then the method | `--preset gpu` |

`--print-config` shows what a command would use, as a file that `--config` reads. That file pins
what the preset and the method chose, too. An unknown setting is an error.
So is empty text, except in a variable, which then counts as unset.
A list may also be written as in TOML or JSON: `--set 'allowed_labels=["glass", "paper"]'`.
The variables that Kubernetes sets for a service,
such as `ONSTREAM_SERVICE_HOST` and `ONSTREAM_PORT=tcp://…`, are ignored.
A command ignores the settings of services that it does not run, so they can
all share one file. Kafka's settings form a `[kafka]` table there, and their variables are
`ONSTREAM_KAFKA_USERNAME` and so on.\
"""
BY_METHOD = "[By method](#what-each-method-sets)"


def code(value: object) -> str:
    return "" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def listed(values: dict[str, object]) -> str:
    return ", ".join(f"`{name}={code(value)[1:]}" for name, value in values.items())


def table(*rows: list[str]) -> list[str]:
    header, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return ["", header, "|---" * len(rows[0]) + "|", *body]


def comparison(columns: dict[str, dict[str, object]]) -> list[str]:
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = ([code(name), *(code(c.get(name)) for c in columns.values())] for name in names)
    return table(["Setting", *map(code, columns)], *rows)


def sections(group: type[Settings]) -> list[type[Settings]]:
    """Returns the groups that `group` is composed of, in the order of their fields."""
    return [part for part in reversed(group.__mro__) if inspect.get_annotations(part)]


def page() -> str:
    lines = [INTRODUCTION]
    for group in chain.from_iterable(map(sections, GROUPS)):
        rows = [
            [
                code("--" + name.replace("_", "-") if item.flag else spelling(name)),
                BY_METHOD if name in METHOD_CHOICES else code(item.default),
                item.expects,
                item.doc,
            ]
            for name, item in declarations(group).items()
        ]
        lines += [
            "",
            f"## {group.__doc__}",
            *table(["Setting", "Default", "Values", "Meaning"], *rows),
        ]
    lines += [
        "",
        "## Presets",
        "",
        "The defaults above are those of preset `cpu`. A preset replaces these:",
    ]
    for family in "demo", "gpu", "pretrained", "fine-tuned", "sdp-", "ucl-":
        lines += comparison({n: p.common for n, p in PRESETS.items() if n.startswith(family)})
    lines += ["", "The papers' presets also set these, each for one method:"]
    lines += table(
        ["Preset", "Method", "Settings"],
        *(
            [code(name), code(method), listed(values)]
            for name, preset in PRESETS.items()
            for method, values in preset.by_method.items()
        ),
    )
    lines += ["", f"`onstream demo` sets {listed(DEMO)}."]
    lines += ["", "## What each method sets", "", "At a batch size of 16 and a memory of 500:"]
    chosen = {
        name: resolve({"method": name, "device": "cpu"}) for name in METHODS if name != "frozen"
    }
    keys = [key for key in METHOD_CHOICES if key != "features"]
    lines += table(
        ["Method", *map(code, keys)],
        *([code(n), *(code(getattr(s, key)) for key in keys)] for n, s in chosen.items()),
    )
    lines += ["", "`frozen` sets `features` to `layers`, or to `last` for a built-in backbone."]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
