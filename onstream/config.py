"""Gathers settings from flags, `ONSTREAM_*` variables and a TOML file, in that order of rank."""

import json
import logging
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from onstream_api.settings import ServerSettings
from onstream_core.bus import KafkaSettings
from onstream_core.errors import SettingError
from onstream_core.settings import (
    Limits,
    Settings,
    Storage,
    declarations,
    hide_secrets,
    refuse_unknown,
    spelling,
)
from onstream_learner.settings import METHOD_CHOICES, PRESETS, LearnerSettings, LoopSettings
from onstream_producer.settings import StreamSettings

GROUPS = (
    StreamSettings,
    LearnerSettings,
    LoopSettings,
    ServerSettings,
    Storage,
    KafkaSettings,
    Limits,
)
DECLARED = {name: item for group in GROUPS for name, item in declarations(group).items()}
PREFIX = "ONSTREAM_"

Values = dict[str, Any]

log = logging.getLogger(__name__)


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
    in_file = _checked(_read(file), str(file)) if file else {}
    above = (
        _checked(variables, f"the {PREFIX}* variables")
        | _checked(dict(map(_split, assignments)), "--set")
        | _checked({k: v for k, v in flags.items() if v is not None}, "the options")
    )
    # A file from --print-config pins everything, and would turn `--method er` into a hybrid.
    for name, chosen in ("method", METHOD_CHOICES), ("preset", PRESETS["gpu"]):
        pinned = [key for key in chosen if key in in_file and key not in above]
        if pinned and name in in_file and above.get(name, in_file[name]) != in_file[name]:
            log.warning(
                "%s still sets %s, which %s %s would choose",
                file,
                ", ".join(pinned),
                name,
                above[name],
            )
    return in_file | above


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
                lines.append(_toml_line(name, value))
            written.add(name)
    return "\n".join(lines).lstrip()


def _toml_line(name: str, value: object) -> str:
    if value is None:
        return f"# {spelling(name)} is not set"
    if DECLARED[name].secret or hide_secrets(str(value)) != str(value):
        return f"# {spelling(name)} is set, and is not shown"
    return f"{spelling(name)} = {json.dumps(value, ensure_ascii=False)}"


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
        raise SettingError("--set takes key=value, and one of them has no =")
    return name, value.strip()


def _checked(given: Mapping[str, object], where: str) -> Values:
    values: Values = {}
    for written, value in _flattened(given, where):
        name = re.sub(r"[-.]", "_", written.strip().lower())
        refuse_unknown([name], DECLARED, where)
        if name in values:
            raise SettingError(f"{name} is given twice in {where}: keep one")
        try:
            values[name] = DECLARED[name].check(value)
        except SettingError as error:
            raise SettingError(f"{error} (in {where})") from None
    return values


def _flattened(given: Mapping[str, object], where: str) -> Iterator[tuple[str, object]]:
    for name, value in given.items():
        if not isinstance(value, dict):
            yield name, value
        elif name.lower() == "kafka":
            yield from ((f"kafka.{key}", item) for key, item in value.items())
        else:
            raise SettingError(f"{where} has a table [{name}]: all but [kafka] go at the top level")
