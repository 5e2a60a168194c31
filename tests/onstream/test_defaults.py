"""The preset that `up`, `learn` and `run` take when they are given none."""

import json
import threading
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

import support
from onstream import defaults
from onstream.cli.main import cli
from onstream.config import RunConfig
from onstream.run import run
from onstream_learner.config.presets import PRESETS
from onstream_learner.config.service import LearnerConfig
from onstream_producer.stream import Stream


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos("photos", (65, 40))


@pytest.fixture
def no_download(monkeypatch, vit):
    monkeypatch.setitem(PRESETS["pretrained"].common, "backbone", vit)


def write_photos(folder, size):
    for name, colour in support.COLOURS.items():
        Path(folder, name).mkdir(parents=True)
        for n in range(3):
            Image.new("RGB", size, (n, *colour[1:])).save(Path(folder, name, f"{n}.png"))


def preset(values, *, fresh=False, relearn=False):
    config = LearnerConfig.of(values)
    return defaults.for_service(config, fresh=fresh, relearn=relearn).given.get("preset")


def onstream(*args):
    result = CliRunner().invoke(cli, [*args, "--device=cpu"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def printed(*args):
    settings = tomllib.loads(onstream(*args, "--print-config"))
    return settings["preset"], settings["method"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "pretrained"),
        ({"camera": ["demo"]}, "pretrained"),
        ({"data": "photos", "memory": 9}, "pretrained"),
        ({"data": "photos", "watch": True}, "pretrained"),
        ({"data": "cifar10", "watch": True}, "pretrained"),  # an empty folder
        ({"data": "icons"}, None),
        ({"data": "icons", "watch": True}, None),
        ({"data": "cifar10"}, None),
        ({"data": "photos", "method": "er"}, None),
        ({"data": "photos", "backbone": "resnet18"}, None),
        ({"data": "photos", "preset": "cpu"}, "cpu"),
    ],
    ids=str,
)
def test_a_new_state_takes_pretrained_unless_its_data_is_named_or_small(values, expected):
    write_photos("icons", (64, 64))
    Image.new("RGB", (999, 999)).save("icons/red/stray.png")
    Path("photos/red/damaged.png").write_bytes(b"no image")
    Path("cifar10").mkdir()
    assert preset(values) == expected


def test_a_state_that_exists_keeps_its_preset(learn, place, storage):
    learn([*support.records(3), support.END], keep_days=0)
    assert preset(place) is preset(place, relearn=True) is None
    assert preset(place, fresh=True) == "pretrained"
    for file in storage.state_folder.glob("checkpoints/*.safetensors"):
        file.write_bytes(b"damaged")
    assert preset(place, relearn=True) is None  # The library has the settings too.


@pytest.mark.slow
@pytest.mark.usefixtures("no_download")
def test_print_config_shows_what_the_command_would_use(learn, place):
    frozen, state = ("pretrained", "frozen"), f"--state={place['state']}"
    assert printed("up") == printed("learn") == printed("run", "--data=photos") == frozen
    assert printed("run", "--data=cifar10") == ("cpu", "ucl-sdp")
    assert printed("demo") == ("demo", "ucl-sdp")
    learn([*support.records(3), support.END], method="er")
    assert printed("up", state) == printed("learn", state, "--relearn") == ("cpu", "er")
    assert printed("up", state, "--fresh") == frozen
    assert printed("up", state, "--relearn", "--preset=pretrained") == frozen


@pytest.mark.slow
@pytest.mark.usefixtures("no_download")
def test_a_run_that_was_begun_from_scratch_goes_on_and_a_new_one_is_pretrained(monkeypatch):
    def method(folder):
        return json.loads(Path(folder, "result.json").read_bytes())["config"]["method"]

    monkeypatch.setattr("onstream.cli.experiments.stop_on_signals", threading.Event)
    config = RunConfig.of({"data": "photos", "device": "cpu"})
    for out in Path("runs/ucl-sdp-0"), Path("named"):
        run(Stream(config.stream, config.limits), config, out, threading.Event(), lambda _: None)
        (out / "result.json").unlink()  # as if it had been stopped
    assert printed("run", "--data=photos") == ("cpu", "ucl-sdp")
    assert printed("run", "--data=photos", "--limit=3") == ("pretrained", "frozen")
    onstream("run", "--data=photos")
    onstream("run", "--data=photos", "--out=named")
    assert method("runs/ucl-sdp-0") == method("named") == "ucl-sdp"
    for _ in range(2):
        onstream("run", "--data=photos")
        assert method("runs/frozen-0") == "frozen"
