"""When snapshots and reports go out, and where snapshots can be kept."""

import logging
import threading
import time
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

import support
from commands import options, status, wait_for
from onstream.cli import operating
from onstream_core.background import BackgroundJob
from onstream_core.config.storage import Storage
from onstream_core.errors import BusError, StateError
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Announcement, Claim, Report, Topic
from onstream_core.wire.records import Relabel
from onstream_learner import service
from onstream_learner.config.service import LoopConfig
from onstream_learner.publishing import publisher
from onstream_learner.publishing.lease import Lease
from onstream_learner.publishing.publisher import Publisher
from onstream_learner.runtime.loop import Loop


class Clocked:
    """A learner and its publisher, under a clock that the test sets."""

    def __init__(self, bus, storage, **values):
        self.bus, self.store, state = bus, SnapshotStore(storage), storage.state_folder
        self.loop, self.reports = (
            Loop(service.SamplesLog(bus), state, LoopConfig.of(support.TINY | values)),
            [],
        )
        job = BackgroundJob(threaded=False)
        self.publisher = Publisher(
            bus, self.store, None, Lease(bus, state), self.reports.append, job
        )
        assert self.publisher.ready(self.loop)

    def at(self, now, *records):
        """Returns the versions and the sample count of the latest report."""
        for record in records:
            self.loop.learner.apply(record)
            self.loop.learner.collect_scores()
            self.loop.position.records += 1
        self.publisher.tick(self.loop, now)
        report = self.bus.latest(Report)
        return [model.version for model in report.models], report.samples_seen


@pytest.fixture
def clocked(bus, storage, monkeypatch):
    monkeypatch.setattr(publisher, "WRITING_SHARE", 1e9)
    return partial(Clocked, bus, storage)


def test_publishing_follows_the_clock(clocked, bus):
    learner = clocked(keep_snapshots=2, keep_hours=0)
    at, store, loop = learner.at, learner.store, learner.loop
    stream = iter(support.records(9))
    assert at(0) == ([], 0)
    assert at(1, next(stream)) == ([1], 1)
    assert at(1.1, next(stream)) == ([1], 1)
    assert at(3, next(stream)) == ([1], 3)
    assert at(6, next(stream)) == ([1, 2], 4)
    assert at(6.1, next(stream)) == ([1, 2], 4)
    assert at(6.5) == ([2, 3], 5)  # idle
    (claims,) = bus.offsets(Topic.CLAIMS)
    assert at(8) == at(12) == ([2, 3], 5)
    assert bus.offsets(Topic.CLAIMS)[0].stop == claims.stop + 1  # a heartbeat
    image = support.pixels("red")[None]
    np.testing.assert_allclose(
        store.load(bus.latest(Announcement)).model.predict(image),
        loop.learner.model().predict(image),
        rtol=1e-5,
    )


def test_an_idle_learner_only_renews_its_claim(clocked, bus):
    learner = clocked(updates_per_sample=0)
    learner.at(0, *support.records(3))
    report, heard = bus.latest(Report), len(learner.reports)
    for now in range(5, 60, 5):
        learner.at(now)
    assert support.read_all(bus, Topic.REPORTS) == [report.record()]
    assert (bus.offsets(Topic.CLAIMS)[0].stop, len(learner.reports) - heard) == (12, 0)
    assert bus.latest(Claim).time > report.time

    learner.loop.checkpoint_failures += 1  # Any change is still reported.
    learner.at(60)
    assert bus.latest(Report).checkpoint_failures == 1
    bus.send(theirs := Claim(learner="elsewhere", start="1"))
    with pytest.raises(BusError, match="another learner"):
        learner.at(65)
    assert bus.latest(Claim) == theirs


def test_a_snapshot_has_an_accuracy_only_if_its_own_weights_were_evaluated(clocked, bus, place):
    def publish(now, *records):
        learner.at(now, *records)
        return bus.latest(Announcement).accuracy, bus.latest(Announcement).evaluated

    learner, stream = clocked(), support.stream()
    accuracy, evaluated = publish(0, *stream[:20])  # The eighth training sample is evaluated.
    assert (accuracy, evaluated) == (learner.loop.learner.scoreboard.history.accuracy, True)
    assert publish(10, Relabel("red-0", "blue").record()) == (None, False)
    assert publish(20, stream[20]) == (None, False)
    listing = CliRunner().invoke(operating.models, options(place)).output
    assert (listing.count("not evaluated"), listing.count("too few")) == (2, 1)


@pytest.fixture
def ftp(tmp_path):
    """The URL of a folder on a real file server."""
    logging.getLogger("pyftpdlib").setLevel(logging.WARNING)
    (tmp_path / "remote").mkdir()
    users, stop = DummyAuthorizer(), threading.Event()
    users.add_user("me", "hunter2", str(tmp_path / "remote"), perm="elrdmw")
    handler = type("Handler", (FTPHandler,), {"authorizer": users, "auth_failed_timeout": 0})
    server = FTPServer(("127.0.0.1", 0), handler, IOLoop())

    def serve():
        while not stop.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    yield f"ftp://me:hunter2@127.0.0.1:{server.address[1]}/models"
    stop.set()
    thread.join()


@pytest.mark.kafka
@pytest.mark.processes
def test_the_api_needs_no_disk_in_common_with_the_learner(learn, start, place, ftp, tmp_path):
    elsewhere = place | {"state": "unused", "library": "off"}
    serve = start("serve", "--port=0", "--snapshots", ftp, *options(elsewhere))
    learn(support.stream(), snapshots=ftp)
    client = serve.client()
    wait_for(lambda: status(client)["lag"] == 0 and not status(client)["learner_alive"])
    answer = client.post("/predict", content=support.png("blue", 999)).json()
    assert (answer["label"], answer["samples_seen"]) == ("blue", 50)
    assert not (tmp_path / "unused").exists()


def test_a_store_that_fails_holds_up_no_learning_and_shows_no_secret(
    learn, bus, ftp, tmp_path, caplog
):
    assert (
        learn(support.stream(), snapshots=ftp.replace("hunter2", "hunter3"))["samples_seen"] == 50
    )
    assert bus.latest(Announcement) is None
    assert caplog.text.count("cannot use the snapshots in ftp://***@127.0.0.1") == 1
    for _ in range(4):
        learn(snapshots=ftp, keep_snapshots=2, keep_hours=0)
    assert SnapshotStore(Storage(snapshots=ftp)).load(bus.latest(Announcement)).samples_seen == 50
    assert len(list((tmp_path / "remote" / "models" / "onstream").iterdir())) == 3
    assert "hunter" not in caplog.text + (tmp_path / "state" / "result.json").read_text()


def test_a_store_that_is_slow_to_fail_is_seldom_tried(learn, monkeypatch):
    attempts = []

    def time_out(*_):
        attempts.append(time.sleep(0.3))
        raise StateError("timed out")

    monkeypatch.setattr(SnapshotStore, "save", time_out)
    started = time.monotonic()
    assert learn(support.stream(), publish_seconds=0.01)["samples_seen"] == 50
    assert len(attempts) <= 2 + (time.monotonic() - started) / 1.5


def test_a_replay_does_not_displace_the_better_model_in_service(learn, bus, tmp_path):
    learn(support.stream())
    before = len(support.read_all(bus, Topic.MODELS))
    learn(state=str(tmp_path / "blank"), publish_seconds=0.01)
    since = support.read_all(bus, Topic.MODELS)[before:]
    assert [Announcement.parse(record).samples_seen for record in since] == [50]
