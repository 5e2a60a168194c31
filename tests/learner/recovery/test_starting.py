"""What a start makes of a state that has lost a part, and what `repair` gets back."""

import re
import shlex
import shutil

import pytest
from click.testing import CliRunner

from libraries import both_databases, image_files, labels
from onstream import fresh
from onstream.cli.main import cli
from onstream_core.errors import LibraryError, StateError
from onstream_core.library import schema
from onstream_core.wire.records import Relabel, Remove, Retire, Split
from onstream_learner.persistence import folder
from onstream_learner.recovery.backup import back_up
from onstream_learner.recovery.repair import repair
from states import SETTINGS, TRIMMED, State
from support import END, png, record, records

pytestmark = pytest.mark.slow

FIXES = (
    Relabel("red-3", "pink", png("red", 3), "red"),
    Remove("green-4", was="green"),
    Retire("blue", "navy"),
)
STREAM = [*records(60, split=Split.TRAIN), *(fix.record() for fix in FIXES), END]
COUNTS = {"red": 19, "pink": 1, "green": 19, "navy": 20}


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def truncate(path):
    for file in path.rglob("*.safetensors") if path.is_dir() else [path]:
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.fixture
def state(place):
    return State(place | {"bus": None})


def follow_advice(error, *more):
    _, *words = shlex.split(re.search("`(.*?)`", str(error))[1])
    result = CliRunner().invoke(cli, [*words, *map(str, more)])
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("damage", [delete, truncate])
@pytest.mark.parametrize(
    "parts", [["checkpoints"], ["bus/log.sqlite"], ["checkpoints", "daily", "bus/log.sqlite"]]
)
def test_the_library_makes_up_for_the_log_and_the_checkpoints(state, parts, damage):
    before = state.learn(STREAM, **SETTINGS, **TRIMMED)
    for part in parts:
        damage(state.folder / part)
    after = state.learn([END])  # It is given no settings.
    assert state.counts() == state.library.counts() == COUNTS
    assert [after["config"][name] for name in SETTINGS] == [*SETTINGS.values()]
    assert (after["weights_sha256"] == before["weights_sha256"]) == ("checkpoints" not in parts)
    state.learn([record("red", 99, Split.TRAIN), record("green", 4), END])
    assert state.counts() == state.library.counts() == COUNTS | {"red": 20}


def test_a_lost_log_is_relearned_if_the_checkpoint_is_behind_the_library(state, tmp_path):
    state.learn(STREAM, **SETTINGS)
    for n in 1, 2:  # The second log is lost before any checkpoint of what it taught.
        delete(state.folder / "bus")
        state.start()
        state.teach_library(record("red", 100 + n, Split.TRAIN))
    delete(state.folder / "bus")
    state.learn([END])
    assert state.counts() == COUNTS | {"red": 21}


def test_going_to_another_bus_and_back_repeats_no_correction(state, tmp_path):
    state.learn(STREAM, **SETTINGS)
    other = State(state.place | {"bus": str(tmp_path / "other")})
    other.learn([Relabel("red-3", "red", png("red", 3), "pink").record(), END])
    state.learn([END])
    assert state.counts() == state.library.counts() == {"red": 20, "green": 19, "navy": 20}


def test_a_log_with_erased_images_is_not_learned_again(state):
    state.learn(
        [*records(6, split=Split.TRAIN), Remove("red-0", was="red").record(), END], **SETTINGS
    )
    delete(state.folder / "checkpoints")
    state.learn([END])
    assert state.counts() == {"red": 1, "green": 2, "blue": 2}


@pytest.mark.parametrize("damage", [delete, truncate])
def test_a_whole_log_makes_up_for_the_library(state, damage, caplog):
    bare = [Remove(each.key.decode()).record() for each in records(9, start=6)]
    before, taught = state.learn([*STREAM, *bare, END], **SETTINGS), labels(state.library)
    damage(state.folder / "library/library.sqlite")
    assert state.learn()["weights_sha256"] == before["weights_sha256"]
    assert labels(state.library) == taught
    assert "repair" not in caplog.text


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("library/library.sqlite", delete),
        ("library/library.sqlite", truncate),
        ("library/images", delete),
    ],
)
def test_a_damaged_library_replaces_no_model_and_a_backup_mends_it(
    state, part, damage, tmp_path, caplog
):
    state.learn([*records(30, split=Split.TRAIN), END], **SETTINGS)
    back_up(state.config(), tmp_path / "backup")
    later = [*records(40, start=30, split=Split.TRAIN), END]
    before = state.learn([Remove("green-4").record(), *later], **TRIMMED)
    damage(state.folder / part)
    assert state.learn(**TRIMMED)["weights_sha256"] == before["weights_sha256"]
    assert "onstream repair" in caplog.text
    with pytest.raises(LibraryError, match="onstream repair") as refusal:
        fresh.start_relearning(state.config())
    state.learn([*records(50, start=200, split=Split.TRAIN), END], **TRIMMED)
    kept = {*labels(state.library)} & {r.key.decode() for r in records(50, start=200)}
    assert len(kept) == 50
    assert "The library is whole" in follow_advice(refusal.value, tmp_path / "backup")
    backed_up = {each.key.decode() for each in records(30)} - {"green-4"}
    assert backed_up | kept <= {*labels(state.library)}
    assert not state.library.get("green-4")
    assert len(image_files(state.place)) == state.library.totals().samples
    fresh.start_relearning(state.config())
    state.learn([END])
    assert state.counts() == state.library.counts()


@both_databases
def test_without_images_or_checkpoints_the_start_names_the_command_that_helps(place, library):
    (state := State(place)).learn(STREAM, **SETTINGS, **TRIMMED)
    served = state.served()
    for file in image_files(place)[:30]:
        file.write_bytes(b"damaged")
    delete(state.folder / "checkpoints")
    with pytest.raises(LibraryError, match=r"lacks \d+ images") as refusal:
        state.learn()
    assert state.served() == served
    login = ["--library", place["library"]] if "with your --library" in str(refusal.value) else []
    assert "images could not be found" in follow_advice(refusal.value, *login)
    state.learn([END])
    assert state.counts() == library.counts()
    assert 29 <= library.totals().samples < 59


def test_a_camera_s_lost_frame_stops_no_relearning_and_is_repaired(state, tmp_path):
    state.learn(STREAM, **SETTINGS)
    with state.library.database.writing() as (connection, _):
        connection.execute(schema.images.insert(), {"sha256": "ab", "size": 1, "thumbnail": b""})
        connection.execute(schema.cameras.insert(), {"key": 1, "image": "ab", "answer": b""})
    fresh.start_relearning(state.config())
    with pytest.raises(LibraryError, match="lacks 1 images"):
        back_up(state.config(), tmp_path / "backup")
    assert repair(state.config(), None).images_lost == 1
    assert back_up(state.config(), tmp_path / "backup") == 59


def test_few_folders_are_set_aside_and_no_library_is_deleted(state):
    for _ in range(fresh.MOST_LIBRARIES_SET_ASIDE):
        state.library.database.create()
        fresh.start_service_anew(state.config())
    with pytest.raises(StateError, match="10 libraries have been set aside"):
        fresh.start_service_anew(state.config())
    for n in range(8):
        (state.folder / folder.RESULT).write_text(str(n))
        folder.set_aside(state.folder)
    assert sorted(file.read_text() for file in state.folder.glob("old-*/*.json")) == [*"34567"]
    assert len([*state.folder.glob("old-*/library/library.sqlite")]) == 10
