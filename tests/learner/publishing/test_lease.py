"""Only one learner at a time publishes on a set of topics."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import support
from commands import options, wait_for
from onstream_core.errors import BusError
from onstream_core.wire.messages import Announcement, Claim, Report, Topic
from onstream_learner.publishing import lease, publisher
from support import END


@support.both_buses
def test_a_second_learner_gives_way_to_a_live_one(learn, bus, tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "HEARTBEAT_EVERY", 0.2)
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(learn, support.records(8), stop)
        try:
            wait_for(lambda: (bus.latest(Report) or Report()).samples_seen == 8)
            with pytest.raises(BusError, match=r"another learner .* topic_prefix"):
                learn(state=str(tmp_path / "second"))
            assert not first.done()
        finally:
            stop.set()
    assert not (tmp_path / "second" / "snapshots").exists()
    assert learn([END], state=str(tmp_path / "second"))["samples_seen"] == 8


@pytest.mark.processes
@pytest.mark.slow
def test_an_up_that_gives_way_publishes_nothing(start, bus, place, colours):
    bus.send(Claim(learner="elsewhere", start="1"))
    bus.send(Report(running=True, time=time.time() + 600))
    up = start("up", "--port=0", "--data", colours, *options(support.TINY | place))
    up.printed("waiting to see whether the learner elsewhere is alive")
    up.client().get("/healthz").raise_for_status()
    bus.send(Report(running=True, time=time.time()))
    assert up.finish() == 2
    assert "another learner (elsewhere)" in up.output.splitlines()[-1]
    assert support.read_all(bus) == []


@support.both_buses
def test_a_learner_that_was_replaced_saves_and_never_publishes_again(learn, bus, storage):
    published = []

    def replace(report):
        if report.samples_seen and not published:
            bus.send(Claim(learner="elsewhere", start="1"))
            published.extend([bus.latest(Announcement), report])

    with pytest.raises(BusError, match=r"another learner \(elsewhere\)"):
        learn(support.records(9), on_report=replace)
    assert [bus.latest(Announcement), bus.latest(Report)] == published
    assert list((storage.state_folder / "checkpoints").glob("*.safetensors"))


def test_a_learner_that_died_elsewhere_is_replaced_once_it_is_silent(
    learn, bus, monkeypatch, caplog
):
    monkeypatch.setattr(lease, "SILENCE", 3)
    bus.send(Claim(learner="elsewhere", start="1"))
    bus.send(last_report := Report(running=True, time=time.time()))
    assert learn([*support.records(2), END])["samples_seen"] == 2
    assert Announcement.parse(support.read_all(bus, Topic.MODELS)[0]).time >= last_report.time + 3


def test_a_renewed_claim_holds_the_lease_however_old_the_report_is(bus, tmp_path):
    bus.send(Report(running=True, time=time.time() - 3600))
    holder, newcomer = (lease.Lease(bus, tmp_path / name) for name in ("holder", "newcomer"))
    assert holder.acquire()
    assert not newcomer.acquire()
    holder.renew()
    with pytest.raises(BusError, match="another learner"):
        newcomer.acquire()
