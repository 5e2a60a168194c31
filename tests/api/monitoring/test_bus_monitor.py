import time

import pytest

from api_client import BLUE, report
from onstream_api.monitoring import bus_monitor
from onstream_core.bus import reserve
from onstream_core.wire.messages import Claim
from onstream_core.wire.tally import Counts, Tally


@pytest.mark.parametrize("fields", [{"time": time.time() - 60}, {"running": False}])
def test_a_silent_or_stopped_learner_is_not_alive(api, fields):
    api.hear(report(**fields))
    assert api.get("/status").json()["learner_alive"] is False


def test_the_scores_of_an_earlier_join_are_summed_over_partitions(api):
    assert api.get("/feedback").json()["join_alive"] is False
    for partition, answers in (0, [True]), (1, [True, False]), (0, [True, True]):
        counts = Counts()
        for right in answers:
            counts.match(right=right, delay=30 * (1 + partition))
            counts.recent.append((right, 30 * (1 + partition)))
        api.bus.send(Tally(partition=partition, time=time.time(), pending=5, counts=counts))
    api.poll()
    served, metrics = api.get("/feedback").json(), api.metrics()
    assert (served["accuracy"], served["median_delay_seconds"], served["right"]) == (0.75, 45, 3)
    assert (metrics["onstream_served_accuracy",], metrics["onstream_join_pending",]) == (0.75, 10)
    buckets = [metrics["onstream_label_delay_seconds_bucket", le] for le in ("10.0", "60.0")]
    assert (buckets, metrics["onstream_join_up",]) == ([0, 4], 1)


def test_an_idle_learner_is_alive_while_it_renews_its_claim(api):
    def alive(claim_age, running):
        api.bus.send(Claim(learner="a", start="b", time=time.time() - claim_age))
        api.hear(report(time=time.time() - 3600, running=running))
        return api.get("/status").json()["learner_alive"]

    assert [alive(0, True), alive(60, True), alive(0, False)] == [True, False, False]


def test_a_bus_that_is_slow_to_answer_is_alive_and_takes_writes(api, monkeypatch):
    replies, now = [], time.monotonic

    def take_a_minute(bus):
        monkeypatch.setattr(time, "monotonic", lambda: now() + 60)
        replies.extend([api.get("/status"), api.post("/learn?label=a", content=BLUE)])

    monkeypatch.setattr(api.context.monitor.lag_counter, "poll", take_a_minute)
    api.poll()
    assert (replies[0].json()["bus_alive"], replies[1].status_code) == (True, 202)


def test_a_bus_on_a_full_disk_is_not_alive_but_its_reports_and_models_are_read(
    api, model, monkeypatch, caplog
):
    def state():
        status, metrics = api.get("/status").json(), api.metrics()
        assert status["bus_alive"] == metrics["onstream_bus_up",]
        return status["bus_alive"], metrics["onstream_checkpoint_failures_total",], status["lag"]

    monkeypatch.setattr(bus_monitor, "SLOW_CHECK_SECONDS", 0)
    with monkeypatch.context() as disk:
        disk.setattr(reserve, "MIN_FREE_BYTES", 2**62)
        for failures in 1, 2:
            api.hear(report(checkpoint_failures=failures))
            assert state() == (False, failures, 0)
        api.announce(1, model)
        assert api.post("/predict", content=BLUE).is_success
        refused = api.post("/learn?label=a", content=BLUE)
        assert (refused.status_code, "free some space" in refused.text) == (503, True)
    api.poll()
    assert state() == (True, 2, 0)
    assert caplog.text.count("free some space") == 1
