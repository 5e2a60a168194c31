"""Changes the layout: makes and deletes classifiers and sensors."""

import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from onstream_core.actions.writer import create_if_missing
from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.errors import (
    ChoiceError,
    ConflictError,
    LibraryError,
    NoLibraryError,
    SampleError,
)
from onstream_core.library.reading import Library, require
from onstream_core.library.transaction import writing
from onstream_core.wire.layout import DEFAULT, MAX_CLASSIFIERS, MAX_SENSORS, Layout, Sensor, newest
from onstream_core.wire.records import clean_name

FACT = "layout"  # in the library of `default`
LONGEST_NAME = 64  # characters
LONGEST_STEM = 16  # of an id, which is a part of a PostgreSQL schema's name

Edit = Callable[[Layout], Layout]


def stored_layout(library: Library | None) -> Layout | None:
    with suppress(NoLibraryError):
        return _parsed(require(library).fact(FACT))
    return None


def change(bus: Bus, library: Library | None, edit: Edit, *, by_person: bool = True) -> Layout:
    """Both the library and the bus get the result. The library's lock makes writers take turns.

    While the library is away, a service's change goes on the bus alone, and a person's is refused.
    """

    def publish(stored: Layout | None) -> Layout:
        old = newest(stored, published := bus.latest(Layout))
        if (new := edit(old)) != old:
            now, gone = max(time.time(), new.time + 0.001), old.sensors.keys() - new.sensors.keys()
            former = [name for name in (*new.former_sensors, *gone) if name not in new.sensors]
            new = replace(new, former_sensors=tuple(former[-MAX_SENSORS:]))
            new = replace(new, edits=new.edits + by_person, time=now)
        if new != (published or Layout()):
            bus.send(new)
        return new

    try:
        create_if_missing(require(library), bus)
        with writing(require(library), Limits()) as transaction:
            layout = publish(_parsed(transaction.fact(FACT)))
            transaction.set_fact(FACT, msgspec.to_builtins(layout))
    except LibraryError:
        if by_person and library:
            raise
        return publish(None)
    return layout


def checked_name(text: str, what: str) -> str:
    """A name is one part of a URL's path, which can hold anything but these."""
    if len(name := clean_name(text, f"{what}'s name", Limits())) > LONGEST_NAME:
        raise SampleError(f"a {what}'s name has at most {LONGEST_NAME} characters: shorten it")
    if "/" in name or name in (".", ".."):
        raise SampleError(f"a {what}'s name cannot hold a / or be only dots: choose another")
    return name


def add_classifier(name: str, layout: Layout) -> Layout:
    if name == DEFAULT or name in layout.classifiers:
        raise ConflictError(f"there is already a classifier {name!r}: choose another name")
    if 1 + len(layout.classifiers) >= MAX_CLASSIFIERS:
        raise ConflictError(f"there are {MAX_CLASSIFIERS} classifiers, the most: delete one first")
    stem = "-".join(re.findall("[a-z0-9]+", name.lower()))[:LONGEST_STEM]
    new_id = f"{stem}-{secrets.token_hex(3)}".lstrip("-")
    return replace(layout, classifiers=layout.classifiers | {name: new_id})


def delete_classifier(name: str, layout: Layout) -> Layout:
    if not (gone := layout.id_of(name)):
        raise ConflictError(f"{DEFAULT!r} cannot be deleted: start it anew with --fresh")
    if users := [each for each, sensor in layout.sensors.items() if sensor.classifier == name]:
        raise ConflictError(f"the sensor {users[0]!r} uses {name!r}: first change or delete it")
    rest = {other: its_id for other, its_id in layout.classifiers.items() if other != name}
    normals = {its_id: label for its_id, label in layout.normals.items() if its_id != gone}
    misses = {its_id: share for its_id, share in layout.max_misses.items() if its_id != gone}
    layout = replace(layout, classifiers=rest, normals=normals, max_misses=misses)
    return replace(layout, deleted=(*layout.deleted, gone))


def choose_normal(name: str, label: str | None, layout: Layout) -> Layout:
    return replace(layout, normals=layout.normals | {layout.id_of(name): label})


def choose_max_miss(name: str, share: float | None, layout: Layout) -> Layout:
    return replace(layout, max_misses=layout.max_misses | {layout.id_of(name): share})


def strike_off(its_id: str, layout: Layout) -> Layout:
    return replace(layout, deleted=tuple(each for each in layout.deleted if each != its_id))


def put_sensor(
    name: str, sensor: Sensor, has_model: Callable[[str], bool], layout: Layout
) -> Layout:
    """A camera's own sensor gives way to a drawn one, unless it has a model, and so a use."""
    layout.id_of(sensor.classifier)
    if not (camera := layout.cameras.get(sensor.camera)):
        known = ", ".join(map(repr, layout.cameras))
        fix = f"choose from {known}" if known else "give one with --camera"
        raise ChoiceError(f"there is no camera {sensor.camera!r}: {fix}")
    if not has_model(camera.own.classifier):
        layout = _dismiss(sensor.camera, layout)
    if name not in layout.sensors and len(layout.sensors) >= MAX_SENSORS:
        raise ConflictError(f"there are {MAX_SENSORS} sensors, the most: delete one first")
    return replace(layout, drawn=layout.drawn | {name: sensor})


def delete_sensor(name: str, layout: Layout) -> Layout:
    if name not in layout.sensors:
        raise no_such_sensor(name)
    rest = {other: sensor for other, sensor in layout.drawn.items() if other != name}
    return replace(_dismiss(name, layout), drawn=rest)


def forget_cameras(names: set[str], layout: Layout) -> Layout:
    """The sensors that were drawn on them stay, for when they are back."""
    cameras = {name: camera for name, camera in layout.cameras.items() if name not in names}
    used = {*cameras, *(sensor.camera for sensor in layout.drawn.values())}
    dismissed = tuple(name for name in layout.dismissed if name in used)
    return replace(layout, cameras=cameras, dismissed=dismissed)


def no_such_sensor(name: str) -> ChoiceError:
    return ChoiceError(f"there is no sensor {name!r}: see /sensors")


def _dismiss(camera: str, layout: Layout) -> Layout:
    is_due = camera in layout.cameras and camera not in layout.dismissed
    return replace(layout, dismissed=(*layout.dismissed, camera)) if is_due else layout


def _parsed(fact: object) -> Layout | None:
    return msgspec.convert(fact, Layout) if fact else None
