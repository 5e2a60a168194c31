"""Gathers settings from flags, `ONSTREAM_*` variables and a TOML file, in that order of rank."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from onstream_api.settings import ServerSettings
from onstream_core.errors import SettingError
from onstream_core.settings import Limits, Settings, Storage, declarations, refuse_unknown
from onstream_learner.settings import LearnerSettings, LoopSettings
from onstream_producer.settings import StreamSettings

GROUPS = (StreamSettings, LearnerSettings, LoopSettings, ServerSettings, Storage, Limits)
DECLARED = {name: item for group in GROUPS for name, item in declarations(group).items()}
PREFIX = "ONSTREAM_"

Values = dict[str, Any]


def gather(
    flags: Mapping[str, object],
    assignments: Iterable[str],
    environ: Mapping[str, str],
    file: Path | None,
) -> Values:
    """The settings that the user gave, checked and typed. Presets fill in the rest later."""
    variables = {
        name.removeprefix(PREFIX): value
        for name, value in environ.items()
        if name.startswith(PREFIX) and value
    }
    return (
        (_checked(_read(file), str(file)) if file else {})
        | _checked(variables, f"the {PREFIX}* variables")
        | _checked(dict(map(_split, assignments)), "--set")
        | _checked({k: v for k, v in flags.items() if v is not None}, "the options")
    )


def as_toml(groups: Iterable[type[Settings]], values: Values) -> str:
    """Every setting of `groups` as it would be used, in a form that `--config` reads back."""
    lines, written = [], set()
    for group in groups:
        if group is LearnerSettings:
            from onstream_learner.presets import resolve

            values = values | asdict(resolve(values))
        lines.append(f"\n# {group.__doc__}")
        for name, value in asdict(group.pick(values)).items():
            if name not in written:
                text = json.dumps(value, ensure_ascii=False)
                lines.append(f"# {name} is not set" if value is None else f"{name} = {text}")
            written.add(name)
    return "\n".join(lines).lstrip()


def _read(file: Path) -> Values:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingError(f"cannot read --config {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingError(f"{file} is not UTF-8, as TOML must be: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingError(
            f"{file} is not valid TOML: {error}. Write it as memory = 500 or data = 'x'"
        ) from None


def _split(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise SettingError(f"--set takes key=value, not {assignment!r}")
    return name, value.strip()


def _checked(given: Mapping[str, object], where: str) -> Values:
    values: Values = {}
    for spelling, value in given.items():
        name = spelling.strip().lower().replace("-", "_")
        if isinstance(value, dict):
            raise SettingError(f"{where} has a table [{spelling}]: settings go at the top level")
        refuse_unknown([name], DECLARED, where)
        if name in values:
            raise SettingError(f"{name} is given twice in {where}: keep one")
        try:
            values[name] = DECLARED[name].check(value)
        except SettingError as error:
            raise SettingError(f"{error} (in {where})") from None
    return values
