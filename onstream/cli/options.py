"""Derives a command's options from the settings in its config."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_args

import click

from onstream import classifiers, config
from onstream_core.bus import BusConfig
from onstream_core.config.base import Config
from onstream_core.config.settings import BLANKS, Values, declarations
from onstream_core.wire.layout import DEFAULT

Command = Callable[..., None]

fresh_option = click.option("--fresh", is_flag=True, help="Set the old state aside and start anew.")


def given_path(text: str) -> Path:
    """The type of an option that names a file or a folder. `Path("")` is the working folder."""
    if str(text).strip() in BLANKS:
        raise click.BadParameter("it is empty, so give a path.")
    return Path(text)


def classifier_option(text: str = "The classifier to act on.") -> Callable[[Command], Command]:
    return click.option("--classifier", default=DEFAULT, metavar="NAME", help=f"{text} [{DEFAULT}]")


def of_one_classifier(kind: type[BusConfig]) -> Callable[[Command], Command]:
    """Like `configurable`, but the config is that of the classifier that --classifier names."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(shared: BusConfig, classifier: str, **given: Any) -> None:
            command(shared.of_classifier(classifiers.id_of(classifier, shared)), **given)

        return classifier_option()(configurable(kind)(wrapper))

    return decorate


def configurable(
    kind: type[Config], defaults: Values | None = None, prints_config: bool = False
) -> Callable[[Command], Command]:
    """Passes the command a `kind` as its first argument: the user's settings over `defaults`.

    With `prints_config`, the command handles `--print-config` itself, as a keyword argument.
    """
    groups = [group for group in config.GROUPS if group in kind.groups()]
    declared = {name: item for group in groups for name, item in declarations(group).items()}
    flagged = {name: item for name, item in declared.items() if kind.has_flag(item)}

    def options() -> Iterator[Callable[[Command], Command]]:
        for name, item in flagged.items():
            default = (defaults or {}).get(name, item.default)
            choices = f" {item.expects.capitalize()}." if item.expects.startswith("one of") else ""
            shown = "" if default is None or "default" in item.doc.lower() else f" [{default}]"
            metavar = "NAME" if choices else "TEXT" if item.low is None else "N"
            flag = "--" + name.replace("_", "-")
            if item.type is bool:
                yield click.option(flag, is_flag=True, default=None, help=item.doc)
            else:
                repeats = list[str] in get_args(item.type)
                text = item.doc + choices + shown
                yield click.option(flag, metavar=metavar, multiple=repeats, help=text)
        yield click.option(
            "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Any other setting."
        )
        yield click.option(
            "--config", "file", type=given_path, metavar="FILE", help="A TOML file of settings."
        )
        yield click.option("--print-config", is_flag=True, help="Show every setting, and exit.")

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(
            assignments: tuple[str, ...], file: Path | None, print_config: bool, **given: Any
        ) -> None:
            flags = {name: given.pop(name) for name in flagged}
            flags |= {name: None for name, value in flags.items() if value == ()}
            methods = given.get("methods") or ()
            values = (defaults or {}) | config.gather(flags, assignments, os.environ, file, methods)
            checked = kind.of(values)
            if prints_config:
                command(checked, print_config=print_config, **given)
            elif print_config:
                click.echo(config.as_toml(groups, values))
            else:
                command(checked, **given)

        decorated: Command = wrapper
        for option in reversed([*options()]):
            decorated = option(decorated)
        return decorated

    return decorate
