"""Settings are declared once, as dataclass fields. Flags, variables and docs follow from them."""

import csv
import json
import math
import re
import tomllib
import typing
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from enum import Enum, auto
from typing import Any, Literal, Self, dataclass_transform

import msgspec

from onstream_core.errors import SettingError

Names = tuple[str, ...]
Values = dict[str, Any]  # the settings that were given, by name

MB = 1_000_000
BLANKS = ("", '""', "''")  # An env file, or Windows' command line, leaves the quotes in.


class Job(Enum):
    """Something that only some of the commands with a group of settings do."""

    USE_BUS = auto()
    PUBLISH_DATA = auto()
    LEARN_FROM_BUS = auto()
    USE_SNAPSHOTS = auto()
    CHECK_LABELS = auto()
    GIVE_VERDICTS = auto()


def setting(
    default: Any,
    doc: str,
    *,
    low: float | None = None,
    high: float = math.inf,
    flag: bool | Job = False,
    secret: bool = False,
) -> Any:
    """Declares a setting. Bounds are inclusive, and `flag` gives it a command-line option.

    If `flag` is a job, only the commands whose config does that job have the option.
    """
    metadata = {"doc": doc, "low": low, "high": high, "flag": flag, "secret": secret}
    return field(default=default, repr=not secret, metadata=metadata)


def hide_secrets(text: str) -> str:
    """Masks the login and the query of a URL. Any other text is returned unchanged."""
    return re.sub(r"(?<=://).*(?=@)|(?<=\?).+", "***", text) if "://" in text else text


def spelling(name: str) -> str:
    """Returns a setting's name as users write it: `kafka_username` is `kafka.username`."""
    return re.sub(r"^kafka_", "kafka.", name)


@dataclass(frozen=True)
class Declaration:
    """One setting's type, default, bounds and help text."""

    name: str
    type: Any
    default: Any
    doc: str = ""
    low: float | None = None
    high: float = math.inf
    flag: bool | Job = False
    secret: bool = False

    @property
    def expects(self) -> str:
        """Describes the allowed values, for help texts and error messages."""
        kinds = typing.get_args(self.type) or (self.type,)
        if typing.get_origin(self.type) is Literal:
            return "one of " + ", ".join(kinds)
        if typing.get_origin(kinds[0]) is Literal:
            return "one of " + ", ".join(typing.get_args(kinds[0]))
        if Names in kinds:
            return "a list of text, or text with commas"
        nouns = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
        noun = nouns.get(kinds[0], str(self.type))
        if self.low is None:
            return noun
        bounds = f"from {self.low:g}" + (f" to {self.high:g}" if self.high < math.inf else " up")
        return f"{noun} {bounds}"

    def check(self, given: object) -> Any:
        """Converts `given` to the declared type, parsing the text of a flag or a variable."""
        if self._is_blank(given):
            raise SettingError(f"{spelling(self.name)} is empty: give it a value, or leave it out")
        suffix = "" if self.secret else f", not {given!r}"
        refusal = SettingError(f"{spelling(self.name)} must be {self.expects}{suffix}")
        try:
            value = msgspec.convert(self._parse(given), self.type, strict=False)
        except SettingError:
            raise
        except (ValueError, csv.Error, msgspec.ValidationError):
            raise refusal from None
        bounded = self.low is not None and value is not None
        if bounded and not (self.low <= value <= self.high and value < math.inf):
            raise refusal
        return value

    @property
    def _kinds(self) -> set[Any]:
        return {*(typing.get_args(self.type) or [self.type])}

    def _is_blank(self, given: object) -> bool:
        """An empty path would mean the working folder, and an empty host every interface."""
        needs_text = str in self._kinds and not self.secret and self.default != ""
        return needs_text and isinstance(given, str) and given.strip() in BLANKS

    def _items(self, text: str) -> list[str] | None:
        """Reads a list in JSON or TOML. Returns None for text that is not written as one."""
        text = text.strip()
        if not re.fullmatch(r"""\[.*\]|[({]\s*["'].*[)}]|'.*'""", text, re.DOTALL):
            return None
        inside = text if text.startswith("'") else text[1:-1]
        with suppress(ValueError):
            return _as_text(json.loads(f"[{inside}]"))
        with suppress(ValueError):
            return _as_text(tomllib.loads(f"items = [{inside}]")["items"])
        raise SettingError(
            f"{spelling(self.name)} looks like a list, but is not one of quoted text: "
            """write '["a", "b"]', with the outer quotes, so that the shell keeps the inner ones"""
        )

    def _parse(self, given: object) -> object:
        kinds = self._kinds
        if Names in kinds and isinstance(given, str):
            rows = csv.reader(given.strip().splitlines(), skipinitialspace=True, strict=True)
            if (items := self._items(given)) is not None:
                return items
            return [name for row in rows for name in row if name.strip()]
        if Names in kinds and isinstance(given, list):
            return _as_text(given)
        if list[str] in kinds and isinstance(given, str):
            return given if (items := self._items(given)) is None else items
        if list[str] in kinds and isinstance(given, tuple):  # A flag may be given several times.
            return [item for text in given for item in self._items(str(text)) or [text]]
        # Python reads numbers as people type them (.5, 10_000); msgspec takes only JSON's forms.
        if not kinds & {int, float} or given is None or isinstance(given, int):
            return given
        text = str(given).strip()
        return int(text) if text.isdecimal() else float(text)


def _as_text(items: list[Any]) -> list[str]:
    """A whole number is a name too, as in `allowed_labels = [0, 1]`."""
    if not all(type(item) is int or isinstance(item, str) for item in items):
        raise ValueError
    return [*map(str, items)]


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings, checked on construction. Each subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, declaration in declarations(type(self)).items():
            object.__setattr__(self, name, declaration.check(getattr(self, name)))

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Builds the group from its own settings in `values`, and ignores the others."""
        return cls(**{name: values[name] for name in declarations(cls) if name in values})


def declarations(group: type[Settings]) -> dict[str, Declaration]:
    hints = typing.get_type_hints(group)
    return {
        f.name: Declaration(f.name, hints[f.name], f.default, **f.metadata) for f in fields(group)
    }


def refuse_unknown(names: Iterable[str], known: Collection[str], where: str) -> None:
    """Raises `SettingError` for the first unknown name, suggesting the closest known one."""
    for name in names:
        if name not in known:
            by_initials = [
                k for k in known if name == "".join(word[0] for word in k.split("_") if word)
            ]
            nearest = get_close_matches(name, by_initials[:1] or known, n=1, cutoff=0)[0]
            raise SettingError(
                f"unknown setting {spelling(name)!r} in {where}: "
                f"did you mean {spelling(nearest)!r}?"
            )
