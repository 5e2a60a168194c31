"""An API in the test's own process. The test decides when it polls the bus."""

import threading
import time
from dataclasses import asdict

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import support
from libraries import library_at
from onstream_api.app import create_app
from onstream_api.context import Context
from onstream_api.deployment import Deployment
from onstream_api.settings import ApiConfig, ServerSettings
from onstream_core.config.limits import Limits
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.snapshots.store import Snapshot, SnapshotStore
from onstream_core.wire.cameras import CameraStatus, Heartbeat
from onstream_core.wire.layout import Sensor
from onstream_core.wire.messages import ClassReport, Report, Topic

BLUE = support.png("blue", 999)


def report(*names, **fields):
    """A running learner's report, with classes of these names."""
    classes = (ClassReport(name=n, samples_seen=3, samples_in_memory=2, recall=0.5) for n in names)
    return Report(**{"time": time.time(), "running": True, "classes": tuple(classes)} | fields)


class Api(TestClient):
    def __init__(self, bus, storage, /, **values):
        self.bus, self.store = bus, SnapshotStore(storage)
        library = library_at(asdict(storage) | values)
        self.context = Context(
            bus,
            bus,
            self.store,
            library,
            *(g.pick(values) for g in (ServerSettings, VerdictSettings, Limits)),
        )
        self.deployment = Deployment(ApiConfig.of(asdict(storage) | values), self.context, bus)
        super().__init__(create_app(self.deployment))

    def poll(self):
        self.context.monitor.poll()

    def hear(self, message):
        """Publish `message`, and have the API read it."""
        self.bus.send(message)
        self.poll()

    def with_camera(self):
        """Have the API hear of a camera `yard` that is online."""
        self.poll()
        self.deployment.cameras.poll()
        status = CameraStatus(own=Sensor("yard"), size=(64, 48))
        self.bus.send(Heartbeat(host="here", is_new=False, cameras={"yard": status}))
        self.deployment.cameras.poll()
        self.deployment.poll_layout()
        self.deployment.update_states()
        return self

    def announce(self, version, model, assessment=None):
        self.hear(self.store.save(Snapshot(version, 90, model, assessment=assessment)))

    def record_predictions(self):
        (stopped := threading.Event()).set()
        self.context.recorder.run(stopped)

    def answer(self, *frames):
        """Publish `frames`, and have the API answer all that wait."""
        self.bus.publish(Topic.FRAMES, [frame.record() for frame in frames])
        while self.bus.frames_lag():
            self.context.frames.answer_batch()

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
