"""A shift of the traffic, over HTTP."""

import numpy as np
import pytest

import support
from api_client import BLUE, Api


def ask(api, count, *, grey, start=1000, **query):
    def file(n):
        pixels = support.pixels([*support.COLOURS][n % 3], n)
        return support.encode(np.uint8(pixels.mean(2)) if grey else pixels)

    files = map(file, range(start, start + count))
    return [api.post("/predict", content=each, params=query).json() for each in files]


@pytest.fixture
def shifted(api, assessed):
    api.post("/learn?label=blue", content=BLUE)  # It makes the library.
    api.announce(1, *assessed)
    ask(api, 30, grey=False, camera="belt")
    ask(api, 30, grey=True, camera='do"or')
    return api


def test_a_shift_shows_in_the_status_the_report_the_metrics_and_the_log(shifted, caplog):
    status, report = (shifted.get(route).json() for route in ("/status", "/report"))
    assert (status["shifted"], status["estimate"], status["labels_needed"]) == (True, None, 30)
    assert (report["shifted"], report["accuracy"], report["progress"]) == (True, None, None)
    metrics = shifted.metrics()
    assert [metrics["onstream_shifted", camera] for camera in ("belt", 'do"or')] == [0, 1]
    assert ("onstream_current_accuracy",) not in metrics
    for _ in range(2):
        shifted.context.shifts.check()
    assert caplog.text.count("are unlike those that were taught") == 1


def test_after_a_shift_the_queue_draws_that_camera_s_photos_at_random(shifted):
    ids = {reply["id"] for reply in ask(shifted, 30, grey=True, start=2000, camera='do"or')}
    others = {reply["id"] for reply in ask(shifted, 30, grey=False, start=2000, camera="belt")}
    shifted.record_predictions()
    items = shifted.get("/review").json()
    assert {item["reason"] for item in items} == {"audit"}
    listed = {item["id"] for item in items}
    assert (bool(listed & ids), listed & others) == (True, set())


def test_a_shift_outlasts_a_restart(shifted, bus, storage):
    shifted.context.shifts.check()
    (restarted := Api(bus, storage)).poll()
    assert restarted.get("/status").json()["shifted"]


def test_callers_without_the_token_cannot_cause_a_shift(bus, storage, assessed):
    (api := Api(bus, storage, token="secret")).announce(1, *assessed)
    assert "sure" not in [reply["verdict"] for reply in ask(api, 30, grey=True)]
    assert not api.get("/status").json()["shifted"]


def test_the_status_the_report_and_the_metrics_give_one_accuracy(api, assessed):
    api.announce(1, *assessed)
    ask(api, 60, grey=False)
    accuracy = api.get("/report").json()["accuracy"]
    assert (accuracy["source"], api.get("/status").json()["estimate"]) == (
        "similar photos",
        accuracy,
    )
    assert api.metrics()["onstream_current_accuracy_low",] == accuracy["low"]
