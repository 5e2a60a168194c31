"""A backup, or a plain copy, of a running state opens and goes on."""

import shutil

import pytest

import support
from libraries import contents, labels
from onstream_core.errors import NoLibraryError, StateError
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Retire, Split
from onstream_learner.recovery.backup import back_up
from states import SETTINGS, TRIMMED, State
from support import END, records

FIRST = [*records(6, start=100, split=Split.TEST), *records(30, split=Split.TRAIN), END]


@pytest.mark.parametrize(
    "kind",
    [
        "embedded",
        pytest.param("kafka", marks=pytest.mark.kafka),
        pytest.param("postgres", marks=pytest.mark.postgres),
    ],
)
def test_a_backup_of_a_running_learner_goes_on_exactly_and_needs_nothing_else(
    kind, place, bus, tmp_path
):
    (state := State(place)).learn(FIRST, **SETTINGS, **TRIMMED)
    later = [*records(9, start=30, split=Split.TRAIN), Retire("blue", "navy").record(), END]
    with support.running_learner(place | SETTINGS | {"checkpoint_every": 999}) as has_learned:
        bus.publish(Topic.SAMPLES, later)
        has_learned(bus)
        assert back_up(state.config(), tmp_path / "backup") == 45
    expected, stored = state.learn(), contents(state.library)
    shutil.rmtree(state.folder)
    copy = State({"state": str(tmp_path / "backup")})
    assert copy.served().samples_seen >= 30
    assert copy.learn()["weights_sha256"] == expected["weights_sha256"]
    assert contents(copy.library) == stored
    copy.learn([*records(12, start=200), END])
    assert len(labels(copy.library)) == 57


def test_a_backup_overwrites_nothing_and_one_that_was_cut_short_does_not_open(place, tmp_path):
    state, target = State(place), tmp_path / "backup"
    with pytest.raises(NoLibraryError):
        back_up(state.config(), target)
    assert not target.exists()
    state.library.database.create()
    with pytest.raises(StateError, match="is inside"):
        back_up(state.config(), state.folder / "backup")
    (target / "unfinished-backup").mkdir(parents=True)
    with pytest.raises(StateError, match="not empty"):
        back_up(state.config(), target)
    with pytest.raises(StateError, match="cut short"):
        State({"state": str(target)}).learn()


@pytest.mark.slow
@pytest.mark.parametrize(
    "early",
    [
        ["bus"],
        ["bus", "checkpoints"],
        ["library"],
        ["library/images"],
        ["library/images", "bus", "checkpoints"],
        ["library/images", "bus"],
    ],
    ids="+".join,
)
def test_a_copy_whose_parts_are_of_two_moments_loses_nothing_taught_afterwards(early, tmp_path):
    state, copy = (State({"state": str(tmp_path / name)}) for name in ("state", "copy"))
    state.learn([*records(30, split=Split.TRAIN), END], **SETTINGS)
    shutil.copytree(state.folder, tmp_path / "early")
    state.learn([*records(9, start=30, split=Split.TRAIN), END])
    shutil.copytree(state.folder, copy.folder)
    for part in early:
        shutil.rmtree(copy.folder / part)
        shutil.copytree(tmp_path / "early" / part, copy.folder / part)
    copy.learn([*(after := records(12, start=200, split=Split.TRAIN)), END])
    for record in *records(30), *after:
        assert copy.library.image(copy.library.find(record.key.decode())) == record.value
    only_in_model = 3 * (early == ["library/images", "bus"])
    assert copy.counts() == {name: n + only_in_model for name, n in copy.library.counts().items()}
