"""A learner whose checkpoints cannot be written says so through the API."""

import threading
from itertools import count

import pytest

import full_disk
import support
from commands import Command, options, status, wait_for
from onstream_core.errors import StateError
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig
from onstream_learner.publishing import publisher

SAVED_AT, FAILURES = "onstream_checkpoint_timestamp_seconds", "onstream_checkpoint_failures_total"


@pytest.mark.usefixtures("in_step")
def test_failed_checkpoints_are_reported_even_while_a_reject_cannot_be_written(
    place, bus, api, monkeypatch
):
    def stop_at_a_failure(report):
        if report.checkpoint_failures and report.samples_seen == 3:
            api.poll()
            stop.set()

    monkeypatch.setattr(publisher, "HEARTBEAT_EVERY", 0.1)
    bus.publish(Topic.SAMPLES, [*support.records(3), Record(b"no label")])
    stop = threading.Event()
    deadline = threading.Timer(60, stop.set)
    deadline.start()
    values = support.TINY | place | {"checkpoint_seconds": 0.1}
    with full_disk.file_size_limit(1_000_000), pytest.raises(StateError, match="a checkpoint"):
        service.learn(LearnerConfig.of(values), stop, stop_at_a_failure)
    deadline.cancel()
    metrics = api.metrics()
    assert metrics["onstream_checkpoint_failures_total",] > 0
    assert (metrics["onstream_bus_up",], metrics["onstream_samples_total",]) == (0, 3)
    assert support.read_all(bus, Topic.REJECTS) == []


@pytest.mark.processes
@pytest.mark.slow
def test_up_on_a_disk_that_fills_reports_it_and_then_recovers(tmp_path, request):
    def metric(name):
        lines = client.get("/metrics").text.splitlines()
        return next((float(line.split()[1]) for line in lines if line.startswith(f"{name} ")), None)

    def teach(n):
        return client.post("/learn?label=red", content=support.png("red", n))

    def start(name):
        values = support.TINY | {"state": disk.path / "state", "checkpoint_seconds": 8}
        program = *disk.python, "-m", "onstream"
        command = Command(tmp_path, name, "up", "--port=0", *options(values), program=program)
        request.addfinalizer(command.end)
        return command

    with full_disk.small_disk(tmp_path / "disk", 60) as disk:
        disk.fill()
        refused = start("refused")
        assert refused.finish() == 2
        assert "is full: free some space" in refused.output or "No space left" in refused.output
        disk.free()

        up = start("up")
        client = up.client()
        wait_for(lambda: status(client)["learner_alive"])
        assert teach(0).status_code == 202
        for taught in count(1):  # A checkpoint may come between the sample and the filling.
            saved_at = wait_for(lambda: metric(SAVED_AT))
            assert teach(taught).status_code == 202
            disk.fill()
            wait_for(lambda before=saved_at: metric(FAILURES) or metric(SAVED_AT) > before)
            if metric(FAILURES):
                break
            disk.free()
        wait_for(lambda: metric("onstream_bus_up") == 0)
        assert (metric("onstream_learner_up"), teach(taught + 1).status_code) == (1, 503)
        assert client.post("/predict", content=support.png("red")).status_code == 200

        disk.free()
        wait_for(lambda: metric("onstream_bus_up") == 1)
        assert teach(taught + 1).status_code == 202
        wait_for(lambda: metric(SAVED_AT) > saved_at)
        wait_for(lambda: status(client)["samples_seen"] == taught + 2)
        up.ctrl_c()
        assert up.finish() == 0
