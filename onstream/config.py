"""Gathers settings from flags, `ONSTREAM_*` variables and a TOML file, in that precedence."""

import json
import logging
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from onstream_api.settings import ApiConfig, SensorSettings, ServerSettings
from onstream_core.bus import KafkaSettings
from onstream_core.config.limits import Limits
from onstream_core.config.settings import (
    Declaration,
    Settings,
    Values,
    declarations,
    hide_secrets,
    refuse_unknown,
    spelling,
)
from onstream_core.config.storage import Storage
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.errors import SettingError
from onstream_core.library.settings import LibrarySettings
from onstream_join.settings import JoinConfig, JoinSettings
from onstream_learner.config.presets import GPU
from onstream_learner.config.service import LearnerConfig, LoopConfig
from onstream_learner.config.settings import METHOD_CHOICES, LearnerSettings, LoopSettings
from onstream_learner.methods import find_method
from onstream_producer.settings import CameraSettings, FrameSettings, ProducerConfig, StreamSettings

GROUPS = (
    StreamSettings,
    CameraSettings,
    FrameSettings,
    SensorSettings,
    LearnerSettings,
    LoopSettings,
    ServerSettings,
    VerdictSettings,
    JoinSettings,
    Storage,
    LibrarySettings,
    KafkaSettings,
    Limits,
)
DECLARED = {name: item for group in GROUPS for name, item in declarations(group).items()}
PREFIX = "ONSTREAM_"
# For each service, Kubernetes gives every pod NAME_SERVICE_HOST, NAME_PORT_80_TCP_ADDR and so on.
# A service called onstream or onstream-api makes those look like settings.
KUBERNETES_VARIABLE = re.compile(
    r"""
    \w+_SERVICE_(HOST|PORT(_\w+)?)=.*
    | \w+_PORT_\d+_(TCP|UDP|SCTP)(_(PROTO|PORT|ADDR))?=.*
    | \w+_PORT=(tcp|udp|sctp)://.*
    """,
    re.VERBOSE,
)

log = logging.getLogger(__name__)


class RunConfig(LoopConfig):
    stream: StreamSettings


class UpConfig(ProducerConfig, LearnerConfig, ApiConfig, JoinConfig):
    pass


def gather(
    flags: Mapping[str, object],
    assignments: Iterable[str],
    environ: Mapping[str, str],
    file: Path | None,
    methods: Iterable[str] = (),
) -> Values:
    """Returns the settings that the user gave, checked and typed. Presets fill in the rest later.

    It also accepts the settings that the chosen method, or any of `methods`, declares for itself.
    """
    variables = {
        name.removeprefix(PREFIX): value
        for name, value in environ.items()
        if name.startswith(PREFIX)
        and value
        and not KUBERNETES_VARIABLE.fullmatch(f"{name}={value}")
    }
    sources = [  # lowest priority first
        (str(file), read_toml(file, "--config") if file else {}),
        (f"the {PREFIX}* variables", variables),
        ("--set", dict(map(_split, assignments))),
        ("the options", {name: value for name, value in flags.items() if value is not None}),
    ]
    raw = {name: value for where, given in sources for name, value in _flattened(given, where)}
    # A command that does not learn runs the method's file only to look up an unknown setting.
    if "method" in flags or raw.keys() - DECLARED.keys():
        methods = [*methods, str(raw.get("method", ""))]
    declared = declared_with(methods)
    in_file, *others = (checked(given, where, declared) for where, given in sources)
    above = {name: value for values in others for name, value in values.items()}
    # A file from --print-config sets everything, so it overrides the defaults of `--method er`.
    for name, chosen in ("method", METHOD_CHOICES), ("preset", GPU):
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


def declared_with(methods: Iterable[str]) -> dict[str, Declaration]:
    """Returns all declarations, including those of any user's method among `methods`."""
    declared = dict(DECLARED)
    for name in methods:
        if ":" in name:
            own = declarations(find_method(name).Settings)
            if taken := (own.keys() - declarations(LearnerSettings).keys()) & DECLARED.keys():
                raise SettingError(f"{name} declares {min(taken)}, as onstream does: rename it")
            declared = own | declared
    return declared


def as_toml(groups: Iterable[type[Settings]], values: Values) -> str:
    """Returns each setting of `groups` as it would be used, as a file that `--config` reads."""
    lines, written = [], set()
    for group in groups:
        settings = group.pick(values)
        if group is LearnerSettings:
            from onstream_learner.resolving import resolve

            settings = resolve(values)
        lines.append(f"\n# {group.__doc__}")
        for name, declaration in declarations(type(settings)).items():
            if name not in written:
                lines.append(_toml_line(declaration, getattr(settings, name)))
            written.add(name)
    return "\n".join(lines).lstrip()


def _toml_line(declaration: Declaration, value: object) -> str:
    name = spelling(declaration.name)
    if value is None:
        return f"# {name} is not set"
    if declaration.secret or hide_secrets(str(value)) != str(value):
        return f"# {name} is set, and is not shown"
    return f"{name} = {json.dumps(value, ensure_ascii=False)}"


def read_toml(file: Path, what: str) -> Values:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingError(f"cannot read {what} {file}: {error.strerror}") from None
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


def checked(given: Mapping[str, object], where: str, declared: Mapping[str, Declaration]) -> Values:
    values: Values = {}
    for name, value in _flattened(given, where):
        refuse_unknown([name], declared, where)
        if name in values:
            raise SettingError(f"{name} is given twice in {where}: keep one")
        try:
            values[name] = declared[name].check(value)
        except SettingError as error:
            raise SettingError(f"{error} (in {where})") from None
    return values


def field_name(written: str) -> str:
    return re.sub(r"[-.]", "_", written.strip().lower())


def _flattened(given: Mapping[str, object], where: str) -> Iterator[tuple[str, object]]:
    for name, value in given.items():
        if not isinstance(value, dict):
            yield field_name(name), value
        elif name.lower() == "kafka":
            yield from ((field_name(f"kafka.{key}"), item) for key, item in value.items())
        else:
            raise SettingError(f"{where} has a table [{name}]: all but [kafka] go at the top level")
