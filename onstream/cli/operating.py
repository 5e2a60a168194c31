"""The commands that choose which model is served."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import click
from rich import box
from rich.table import Table

from onstream import terminal
from onstream.cli.options import of_one_classifier
from onstream_core import control
from onstream_core.bus import Bus, ServiceConfig, has_bus, open_bus
from onstream_core.doubt.accuracy import held_out_accuracy
from onstream_core.errors import BusError
from onstream_core.wire.messages import Announcement

on_bus = of_one_classifier(ServiceConfig)


@contextmanager
def existing_bus(config: ServiceConfig) -> Iterator[Bus]:
    if not has_bus(storage := config.storage):
        raise BusError(f"there is no log in {storage.bus_folder}: check --state or --bus")
    with open_bus(config) as bus:
        yield bus


@click.command()
@on_bus
def models(config: ServiceConfig) -> None:
    """List the snapshots that are kept, newest first."""
    with existing_bus(config) as bus:
        catalogue = control.Catalogue.read(bus)
    if not catalogue.kept:
        return terminal.say("There is no model yet.")
    table = Table("Version", "Made", "Samples", "Accuracy", "", box=box.SIMPLE_HEAD)
    for model in reversed(catalogue.kept):
        notes = {
            "in service": model == catalogue.in_service,
            "pinned": model == catalogue.pinned,
            "withheld": model.withheld,
        }
        table.add_row(
            str(model.version),
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(model.time)),
            f"{model.samples_seen:,}",
            str(held_out_accuracy(model) or ("too few" if model.evaluated else "not evaluated")),
            ", ".join(note for note, applies in notes.items() if applies),
        )
    return terminal.show_table(table)


@click.command()
@click.argument("version", type=int)
@on_bus
def pin(config: ServiceConfig, version: int) -> None:
    """Serve one snapshot from every API, until `unpin`."""
    with existing_bus(config) as bus:
        say_pinned(control.pin(bus, version))


@click.command()
@on_bus
def rollback(config: ServiceConfig) -> None:
    """Pin the model from before the last action."""
    with existing_bus(config) as bus:
        say_pinned(control.roll_back(bus))


@click.command()
@on_bus
def unpin(config: ServiceConfig) -> None:
    """Serve the newest model from every API again."""
    with existing_bus(config) as bus:
        control.unpin(bus)
    terminal.say("The newest model is served.")


def say_pinned(model: Announcement) -> None:
    terminal.say(f"Model {model.version} is served until `onstream unpin`. Learning goes on.")
