"""A removed image is nowhere in the state folder."""

import pytest

from onstream import fresh
from onstream_core.wire.records import Relabel, Remove, Split
from onstream_learner import service
from states import SETTINGS, State
from support import END, pixels, png, record, records

STREAM = [*records(3, start=100, split=Split.TEST), *records(30, split=Split.TRAIN), END]


def traces(state, colour, n, thumbnail):
    """The files that have the image's file, its thumbnail, or its pixels in either order."""
    raw = pixels(colour, n)
    forms = png(colour, n), thumbnail[-48:], raw.tobytes(), raw.transpose(2, 0, 1).tobytes()
    return {file for form in forms for file in state.files_with(form)}


def thumbnails(state):
    return {sample.id: thumbnail for sample, thumbnail in state.library.page(limit=999)}


@pytest.mark.parametrize("history", ["none", pytest.param("set aside", marks=pytest.mark.slow)])
def test_no_file_keeps_a_removed_image(place, history):
    (state := State(place | {"bus": None})).learn(STREAM, **SETTINGS)
    if history == "set aside":
        fresh.start_service_anew(state.config(), "snapshots", "bus")
        state.learn(STREAM, **SETTINGS)
        fresh.start_relearning(state.config())
    state.learn([Relabel("blue-29", "navy", png("blue", 29), "blue").record(), END])
    small, gone = thumbnails(state), [("blue", 29), ("green", 100)]
    for colour, n in gone:
        found = {file.split("/")[0] for file in traces(state, colour, n, small[f"{colour}-{n}"])}
        assert found >= {"bus", "library", "checkpoints", "daily"}
    state.learn([*(Remove(f"{colour}-{n}").record() for colour, n in gone), END])
    for colour, n in gone:
        assert not traces(state, colour, n, small[f"{colour}-{n}"])
    assert state.library.image(state.library.find("red-0")) == png("red", 0)
    service.restore(state.config(), "latest", None)
    assert state.learn([END])["held_out"] == 2


@pytest.mark.slow
def test_no_thumbnail_stays_behind_in_a_page_of_the_database(place):
    state, stream = State(place | {"bus": None}), records(400, split=Split.TRAIN)
    state.learn([*stream, END], **SETTINGS)
    small, gone = thumbnails(state), [each.key.decode() for each in stream[::3] + stream[1::3]]
    state.learn([*(Remove(name).record() for name in gone), END])
    stored = b"".join(file.read_bytes() for file in state.folder.glob("library/library.sqlite*"))
    kept = {small[each.key.decode()][-48:] for each in stream[2::3]}
    assert [name for name in gone if (end := small[name][-48:]) in stored and end not in kept] == []


@pytest.mark.slow
def test_a_photo_that_is_undone_and_taught_again_can_be_relabelled_after_a_restore(place):
    (state := State(place)).learn(STREAM, **SETTINGS)
    photo = record("red", 200, Split.TRAIN)
    state.learn([photo, Remove("red-200", undo=True).record(), photo, END])
    service.restore(state.config(), "latest", None)
    state.learn([Relabel("red-200", "pink", photo.value, "red", Split.TRAIN).record(), END])
    assert state.counts()["pink"] == state.library.counts()["pink"] == 1
    assert state.library.image(state.library.find("red-200")) == photo.value
