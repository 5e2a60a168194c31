import gc
import os
import threading
import uuid

import pytest
import torch
from hypothesis import settings

import backbones
import videos
from api_client import Api
from commands import TIMEOUT, Command
from libraries import library_at
from local_kafka import LocalKafka
from local_postgres import LocalPostgres
from onstream_api.review import queue
from onstream_api.routes import cameras as camera_routes
from onstream_api.sensors import cameras, tracker
from onstream_core.background import BackgroundJob
from onstream_core.config.storage import Storage
from onstream_core.wire.messages import Topic
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig
from onstream_learner.evaluation.assessing import assess
from onstream_producer.cameras import decoding
from outlets import Mosquitto
from support import OFTEN, bus_at, learner, records, write_colours

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--kafka", action="store_true", help="start a real broker for its tests")
    parser.addoption("--postgres", action="store_true", help="start a real PostgreSQL server")
    parser.addoption("--stack", action="store_true", help="run Compose's services")
    parser.addoption("--page", action="store_true", help="use the page in Chromium")
    parser.addoption("--mqtt", action="store_true", help="start Mosquitto and Home Assistant")
    parser.addoption("--slim", action="store_true", help="install and use the slim package")
    parser.addoption("--kills", type=int, default=0, help="how often the learner is killed")
    parser.addoption("--sequences", type=int, default=6, help="for the state machine to try")


def pytest_collection_finish():
    """Searching the imported modules for garbage would pause every thread, many times a run."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # ONNX would report its frozen objects as leaks.


def pytest_runtest_setup(item):
    if item.get_closest_marker("kafka") and not item.config.getoption("--kafka"):
        pytest.skip("needs Java and a real broker: run `make test-kafka`")
    if item.get_closest_marker("postgres") and not item.config.getoption("--postgres"):
        pytest.skip("needs a real PostgreSQL server: run `make test-postgres`")
    if item.get_closest_marker("stack") and not item.config.getoption("--stack"):
        pytest.skip("needs Compose, Chromium and several servers: run `make test-stack`")
    if item.get_closest_marker("page") and not item.config.getoption("--page"):
        pytest.skip("needs Chromium: run `make test-page`")
    if item.get_closest_marker("mqtt") and not item.config.getoption("--mqtt"):
        pytest.skip("needs Mosquitto and Home Assistant: run `make test-mqtt`")
    if item.get_closest_marker("slim") and not item.config.getoption("--slim"):
        pytest.skip("installs a package and downloads a backbone: run `make test-slim`")
    if item.get_closest_marker("kills") and not item.config.getoption("--kills"):
        pytest.skip("is slow: run `make test-kafka`, or give --kills")


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("ONSTREAM_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with LocalKafka(tmp_path_factory.mktemp("kafka")) as kafka:
        yield kafka


@pytest.fixture(scope="session")
def postgres():
    with LocalPostgres() as server:
        yield server


@pytest.fixture
def mosquitto(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("mosquitto")) as broker:
        yield broker


@pytest.fixture
def camera():
    with videos.HttpCamera("admin:hunter2/@") as camera:
        camera.url = f"http://admin:hunter2%2F%40@127.0.0.1:{camera.server_port}"
        yield camera


@pytest.fixture
def long_deadlines(monkeypatch):
    """A busy machine must not pass for an outage. A test that waits for one lowers its deadline."""
    monkeypatch.setattr(cameras, "SILENT_AFTER", TIMEOUT)
    monkeypatch.setattr(camera_routes, "PICTURE_TAKES", TIMEOUT)
    monkeypatch.setattr(decoding, "TIMEOUT", TIMEOUT)
    monkeypatch.setattr(tracker, "LOST_AFTER", TIMEOUT)


@pytest.fixture
def place(request, tmp_path):
    """Settings for a new state folder and new topics: on the embedded bus, unless marked."""
    place = {"state": str(tmp_path / "state"), "bus": str(tmp_path / "bus")}
    prefix = uuid.uuid4().hex
    if request.node.get_closest_marker("postgres"):
        place |= {"library": request.getfixturevalue("postgres").url, "topic_prefix": prefix}
    if not request.node.get_closest_marker("kafka"):
        yield place
        return
    kafka = request.getfixturevalue("kafka")
    yield place | {"bus": kafka.url(), "topic_prefix": prefix}
    kafka.clear(prefix)


@pytest.fixture
def library(place):
    """The library of `place`, which a learner has yet to create. It is SQLite unless marked."""
    return library_at(place)


@pytest.fixture
def storage(place):
    return Storage.pick(place)


@pytest.fixture
def bus(place):
    with bus_at(place) as bus:
        yield bus


@pytest.fixture
def learn(bus, place):
    """Publishes some records, and runs a learner in this process until their end."""

    def learn(records=(), stop=None, on_report=lambda report: None, **values):
        bus.publish(Topic.SAMPLES, records)
        values = OFTEN | place | values
        return service.learn(
            LearnerConfig.of(values), stop or threading.Event(), on_report, until_end=True
        )

    return learn


@pytest.fixture
def in_step(monkeypatch):
    """The learner waits for each model and report, so that none is passed over."""
    monkeypatch.setattr(service, "BackgroundJob", lambda threaded: BackgroundJob(threaded=False))


@pytest.fixture
def start(tmp_path):
    """Starts `onstream` commands, and ends any that the test leaves running."""
    started = []

    def start(*args):
        started.append(Command(tmp_path, len(started), *args))
        return started[-1]

    yield start
    for command in started:
        command.end()


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A Parquet data set of three colours: 120 training and 30 test images."""
    return write_colours(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def conversions(tmp_path_factory):
    """Keeps the tiny backbones' ONNX files out of the user's cache."""
    from huggingface_hub import constants

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("conversions")))
        yield


@pytest.fixture(scope="session")
def vit(tmp_path_factory, conversions):
    return backbones.write_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def dinov2(tmp_path_factory, conversions):
    return backbones.write_dinov2(tmp_path_factory.mktemp("dinov2"))


@pytest.fixture(scope="session")
def resnet(tmp_path_factory, conversions):
    return backbones.write_timm(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param


@pytest.fixture(scope="session")
def model():
    return learner(records(90)).model()


@pytest.fixture(scope="session")
def assessed():
    """A frozen backbone's model of three colours, and its assessment."""
    taught = learner(records(240), method="frozen")
    return taught.model(), assess(taught.model(), taught.material())


@pytest.fixture
def api(bus, storage, monkeypatch):
    monkeypatch.setattr(queue, "CATCH_UP_FOR", 60)  # What it offers must not depend on the load.
    return Api(bus, storage)
