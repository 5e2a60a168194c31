import numpy as np
import pytest

from onstream_api.monitoring.views import Seen
from onstream_api.sensors import timeline
from onstream_api.sensors.timeline import Allowance, Timeline
from onstream_core.library import copying, episodes
from onstream_core.wire.feedback import Answer


def seen(degrees):
    """Its id, its image and its features all follow from one angle."""
    answer = Answer(id=f"{degrees:03}", label="a", camera="c", taken=0, time=0)
    features = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], np.float32)
    return Seen(answer, answer.id.encode(), "space", features)


@pytest.fixture
def door(library):
    library.database.create()
    return Timeline("door", library, Allowance())


@pytest.mark.parametrize(
    ("state", "angles", "kept"),
    [
        ("open", [0, 1, 2], ["000"]),
        ("open", [0, 20, 21, 40, 45], ["000", "020", "040"]),
        ("open", [0, 20, 40, 90], ["000", "040", "090"]),
        ("unknown", [0, 40, 90], ["000"]),
    ],
)
def test_an_episode_keeps_its_first_frame_and_those_that_differ_most(door, state, angles, kept):
    for degrees in angles:
        door.note(state, 1, seen(degrees), copy_distance=0.01)
    assert door.read() == [(state, 1, tuple(kept))]
    assert door.image(kept[-1]) == kept[-1].encode()


def test_old_episodes_go_with_their_images(door, library, monkeypatch):
    monkeypatch.setattr(episodes, "MAX_EPISODES", 2)
    for since, state in enumerate("abcd"):
        door.note(state, since, seen(since), 0)
        door.save()
    assert [episode.state for episode in door.read()] == ["c", "d"]
    assert len(copying.image_names(library)) == 2


def test_a_state_that_flaps_stops_storing_pictures(library, door, monkeypatch):
    monkeypatch.setattr(timeline, "PICTURE_BYTES_AT_ONCE", 7)
    monkeypatch.setattr(timeline, "PICTURE_BYTES_A_DAY", 1)
    for since, state in enumerate("abab"):
        door.note(state, since, seen(since), 0)
    assert [len(episode.frames) for episode in door.read()] == [1, 1, 0, 0]
