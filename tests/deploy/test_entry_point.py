"""What Compose's variables make of its volumes, on an embedded log."""

from pathlib import Path

import pytest
from PIL import Image

import support
from onstream import compose
from onstream.config import UpConfig, gather
from onstream_core.config.limits import Limits
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Sample
from onstream_producer.settings import StreamSettings
from onstream_producer.stream import Stream

DEMO, CAMERA = {}, {"HAS_CAMERA": "yes"}
PHOTOS = {"ONSTREAM_DATA": "./photos", "MOUNTED_AT": "/data-./photos/"}
CIFAR10, CIFAR100 = {"ONSTREAM_DATA": "cifar10"}, {"ONSTREAM_DATA": "cifar100"}


@pytest.fixture
def config(place, tmp_path):
    def config(variables, *arguments):
        volumes = {
            "ONSTREAM_DATA": "",
            "ONSTREAM_BUS": place["bus"],
            "ONSTREAM_STATE": place["state"],
            "ONSTREAM_LIBRARY": str(tmp_path / "library"),
            "OWNER_FILE": str(tmp_path / "owner"),
        }
        found = compose.environment(volumes | variables, [*arguments])
        return UpConfig.of(gather({}, (), found, None))

    return config


def places(config):
    storage = config.storage
    return storage.topic_prefix, storage.state, config.library.folder(storage.state_folder)


def looped(data):
    stream = Stream(StreamSettings(data=str(data), loop=True, stream="periodic"), Limits())
    return stream.record(stream.test_samples)


def cifar(label):
    return Sample("abcdef-0123456789ab:7:0", support.encode(Image.new("RGB", (32, 32))), label)


def test_each_named_data_set_is_apart_from_the_others_and_from_a_person_s_data(config):
    found = [places(config(variables)) for variables in (DEMO, CIFAR10, CIFAR100, PHOTOS)]
    assert [len({*column}) for column in zip(*found, strict=True)] == [4, 4, 4]
    assert places(config(CAMERA)) == places(config(PHOTOS))
    assert places(config(PHOTOS))[0] == "onstream"
    assert places(config({"ONSTREAM_DATA": "demo"})) == places(config(DEMO))


@pytest.mark.parametrize(
    ("last", "owner"),
    [
        (lambda colours: looped("demo"), DEMO),
        (lambda colours: cifar("cat").record(), CIFAR10),
        (lambda colours: cifar("otter").record(), CIFAR100),
        (lambda colours: support.record("red", 1), PHOTOS),
        (looped, PHOTOS),
    ],
    ids=["demo", "cifar10", "cifar100", "photos", "a person's Parquet"],
)
def test_volumes_that_name_no_owner_stay_with_their_last_data(
    config, bus, place, tmp_path, colours, last, owner
):
    top = "onstream", place["state"], tmp_path / "library"
    bus.publish(Topic.SAMPLES, [support.record("red", 0), last(colours)])
    for _ in range(2):
        users = PHOTOS, DEMO, CIFAR10, CIFAR100
        assert [user for user in users if places(config(user)) == top] == [owner]
        bus.publish(Topic.SAMPLES, [support.record("blue", 2)])  # as if taught on the page


def test_the_demo_is_produced_only_with_no_data_and_no_camera(config):
    def produced(variables):
        found = config(variables)
        stream = found.stream
        return stream.data, bool(found.cameras.camera), stream.loop, stream.watch, stream.rate

    assert produced(DEMO) == ("demo", True, True, False, 20)
    assert produced(CIFAR10 | {"ONSTREAM_RATE": "5"}) == ("cifar10", False, True, False, 5)
    assert produced(PHOTOS) == ("/data-./photos", False, False, True, 0)
    assert produced(CAMERA | {"ONSTREAM_CAMERA": "rtsp://127.0.0.1"})[:2] == (None, True)


def test_only_a_new_state_of_a_named_data_set_is_given_a_preset(config):
    def preset(*arguments):
        return config(*arguments).given.get("preset")

    assert [preset(DEMO), preset(PHOTOS), preset(CAMERA)] == ["demo", None, None]
    assert preset(DEMO | {"NAMED_DATA_PRESET": "gpu"}) == "gpu"
    assert preset(DEMO | {"ONSTREAM_PRESET": "cpu"}) == "cpu"
    (checkpoints := Path(config(DEMO).storage.state, "checkpoints")).mkdir(parents=True)
    (checkpoints / "00000001.safetensors").touch()
    assert [preset(DEMO, "--relearn"), preset(DEMO, "--fresh")] == [None, "demo"]
